import gc

import pytest


@pytest.fixture(autouse=True)
def quick_garbage_collection():
    """A study collects garbage after each stage, and walking the libraries' objects would be most of a tiny one."""
    gc.freeze()
    yield
    gc.unfreeze()
