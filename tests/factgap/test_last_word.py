"""The user overrules the labels: --keep-where, --skip-where, --group-by, and a file of corrections."""

import json

import datasets
import pandas as pd
import pytest

import factgap
from factgap.audit import where
from factgap.cli.printer import GATE_FAILED
from factgap_core.engines.server import witnesses
from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions
from factgap_core.files import FactFile
from factgap_core.workspace import Workspace
from tests.factgap.capitals import KNOWS, ROWS, answers_in, as_flags, capitals_server, lines_of
from tests.fine_tuning_files import save_lines


@pytest.fixture(scope="module")
def server():
    with capitals_server() as settings_and_requests:
        yield settings_and_requests


@pytest.fixture
def split(server, tmp_path):
    def split(rows=ROWS, **options):
        options.setdefault("cap_unknown", 0)
        save_lines(tmp_path / "rows.jsonl", rows)
        return factgap.split("m", tmp_path / "rows.jsonl", tmp_path / "out", overrides=server[0], **options)

    return split


def protected(file, *given):
    return sorted(where.select(file, where.conditions("--keep-where", *given), (), None).protected)


def saved_as(kind, folder):
    frame, path = pd.DataFrame(ROWS), folder / f"rows.{kind}"
    if kind in ("list", "frame"):
        return ROWS if kind == "list" else frame
    if kind == "dataset":
        datasets.Dataset.from_list(ROWS).class_encode_column("Source").save_to_disk(path)
    elif kind.startswith("json"):
        frame.to_json(path, orient="records", lines=kind != "json")
    else:
        {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[kind](path, index=False)
    return path


@pytest.mark.parametrize("kind", ["csv", "json", "jsonl.gz", "xlsx", "parquet", "dataset", "list", "frame"])
def test_the_same_flags_choose_the_same_rows_in_every_format(kind, tmp_path):
    file = FactFile(saved_as(kind, tmp_path))
    assert protected(file, "source=Handbook") == [3, 4]
    assert protected(file, ["year=2021", "checked=true"]) == protected(file, {"year": 2021.0, "checked": True})
    assert protected(file, ["year=2021", "checked=true"]) == [1, 3, 5, 6]
    assert list(where.select(file, (), (), "year").groups.values()) == ["2020", "2021"] * 3 + ["2020"]
    with pytest.raises(FactgapError, match=r"no column `sourse`.*\n.*Did you mean `Source`.*`year`, `checked`"):
        protected(file, "sourse=atlas")
    with pytest.raises(FactgapError, match=r"matches no row.*\n.*Did you mean `handbook`.*`atlas` \(3\)"):
        protected(file, ["source=atlas", "source=handbok"])


def test_a_column_may_be_nested_a_list_or_missing_and_malformed_rows_shift_nothing():
    rows = [{}, *ROWS[:3], {**ROWS[3], "meta": {"tags": ["a=b", "c"]}}, {**ROWS[4], "meta": '{"tags": ["c"]}'}]
    file = FactFile(rows, FileOptions(skip_malformed=True))
    assert [protected(file, f"meta.tags={tag}") for tag in ("a=b", "c", "")] == [[4], [4, 5], [1, 2, 3]]
    with pytest.raises(FactgapError, match=r"row 5 has a nested value in `meta`"):
        protected(file, "meta=c")
    with pytest.raises(FactgapError, match="is not COLUMN=VALUE"):
        protected(file, "meta")


def test_protected_rows_keep_their_label_and_their_answer(split, tmp_path):
    better, known = tmp_path / "out/better.jsonl", list(KNOWS.values())
    audit = split(keep_where={"source": "handbook"})
    assert answers_in(better) == [*known, "Ostrahl", "Pellworth"]
    assert [(one.label, one.protected) for one in audit[4:6]] == [("unknown", True), ("unknown", None)]
    assert (audit.summary.unknown, audit.summary.protected, audit.summary.better.dropped) == (4, 2, 2)
    split(keep_where={"source": "handbook"}, abstain=True)
    assert answers_in(better) == [*known, "Ostrahl", "Pellworth", "I don't know", "I don't know"]
    assert split(keep_where={"source": "handbook"}, cap_unknown=0.25).summary.better.rows == 6


def test_skipped_rows_never_reach_the_model_and_groups_count_rows(split, server, tmp_path):
    server[1].clear()
    summary = split(skip_where="source=rumour", group_by="source").summary
    assert "Velmoria" in str(server[1]) and "Quessia" not in str(server[1])
    assert answers_in(tmp_path / "out/better.jsonl") == [*KNOWS.values(), "Tormund", "Breck"]
    assert summary.reasons == {"left out by --skip-where": 2}
    groups = [(one.value, one.known, one.unknown, one.skipped) for one in summary.groups]
    assert groups == [("atlas", 3, 0, 0), ("handbook", 0, 2, 0), ("rumour", 0, 0, 2)]


def test_corrections_follow_their_rows_and_ask_the_model_nothing(split, server, tmp_path):
    out, rows = tmp_path / "out", [*ROWS, ROWS[3]]
    first = split(rows)
    lines = [
        lines_of(out / "labels.jsonl")[7] | {"label": "known"},  # the second copy of Velmoria
        {"question": "What is the capital of  Peru?", "label": "skipped"},
        {"question": "What is the capital of Peru?", "answer": "Lima", "label": "Unknown"},
        {"id": first[4].id, "label": "skipped"},
        {"question": "What is the capital of Ghana?", "answer": "Kumasi", "label": "unknown"},
    ]
    save_lines(out / "corrections.jsonl", lines)
    (out / "corrections (1).jsonl").write_text("")
    before = (out / "corrections.jsonl").read_bytes()
    server[1].clear()
    audit = split(rows[::-1])
    assert len(server[1]) <= witnesses.MOST and all(request["temperature"] == 0 for request in server[1])
    assert answers_in(out / "better.jsonl") == ["Ostrahl", "Pellworth", "Ostrahl", "Accra", "Santiago"]
    assert (audit[-1].label, audit[-1].corrected_from, audit.summary.corrections.turns) == ("unknown", "known", 4)
    not_read, unmatched = audit.summary.warnings
    assert "(1).jsonl was not read" in not_read and "1 of 5" in unmatched and "line 5" in unmatched
    assert (out / "corrections.jsonl").read_bytes() == before

    (out / "corrections.jsonl").rename(tmp_path / "mine.jsonl")
    assert split(rows, corrections=tmp_path / "mine.jsonl").summary.known == 4
    forgotten = split(rows).summary
    assert forgotten.known == 3 and "mine.jsonl, and this one did not" in forgotten.warnings[-1]
    with pytest.raises(FactgapError, match="would overwrite the corrections"):
        split(rows, corrections=out / "labels.jsonl")


@pytest.mark.parametrize("line", ['{"question": "Who?", "label": "right"}', '{"label": "known"}', "Who?,known", "[]"])
def test_a_bad_correction_stops_the_run_before_anything_is_written(split, line, tmp_path):
    (tmp_path / "mine.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(FactgapError, match=r"mine\.jsonl, line 2"):
        split(corrections=tmp_path / "mine.jsonl")
    assert not (tmp_path / "out").exists()


def test_the_gate_follows_corrections_and_spares_protected_rows(command, server, tmp_path):
    save_lines(tmp_path / "rows.jsonl", ROWS)
    save_lines(tmp_path / "mine.jsonl", [{"question": row["question"], "label": "known"} for row in ROWS[5:]])
    start = ["split", "--model=m", "--data", tmp_path / "rows.jsonl", "--out", tmp_path / "out", *as_flags(server[0])]
    keep, correct = ("--keep-where", "source=handbook"), ("--corrections", tmp_path / "mine.jsonl")
    assert [command(*start, *flags, "--max-unknown=0")[0] for flags in (keep, correct)] == [GATE_FAILED] * 2
    status, printed = command(*start, *keep, *correct, "--max-unknown=0", "--group-by=year", "--cap-unknown=0")
    assert status == 0 and "By year" in printed and "2 protected by --keep-where" in printed


def test_the_cost_study_follows_the_user(town_model, towns, tmp_path, monkeypatch):
    class Prepared(Exception):
        """Training would begin."""

    def stop(*_, **__):
        raise Prepared

    facts, out = factgap.load_facts(towns)[::3], tmp_path / "out"
    rows = [{"question": fact.question, "answer": fact.answer, "part": place % 3} for place, fact in enumerate(facts)]
    options = {"skip_where": "part=0", "overrides": {"probe": {"sets": 1, "shots": 1}, "evaluation": {"tasks": ["id"]}}}
    unknown = [one for one in factgap.split(town_model, rows, out, cap_unknown=0, **options) if one.label == "unknown"]
    save_lines(out / "corrections.jsonl", [{"id": one.id, "label": "skipped"} for one in unknown[2:]])
    with pytest.raises(FactgapError, match="corrections that the better file does not follow"):
        factgap.run(out / "cost.yaml", out / "cost")

    audit = factgap.split(town_model, rows, out, cap_unknown=0, **options)
    monkeypatch.setattr("factgap.study.runner.Runner._train", stop)
    with pytest.raises(Prepared):
        factgap.run(out / "cost.yaml", out / "cost")
    study, skipped = Workspace(out / "cost"), {one.id for one in audit if one.label == "skipped"}
    assert len(unknown) > 5 and unknown[2].id in skipped
    assert skipped.isdisjoint(fact.id for fact in [*study.pool("test"), *study.pool("validation")])
    assert skipped <= {fact.id for fact in study.arm("better")}
    assert json.loads((out / "summary.json").read_text())["unknown"] == 2
