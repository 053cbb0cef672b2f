import pytest

from tests.check.repositories import Repository


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "models")
