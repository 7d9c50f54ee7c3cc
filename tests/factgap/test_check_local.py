"""`factgap check` on weights that this machine loads, and with the harness's tasks."""

import json
import shutil

import pytest
import yaml
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import factgap
from factgap.checking.asking import Asker
from factgap.checking.general import common_facts
from factgap.checking.questions import Item
from factgap_core.engines import shipped
from factgap_core.engines.local.engine import LocalEngine
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec
from factgap_core.engines.store import Store
from factgap_core.facts import Fact
from factgap_core.grader import Grader
from tests import checkpoints
from tests import planted_changes as planted
from tests.loopback import serving
from tests.tiny import save_tiny

SMALL = {"general": "common", "sample": 4}


@pytest.mark.slow
def test_an_adapter_names_its_base_and_a_second_checkpoint_does_not_load_that_again(tmp_path, monkeypatch):
    base = save_tiny(tmp_path / "base", chat=True)
    config = LoraConfig(target_modules=["v_proj"], init_lora_weights=False, lora_alpha=64)
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(tmp_path / "changed")
    same = factgap.check(shutil.copytree(base, tmp_path / "same"), base=base, out=tmp_path / "out", **SMALL)
    assert "same reply" in same.warnings[-1]
    assert [(row.name, row.difference) for row in same.measures] == [
        (name, 0) for name in ("kept_general", "kept_skills", "kept_form", "made_up")
    ]
    assert [drift.kl for drift in same.drift.values()] == [0]

    ran, generate = set(), LocalEngine._generate
    monkeypatch.setattr(LocalEngine, "_generate", lambda engine, *work: ran.add(engine.name) or generate(engine, *work))
    changed = factgap.check(tmp_path / "changed", out=tmp_path / "out", **SMALL)
    assert ran == {str(tmp_path / "changed")} and changed.base == base and not changed.warnings
    assert [drift.kl > 0 for drift in changed.drift.values()] == [True]


def test_only_a_published_bases_replies_to_shipped_text_last_between_runs(push, tmp_path, monkeypatch):
    def asked(model, prompt=None, store=None):
        """The replies, and how many requests reached the model."""
        engine = open_engine(ModelSpec(model=model, chat_template=False), store)
        asker, reached[:] = Asker(engine, Grader(None, store), prompt, []), []
        asker.remember_the_shipped()
        return [reply.text for reply in asker.ask(items, "")], len(reached)

    items = [Item("kept_general", fact) for fact in (common_facts()[0], Fact(question="Our code?", answers=("7",)))]
    reached, generate = [], LocalEngine._generate
    monkeypatch.setattr(LocalEngine, "_generate", lambda *all_: reached.extend(all_[2]) or generate(*all_))
    monkeypatch.setattr(Asker, "_room", lambda *_: 4)
    monkeypatch.setattr(Asker, "_has_yet_to_answer", lambda *_: False)
    monkeypatch.setattr(shipped, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.delenv(shipped.OFF_SWITCH)
    folder, later = save_tiny(tmp_path / "first"), save_tiny(tmp_path / "later", seed=1)
    push(folder)
    replies, _ = asked(folder)
    assert not (tmp_path / "cache").exists()
    assert [asked("org/model", store=Store(tmp_path / out)) for out in "ab"] == [(replies, 2), (replies, 1)]
    assert [asked("org/model", "Ours: {question}")[1] for _ in "ab"] == [2, 2]
    push(later)
    assert asked("org/model") == asked(later) != (replies, 2)
    monkeypatch.setenv(shipped.OFF_SWITCH, "1")
    assert asked("org/model")[1] == 2


@pytest.mark.parametrize("recorded", ["/content/models/my-base", None])
@pytest.mark.slow
def test_base_takes_the_place_of_a_recorded_base_that_is_gone(recorded, tmp_path):
    checkpoints.lora(tmp_path)
    tuned, file = tmp_path / "tuned", tmp_path / "tuned" / "adapter_config.json"
    factgap.check(tuned, out=tmp_path / "before", **SMALL)
    checkpoints.edit_json(file, base_model_name_or_path=recorded)
    settings = file.read_bytes()
    with pytest.raises(factgap.FactgapError, match="--base"):
        factgap.check(tuned, **SMALL)
    result = factgap.check(tuned, base=(tmp_path / "base").rename(tmp_path / "moved"), out=tmp_path / "after", **SMALL)
    assert (tmp_path / "after/replies.jsonl").read_bytes() == (tmp_path / "before/replies.jsonl").read_bytes()
    assert [f"put on {tmp_path / 'moved'}" in warning for warning in result.warnings] == [True]
    assert file.read_bytes() == settings


@pytest.mark.slow
def test_merged_weights_name_their_base_through_the_adapter_beside_them(tmp_path):
    checkpoints.merged_beside(tmp_path)
    result = factgap.check(tmp_path / "tuned", **SMALL)
    assert (result.base, result.warnings) == (str(tmp_path / "base"), ())


@pytest.mark.slow
def test_another_tokenizer_and_template_are_allowed_and_named(tiny_llama, tmp_path):
    other = save_tiny(tmp_path, "mistral", chat=True)
    result = factgap.check(other, base=tiny_llama, **SMALL)
    assert "different tokenizers" in result.warnings[0] and "different chat templates" in result.warnings[1]
    assert "after four examples" in result.asked[tiny_llama] and "chat template" in result.asked[other]


@pytest.mark.slow
def test_a_checkpoint_of_ours_is_asked_as_it_was_trained_and_both_models_take_its_split(town_workspace, tmp_path):
    checkpoint = town_workspace.run_folder("known", 0) / "convergence"
    given = {"labels": town_workspace.root, "tasks": "custom_id_fewshot", "limit": 6}
    result = factgap.check(checkpoint, town_workspace.arm_file("known"), tmp_path, **given, **SMALL)
    assert "4 of the labels were made earlier" in result.notes[0] and result.measure("kept_in_file").n == 4
    assert result.measure("custom_id_fewshot:exact_match").n == 6
    logs = [json.loads(file.read_text()) for file in tmp_path.glob("tasks/*/results_*.json")]
    origins = [log["configs"]["custom_id_fewshot"]["metadata"]["split_from"] for log in logs]
    assert origins == [f"the workspace {town_workspace.root}"] * 2


@pytest.mark.slow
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
