import pytest

from tests.llm.folders import hugging_face_model


@pytest.fixture
def tiny(tmp_path):
    return hugging_face_model(tmp_path / "tiny")
