import subprocess
import sys

import pytest

from factgap.training.adapters import add_adapters
from factgap.training.estimate import disk_bytes, memory_bytes, shape_of, shape_of_config
from factgap.training.folder import RunFolder
from factgap.training.launch import train
from factgap.training.settings import Lora, Resources, Training
from tests.tiny import save_tiny, tiny_model, tiny_tokenizer
from tests.training.runs import small_job


@pytest.mark.parametrize(
    ("model", "published"),
    [
        ("meta-llama/Llama-3.1-8B", 8_030_261_248),
        ("meta-llama/Llama-3.1-8B-Instruct", 8_030_261_248),
        ("meta-llama/Llama-3.3-70B-Instruct", 70_553_706_496),
        ("mistralai/Mistral-7B-v0.3", 7_248_023_552),
        ("mistralai/Mistral-7B-Instruct-v0.3", 7_248_023_552),
    ],
)
def test_the_papers_models_are_counted_without_the_hub(model, published, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    assert shape_of(model).parameters == published


@pytest.mark.parametrize("tied", [False, True])
def test_counts_are_those_of_the_model_and_of_its_adapters(tied):
    model, training = tiny_model(tiny_tokenizer(), tie_word_embeddings=tied), Training(lora=Lora(rank=3))
    shape = shape_of_config(model.config.to_dict())
    assert shape.parameters == model.num_parameters()
    add_adapters(model, training.lora)
    assert shape.trained_parameters(training) == model.num_parameters(only_trainable=True)


def test_an_unknown_shape_is_none(tmp_path):
    assert shape_of(str(tmp_path)) is None
    assert shape_of("not a name") is None
    assert shape_of_config({"n_layer": 2}) is None


def test_the_papers_runs_need_sharding_to_fit_its_eight_48_gb_devices():
    for model, training in (("3.1-8B", Training()), ("3.3-70B-Instruct", Training(lora=Lora()))):
        run = (shape_of(f"meta-llama/Llama-{model}"), training, Resources(gradient_checkpointing=True), 8)
        assert memory_bytes(*run, sharded=True) < 48e9 < memory_bytes(*run)


def test_the_disk_estimate_is_near_what_a_run_writes(tmp_path, monkeypatch):
    model = save_tiny(tmp_path / "model", hidden_size=256, intermediate_size=512, dtype="bfloat16")
    job, commit, sizes = small_job(tmp_path, model, resources={"save_minutes": 0}, batch_size=13), RunFolder.commit, []

    def used():
        return sum(file.stat().st_size for file in job.out.rglob("*") if file.is_file())

    monkeypatch.setattr(RunFolder, "commit", lambda *arguments: (sizes.append(used()), commit(*arguments)))
    train(job)
    estimate = disk_bytes(shape_of(model), job.training, job.precision)
    assert used() == pytest.approx(estimate.kept, rel=0.05)
    assert max(sizes) == pytest.approx(estimate.peak, rel=0.1)


def test_estimates_and_settings_do_not_import_torch():
    check = "import sys, factgap.training.estimate, factgap.training.finetune; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
