from contextlib import ExitStack

import pytest

from tests.worker.support import QUICK, Application


@pytest.fixture
def application(broker, name, tmp_path):
    """Call it for an application with a source topic of its own. Its workers are killed after the test."""
    made = []

    def make(partitions=1, settings=QUICK):
        made.append(stack.enter_context(Application(broker, f"{name}-{len(made)}", tmp_path, partitions, settings)))
        return made[-1]

    with ExitStack() as stack:
        yield make
