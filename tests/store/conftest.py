import pytest

from tritonpack.server.triton import LocalTriton


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.fixture
def store(bucket):
    return bucket.address()


@pytest.fixture
def triton(store):
    """Starts a real Triton on the store, which is stopped after the test."""
    servers = []

    def start(address=store, **options):
        servers.append(LocalTriton(address, poll_seconds=1, timeout=120, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.close()
