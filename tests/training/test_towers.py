"""Models that are published with a vision tower. `make model-check` takes them through whole studies."""

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file

from factgap.training.launch import train
from factgap_core.engines.loading import load_model
from tests.real_families import family_model, family_tokenizer, save_family
from tests.training.processes import run_ranks
from tests.training.runs import assert_same_run, small_job, weights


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


def test_an_adapter_that_was_tuned_with_the_tower_fits_the_model_that_is_loaded_without_it(tmp_path):
    published = family_model("qwen3_5", family_tokenizer("qwen3_5"))
    published.name_or_path = save_family("qwen3_5", tmp_path / "model", published)
    ids = torch.arange(5, 25)[None]
    with torch.no_grad():
        untuned = published(ids).logits
        adapted = get_peft_model(
            published, LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
        ).eval()
        adapted.save_pretrained(tmp_path / "adapter")
        ours = load_model(str(tmp_path / "adapter"), "float32", torch.device("cpu"))(ids).logits
        torch.testing.assert_close(ours, adapted(ids).logits, atol=1e-4, rtol=1e-4)
    assert (ours - untuned).norm() > 0.1 * untuned.norm()
