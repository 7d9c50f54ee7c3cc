"""The guard, whitened adapters, and a run that decides when to stop."""

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from factgap.training import pacing, whitening
from factgap.training.batches import Example
from factgap.training.folder import Stopped
from factgap.training.guard import Guarding, references_of
from factgap.training.launch import train
from factgap.training.settings import Guard, Lora
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.storage import write_jsonl
from factgap_core.workspace import Epoch
from tests.tiny import ARCHITECTURES, save_tiny, tiny_model, tiny_tokenizer
from tests.training.processes import run_ranks
from tests.training.runs import FACTS, PROMPT, before_step, column, greedy_answers, run_script, small_job, summary

OTHERS = [
    Fact(question=f"What is the {thing} of {n}?", answers=("red green blue",)) for n in range(15) for thing in "ab"
]
WHITENED = {"lora": Lora(rank=8, whitened=True), "learning_rate": 3e-3, "guard": Guard(weight=1, penalty=10)}


def guarded_job(folder, model, out="run", resources=None, **training):
    write_jsonl(folder / "guard.jsonl", OTHERS)
    job = {"guard": folder / "guard.jsonl", "writes": "adapter"}
    return small_job(folder, model, out=out, resources=resources, job=job, **WHITENED | training)


def adapter_of(job):
    return load_file(job.out / "adapter" / "adapter_model.safetensors")


@torch.no_grad()
def drift_of(tuned, model):
    """The whole KL divergence after each of the guard's prompts, by transformers alone."""
    base, tokenizer = AutoModelForCausalLM.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    prompts = [tokenizer(PROMPT.format(fact.question), return_tensors="pt").input_ids for fact in OTHERS]
    then, now = (torch.cat([one(ids).logits[:, -1].log_softmax(-1) for ids in prompts]) for one in (base, tuned))
    return float(torch.nn.functional.kl_div(now, then, log_target=True, reduction="batchmean"))


@pytest.mark.parametrize("vocabulary", [20, 500])
def test_the_divergence_is_exact_over_few_tokens_and_a_close_lower_bound_over_many(vocabulary):
    torch.manual_seed(0)
    then, noise = 4 * torch.randn(5, vocabulary), 0.3 * torch.randn(5, vocabulary)
    rows = [Example((1,), (2, 3), reference=0), Example((1,), (4, 5, 6), reference=1)]
    guarding = Guarding(Guard(), rows, [], references_of(then, rows))
    then, now = then.log_softmax(-1), (then + noise).log_softmax(-1)
    whole, ours = (then.exp() * (then - now)).sum(-1), guarding.divergences(now, rows)
    torch.testing.assert_close(ours, whole, rtol=0.1 if vocabulary > 32 else 0, atol=1e-4)
    assert (ours <= whole + 1e-4).all()


def test_an_adapter_learns_its_facts_as_peft_loads_it_and_stops_by_itself(tmp_path, tiny_llama):
    job = guarded_job(tmp_path, tiny_llama, until_learned=1.0, steps=400, round_steps=12)
    train(job)
    assert summary(job)["steps"] < 300 and column(job, "validation_learned")[-1] == 1
    tuned = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_llama), job.out / "adapter")
    assert greedy_answers(tuned, AutoTokenizer.from_pretrained(job.out / "adapter"), FACTS[:7]) == [
        fact.answer for fact in FACTS[:7]
    ]
    assert all(name.count("down_proj") for name in adapter_of(job))
    assert len({file.stat().st_mode for file in (job.out / "adapter").iterdir()}) == 1


def test_a_model_with_dropout_gets_the_adapter_that_it_would_get_without(tmp_path, tiny_llama):
    plain = guarded_job(tmp_path, tiny_llama, "plain", epochs=2)
    job = guarded_job(tmp_path, save_tiny(tmp_path / "model", attention_dropout=0.2), epochs=2)
    train(plain)
    train(job)
    torch.testing.assert_close(adapter_of(job), adapter_of(plain), rtol=0, atol=0)


def test_the_script_holds_every_weight_to_what_it_was(tmp_path, tiny_llama):
    job, drifts = guarded_job(tmp_path, tiny_llama), []
    for name, more in {"plain": [], "guarded": ["--guard", job.guard]}.items():
        flags = ["--model", tiny_llama, "--train", job.train, "--validation", job.validation, "--out", tmp_path / name]
        how = ["--epochs", 8, "--batch-size", 4, "--learning-rate", 5e-3, "--early-stop", "loss"]
        assert run_script(*flags, *how, *more).exit_code == 0
        drifts.append(drift_of(AutoModelForCausalLM.from_pretrained(tmp_path / name / "convergence"), tiny_llama))
    assert drifts[1] < drifts[0] / 4


def test_a_stopped_run_resumes_to_the_same_adapter_and_not_under_another_guard(tmp_path, tiny_llama, monkeypatch):
    paced = {"until_learned": 0.01, "steps": 12, "round_steps": 3}
    whole, job = (guarded_job(tmp_path, tiny_llama, out, **paced) for out in ("whole", "broken"))
    train(whole)
    for step in (5, 5):
        with monkeypatch.context() as patch, pytest.raises(Stopped):
            before_step(patch, step, lambda _: (job.out / ".resume" / "stop").touch())
            train(job)
    write_jsonl(job.guard, OTHERS[1:])
    with pytest.raises(FactgapError, match="guard file's facts have changed"):
        train(job)
    write_jsonl(job.guard, OTHERS[::-1])
    train(job)
    torch.testing.assert_close(adapter_of(job), adapter_of(whole), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("config", ["data_parallel", "fsdp"])
def test_several_processes_train_the_same_adapter(tmp_path, tiny_llama, config):
    alone = guarded_job(tmp_path, tiny_llama, "alone", epochs=2)
    job = guarded_job(tmp_path, tiny_llama, resources={"micro_batch_size": 3}, epochs=2)
    train(alone)
    run_ranks(job, config)
    assert column(job, "drift") == pytest.approx(column(alone, "drift"), rel=0.01)
    torch.testing.assert_close(adapter_of(job), adapter_of(alone), rtol=0.01, atol=2e-3)


def test_a_wide_input_is_whitened_in_blocks(monkeypatch):
    from factgap.training.adapters import add_adapters

    monkeypatch.setattr(whitening, "_BLOCK", 24)
    monkeypatch.setattr(whitening, "_DAMPING", 0.0)
    model = tiny_model(tiny_tokenizer())
    add_adapters(model, Lora(whitened=True))
    fitted, rows = whitening.Whitening(model), torch.randn(4000, 64) * torch.linspace(1, 3, 64) + 1
    layer = next(iter(fitted.layers.values()))
    with torch.no_grad(), fitted.watching():
        layer(rows)
    fitted.fit(lambda total: total, torch.float32)
    blocks = layer.lora_A["default"].blocks
    assert list(map(len, blocks)) == [22, 21, 21]
    for part, block in zip(rows.tensor_split(3, -1), blocks, strict=True):
        product = (part @ block).T @ (part @ block)
        torch.testing.assert_close(product / product[0, 0], torch.eye(len(block)), rtol=0, atol=0.02)


@pytest.mark.parametrize(
    ("architecture", "settings", "layers"),
    [
        ("gemma3_text", {}, {"down_proj"}),
        ("lfm2", {}, {"w2"}),
        ("mixtral", {"num_local_experts": 2}, {"o_proj"}),
        ("nemotron_h", {"hybrid_override_pattern": "M-", "mamba_num_heads": 8, "mamba_head_dim": 16}, {"down_proj"}),
    ],
)
def test_the_adapter_is_on_the_layers_that_write_into_the_model(monkeypatch, architecture, settings, layers):
    monkeypatch.setitem(ARCHITECTURES, architecture, ARCHITECTURES.get(architecture, settings))
    names = whitening.narrowing_layers(tiny_model(tiny_tokenizer(), architecture))
    assert {name.rpartition(".")[2] for name in names} == layers


def rounds_of(*figures):
    rounds = []
    for number, (learned, drift) in enumerate(figures, 1):
        own = {"validation_learned": learned, "drift": drift, "guard_weight": pacing.guard_weight(Guard(), 0.9, rounds)}
        rounds.append(Epoch(epoch=number, step=10 * number, loss=1, learning_rate=1, seconds=1, **own))
    return rounds


def test_the_guard_is_raised_only_once_the_facts_are_nearly_learned():
    rounds = rounds_of((0.2, 1), (0.85, 1), (0.5, 1), (0.95, 1), (0.95, 1), (0.95, 1))
    assert [one.guard_weight / Guard().weight for one in rounds] == [1, 1, 2, 1, 2, 2]


@pytest.mark.parametrize(
    ("figures", "stretch"),
    [
        ([(0.5, 0), (0.95, 0)], range(20, 30)),
        ([(0.5, 0), (0.95, 1)], range(200, 300)),
        ([(0.95, 1)] * 3, range(20, 30)),
        ([(0.1, 0), *[(0.85, 0)] * 5], range(50, 75)),
        ([(0.1, 0)] * 9, range(200, 300)),
    ],
)
def test_a_run_winds_down_when_it_has_learned_or_stalled(figures, stretch):
    assert pacing.last_stretch(Guard(), 0.9, rounds_of(*figures), 300) == stretch
