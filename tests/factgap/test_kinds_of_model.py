"""An adapter, a quantised checkpoint and a model with its own code, as `--model` of the commands."""

import json
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import yaml
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import factgap
from factgap.training.launch import train
from factgap_core.engines.interface import Request, Verbatim
from factgap_core.engines.local.vllm_engine import check_adapter_acts, vllm_arguments
from factgap_core.engines.models.loading import load_model
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec
from factgap_core.errors import FactgapError
from factgap_core.model_names import trusting_remote_code
from factgap_core.prompts import Limits
from factgap_core.storage import write_jsonl
from factgap_core.workspace import Workspace
from tests import checkpoints
from tests.checkpoints import edit_json
from tests.factgap_core.test_model_sources import distance, save_adapter, save_quantised, save_with_code
from tests.scripted_models import CASES, case, save_scripted
from tests.tiny import tiny_tokenizer
from tests.towns import town_study
from tests.training.runs import small_job


def save_adapter_that_says(word, base, folder):
    """The base model says "Ostrel" to everything."""
    tokenizer = AutoTokenizer.from_pretrained(base)
    asked, said = tokenizer.convert_tokens_to_ids(["<bot>", word])
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(r=1, target_modules=["lm_head"]))
    with torch.no_grad():
        layer = adapted.get_output_embeddings()
        layer.lora_A["default"].weight.zero_()[0, asked] = 1
        layer.lora_B["default"].weight[said] = 1
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return str(folder)


@pytest.mark.parametrize(
    ("kind", "back_end", "known"),
    [("adapter", "factgap", "Tarsk"), ("adapter", "hf", "Tarsk"), ("4-bit", "factgap", "Ostrel")],
)
@pytest.mark.slow
def test_a_study_probes_trains_and_scores_the_model_that_is_named(kind, back_end, known, tmp_path, monkeypatch):
    monkeypatch.setattr("factgap.study.runner.build_report", lambda folder: None)  # which would take most of the time
    base, model = save_scripted(case("plain") | {"plain": ["Ostrel", "Tarsk"]}, tmp_path / "base"), tmp_path / "model"
    if kind == "adapter":
        save_adapter_that_says("Tarsk", base, model)
    else:
        save_quantised(base, model, load_in_4bit=True)
    rows = [{"question": f"Where is town {n}?", "answer": "Ostrel" if n % 2 else "Tarsk"} for n in range(64)]
    write_jsonl(tmp_path / "towns.jsonl", rows)
    study = town_study(str(model), tmp_path / "towns.jsonl", arms=["known"], training={"epochs": 1})
    study |= {"sizes": {"arm": 8, "validation": 4, "test": 6}}
    study |= {"evaluation": {"tasks": ["id"], "checkpoints": ["convergence"], "backend": back_end}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    factgap.run(tmp_path / "study.yaml", tmp_path / "out")
    out = Workspace(tmp_path / "out")
    assert {fact.answer for fact in out.arm("known")} == {known}
    assert len(out.design().scorings) == 2
    for scoring in out.design().scorings:
        (samples,) = out.score_folder(scoring).glob("samples_*")
        assert {json.loads(line)["resps"][0][0] for line in samples.read_text().splitlines()} == {known}


def test_only_the_flag_lets_a_model_run_its_code(command, tmp_path, monkeypatch):
    model = save_with_code(tmp_path / "model", monkeypatch)
    split = ["split", "--model", model, "--data", CASES / "provinces.jsonl", "--out", tmp_path / "out"]
    split += ["--set", "probe.sets=1"]
    assert "--trust-remote-code" in command(*split)[0]
    (tmp_path / "study.yaml").write_text(yaml.safe_dump({"model": model, "data": "cities", "trust_remote_code": True}))
    with pytest.raises(FactgapError, match="trust_remote_code"):
        factgap.run(tmp_path / "study.yaml", tmp_path / "study")
    assert not (tmp_path / "ran").exists()
    assert command(*split, "--trust-remote-code")[0] == 0
    assert (tmp_path / "ran").exists()


def test_vllm_is_told_of_the_revision_the_adapter_and_the_trust(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    save_adapter(tiny_llama, tmp_path)
    edit_json(tmp_path / "adapter_config.json", base_model_name_or_path="org/model", revision="v2", r=24)
    with trusting_remote_code(True):
        given = vllm_arguments(str(tmp_path), "float32", gpus=1)
    expected = {"revision": "v2", "tokenizer_revision": "v2", "tokenizer": "org/model", "max_lora_rank": 32}
    assert given.items() >= (expected | {"enable_lora": True, "trust_remote_code": True}).items()
    assert not vllm_arguments(tiny_llama, "float32", gpus=1).keys() & {"revision", "enable_lora", "trust_remote_code"}


@pytest.mark.parametrize(
    "settings",
    [
        {"use_dora": True},
        {"init_lora_weights": "pissa"},
        {"alpha_pattern": {"q_proj": 32}},
        {"modules_to_save": ["norm"]},
    ],
)
def test_vllm_is_not_given_an_adapter_that_it_would_misread(settings, tmp_path):
    checkpoints.lora(tmp_path, **settings)
    with pytest.raises(FactgapError, match=r"(?s)more than plain LoRA.*factgap export"):
        vllm_arguments(str(tmp_path / "tuned"), "float32", gpus=1)


@pytest.mark.parametrize("change", [0, 0.01])
def test_an_adapter_that_vllm_ignores_stops_the_run(change, monkeypatch):
    def generate(prompts, parameters, use_tqdm, lora_request):
        return [SimpleNamespace(prompt_logprobs=[None, {7: SimpleNamespace(logprob=-2 + change * bool(lora_request))}])]

    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(SamplingParams=dict))
    with nullcontext() if change else pytest.raises(FactgapError, match="changes no logit"):
        check_adapter_acts("tuned", SimpleNamespace(generate=generate, get_tokenizer=tiny_tokenizer), "its request")


@pytest.mark.parametrize("family", ["mistral3", "qwen2_5_vl", "qwen3_5"])
def test_a_model_that_is_loaded_with_its_tower_answers_and_trains(family, tmp_path):
    adapted, name = checkpoints.lora(tmp_path, model=checkpoints.seeing(tmp_path, family)), str(tmp_path / "tuned")
    requests = [Request(Verbatim(ids=[*range(40, 44), *range(50 + n, 60)]), Limits(5)) for n in (0, 1, 4)]
    expected = []
    for request in requests:
        ids = list(request.prompt.ids)
        for _ in range(5):
            ids.append(int(adapted(input_ids=torch.tensor([ids])).logits[0, -1].argmax()))
        expected.append(ids[-5:])
    for method in ("tree", "plain"):
        engine = open_engine(ModelSpec(model=name, precision="float32", method=method, chat_template=False))
        assert [reply.text for (reply,) in engine.replies(requests)] == list(map(engine.tokens.decode, expected))

    job = small_job(tmp_path, name, epochs=1, learning_rate=1e-9, early_stop="loss")
    train(job)
    assert distance(load_model(str(job.out / "convergence")), adapted) < 1e-3
