"""Excel, Parquet and Hugging Face data sets, whose values have types of their own."""

import datetime
import hashlib
import json
import os
import subprocess
import sys
import zipfile
from urllib.parse import unquote, urlsplit

import datasets
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from factgap import FactgapError, load_facts
from factgap_core.file_options import FileOptions
from factgap_core.files import FactFile, limits
from tests.fine_tuning_files import load_lines, turns
from tests.loopback import recording


def workbook(path, **sheets):
    """A cell is a value, or a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for number, row in enumerate(rows, 1):
            for place, cell in enumerate(row, 1):
                value, form = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(number, place, value).number_format = form
    book.save(path)
    return path


def cells(path):
    return [[(c.value, c.data_type, c.number_format) for c in row] for row in openpyxl.load_workbook(path).active]


def test_excel_numbers_are_read_as_typed_and_written_as_stored(tmp_path):
    typed = {
        "007": (7, "000"),
        "1.10": (1.1, "0.00"),
        "3.14159": (3.14159, "0.00"),
        "7%": (0.07, "0%"),
        "-1,200": (-1200, "#,##0"),
        "1969": 1969,
        "true": True,
        "1969-07-20": (datetime.datetime(1969, 7, 20), "dd.mm.yyyy"),
    }
    rows = [["Title"], [], [None, "Question", "Answer"], [], *([None, "q", cell] for cell in typed.values())]
    file = FactFile(workbook(tmp_path / "f.xlsx", Notes=[["Read me"]], Facts=rows))
    assert [fact.answer for fact in file.facts] == list(typed)
    assert file.rows[0].line == 5
    file.write(tmp_path / "out.xlsx", file.rows)
    assert cells(tmp_path / "out.xlsx") == cells(workbook(tmp_path / "clean.xlsx", Facts=[rows[2], *rows[4:]]))
    assert load_facts(tmp_path / "out.xlsx", sheet="facts") == file.facts


def test_a_formula_counts_as_its_saved_result_and_new_text_is_no_formula(tmp_path):
    rows = [["question", "answer", "length"], ["q1", "=1+1"], ["q2", "#N/A"], ["q3", "=2+2", "=LEN(A4)"], ["q4", "a"]]
    with (
        zipfile.ZipFile(workbook(tmp_path / "new.xlsx", S=rows)) as new,
        zipfile.ZipFile(tmp_path / "f.xlsx", "w") as f,
    ):
        for name in new.namelist():  # as if Excel had computed one of them
            f.writestr(name, new.read(name).replace(b"<f>2+2</f>", b"<f>2+2</f><v>4</v>"))
    file = FactFile(tmp_path / "f.xlsx", FileOptions(skip_malformed=True))
    assert "row 2 has a formula with no saved result" in file.malformed[0].cause
    assert "row 3 has the error #N/A" in file.malformed[1].cause
    file.write(tmp_path / "out.xlsx", file.rows, {file.facts[1].id: "=A1"})
    _, computed, replaced = cells(tmp_path / "out.xlsx")
    assert [cell[:2] for cell in (*computed[1:], replaced[1])] == [(4, "n"), ("=LEN(A2)", "f"), ("=A1", "s")]


def test_of_two_sheets_with_facts_one_must_be_chosen(tmp_path):
    path = workbook(tmp_path / "f.xlsx", **{name: [["question", "answer"], ["q", name]] for name in ("Old", "2024")})
    with pytest.raises(FactgapError, match="--sheet: Old, 2024"):
        load_facts(path)
    assert load_facts(path, sheet=2024)[0].answer == "2024"


def test_one_stored_text_cannot_fill_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ANY_EXPANSION_BYTES", 1000)
    table = pa.table({"question": ["word " * 6000] * 500, "answer": ["a"] * 500})
    parquet.write_table(table, tmp_path / "f.parquet")
    workbook(tmp_path / "f.xlsx", S=[["question", "answer"], *[["word " * 6000, "a"]] * 500])
    for name in ("f.parquet", "f.xlsx"):
        with pytest.raises(FactgapError, match="limit of 400 times"):
            load_facts(tmp_path / name)


def test_parquet_keeps_its_schema_unless_a_column_cannot_hold_the_new_answer(tmp_path):
    columns = {"question": [f"q{n}" for n in range(600)], "answer": pa.array([1.1] * 600, pa.float32())}
    table = pa.table(columns | {"ids": pa.array([[1]] * 600, pa.list_(pa.int8()))}, metadata={"made": "here"})
    parquet.write_table(table, tmp_path / "f.parquet", compression="zstd")
    file = FactFile(tmp_path / "f.parquet")
    file.write(out := tmp_path / "out.parquet", file.rows[250:])
    assert parquet.read_table(out).equals(parquet.read_table(file.path).slice(250), check_metadata=True)
    assert parquet.read_metadata(out).row_group(0).column(0).compression == "ZSTD"
    file.write(out, file.rows, {file.facts[300].id: "?"})
    assert parquet.read_table(out)["answer"].to_pylist() == ["1.1"] * 300 + ["?"] + ["1.1"] * 299


def test_a_saved_split_is_chosen_and_class_labels_go_by_their_names(tmp_path):
    rows = datasets.Dataset.from_dict({"question": ["q1", "q2"], "answer": [1, 0]})
    rows = rows.cast_column("answer", datasets.ClassLabel(names=["no", "yes"]))
    datasets.DatasetDict(dev=rows.select([0]), test=rows).save_to_disk(tmp_path / "in")
    with pytest.raises(FactgapError, match="--split: dev, test"):
        load_facts(tmp_path / "in")
    file = FactFile(tmp_path / "in", FileOptions(split="test"))
    assert [fact.answer for fact in file.facts] == ["yes", "no"]
    file.write(tmp_path / "out", file.rows[1:])
    assert datasets.load_from_disk(tmp_path / "out")["test"].features == rows.features
    file.write(tmp_path / "out", file.rows, {file.facts[0].id: "?"})
    assert list(datasets.load_from_disk(tmp_path / "out")["test"]["answer"]) == ["?", "no"]


@pytest.mark.skipif(not hasattr(datasets, "Json"), reason="this release of datasets has no Json feature")
def test_a_shuffled_dataset_of_messages_stored_as_json():
    rows = [{"messages": turns(f"q{n}", [{"type": "text", "text": "a"}])} for n in range(3)]
    features = datasets.Features({"messages": datasets.List(datasets.Json())})
    file = FactFile(datasets.Dataset.from_list(rows, features).select([2, 0]))
    assert [(fact.question, fact.answer) for fact in file.facts] == [("q2", "a"), ("q0", "a")]
    better = file.select(file.rows, {file.facts[1].id: "?"})
    assert better.features == features
    assert list(better) == [rows[2], {"messages": turns("q0", [{"type": "text", "text": "?"}])}]


def test_a_folder_laid_out_as_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (folder := tmp_path / "quiz").mkdir()
    for name, answer in {"train-0.csv": "007", "train-1.csv": "NA", "test.csv": "1.10"}.items():
        (folder / name).write_text(f"question,answer\nq,{answer}\n")
    file = FactFile(folder)
    file.write(out := tmp_path / f"out{file.suffix}", file.rows)
    assert load_lines(out) == [{"question": "q", "answer": "007"}, {"question": "q", "answer": "NA"}]
    assert [fact.answer for fact in load_facts(folder, split="test")] == ["1.10"]

    (folder / "quiz.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(FactgapError, match="scripts"):
        load_facts(folder)
    assert not (tmp_path / "ran").exists()


def hub(repositories):
    """Answers as the Hub does, for data sets given as their files' bytes."""
    commit = "c" * 40

    def answer(request):
        path = unquote(urlsplit(request.path).path).removeprefix("/api").removeprefix("/datasets/")
        owner, name, action, _, file = [*path.split("/", 4), "", "", ""][:5]
        if (files := repositories.get(f"{owner}/{name}")) is None:
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        listed = [{"type": "file", "path": own, "size": len(data), "oid": own} for own, data in files.items()]
        if action in ("", "revision"):
            return 200, {"id": f"{owner}/{name}", "sha": commit}, {}
        if action == "paths-info":
            return 200, [entry for entry in listed if entry["path"] in request.body["paths"]], {}
        if action == "tree" and not file:
            return 200, listed, {}
        if file not in files:
            return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        return 200, files[file], {"X-Repo-Commit": commit, "ETag": hashlib.sha1(files[file]).hexdigest()}

    return answer


READ_FROM_THE_HUB = """
import datasets, factgap, json
datasets.config.USE_PARQUET_EXPORT = False  # which would ask another host
for name, options in [("o/text", {}), ("o/typed", {"subset": "b"}), ("o/typed", {}), ("o/none", {})]:
    try:
        print(json.dumps(factgap.load_facts(name, **options)[0].answer))
    except factgap.FactgapError as error:
        print(json.dumps(str(error)))
"""


def test_a_data_set_on_a_hub(tmp_path):
    parquet.write_table(pa.table({"messages": [turns("q", "NA")]}), tmp_path / "f.parquet")
    card = "---\nconfigs:\n" + "".join(f"- {{config_name: {n}, data_files: {n}.parquet}}\n" for n in "ab") + "---\n"
    typed = {"README.md": card.encode()} | dict.fromkeys(
        ["a.parquet", "b.parquet"], (tmp_path / "f.parquet").read_bytes()
    )
    with recording(hub({"o/text": {"train.csv": b"question,answer\nq,007\n"}, "o/typed": typed})) as (url, _):
        own = {
            "HF_ENDPOINT": url,
            "HF_HOME": str(tmp_path),
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | own
        done = subprocess.run([sys.executable, "-c", READ_FROM_THE_HUB], env=env, capture_output=True, check=True)
    text, chosen, unchosen, missing = map(json.loads, done.stdout.splitlines())
    assert (text, chosen) == ("007", "NA")
    assert "['a', 'b']" in unchosen and "--subset" in unchosen
    assert "o/none is no file" in missing
