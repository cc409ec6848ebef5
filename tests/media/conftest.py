import resource
from contextlib import contextmanager

import pytest


@pytest.fixture
def disk_with_room_for():
    """A limit on a file's size gives a short write and then an error, as a full disk does."""

    @contextmanager
    def limit(size):
        soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))

    return limit
