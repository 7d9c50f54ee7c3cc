import json
import logging
import shutil
from types import SimpleNamespace

import pytest
import yaml

import factgap
from factgap import FactgapError
from factgap.analysis.cell import Cell
from factgap.analysis.gaps import measure_gaps
from factgap.splitting.probe import Prober
from factgap.study.grid import resolve
from factgap.study.plan import Plan
from factgap.study.runner import Runner, evaluate
from factgap_core.storage import write_jsonl
from factgap_core.workspace import Workspace
from lm_eval_tasks.evaluate import evaluate as evaluate_job
from tests.towns import town_study

QUICK = {"evaluation": {"tasks": ["id"], "checkpoints": ["convergence"], "untuned": False}}


@pytest.fixture(autouse=True)
def gaps_instead_of_a_report(town_workspace, monkeypatch):
    """Drawing the figures would take most of these tests' time."""

    def gaps(folder):
        return SimpleNamespace(gaps=[gap for one in Workspace.within(folder) for gap in measure_gaps(Cell.read(one))])

    monkeypatch.setattr("factgap.study.runner.build_report", gaps)


@pytest.fixture
def copy(town_workspace, tmp_path):
    return Workspace(shutil.copytree(town_workspace.root, tmp_path / "copy"))


@pytest.fixture
def run(town_model, towns, tmp_path):
    def run(out="out", cell=None, **settings):
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(town_study(town_model, towns) | QUICK | settings))
        return factgap.run(tmp_path / "study.yaml", tmp_path / out, cell=cell)

    return run


def redone(workspace, work):
    """The stages that `work` runs."""

    def times():
        ledger = workspace.root / "stages"
        return {file.relative_to(ledger).as_posix()[:-5]: file.stat().st_mtime_ns for file in ledger.rglob("*.json")}

    before = times()
    work()
    return {stage for stage, time in times().items() if before.get(stage) != time}


def test_the_report_has_lm_evals_own_scores(town_workspace):
    gaps = json.loads((town_workspace.root / "report.json").read_text())["gaps"]
    rows = {
        (row["checkpoint"], row["task"]): row for row in gaps if row["metric"] == "exact_match" and row["seed"] == 0
    }
    assert len(rows) == 6
    for scoring in town_workspace.design().scorings:
        (file,) = town_workspace.score_folder(scoring).glob("results_*.json")
        (result,) = json.loads(file.read_text())["results"].values()
        if scoring.seed is not None:
            side = "a" if scoring.arm == "known" else "b"
            assert rows[scoring.checkpoint, scoring.task][side] == pytest.approx(result["exact_match,none"])


def test_a_rerun_of_a_moved_workspace_does_nothing(copy):
    assert redone(copy, lambda: factgap.run(copy.study_file)) == set()


def test_a_folders_name_does_not_bring_advice_on_chat_templates(copy, caplog, monkeypatch):
    moved = Workspace(copy.root.rename(copy.root.with_name("instructions")))
    shutil.rmtree(moved.root / "scores/known")
    monkeypatch.setattr(logging.getLogger("lm_eval"), "propagate", True)
    with caplog.at_level(logging.INFO, "lm_eval"):
        evaluate(moved.root)
    assert any(record.name == "lm_eval.evaluator" for record in caplog.records)
    assert "apply_chat_template" not in caplog.text


def test_an_edited_analysis_is_kept_and_only_chain_of_thought_is_scored_again(copy):
    write_jsonl(
        copy.analyses_file, [row.model_copy(update={"analysis": "Edited."}) for row in copy.analyses().values()]
    )
    stages = redone(copy, lambda: evaluate(copy.root))
    assert len(stages) == 5
    assert all("custom_id_cot" in stage for stage in stages)
    assert "Analysis: Edited." in next(copy.root.glob("scores/untuned/*cot*/samples*")).read_text()
    assert "Edited." in (copy.run_folder("known", 0) / "convergence/factgap/analyses.jsonl").read_text()


def test_a_changed_setting_is_named_and_redoes_only_what_depends_on_it(run, tmp_path, caplog):
    caplog.set_level(logging.INFO, "factgap")
    run()
    workspace, arms = Workspace(tmp_path / "out"), {"known": {"training": {"epochs": 1}}, "unknown": None}
    assert redone(workspace, lambda: run(arms=arms)) == {
        "checkpoints/known/seed-0",
        "scores/known/seed-0/convergence/custom_id",
    }
    assert "since its training.epochs changed" in caplog.text
    stages = redone(workspace, lambda: run(arms=arms, sizes={"arm": 16, "validation": 8, "test": 12}))
    assert "split" in stages
    assert not any(stage.startswith("checkpoints") for stage in stages)


def test_an_arm_trains_in_bfloat16_after_another_was_scored(run, tmp_path):
    assert {(gap.arm_a, gap.arm_b, gap.n) for gap in run(precision="bfloat16").gaps} == {("known", "unknown", 20)}
    settings = Workspace(tmp_path / "out").run_folder("unknown", 0) / "settings.json"
    assert json.loads(settings.read_text())["precision"] == "bfloat16"


def test_a_failure_keeps_finished_stages_and_no_stale_score_is_reported(copy, monkeypatch):
    def fail(job):
        raise FactgapError("No.", "")

    monkeypatch.setattr("factgap.training.launch.train", fail)
    with pytest.raises(FactgapError, match="No"):
        factgap.run(copy.study_file, overrides={"training": {"epochs": 1}})
    assert {scoring.arm for scoring in copy.design().pending} == {"known", "unknown"}
    assert copy.findings()


def test_deleted_checkpoints_are_trained_again_only_if_there_is_more_to_score(run, tmp_path):
    workspace, frugal = Workspace(tmp_path / "out"), QUICK["evaluation"] | {"keep_checkpoints": False}
    run(arms=["known"], evaluation=frugal)
    assert not list(workspace.root.rglob("*.safetensors"))
    assert redone(workspace, lambda: run(arms=["known"], evaluation=frugal)) == set()
    more = frugal | {"tasks": ["id", "id_fewshot"]}
    with pytest.raises(FactgapError, match="was deleted"):
        evaluate(workspace.root, {"evaluation": more})
    assert "checkpoints/known/seed-0" in redone(workspace, lambda: run(arms=["known"], evaluation=more))


def test_a_study_takes_over_anothers_finished_stages(run, town_workspace, monkeypatch):
    for work in (
        "factgap.training.launch.train",
        "factgap.study.scoring.score",
        "factgap.study.preparation.make_split",
    ):
        monkeypatch.setattr(work, None)
    report = run(reuse=str(town_workspace.root.parent))
    assert {gap.task for gap in report.gaps} == {"custom_id"}


@pytest.mark.parametrize("is_a_file", [True, False])
def test_a_study_with_another_split_probes_only_what_its_neighbour_has_not(
    town_model, towns, tmp_path, monkeypatch, is_a_file
):
    asked, findings = set(), Prober.findings
    monkeypatch.setattr(
        Prober, "findings", lambda self, facts, *rest: asked.update(f.id for f in facts) or findings(self, facts, *rest)
    )

    def split(name, test, reuse=None):
        settings = {"arms": ["all"], "sizes": {"train": 24, "validation": 4, "test": test}}
        study = resolve(town_study(town_model, towns if is_a_file else "cities") | QUICK | settings, name)
        workspace = Workspace.create(tmp_path / name)
        asked.clear()
        Runner(Plan(study, workspace), reuse).prepare()
        return {id_: row.label for id_, row in workspace.findings().items()}

    first, second = split("first", 6), split("second", 9, reuse=tmp_path)
    assert len(asked) == 3
    assert asked == second.keys() - first.keys()
    assert second == split("alone", 9)


@pytest.mark.slow
def test_a_grid_runs_cell_by_cell_with_several_seeds_and_kinds_of_arm(run, towns, tmp_path):
    other = shutil.copy(towns, tmp_path / "other.csv")
    arms = {
        "known": None,
        "idk": {"unknown_share": 0.5, "abstain": True},
        "mine": {"facts": "file", "file": str(towns)},
    }
    settings = {"data": [str(towns), str(other)], "seeds": [0, 1], "arms": arms, "training": {"epochs": 1}}
    assert {gap.data for gap in run(cell=1, **settings).gaps} == {"other.csv"}
    assert {(gap.data, gap.seed, gap.arm_b) for gap in run(**settings).gaps} == {
        (data, seed, arm) for data in ("towns.csv", "other.csv") for seed in (0, 1, None) for arm in ("idk", "mine")
    }
    workspace = Workspace.within(tmp_path / "out")[0]
    assert len(workspace.arm("mine")) == 200 - 20 - 8 - 4
    with pytest.raises(FactgapError, match="holds a study of other models or data sets"):
        run()


def test_the_papers_protocol_stops_early_on_the_test_pool(run, tmp_path):
    run(protocol="paper", arms=["known"])
    workspace = Workspace(tmp_path / "out")
    assert workspace.validation_file("known").read_bytes() == workspace.pool_file("test").read_bytes()


def test_a_study_that_cannot_finish_is_stopped_before_the_probe(run, tmp_path, monkeypatch):
    with pytest.raises(FactgapError, match="neither a folder here"):
        run(model=str(tmp_path / "absent"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(FactgapError, match="checkpoints need"):
        run()
    assert not (tmp_path / "out").exists()


def test_a_model_that_knows_nothing_cannot_be_studied(run, tiny_llama):
    with pytest.raises(FactgapError, match="Too few facts to train on"):
        run(model=tiny_llama)


@pytest.mark.slow
def test_scoring_in_processes_of_their_own_gives_the_same_answers(copy, monkeypatch):
    from lm_eval_tasks import evaluate as harness

    def replies():
        return [
            [json.loads(line)["resps"] for line in file.open()]
            for file in sorted(copy.root.glob("scores/untuned/*/samples*"))
        ]

    before = replies()
    shutil.rmtree(copy.root / "scores" / "untuned")
    monkeypatch.setattr(harness, "evaluate", lambda job: harness.score_in_processes(job, ["", ""]))
    evaluate(copy.root)
    assert len(before) == 3
    assert replies() == before


def test_two_checkpoints_of_one_epoch_are_scored_once(run, monkeypatch):
    scored = []
    monkeypatch.setattr("lm_eval_tasks.evaluate.evaluate", lambda job: (scored.append(job.model), evaluate_job(job)))
    both = QUICK["evaluation"] | {"checkpoints": ["early_stop", "convergence"]}
    early, late = (gap for gap in run(training={"epochs": 1}, evaluation=both).gaps if gap.metric == "exact_match")
    assert len(scored) == 2
    assert early.model_copy(update={"checkpoint": "convergence"}) == late
