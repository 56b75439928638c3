import threading

import pytest

from streamfold.kafka.schemas import reader, registry
from tests.schemas.support import Registry


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(registry, "_PAUSES", (0.01,) * 4)
    with Registry() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    reader._reader.cache_clear()
