import pytest

from tests.store.proxy import proxying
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


@pytest.fixture
def proxy(s3_url):
    with proxying(s3_url) as running:
        yield running


@pytest.fixture
def no_retries(monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")


@pytest.fixture
def folder(tmp_path):
    """A store for tests that are not about S3: a folder needs no wait for a later second."""
    return tmp_path / "served" / "models"
