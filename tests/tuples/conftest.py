import pytest

from streamfold.tuples.files import streams
from streamfold.tuples.inference import infer


@pytest.fixture
def small_chunks(monkeypatch):
    """A few hundred bytes then cross as many boundaries as a large file does."""
    monkeypatch.setattr(streams, "CHUNK_BYTES", 200)
    monkeypatch.setattr(infer, "SAMPLE", 30)
