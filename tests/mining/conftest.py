import pytest

from tests.mining.archives import KINDS, archive_of


@pytest.fixture(params=KINDS)
def archive(request):
    """An archive of each kind. Tests share it, and must not change it."""
    return archive_of(request.param)
