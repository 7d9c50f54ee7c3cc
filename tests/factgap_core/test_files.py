"""Text files as they are really saved, and bad ones."""

import gzip
import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factgap import FactgapError, load_facts
from factgap_core.data import source
from factgap_core.files import FactFile, limits
from factgap_core.protocol import DataOptions, FileOptions
from tests.fine_tuning_files import FORMATS

ROW = '{"question": "a", "answer": "b"}'


def written(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
    return tmp_path / name


def pairs(data, **options):
    return [(fact.question, fact.answer) for fact in load_facts(data, **options)]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_untidy_table_gives_the_answers_as_typed_and_keeps_its_encoding(tmp_path, encoding, separator):
    header, first, second = " Question ~ ANSWER~\r\n", "Agent?~007~\r\n", '"Code, of\nNamibia?" ~ NA\r\n'
    last = "Where is Nîmes?~ Occitanie \r\n"
    text = f'"Quiz; question, answer"\r\n\r\n{header}{first}~~\r\n{second}{last}'.replace("~", separator)
    named = encoding if encoding == "cp1252" else None
    file = FactFile(written(tmp_path, "facts.CSV", text, encoding), FileOptions(encoding=named))
    assert pairs(file.path, encoding=named) == [
        ("Agent?", "007"),
        ("Code, of\nNamibia?", "NA"),
        ("Where is Nîmes?", "Occitanie"),
    ]
    assert [row.line for row in file.rows] == [4, 6, 8]
    file.write(tmp_path / "out.csv", file.rows[1:])
    assert (tmp_path / "out.csv").read_bytes() == (header + second + last).replace("~", separator).encode(encoding)


@settings(max_examples=30)
@given(st.lists(st.tuples(*[st.text('ab",;\n\r \\é', max_size=6).map("x{}y".format)] * 2), min_size=1, max_size=4))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows):
    for name in ("f.csv", "semicolons.csv", "f.tsv"):
        path = tmp_path_factory.getbasetemp() / name
        FORMATS[name][0](path, [{"question": question, "answer": answer} for question, answer in rows])
        assert pairs(path) == rows


def test_quotes_in_tab_separated_text_that_was_written_without_quoting(tmp_path):
    rows = [('"Hey Jude" is by?', "The Beatles"), ('"Open quote?', "a"), ("Length?", '12"')]
    text = "".join(f"{question}\t{answer}\n" for question, answer in [("question", "answer"), *rows])
    assert pairs(written(tmp_path, "f.txt", text)) == rows


def test_json_values_stay_as_typed_and_repeats_get_a_suffix(tmp_path):
    line = '{"question": "Version?\u2028Which?", "answers": [1.10, true, "None"], "relation": 7, "size": 1e3}\n'
    file = FactFile(written(tmp_path, "facts.jsonl", line * 2))
    first, second = file.facts
    assert (first.answers, first.relation, second.id) == (("1.10", "true", "None"), "7", f"{first.id}-2")
    file.write(tmp_path / "out.jsonl", file.rows, {second.id: "?"})
    assert (tmp_path / "out.jsonl").read_text("utf-8") == line + line.replace('1.10, true, "None"', '"?"')


@pytest.mark.parametrize(
    ("name", "text", "count"),
    [
        ("f.json", ROW, 1),
        ("f.jsonl", f"[{ROW},\n{ROW}]", 2),
        ("f.jsonl", 2 * (json.dumps(json.loads(ROW), indent=2) + "\n"), 2),
        ("f.jsonl", f"{ROW}\r\n \r\n\ufeff{ROW}", 2),
        ("f.json", '{"question": ["a", "a"], "answer": ["b", "b"]}', 2),
        ("f.json", f'{{"test": [{ROW}], "train": [{ROW}, {ROW}, {ROW}]}}', 3),
    ],
)
def test_json_is_told_by_its_content(tmp_path, name, text, count):
    file = FactFile(written(tmp_path, name, text))
    assert pairs(file.path) == [("a", "b")] * count
    file.write(out := tmp_path / f"out{file.suffix}", file.rows[-1:])
    assert pairs(out) == [("a", "b")]
    assert out.read_text().count('"a"') == 1


def test_decomposed_accents_and_no_break_spaces_make_the_same_fact(tmp_path):
    text = "question,answer\nWhere is N\u00eemes?,x\nWhere\u00a0is Ni\u0302mes?,x\n"
    facts = load_facts(written(tmp_path, "f.csv", text))
    assert [fact.id for fact in facts] == [facts[0].id, f"{facts[0].id}-2"]


def test_a_study_reads_a_file_with_its_data_options(tmp_path):
    path = written(tmp_path, "f.csv", "Frage;Antwort\nbroken\n" + "".join(f"q{n};a{n}\n" for n in range(10)))
    pools = source(path).pools(DataOptions(columns={"question": "frage", "answer": "Antwort"}, skip_malformed=True))
    assert (len(pools.train), len(pools.validation), len(pools.test)) == (7, 1, 2)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f.csv", "", "has no rows"),
        ("f.csv", "question,answer\n", "has no rows"),
        ("f.csv", "Quiz\nFrage;Antwort\na;b\n", "line 2 is not the header.*`Frage`, `Antwort`"),
        ("f.csv", "question,answer,Answer\na,b,c\n", "line 1 has 2 columns that could be the answer"),
        ("f.csv", 'question,answer\n"a\nb",c\nd,\n', "line 4 has no answer"),
        ("f.csv", "question,answer,\na,St. Louis, MO,\n", "line 2 has 4 cells"),
        ("f.csv", 'question,answer\na,b\n"c,d\ne,f\n', "line 3 is not CSV"),
        ("f.csv", "question,answer\na,b\nquestion,answer\nc,d\n", "line 3 repeats the header"),
        ("f.csv", "question,answers\na,['b' 'c']\n", "line 2 has `answers` that look like a list"),
        ("f.csv", b"\xef\xbb\xbfquestion,answer\nWhere is the caf\xe9?,In the town\n", "UTF-8"),
        ("f.tsv", 'question\tanswer\na\t"b\nc\t12"\n', "line 2 has a double quote that may be text"),
        ("f.jsonl", ROW + '\n{"question": \n', "line 2 is not JSON"),
        ("f.json", '{"question": "a", "ans\n' + ROW, "line 1 is not JSON"),
        ("f.json", f"[\n{ROW},\n]", "line 3 is not JSON"),
        ("f.json", f"[{ROW}]\n[{ROW}]", "line 2 is not JSON: Extra data"),
        ("f.json", f'{{"data": [{ROW}]}}\n{{"data": [{ROW}]}}', "line 1 has no question"),
        ("f.json", f'[\n{ROW},\n{{"question": "c"}}]', "line 3 has no answer"),
        ("f.json", f'[{ROW}, {ROW}, {{"question": "c"}}]', "row 3 has no answer"),
        ("f.json", "[]", "has no rows"),
        ("f.json", "7", "line 1 is not"),
        ("f.json", '{"question": ["a", "c"], "answer": ["b"]}', "do not all have the same rows"),
        ("f.jsonl", "[1]\n", "line 1 is not a JSON object"),
        ("f.jsonl", '{"answer": "b"}\n', "line 1 has no question"),
        ("f.jsonl", '{"question": "a", "answer": NaN}\n', "line 1 has no answer"),
        ("f.jsonl", '{"question": "\\ud83d", "answer": "b"}\n', "line 1 has a NUL or half of a character"),
        ("f.jsonl", '{"question": "a", "answer": {"x": "b"}}\n', "line 1 has a nested value"),
        ("f.jsonl.gz", gzip.compress(ROW.encode())[:-9], "cannot be unpacked"),
        ("f.xlsx", "question,answer\n", "cannot be read as an Excel workbook"),
        ("f.parquet", "question,answer\n", "cannot be read as Parquet"),
        ("f.pickle", pickle.dumps([json.loads(ROW)]), "not a kind of file"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_malformed_file_is_named_by_its_line(tmp_path, name, text, message):
    with pytest.raises(FactgapError, match=message):
        load_facts(written(tmp_path, name, text))


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [("f.csv", "a,b\n", ['"open,b\n', "a,b,c\n"]), ("f.jsonl", ROW + "\n", ['{"question\n', '{"question": "a"}\n'])],
)
def test_malformed_rows_are_skipped_and_take_no_others_with_them(tmp_path, name, good, bad):
    top = "question,answer\n" if name == "f.csv" else good
    file = FactFile(written(tmp_path, name, top + bad[0] + good + bad[1] + good), FileOptions(skip_malformed=True))
    assert [row.line for row in file.malformed] == [2, 4]
    file.write(tmp_path / "out", file.rows)
    assert (tmp_path / "out").read_text() == top + 2 * good


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f.jsonl", lambda: f'{ROW}\n{{"question": "{"word " * 2_000_000}"}}', "line 2 is longer than the limit"),
        ("f.json", lambda: f'[{ROW},\n{{"question": "{"word " * 2_000_000}"}}]', "line 2 is longer than the limit"),
        ("f.csv", lambda: 'question,answer\n"' + ("word " * 1000 + "\n") * 2000, "line 2 is longer than the limit"),
        ("f.jsonl", lambda: f'{ROW[:-1]}, "x": {"[" * 100}{"]" * 100}}}', "line 1 is nested deeper than the limit"),
        ("f.csv", lambda: "question,answer\n" + 'x","y\n' * 5000, "so many stray double quotes"),
        ("f.jsonl", lambda: "[" * 100_000, "line 1 is nested deeper than the limit"),
        ("f.json", lambda: '{"x":' * 100_000, "line 1 is nested deeper than the limit"),
        ("f.jsonl.gz", lambda: gzip.compress(b"\n" * 10_000_000) * 1000, "more than the limit of 400 times"),
    ],
)
def test_limits(tmp_path, monkeypatch, name, text, message):
    monkeypatch.setattr(limits, "ANY_EXPANSION_BYTES", 1000)
    with pytest.raises(FactgapError, match=message):
        load_facts(written(tmp_path, name, text()), skip_malformed=True)


def test_nesting_at_the_limit_is_read(tmp_path):
    assert pairs(written(tmp_path, "f.jsonl", f'{ROW[:-1]}, "x": {"[" * 99}{"]" * 99}}}')) == [("a", "b")]


def test_the_input_is_never_overwritten(tmp_path):
    (tmp_path / "in").mkdir()
    file = FactFile(written(tmp_path, "in/known.jsonl", ROW))
    (tmp_path / "soft").symlink_to(tmp_path / "in")
    (tmp_path / "hard.jsonl").hardlink_to(file.path)
    for output in ("in/known.jsonl", "soft/known.jsonl", "hard.jsonl", "in"):
        with pytest.raises(FactgapError, match="would overwrite"):
            file.write(tmp_path / output, [])
    assert file.path.read_text() == ROW
