"""Models that are published with a vision tower. `make model-check` takes them through whole studies."""

import pytest
import torch
from safetensors.torch import load_file

from factgap.training.launch import train
from tests.real_families import save_family
from tests.training.processes import run_ranks
from tests.training.runs import assert_same_run, small_job, weights


@pytest.mark.slow
def test_a_tower_is_left_alone_by_data_parallel_and_by_resuming(tmp_path):
    model = save_family("gemma3", tmp_path / "model")
    settings = {"epochs": 1, "weight_decay": 0.1}
    alone, job = (small_job(tmp_path, model, out=out, **settings) for out in ("alone", "run"))
    train(alone)
    run_ranks(job, "data_parallel", stop_after=2)
    train(job)
    assert_same_run(job, alone, tolerance=1e-4)
    before, after = load_file(tmp_path / "model" / "model.safetensors"), weights(job)
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed and all("language_model" in name for name in changed)
    assert (job.out / "convergence" / "preprocessor_config.json").is_file()
