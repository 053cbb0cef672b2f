import pytest

from tests.support.deploying import Site


@pytest.fixture
def site(tmp_path, bucket):
    """With release 1 published, in which "scale" doubles."""
    with Site(tmp_path, bucket.address()) as site:
        site.good(2).publish()
        yield site
