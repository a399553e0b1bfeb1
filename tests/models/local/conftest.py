import pytest

from burnish.models.local import LocalChatModel
from tests.support.tiny_llama import write_model


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BURNISH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return tmp_path / "cache" / "models"


@pytest.fixture
def folder(tmp_path, cache):
    return write_model(tmp_path / "tiny")


@pytest.fixture
def tiny(folder):
    return LocalChatModel(model=str(folder), max_tokens=40)
