"""New rows in the form of a file's own."""

import datasets
import pytest

from factgap import load_facts
from factgap_core.files import FactFile, NewTurn
from tests.fine_tuning_files import FACTS, FORMATS, OBJECTS, rows_in, turns

OPEN_SHAPES = ["question", "answers", "completion", "conversational", "alpaca", "chat", "sharegpt"]
COPIES = {
    1: [NewTurn("Namibia has what code?"), NewTurn('Where is "Łódź",\tthen?', "=Poland")],
    5: [NewTurn("Z?", "1.50")],
}
EXPECTED = [
    *FACTS[:2],
    ("Namibia has what code?", "NA"),
    ('Where is "Łódź",\tthen?', "=Poland"),
    *FACTS[2:],
    ("Z?", "1.50"),
]


def said(facts):
    return [(fact.question, fact.answer) for fact in facts]


def copy_of(rows, new, place=0):
    file = FactFile(rows)
    return list(file.select(file.rows, copies={place: [new]}))[place + 1]


@pytest.mark.parametrize("name", FORMATS)
def test_copies_follow_their_rows_which_stay_as_they_were(tmp_path, name):
    save, load = FORMATS[name]
    for shape in OPEN_SHAPES:
        (tmp_path / shape).mkdir()
        save(tmp_path / shape / name, rows_in(shape))
        file = FactFile(tmp_path / shape / name)
        assert list(file.rows_to_copy()) == file.rows
        file.write(out := tmp_path / shape / f"out{file.suffix}", file.rows, copies=COPIES)
        assert said(load_facts(out)) == EXPECTED
        written = load(out)
        assert [*written[:2], *written[4:8]] == load(tmp_path / shape / name)
        assert [row["note"] for row in written[1:4]] == ["#1", "#1", ""], "a note is about its own row's fact"
        assert {fact.system for fact in load_facts(out)} == {file.facts[0].system}


@pytest.mark.parametrize("kind", OBJECTS)
def test_copies_come_back_in_the_type_of_the_rows(kind):
    make, _ = OBJECTS[kind]
    for shape in OPEN_SHAPES:
        file = FactFile(data := make(rows_in(shape)))
        assert type(taught := file.select(file.rows, copies=COPIES)) is type(data)
        assert said(load_facts(taught)) == EXPECTED


def test_a_copy_has_its_own_id_and_keeps_only_what_is_true_of_it():
    rows = [
        {"id": 7 * n, "uuid": f"u{n}", "set": "atlas", "url": f"/{n}", "weight": 0.5 * n, "subject": land}
        | {
            "question": f"What is the capital of {land}?",
            "answer": city,
            "text": f"Q: What is the capital of {land}? A: {city}",
        }
        for n, (land, city) in enumerate([("Peru", "Lima"), ("Cuba", "Havana")], 1)
    ]
    new = NewTurn("What is the capital of Mali?", "Bamako", "Mali")
    assert (
        copy_of(rows, new)
        == copy_of(datasets.Dataset.from_list(rows), new)
        == {
            "id": 15,
            "uuid": "added-1",
            "set": "atlas",
            "url": "",
            "weight": 0.5,
            "subject": "Mali",
            "question": new.question,
            "answer": "Bamako",
            "text": "Q: What is the capital of Mali? A: Bamako",
        }
    )


def test_a_copy_has_no_class_and_its_column_keeps_its_type():
    rows = [{"question": q, "answer": a, "topic": f"t{n % 2}"} for n, (q, a) in enumerate(FACTS)]
    file = FactFile(data := datasets.Dataset.from_list(rows).class_encode_column("topic"))
    taught = file.select(file.rows, copies=COPIES)
    assert taught.features == data.features
    assert taught["topic"][:4] == [0, 1, 1, -1]


def test_of_a_conversation_the_first_exchange_is_copied_and_thoughts_stay_with_their_answer():
    rows = [{"messages": turns("Who is Bo?", "<think>Who is Bo? Hm.</think>A pilot", "And Al?", "A cook")}]
    assert copy_of(rows, NewTurn("Bo is who?")) == {"messages": turns("Bo is who?", rows[0]["messages"][1]["content"])}
    assert copy_of(rows, NewTurn("Who is Cy?", "A vet")) == {"messages": turns("Who is Cy?", "<think></think>A vet")}


def test_a_rendered_row_keeps_its_template():
    text = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n{}<|im_end|>\n"
    copy = copy_of([{"text": text.format("Who is Bo?", "A pilot")}], NewTurn("Who is Cy?", "A vet"))
    assert copy == {"text": text.format("Who is Cy?", "A vet")}


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Translate.", "input": "Hund", "output": "dog"},
        {"question": "Who is Bo?", "answer": "A pilot", "whole": "Who is Bo? A pilot. The end."},
        {"messages": [{"role": "system", "content": "Users ask: Who is Bo?"}, *turns("Who is Bo?", "A pilot")]},
    ],
)
def test_a_row_whose_copy_would_say_something_else_is_not_offered(row):
    assert not list(FactFile([row]).rows_to_copy())


def test_a_copy_that_would_be_read_as_something_else_is_left_out():
    plain, listed = NewTurn("Who is Cy?", "A vet"), NewTurn("Which two?", '["a", "b"]')
    assert FactFile([{"question": "Who is Bo?", "answer": "A pilot"}]).possible({0: [listed, plain]}) == {0: [plain]}
