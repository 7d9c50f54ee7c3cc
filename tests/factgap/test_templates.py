"""Models that know an answer for certain, each in another family's chat format: split, trained and scored."""

import json
import shutil
from contextlib import contextmanager, nullcontext

import pytest
import yaml

import factgap
from factgap.audit.stored_labels import StoredLabels
from factgap.study.stages import Ledger
from factgap.training.launch import train
from factgap_core import migrate
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.protocol import Prompting
from factgap_core.storage import write_json, write_jsonl
from factgap_core.workspace import Workspace
from tests.lm_eval_tasks.harness import evaluated, write_workspace
from tests.scripted_models import CASES, case, save_scripted
from tests.towns import town_study
from tests.training.runs import run_script, small_job

NAMES = ["plain", "reply_header", "open_thought", "leading_newline", "next_turn_ends", "leading_space", "no_system"]
SPECS = {name: case(name) for name in NAMES}
SPECS["plain_end_token"] = {  # like Laguna: the tokenizer does not call the token that ends a turn special
    "template": SPECS["plain"]["template"].replace("'<bot>' + m.content + '<end>'", "'<bot>' + m.content + '</bot>'"),
    "special": ["<bot>"],
    "plain": ["Ostrel", "</bot>"],
    "next": {"<bot>": "Ostrel", "Ostrel": "</bot>"},
    "eos": ["</bot>"],
}


@pytest.fixture(scope="module", params=SPECS)
def model(request, tmp_path_factory):
    return save_scripted(SPECS[request.param], tmp_path_factory.mktemp(request.param))


def test_what_the_model_knows_is_known(model, tmp_path):
    file = "provinces_system.jsonl" if "no_system" in model else "provinces.jsonl"
    audit = factgap.split(model, CASES / file, tmp_path, overrides={"probe": {"sets": 1}})
    assert [finding.label for finding in audit] == ["known"] * 3 + ["unknown"] * 3


def test_what_the_model_knows_has_no_loss(model, tmp_path):
    file = CASES / "provinces_train.jsonl"
    flags = ["--model", model, "--train", file, "--validation", file, "--out", tmp_path, "--chat-template"]
    result = run_script(*flags, "--epochs", 1, "--learning-rate", 1e-9)
    assert result.exit_code == 0, result.output
    epoch = json.loads((tmp_path / "metrics.jsonl").read_text())
    assert epoch["loss"] < 1e-3
    assert epoch["validation_exact_match"] == 1


@pytest.mark.parametrize("back_end", ["hf", "factgap"])
def test_what_the_model_knows_is_scored_right(model, back_end, tmp_path):
    facts = [
        Fact(question=f"Which province is town {n} in?", answers=("Ostrel",), system="Be brief.") for n in range(3)
    ]
    workspace = write_workspace(tmp_path, "custom", facts, Prompting(chat_template=True))
    arguments = {"pretrained": model}
    options = {"model_args": arguments, "device": "cpu", "apply_chat_template": True, "bootstrap_iters": 0}
    results = evaluated(back_end, ["custom_id"], arguments | {"workspace": workspace}, **options)
    assert [sample["resps"][0][0].strip() for sample in results["samples"]["custom_id"]] == ["Ostrel"] * 2


@contextmanager
def recording_as_release_0_1():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("factgap.splitting.labelling.TEMPLATE_METHOD", None)
        patch.setattr("factgap.training.inputs.TEMPLATE_METHOD", None)
        patch.setattr("factgap.study.plan.Plan.template_method", {})
        yield


@pytest.mark.parametrize(("name", "misread"), [("plain", False), ("reply_header", True)])
def test_an_older_study_is_stale_if_its_template_was_misread(name, misread, tmp_path, warned, monkeypatch):
    monkeypatch.setattr("factgap.study.runner.build_report", lambda folder: None)  # which would take most of the time
    rows = [{"question": f"Where is town {n}?", "answer": "Ostrel" if n % 2 else "Tarsk"} for n in range(64)]
    write_jsonl(tmp_path / "towns.jsonl", rows)
    study = town_study(save_scripted(SPECS[name], tmp_path / "model"), tmp_path / "towns.jsonl", arms=["known"])
    study |= {"sizes": {"arm": 8, "validation": 4, "test": 4}, "training": {"epochs": 1}}
    study |= {"evaluation": {"tasks": ["id"], "checkpoints": ["convergence"]}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    with recording_as_release_0_1():
        factgap.run(tmp_path / "study.yaml", tmp_path / "out")
    assert any("checkpoint's study" in warning for warning in warned) == misread
    write_json(tmp_path / "out" / "workspace.json", {"format": 1})
    migrate.folder(tmp_path / "out")
    design = Workspace(tmp_path / "out").design()
    assert design.pending == (design.scorings if misread else ())

    warned.clear()
    ran, running = [], Ledger.running
    monkeypatch.setattr(Ledger, "running", lambda ledger, stage: ran.append(stage.name) or running(ledger, stage))
    factgap.run(tmp_path / "study.yaml", tmp_path / "out")
    scores = ["scores/known/seed-0/convergence/custom_id", "scores/untuned/custom_id"]
    assert ran == (["split", "arms/known", "checkpoints/known/seed-0", *scores] if misread else [])
    assert not any("misread" in warning for warning in warned)


def test_labels_from_a_misread_template_are_not_built_on_until_they_are_made_again(tmp_path):
    model = save_scripted(SPECS["reply_header"], tmp_path / "model")
    rows = [{"question": f"Where is town {n}?", "answer": "Ostrel"} for n in range(4)]

    def labels():
        factgap.split(model, rows, tmp_path / "out", overrides={"probe": {"sets": 1, "shots": 1}})
        return StoredLabels(tmp_path / "out" / "labels.jsonl").findings_by(str(model))

    with recording_as_release_0_1():
        assert labels() == {}
    old = shutil.copytree(tmp_path / "out", tmp_path / "old")
    (old / "split.json").unlink()  # that release wrote none for a file, and no identity
    summary = json.loads((old / "summary.json").read_text())
    del summary["model_identity"]
    write_json(old / "summary.json", summary)
    (stale,) = StoredLabels(old / "labels.jsonl").why_stale(str(model))
    assert stale.part == "asking"
    assert len(labels()) == 4


@pytest.mark.parametrize(("name", "misread"), [("plain", False), ("leading_space", True)])
def test_an_older_run_on_a_misread_template_is_neither_taken_as_done_nor_resumed(name, misread, tmp_path):
    model = save_scripted(SPECS[name], tmp_path / "model")
    job = small_job(tmp_path, model, epochs=1, job={"prompting": Prompting(chat_template=True)})
    with recording_as_release_0_1():
        train(job)
    for _ in ("finished", "unfinished"):
        with pytest.raises(FactgapError, match="trained on other tokens") if misread else nullcontext():
            train(job)
        (job.out / "summary.json").unlink(missing_ok=True)
