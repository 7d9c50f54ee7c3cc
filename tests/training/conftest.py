import gc

import pytest

from factgap.training.launch import train
from tests.training.runs import small_job


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Every run ends by collecting garbage, which would spend most of a test on the libraries' own objects."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, tiny_llama):
    """The plain `small_job`, finished: what a run that was disturbed must end as. Do not change its folder."""
    job = small_job(tmp_path_factory.mktemp("unbroken"), tiny_llama)
    train(job)
    return job
