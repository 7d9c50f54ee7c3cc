import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from factgap import FactgapError, load_facts
from factgap.cli import app
from factgap_core.facts import Fact
from factgap_core.files import FactFile
from factgap_core.storage import digest, write_jsonl
from tests.fine_tuning_files import save_lines, turns

CHAT = {"messages": [{"role": "system", "content": "S"}, *turns("q1", "a1", "q2", "a2")]}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "look_up"}}]}


def rewritten(row, turn=-1):
    file = FactFile([row])
    return file.select(file.rows, {file.turns[turn].fact.id: "?"})[0]


@pytest.mark.parametrize(
    ("row", "last"),
    [
        (CHAT, {"question": "q2", "answers": ("a2",), "system": "S", "history": (("q1", "a1"),)}),
        ({"messages": repr(turns("q", "a"))}, {}),
        ({"messages": turns([{"type": "text", "text": "q"}], "a"), "prompt": "q"}, {}),
        ({"prompt": turns("q0", "a0", "q"), "completion": " a"}, {"history": (("q0", "a0"),)}),
        ({"instruction": "Do.", "input": "q", "output": "a"}, {"question": "Do.\n\nq"}),
        ({"instruction": "q", "context": "P", "response": "a"}, {"passage": "P"}),
        ({"System Prompt": "S", "question": "q", "response": "a"}, {"system": "S"}),
        ({"input": "q", "output": '["a"]'}, {"answers": ('["a"]',)}),
        ({"Q": "q", "A": "a"}, {}),
        ({"question": "q", "answer": "a", "response": "what some model said"}, {}),
        ({"question": "q", "answer": "['a', 'b']"}, {"answers": ("a", "b")}),
        ({"question": "q", "answer": "[0, 1]"}, {"answers": ("[0, 1]",)}),
        ({"question": "q", "answer": {"value": "a", "aliases": ["b"]}}, {"answers": ("a", "b")}),
        (
            {"question": "q", "obj": "a", "prop": "r", "possible_answers": '["b", "a"]'},
            {"answers": ("a", "b"), "relation": "r"},
        ),
    ],
)
def test_the_question_is_the_users_turn_alone(row, last):
    assert load_facts([row])[-1] == Fact(**{"question": "q", "answers": ("a",)} | last)


def test_context_changes_an_id_only_where_there_is_some():
    plain, told = load_facts([{"question": "q", "answer": "a", "system": system} for system in ("", "S")])
    assert plain.id == digest("q", [], ["a"]) != told.id.partition("-")[0]


def test_facts_that_factgap_wrote_are_read_back_whole(tmp_path):
    facts = load_facts([CHAT, {"question": "q", "choices": ["x", "y"], "answer": "B", "context": "P"}])
    facts.append(Fact(question="Who?", answers=("[a]",), subject="s", evidence="E"))
    write_jsonl(tmp_path / "arm.jsonl", facts)
    assert load_facts(tmp_path / "arm.jsonl") == facts


@pytest.mark.parametrize(
    ("row", "reasons"),
    [
        (
            {"messages": [*turns("q"), CALL, {"role": "tool", "content": "7"}, *turns("", "7", "q2", "a2")[1:]]},
            ["calls a tool", "tool's result", None],
        ),
        ({"messages": turns([{"type": "image_url"}, {"type": "text", "text": "q"}], "a")}, ["image"]),
        ({"messages": turns("q", "a"), "images": ["cat.png"]}, ["image"]),
        ({"messages": turns("", "Hello!", "q", "")[1:]}, ["no question", "empty"]),
        ({"messages": [*turns("q"), {"role": "assistant", "content": "a", "weight": 0}]}, ["weight 0"]),
        ({"instruction": "q", "output": ""}, ["empty"]),
        ({"question": "q", "context": "P", "answers": {"text": [], "answer_start": []}}, ["passage has no answer"]),
    ],
)
def test_a_turn_that_is_no_fact_says_why(row, reasons):
    for turn, reason in zip(FactFile([row]).turns, reasons, strict=True):
        assert reason in turn.reason if reason else turn.reason is None
    assert len(load_facts([row])) == reasons.count(None)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": turns("q")}, "has no assistant turn"),
        ({"messages": "hello"}, "has no list of messages"),
        ({"messages": [{"role": "narrator", "content": "x"}]}, "unknown role `narrator`"),
        ({"messages": turns(*"qa" * 1001)}, "limit of 2,000 messages"),
        ({"query": "q", "prompt": "p", "answer": "a"}, "2 columns that could be the question"),
        ({"question": "q", "choices": ["x", "y"], "answer": "C"}, "none of its 2 choices"),
        ({"question": "q", "choices": ["x", "y"], "answer": "A: y"}, "none of its 2 choices"),
        ({"question": "Total", "A": "", "B": "", "answer": "7"}, "fewer than two choices"),
        ("q", "is a str, not a dict"),
    ],
)
def test_a_malformed_row_is_named(row, message):
    with pytest.raises(FactgapError, match=f"row 2 .*{message}"):
        load_facts([CHAT, row])


def test_a_row_that_holds_itself_is_refused():
    row = {"question": "q", "answer": "a"}
    row["self"] = row
    with pytest.raises(FactgapError, match="nested deeper"):
        load_facts([row])


@pytest.mark.parametrize(
    "fields",
    [
        *({"choices": ["x", "y", "z"], "answer": answer} for answer in ("b", "(B)", "B. y", "Y", 1)),
        {"options": ["A) x", "B) y", "C) z"], "answer": "B"},
        {"options": {"A": "x", "B": "y", "C": "z"}, "label": "B"},
        {"choices": {"text": ["x", "y", "z"], "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"A": "x", "B": "y", "C": "z", "D": None, "answer": "B"},
        {"Option 1": "x", "Option 2": "y", "Option 3": "z", "Correct answer": "2"},
    ],
)
def test_the_ways_to_name_the_right_choice(fields):
    assert load_facts([{"question": "q"} | fields]) == [Fact(question="q", choices=tuple("xyz"), answers=("B:y",))]


@pytest.mark.parametrize(
    ("choices", "given", "read", "doubtful"),
    [
        ("xyz", [1, 0], ["B:y", "A:x"], False),
        ("xyz", [1, 3], ["A:x", "C:z"], False),
        ("xyz", [1, 2], ["B:y", "C:z"], True),
        ("218", ["1", "8"], ["B:1", "C:8"], False),
        ("218", [1, 0], ["B:1", "A:2"], False),
    ],
)
def test_the_whole_file_says_how_choices_are_counted(monkeypatch, choices, given, read, doubtful):
    warnings = []
    monkeypatch.setattr("factgap_core.progress.log.warning", lambda *said: warnings.append(said))
    facts = load_facts([{"question": "q", "choices": list(choices), "answer": answer} for answer in given])
    assert ([fact.answer for fact in facts], bool(warnings)) == (read, doubtful)


def test_numbers_that_could_count_lettered_columns_either_way_are_refused():
    rows = [{"question": f"q{answer}", "A": "x", "B": "y", "C": "z", "answer": answer} for answer in "123"]
    assert [fact.answer for fact in load_facts(rows)] == ["A:x", "B:y", "C:z"]
    with pytest.raises(FactgapError, match="from 0 or from 1"):
        load_facts(rows[:2])


def test_only_the_chosen_answer_is_replaced():
    assert rewritten(CHAT, 0) == {"messages": [CHAT["messages"][0], *turns("q1", "?", "q2", "a2")]}
    assert rewritten({"prompt": "q:", "completion": " a"}) == {"prompt": "q:", "completion": " ?"}
    earlier = {"instruction": "q", "output": "a", "history": [["q0", "a0"]]}
    assert rewritten(earlier, 0) == earlier | {"history": [["q0", "?"]]}


def test_no_copy_of_a_replaced_answer_stays_behind():
    alpaca = {"instruction": "Say a.", "output": "a", "text": "### Say a.\n### a"}
    assert rewritten(alpaca) == {"instruction": "Say a.", "output": "?", "text": "### Say a.\n### ?"}
    assert rewritten({"question": "q", "answer": "a", "aliases": '["b"]'})["aliases"] == '["?"]'
    parts = [{"type": "thinking", "thinking": "a"}, {"type": "text", "text": "a"}]
    said = rewritten({"messages": [*turns("q"), {"role": "assistant", "content": parts, "reasoning_content": "a"}]})
    assert said["messages"][1] == {
        "role": "assistant",
        "content": [{"type": "text", "text": "?"}],
        "reasoning_content": "",
    }


def test_squad_as_published_keeps_its_articles_and_paragraphs(tmp_path):
    def squad(*paragraphs):
        return {"version": 1.1, "data": [{"title": "T", "paragraphs": list(paragraphs)}] if paragraphs else []}

    def asked(question, text, start=0):
        return {"id": question, "question": question, "answers": [{"text": text, "answer_start": start}]}

    first, second = {"context": "P1", "qas": [asked("q1", "a")]}, {"context": "P2"}
    (tmp_path / "f.json").write_text(json.dumps(squad(first, second | {"qas": [asked("q2", "b"), asked("q3", "c")]})))
    file = FactFile(tmp_path / "f.json")
    assert [(f.passage, f.question, f.answer) for f in file.facts] == [
        ("P1", "q1", "a"),
        ("P2", "q2", "b"),
        ("P2", "q3", "c"),
    ]
    for rows, expected in [([0], [first]), ([2], [second | {"qas": [asked("q3", "?", -1)]}]), ([], [])]:
        file.write(tmp_path / "out.json", [file.rows[index] for index in rows], {file.facts[2].id: "?"})
        assert json.loads((tmp_path / "out.json").read_text()) == squad(*expected)


def test_a_dataframe_keeps_its_index_and_types_and_its_gaps_are_not_text():
    columns = {"question": ["q1", "q2", "q3"], "answer": [1969, np.nan, 2.5], "relation": pd.array([1, 1, None])}
    frame = pd.DataFrame(columns | {"aliases": [np.array(["x"]), None, None]}, index=[7, 7, 3])
    assert [(f.answers, f.relation) for f in load_facts(frame, skip_malformed=True)] == [
        (("1969", "x"), "1"),
        (("2.5",), None),
    ]
    file = FactFile(frame.iloc[[0, 2]])
    pd.testing.assert_frame_equal(file.select(file.rows[1:]), frame.iloc[2:])
    assert file.select(file.rows, {file.facts[1].id: "?"})["answer"].to_dict() == {7: 1969, 3: "?"}


def test_data_show_prints_context_and_reasons_and_takes_column_names(tmp_path):
    save_lines(tmp_path / "f.jsonl", [{"Dialog": [*CHAT["messages"], *turns("q3"), CALL], "Thema": "r"}, {}])
    flags = ["--column", "messages=dialog", "--column", "relation=Thema", "--skip-malformed"]
    result = CliRunner().invoke(app, ["data", "show", str(tmp_path / "f.jsonl"), *flags])
    first, second, third = map(json.loads, result.stdout.splitlines())
    assert first == {"id": first["id"], "question": "q1", "answers": ["a1"], "relation": "r", "system": "S"}
    assert (second["history"], third["skipped"]) == ([["q1", "a1"]], "the turn calls a tool")


def test_a_mistyped_option_is_named():
    with pytest.raises(FactgapError, match=r"`columns\.reply` is wrong"):
        load_facts([CHAT], columns={"reply": "x"})
