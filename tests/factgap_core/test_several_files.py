"""Folders, globs and lists of files."""

import json

import datasets
import pytest

from factgap import FactgapError, load_facts
from factgap_core.files import FactFile
from tests.fine_tuning_files import FORMATS


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Makes files whose one answer is their own name, in the folder `quiz`."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)

    def files(*names):
        for name in names:
            path = tmp_path / "quiz" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            FORMATS.get(f"f{path.suffix}", FORMATS["f.csv"])[0](path, [{"question": "q", "answer": name}])

    return files


def answers(data, **options):
    return [fact.answer for fact in load_facts(data, **options)]


@pytest.mark.parametrize(
    ("read", "left_out"),
    [
        (["dev_tools.csv", "geography.csv", "history.csv"], []),
        (["a.parquet", "test_pilots.parquet"], ["notes.txt"]),
        (["a.xlsx", "b.xlsx"], ["c.xls"]),
        (["train_stations.csv"], ["more/geography.csv", "test.csv"]),
        (["a.csv", "b.csv"], ["c.jsonl", "d.xlsx"]),
    ],
)
def test_every_data_file_of_a_folder_is_read_or_named(files, warned, read, left_out):
    files(*read, *left_out)
    assert answers("quiz") == read
    named = "".join(warned).partition("Left out: ")[2]
    assert [name for name in read + left_out if name in named] == left_out


def test_a_glob_or_a_list_of_files(files, command):
    files("a.csv", "b.jsonl", "more/c.csv", "d[1].csv")
    assert answers("quiz/**/[ac].csv") == ["a.csv", "more/c.csv"]
    assert answers("quiz/d[1].csv") == ["d[1].csv"]
    assert answers(["quiz/b.jsonl", "quiz/a.*", "quiz/a.csv", "quiz/more"]) == ["b.jsonl", "a.csv", "more/c.csv"]
    _, shown = command("data", "show", "quiz/a.csv", "quiz/b.jsonl")
    assert [json.loads(line)["answers"] for line in shown.splitlines()] == [["a.csv"], ["b.jsonl"]]
    for missing in ("quiz/*.tsv", ["quiz/a.csv", "quiz/e.csv"]):
        with pytest.raises(FactgapError, match="There is no file"):
            load_facts(missing)


def test_several_files_are_written_as_one(files, tmp_path):
    files("a.parquet", "b.parquet", "c.csv", "d.jsonl")
    for pattern, suffix in (("quiz/[ab].*", ".parquet"), ("quiz/[cd].*", ".jsonl")):
        file = FactFile(pattern)
        file.write(tmp_path / f"out{file.suffix}", file.rows)
        assert load_facts(tmp_path / f"out{suffix}") == file.facts
    with pytest.raises(FactgapError, match="mixes Parquet"):
        load_facts("quiz/*")


def test_a_fault_names_its_own_file(files, tmp_path):
    files("a.csv")
    (tmp_path / "quiz/b.csv").write_text("question,answer\n\nq,\n")
    with pytest.raises(FactgapError, match=r"row 2 \(b.csv, line 3\) has no answer"):
        load_facts("quiz/*.csv")


def test_no_result_lands_among_the_files(files, tmp_path):
    files("a.jsonl", "b.jsonl")
    FactFile("quiz/*.jsonl").protect(tmp_path / "quiz/out/known.jsonl")
    for data, output in [
        ("quiz/*.jsonl", "quiz/known.jsonl"),
        ("quiz/**/*.jsonl", "quiz/out/known.jsonl"),
        (["quiz/a.jsonl", "quiz/b.jsonl"], "quiz/b.jsonl"),
    ]:
        with pytest.raises(FactgapError, match="Choose another --out"):
            FactFile(data).protect(tmp_path / output)
