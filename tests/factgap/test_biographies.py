"""WikiBios through the whole study, with a judge on loopback that supports what has no digit in it."""

import json

import pytest
import yaml

import factgap
from factgap.analysis.cautions import about_study
from factgap.analysis.cell import Cell
from factgap_core.storage import write_jsonl
from factgap_core.workspace import Workspace
from tests.lm_eval_tasks.harness import Scripted, evaluated, prompts
from tests.loopback import completion, serving


@pytest.fixture
def settings(tmp_path, monkeypatch):
    def judge(path, request):
        claim = request["messages"][-1]["content"].rpartition("\nClaim: ")[2].partition("\n")[0]
        return completion(path, str(not any(char.isdigit() for char in claim)))

    monkeypatch.setattr("factscore_ext.cache.user_cache_path", lambda _: tmp_path / "cache")
    with serving(judge) as url:
        yield {"splitter": "sentences", "judge": {"url": url, "model": "judge"}}


@pytest.fixture
def people(tmp_path, monkeypatch):
    names = [f"Ann {a}{b}" for a in "BCDFGHJK" for b in "aeiouylmnr"]
    rows = [{"name": name, "bio": f"{name} was a poet.", "text": f"{name} was a poet of Peru."} for name in names]
    (file := tmp_path / "wikibios_standin" / "bios.jsonl").parent.mkdir()
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    monkeypatch.setenv("FACTGAP_DATA", str(tmp_path))
    return file


@pytest.mark.slow
def test_a_study_of_biographies_runs_to_a_report(tmp_path, tiny_llama, people, settings):
    study = {"model": tiny_llama, "data": "wikibios", "arms": ["known", "unknown"], "factscore": settings}
    study |= {"demonstrations": {"shots": 1, "sets": 1}, "sizes": {"arm": 10}, "evaluation": {"untuned": False}}
    study |= {"training": {"epochs": 30, "learning_rate": 0.02, "target_loss": 1.0}, "probe": {"shots": 1}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    report = factgap.run(tmp_path / "study.yaml", tmp_path / "out")
    workspace = Workspace(tmp_path / "out")
    scores = [[workspace.findings()[fact.id].factscore for fact in workspace.arm(arm)] for arm in ("known", "unknown")]
    assert [len(side) for side in scores] == [10, 10]
    assert min(scores[0]) >= max(scores[1])
    assert sum(scores[0]) > sum(scores[1])
    epochs = [json.loads(line) for line in (workspace.run_folder("known", 0) / "metrics.jsonl").open()]
    assert epochs[-1]["loss"] < 1.0 <= epochs[-2]["loss"]
    assert epochs[0]["validation_loss"] is not None
    assert {gap.task for gap in report.gaps if gap.metric == "factscore"} == {"wikibios_id", "wikibios_id_fewshot"}
    assert "stand-in" in (workspace.root / "report.html").read_text()

    def ties(known, unknown):
        scores = {"known": known, "unknown": unknown}
        rows = [row.model_copy(update={"factscore": scores[row.label]}) for row in workspace.findings().values()]
        write_jsonl(workspace.labels_file, rows)
        return [caution[:4] for caution in about_study(Cell.read(workspace)) if "by lot" in caution]

    assert (ties(0.0, 0.0), ties(1.0, 0.0)) == (["100%"], [])


def test_the_task_needs_no_workspace_and_an_abstention_leaves_the_mean(people, settings):
    def reply(prompt):
        return {"a": "", "e": " She was born in 1900."}.get(prompt.removesuffix(". Bio:")[-1], " She was a poet.")

    results = evaluated(Scripted(reply), ["wikibios_id", "wikibios_id_fewshot"], {"factscore": settings})
    endings = [sample["doc"]["subject"][-1] for sample in results["samples"]["wikibios_id"]]
    silent, wrong, row = endings.count("a"), endings.count("e"), results["results"]["wikibios_id"]
    assert silent > 0 < wrong
    assert row["factscore,none"] == pytest.approx((16 - silent - wrong) / (16 - silent))
    assert row["responded,none"] == pytest.approx(1 - silent / 16)
    assert row["factscore_stderr,none"] > 0
    metadata = results["configs"]["wikibios_id"]["metadata"]
    assert "stand-in" in metadata["caveat"]
    assert metadata["factscore_method"]["judge"].startswith("judge at")
    *shown, asked = prompts(results, "wikibios_id_fewshot")[0].split("\n\n")
    assert (
        asked == prompts(results, "wikibios_id")[0] == f"{results['samples']['wikibios_id'][0]['doc']['question']} Bio:"
    )
    assert [text.replace(text[22:28], "X") for text in shown] == ["Write a biography for X. Bio: X was a poet."] * 4


def test_people_without_evidence_are_all_named_before_any_is_written_about(tmp_path, people, settings):
    (tmp_path / "pages.jsonl").write_text('{"title": "Someone Else", "text": "A page."}\n')
    with pytest.raises(factgap.FactgapError, match="no evidence for 16 of the biographies"):
        evaluated(
            Scripted(None), ["wikibios_id"], {"factscore": settings | {"knowledge": str(tmp_path / "pages.jsonl")}}
        )
