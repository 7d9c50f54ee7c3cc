import pytest

from factgap import FactgapError, load_facts
from factgap_core.data.files import FactFile


def written(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_csv_answers_stay_as_typed(tmp_path, encoding):
    text = 'Question, Answer\r\nAgent?,007\r\n\r\n"Code, of\nNamibia?",NA\r\nWhere is Nîmes?, Occitanie \r\n'
    facts = load_facts(written(tmp_path, "facts.csv", text, encoding))
    assert [(f.question, f.answer) for f in facts] == [
        ("Agent?", "007"),
        ("Code, of\nNamibia?", "NA"),
        ("Where is Nîmes?", "Occitanie"),
    ]


def test_json_values_stay_as_typed_and_repeats_get_a_suffix(tmp_path):
    line = '{"question": "Version?\u2028Which?", "answers": [1.10, true, "None"], "relation": 7}\n'
    first, second = load_facts(written(tmp_path, "facts.jsonl", line * 2))
    assert (first.answers, first.relation, second.id) == (("1.10", "true", "None"), "7", f"{first.id}-2")


def test_a_csv_cell_may_list_answers(tmp_path):
    facts = load_facts(written(tmp_path, "facts.csv", 'question,answers\nA?,"[""x"", ""y""]"\nB?,"St. Louis, MO"\n'))
    assert [fact.answers for fact in facts] == [("x", "y"), ("St. Louis, MO",)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f.csv", "", "has no rows"),
        ("f.csv", "question,answer\n", "has no rows"),
        ("f.csv", "frage,antwort\na,b\n", "line 1 is not the header"),
        ("f.csv", 'question,answer\n"a\nb",c\nd,\n', "line 4 has no answer"),
        ("f.csv", "question,answer\na,St. Louis, MO\n", "line 2 has 3 cells"),
        ("f.csv", 'question,answer\na,b\n"c,d\ne,f\n', "line 3 is not CSV"),
        ("f.csv", "question,answers\na,['b' 'c']\n", "line 2 has `answers` that look like a list"),
        ("f.jsonl", '{"question": "a", "answer": "b"}\n{"question": \n', "line 2 is not JSON"),
        ("f.jsonl", "[1]\n", "line 1 is not a JSON object"),
        ("f.jsonl", '{"answer": "b"}\n', "line 1 has no question"),
        ("f.jsonl", '{"question": "a", "answer": {"x": "b"}}\n', "line 1 has a nested value"),
        ("f.docx", "x", "not a kind of file"),
    ],
)
def test_a_malformed_file_is_named_by_its_line(tmp_path, name, text, message):
    with pytest.raises(FactgapError, match=message):
        load_facts(written(tmp_path, name, text))


def test_rows_are_written_back_unchanged(tmp_path):
    file = FactFile(written(tmp_path, "f.csv", 'note,question,answer\r\n=1,"a\nb",007\r\nx,c,d\r\ny,e,f'))
    file.write(tmp_path / "out.csv", [file.rows[2], file.rows[0]])
    assert (tmp_path / "out.csv").read_bytes() == b'note,question,answer\r\n=1,"a\nb",007\r\ny,e,f\r\n'


def test_decomposed_accents_and_no_break_spaces_make_the_same_fact(tmp_path):
    facts = load_facts(
        written(tmp_path, "f.csv", "question,answer\nWhere is N\u00eemes?,x\nWhere\u00a0is Ni\u0302mes?,x\n")
    )
    assert [fact.id for fact in facts] == [facts[0].id, f"{facts[0].id}-2"]
