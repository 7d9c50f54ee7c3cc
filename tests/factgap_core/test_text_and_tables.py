"""Encodings, tables with no header, streams, and answers that a writer must take."""

import json
import tracemalloc

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from factgap import FactgapError, load_facts
from factgap.audit.corrections import read_corrections
from factgap.study.grid import read_settings
from factgap_core.data import stream_turns, wikibios
from factgap_core.data.text import read_text
from factgap_core.file_options import FileOptions
from factgap_core.files import FactFile, json_documents
from factgap_core.files.values import text_of
from factscore_ext.knowledge.sources import PageFile, PageFolder
from factscore_ext.rows import read_rows
from tests.factgap_core.test_files import ROW, pairs, written
from tests.factgap_core.test_typed_formats import workbook
from tests.fine_tuning_files import FORMATS, rows_in, turns

POLISH = "question,answer\nWho?,Prus\nStolica?,Łódź\n"


@pytest.mark.parametrize("answer", ["1.40 €", "€€€ €€ €", "Ã©", "“–”", "🙂"])
def test_valid_utf_8_is_read_as_utf_8(tmp_path, warned, answer):
    path = written(tmp_path, "f.csv", "question,answer\n" + f"What does a stamp cost?,{answer}\n" * 3)
    assert {fact.answer for fact in load_facts(path)} == {answer}
    assert answer in read_text(path)
    assert load_facts(path, encoding="cp1250") == load_facts(path)
    assert not warned


def test_another_encoding_is_never_guessed_and_can_be_named(tmp_path):
    path = written(tmp_path, "f.csv", POLISH, "cp1250")
    with pytest.raises(FactgapError, match=r"(?s)line 3 is not: Stolica.*--encoding"):
        load_facts(path)
    assert pairs(path, encoding="cp1250")[1] == ("Stolica?", "Łódź")
    with pytest.raises(FactgapError, match="read as ASCII, but its line 3 is not"):
        load_facts(path, encoding="ascii")
    with pytest.raises(FactgapError, match="`klingon` is not an encoding"):
        load_facts(path, encoding="klingon")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-8"])
def test_a_byte_order_mark_decides_and_is_written_back(tmp_path, encoding):
    file = FactFile(written(tmp_path, "f.csv", "\ufeff" + POLISH, encoding), FileOptions(encoding="cp1251"))
    assert file.facts[1].answer == "Łódź"
    file.write(tmp_path / "out.csv", file.rows)
    assert (tmp_path / "out.csv").read_bytes() == file.path.read_bytes()


def test_a_byte_that_is_not_utf_8_is_named_however_late_it_comes(tmp_path):
    path = written(tmp_path, "f.csv", "question,answer\n" + f"{'word ' * 300_000},b\n" * 2 + "Where?,Nîmes\n", "cp1252")
    with pytest.raises(FactgapError, match="line 4 is not"):
        load_facts(path)
    assert pairs(path, encoding="cp1252")[-1] == ("Where?", "Nîmes")


CAPITALS = {"Togo": "Lomé", "Iceland": "Reykjavík", "Colombia": "Bogotá \ufffd", "Cameroon": "Yaoundé"}


@pytest.mark.parametrize("damaged", [0, 1, 3])
@pytest.mark.parametrize("named", [None, "cp1252"])
@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_one_damaged_byte_is_named_wherever_it_stands(tmp_path, damaged, named, mark):
    lines = [
        f"What is the capital of {land}?,{city}\n".encode("cp1252" if place == damaged else "utf-8")
        for place, (land, city) in enumerate(CAPITALS.items())
    ]
    path = written(tmp_path, "f.csv", b"".join([mark, b"question,answer\n", *lines]))
    with pytest.raises(FactgapError, match=f"read as UTF-8, but its line {damaged + 2} is not: What is") as refusal:
        load_facts(path, encoding=named)
    assert ("--encoding" in refusal.value.remedy) == (not named and not mark)


@pytest.mark.parametrize(
    ("encoding", "answer"),
    [("cp1251", "Москва"), ("shift_jis", "東京都"), ("gb18030", "北京市"), ("utf-16-le", "Lima"), ("cp1252", "1.40 €")],
)
def test_rows_in_a_named_encoding_are_written_back_byte_for_byte(tmp_path, encoding, answer):
    path = written(tmp_path, "f.csv", f"question,answer\r\nWhich?,{answer}\r\n", encoding)
    file = FactFile(path, FileOptions(encoding=encoding))
    file.write(tmp_path / "out.csv", file.rows)
    assert (file.facts[0].answer, (tmp_path / "out.csv").read_bytes()) == (answer, path.read_bytes())


@pytest.mark.parametrize(
    ("read", "has_option"),
    [
        (read_settings, False),
        (lambda path: read_corrections(path, None, [], "model"), False),
        (wikibios.read_file, False),
        (lambda path: list(read_rows(path)), True),
        (lambda path: PageFile(path).pages(["Ada"]), True),
        (lambda path: PageFolder(path.rename(path.with_name("Ada.txt")).parent).pages(["Ada"]), True),
    ],
)
def test_every_reader_of_text_names_a_damaged_line_and_offers_only_a_flag_that_it_has(tmp_path, read, has_option):
    row = '{"name": "Ada", "bio": "Born in %s.", "title": "Ada", "text": "Ada."}\n'
    with pytest.raises(FactgapError, match="line 2 is not") as refusal:
        read(written(tmp_path, "f.jsonl", row % "Lima" + row % "Nîmes", "cp1252"))
    assert ("--encoding" in refusal.value.remedy) == has_option


@pytest.mark.parametrize("separator", ",;\t|")
def test_questions_and_answers_need_no_header(tmp_path, warned, separator):
    first, second = '"In Peru, what is the capital?"~Lima\n', '"In 1969, who landed?"~007\n'
    text = f"Quiz\n{first}{second}".replace("~", separator)
    file = FactFile(written(tmp_path, "f.csv", text))
    assert pairs(file.path) == [("In Peru, what is the capital?", "Lima"), ("In 1969, who landed?", "007")]
    assert "has no header, so line 2 is read as the first fact" in warned[0]
    file.write(tmp_path / "out.csv", file.rows[1:])
    assert (tmp_path / "out.csv").read_text() == second.replace("~", separator)


def test_other_tables_with_no_header(tmp_path):
    assert pairs(written(tmp_path, "f.csv", "Which is red?,sky,blood,grass,snow,B\n")) == [("Which is red?", "B:blood")]
    assert pairs(written(tmp_path, "f.tsv", "Peru, capital?\tLima\n")) == [("Peru, capital?", "Lima")]
    terse, wide = written(tmp_path, "terse.csv", "Peru,Lima\n"), written(tmp_path, "wide.csv", "7,Lima,Capital?\n")
    with pytest.raises(FactgapError, match="--no-header"):
        load_facts(terse)
    assert pairs(terse, header=False) == [("Peru", "Lima")]
    with pytest.raises(FactgapError, match="--column question=1"):
        load_facts(wide, header=False)
    assert pairs(wide, columns={"question": "3", "answer": "2"}) == [("Capital?", "Lima")]
    sheet = FactFile(workbook(tmp_path / "f.xlsx", S=[["Peru?", "Lima"], ["Japan?", "Tokyo"]]))
    sheet.write(tmp_path / "out.xlsx", sheet.rows[1:])
    assert (len(sheet.facts), pairs(tmp_path / "out.xlsx")) == (2, [("Japan?", "Tokyo")])


@pytest.mark.parametrize("title", ["Text", "Contents,page 1", "Conversations"])
def test_a_title_is_not_taken_for_the_header(tmp_path, title):
    assert pairs(written(tmp_path, "f.csv", f"{title}\nquestion,answer\na,b\n")) == [("a", "b")]


@pytest.fixture(scope="module")
def every_format(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for name in ("f.csv", "f.tsv", "f.xlsx", "f.jsonl", "list.json", "f.parquet"):
        FORMATS[name][0](folder / name, rows_in("completion")[:3])
    written(folder, "unquoted.tsv", 'prompt\tcompletion\n"Hey Jude" is by?\tx\nq\ty\n"Help"\t12"\n')
    written(folder, "windows.csv", "prompt;completion\r\nNîmes?;x\r\nq;y\r\n", "cp1252")
    written(folder, "windows.jsonl", '{"prompt": "Nîmes?", "completion": "x"}\n' * 2, "cp1252")
    return [FactFile(path, FileOptions(encoding="cp1252")) for path in sorted(folder.iterdir())]


@settings(max_examples=15)
@given(st.text("aŁ🙂\"',;|\t\r\n\\=_x0\x0b\u2028", max_size=8).map("a{}z".format))
@example("Łódź\nand\tthen")
@example("_x0041_\r\x1b")
def test_a_writer_takes_any_answer(tmp_path_factory, every_format, answer):
    for file in every_format:
        out = tmp_path_factory.getbasetemp() / f"rewritten{file.suffix}"
        file.write(out, file.rows, {file.facts[1].id: answer})
        expected = [(fact.question, fact.answer) for fact in file.facts]
        expected[1] = expected[1][0], text_of(answer, "")
        assert pairs(out, encoding="cp1252") == expected, file.name


def test_an_answer_too_long_for_excel_is_not_cut(tmp_path):
    file = FactFile(workbook(tmp_path / "f.xlsx", S=[["question", "answer"], ["q", "a"]]))
    with pytest.raises(FactgapError, match="32,767 characters"):
        file.write(tmp_path / "out.xlsx", file.rows, {file.facts[0].id: "a" * 40_000})


@pytest.mark.parametrize("name", ["f.csv", "f.jsonl.gz", "list.json", "f.xlsx", "f.parquet"])
def test_rows_are_not_written_from_a_file_that_has_changed(tmp_path, name):
    FORMATS[name][0](tmp_path / name, rows_in("question"))
    file = FactFile(tmp_path / name)
    FORMATS[name][0](tmp_path / name, rows_in("question")[1:])
    with pytest.raises(FactgapError, match="changed while factgap was working"):
        file.write(tmp_path / f"out{file.suffix}", file.rows)
    assert not (tmp_path / f"out{file.suffix}").exists()


@pytest.mark.parametrize("name", ["f.csv", "f.jsonl", "list.json", "keyed.json", "f.parquet"])
def test_a_stream_holds_less_than_its_file(tmp_path, monkeypatch, name):
    for module in ("json_documents", "textfile"):
        monkeypatch.setattr(f"factgap_core.files.{module}.ROW_CHARACTERS", 20_000)
    FORMATS[name][0](tmp_path / name, [{"messages": turns(f"q{n}", f"{n} 🙂 " + "word " * 1000)} for n in range(400)])
    next(stream_turns(tmp_path / name))  # its imports are not to be counted
    tracemalloc.start()
    count = sum(1 for _ in stream_turns(tmp_path / name))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 4_000_000) == (400, True)  # the text takes 8 MB as Python holds it


def test_json_is_the_same_wherever_the_window_ends(tmp_path, monkeypatch):
    rows = [{"question": f"q{n} 🙂", "answer": 10**n, "gap": float("nan")} for n in range(12)]
    path = written(tmp_path, "f.json", json.dumps({"about": {"a": [1]}, "data": rows, "n": 12345}, indent=1))
    for window in range(90, 130):
        monkeypatch.setattr(json_documents, "ROW_CHARACTERS", window)
        file = FactFile(path)
        assert [(row.line, row.turns[0].fact.answer) for row in file.rows] == [
            (8 + 5 * n, f"{10**n}") for n in range(12)
        ]
        file.write(tmp_path / "out.json", file.rows)
        assert json.dumps(json.loads((tmp_path / "out.json").read_bytes()), indent=1) == path.read_text()


def test_a_list_of_rows_may_be_called_like_a_column(tmp_path):
    for text in (f'{{"contents": [{ROW}]}}', f'{{"text": "About", "data": [{ROW}]}}'):
        assert pairs(written(tmp_path, "f.json", text)) == [("a", "b")]


def test_a_stream_numbers_repeats_as_the_whole_file_does():
    rows = [{"question": "q", "answer": "a", "relation": relation} for relation in ("", "z", "b", "z", "")]
    for facts in (load_facts(rows), FactFile(rows).facts):
        assert [fact.id.partition("-")[2] for fact in facts] == ["", "4", "3", "5", "2"]
