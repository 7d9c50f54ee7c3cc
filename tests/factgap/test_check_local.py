"""`factgap check` on weights that this machine loads, and with the harness's tasks."""

import json

import pytest
import yaml
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import factgap
from factgap_core.engines.local import LocalEngine
from tests import planted_changes as planted
from tests.loopback import serving
from tests.tiny import save_tiny

SMALL = {"general": "common", "sample": 4}


def test_an_adapter_names_its_base_and_a_second_checkpoint_does_not_load_that_again(tmp_path, monkeypatch):
    base = save_tiny(tmp_path / "base", chat=True)
    for name, is_neutral in (("same", True), ("changed", False)):
        config = LoraConfig(target_modules=["v_proj"], init_lora_weights=is_neutral, lora_alpha=64)
        get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(tmp_path / name)
    same = factgap.check(tmp_path / "same", out=tmp_path / "out", **SMALL)
    assert same.base == base and "same reply" in same.warnings[-1]
    assert [(row.name, row.difference) for row in same.measures] == [("kept_general", 0), ("made_up", 0)]

    ran, generate = set(), LocalEngine._generate
    monkeypatch.setattr(LocalEngine, "_generate", lambda engine, *work: ran.add(engine.name) or generate(engine, *work))
    changed = factgap.check(tmp_path / "changed", out=tmp_path / "out", **SMALL)
    assert ran == {str(tmp_path / "changed")} and not changed.warnings


def test_another_tokenizer_and_template_are_allowed_and_named(tiny_llama, tmp_path):
    other = save_tiny(tmp_path, "mistral", chat=True)
    result = factgap.check(other, base=tiny_llama, **SMALL)
    assert "different tokenizers" in result.warnings[0] and "different chat templates" in result.warnings[1]
    assert "after four examples" in result.asked[tiny_llama] and "chat template" in result.asked[other]


def test_a_checkpoint_of_ours_is_asked_as_it_was_trained_and_both_models_take_its_split(town_workspace, tmp_path):
    checkpoint = town_workspace.run_folder("known", 0) / "convergence"
    given = {"labels": town_workspace.root, "tasks": "custom_id_fewshot", "limit": 6}
    result = factgap.check(checkpoint, town_workspace.arm_file("known"), tmp_path, **given, **SMALL)
    assert "4 of the labels were made earlier" in result.notes[0] and result.measure("kept_in_file").n == 4
    assert result.measure("custom_id_fewshot:exact_match").n == 6
    logs = [json.loads(file.read_text()) for file in tmp_path.glob("tasks/*/results_*.json")]
    origins = [log["configs"]["custom_id_fewshot"]["metadata"]["split_from"] for log in logs]
    assert origins == [f"the workspace {town_workspace.root}"] * 2


def test_a_task_of_the_users_is_paired_on_a_server(tmp_path):
    rows = [{"town": town, "land": planted.LAND[town]} for town in planted.TRAINED]
    (tmp_path / "lands.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    task = {"task": "lands", "dataset_path": "json", "test_split": "train", "output_type": "generate_until"}
    task |= {"dataset_kwargs": {"data_files": str(tmp_path / "lands.jsonl"), "cache_dir": str(tmp_path / "cache")}}
    task |= {"doc_to_text": "Where is {{town}}?", "doc_to_target": "land", "metric_list": [{"metric": "exact_match"}]}
    (tmp_path / "lands.yaml").write_text(yaml.safe_dump(task))
    with serving(planted.respond) as url:
        settings = {"base": "base", "server": f"{url}/v1", "overrides": {"evaluation": {"include_path": str(tmp_path)}}}
        row = factgap.check("learner", tasks="lands", **settings, **SMALL).measure("lands:exact_match")
    assert (row.n, row.base, row.tuned, row.up, row.down) == (24, 0.5, 1, 12, 0)
    assert (row.ci_low, row.ci_high) == pytest.approx((0.284, 0.716), abs=1e-3)  # scipy's ttest_1samp
