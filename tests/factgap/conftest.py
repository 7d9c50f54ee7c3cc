import gc
import itertools
import shutil

import pytest
from huggingface_hub import constants


@pytest.fixture(autouse=True)
def quick_garbage_collection():
    """A study collects garbage after each stage, and walking the libraries' objects would be most of a tiny one."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def push(tmp_path, monkeypatch):
    """Puts a folder into an offline cache of the Hub, as the newest commit of a branch, and gives the commit."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    numbers = itertools.count(1)

    def push(folder, branch="main", repository="org/model"):
        root, commit = tmp_path / "hub" / f"models--{repository.replace('/', '--')}", f"{next(numbers):040x}"
        shutil.copytree(folder, root / "snapshots" / commit)
        (root / "refs").mkdir(exist_ok=True)
        (root / "refs" / branch).write_text(commit)
        return commit

    return push
