import gc
import os
import secrets
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.broker import Broker, missing
from tests.s3 import S3Server, program

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "java" in item.fixturenames:
            item.add_marker(pytest.mark.kafka)
    # Files that use Kafka take longest, so they start first, and the quick ones even out the end.
    slow = {item.path for item in items if "java" in item.fixturenames}
    items.sort(key=lambda item: item.path not in slow)


def pytest_collection_finish():
    # The collector would look through all that the imports have made, again and again.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def java():
    """Ask for this before starting a `Broker` of your own."""
    if problem := missing():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(problem)


@pytest.fixture(scope="session")
def broker(java, tmp_path_factory):
    """A running broker that all tests of one process share."""
    with Broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture(scope="session")
def seaweedfs():
    """Ask for this before starting an `S3Server` of your own."""
    if not program():
        problem = "The S3 tests need SeaweedFS: micromamba create -p ./.seaweedfs -c conda-forge seaweedfs"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(problem)


@pytest.fixture(scope="session")
def s3(seaweedfs, tmp_path_factory):
    """A running S3 server that all tests of one process share."""
    with S3Server(tmp_path_factory.mktemp("s3")) as running:
        yield running


@pytest.fixture
def bucket(s3, monkeypatch):
    """The URL of an empty place in a bucket. This process and its children have the endpoint and the credentials."""
    for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
        monkeypatch.delenv(variable)
    for variable, value in s3.environment.items():
        monkeypatch.setenv(variable, value)
    return s3.url()


@pytest.fixture
def name():
    """A name that no other test has given a topic or an application."""
    return "t" + secrets.token_hex(4)
