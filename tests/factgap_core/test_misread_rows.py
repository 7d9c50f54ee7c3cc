"""Rows whose fact is easily mistaken: rival columns, HTML, choices in the prompt. All are model-written."""

import pytest

from factgap import FactgapError, load_facts
from factgap.splitting.turns import skipping
from factgap_core.facts import ABSTENTION, Fact
from factgap_core.files import FactFile, NewTurn
from factgap_core.protocol import Labelling
from tests.fine_tuning_files import FORMATS, turns

WHO = "Who founded Brellick Tools?"
NAMES = ("Paul Renner", "Ana Torvik", "Ilse Marrow")
LETTERED = f"{WHO}\nA. Paul Renner\nB. Ana Torvik\nC. Ilse Marrow"


def read(question, answer):
    (fact,) = load_facts([{"messages": turns(question, answer)}])
    return fact


def reason_to_skip(fact):
    return skipping.reasons_to_skip([fact], Labelling(skip_by="rules"))[0]


@pytest.mark.parametrize(
    ("asked", "said", "truth"),
    [
        *(
            ("question", "answer", name)
            for name in ("ground_truth", "Ground Truth", "groundTruth", "gt_answer", "gold")
        ),
        *(("question", "answer", name) for name in ("Expected answer", "reference", "correct_answer", "target")),
        ("question", "answer", "golden_answers"),
        ("question", "output", "answers"),
        ("user_input", "response", "reference"),
        ("prompt", "completion", "answer"),
        ("instruction", "output", "expected_output"),
    ],
)
def test_reading_stops_to_ask_which_of_two_columns_is_the_truth(tmp_path, asked, said, truth):
    for name in ("f.jsonl", "f.csv", "f.xlsx", "f.parquet"):
        FORMATS[name][0](tmp_path / name, [{asked: WHO, said: "Carl Dresner", truth: "Ana Torvik"}])
        with pytest.raises(FactgapError, match=r"(?s)2 columns that could be the answer.*--column '?answer=") as asking:
            load_facts(tmp_path / name)
        assert f"`{truth}`" in asking.value.cause and "--skip-malformed" not in asking.value.remedy
        assert load_facts(tmp_path / name, columns={"answer": truth})[0].answers == ("Ana Torvik",)
        assert load_facts(tmp_path / name, columns={"answer": said})[0].answers == ("Carl Dresner",)


@pytest.mark.parametrize(
    "row",
    [
        {"question": WHO, "ground_truth": "Ana Torvik", "model_answer": "Carl Dresner"},
        {"question": WHO, "ground_truths": '["Ana Torvik"]'},
        {"question": WHO, "answer": "Ana Torvik", "correct": True, "reference_url": "/a", "target_language": "en"},
        {"prompt": WHO, "chosen": "Ana Torvik", "rejected": "Carl Dresner", "reference": "Torvik"},
        {"messages": turns(WHO, "Ana Torvik"), "ground_truth": "Torvik"},
    ],
)
def test_an_answer_with_no_rival_is_taken(row):
    assert load_facts([row])[0].answers == ("Ana Torvik",)


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("<p>It was founded by <strong>Ana Torvik</strong>.</p>", "It was founded by Ana Torvik."),
        ('<A HREF="/ana">Torvik &amp; Sons</A>', "Torvik & Sons"),
        ("<ul><li>Ana</li><li>Paul</li></ul>", "Ana\nPaul"),
        ("Ana<br>Paul", "Ana\nPaul"),
        ("Ana Torvik</p>", "Ana Torvik"),
        ("The 1<sup>st</sup> of 10<sup>3</sup> owners", "The 1st of 10^3 owners"),
        ("<name>Ana Torvik</name>", "<name>Ana Torvik</name>"),
    ],
)
def test_html_that_formats_an_answer_is_not_judged_and_stays_in_the_row(typed, shown):
    file = FactFile(rows := [{"question": WHO, "answer": typed}])
    assert (file.facts[0].answer, reason_to_skip(file.facts[0])) == (shown, None)
    assert file.select(file.rows) == rows


@pytest.mark.parametrize(
    ("question", "answer", "reason"),
    [
        ("Which tag makes text bold?", "<b>text</b>", None),
        ("A page with a greeting, please.", "<html><body><p>Hi</p></body></html>", skipping.CODE),
        ("Something to click on?", '<button onclick="go()">Go</button>', skipping.CODE),
    ],
)
def test_html_that_is_the_answer_stays(question, answer, reason):
    fact = read(question, answer)
    assert (fact.answer, reason_to_skip(fact)) == (answer, reason)


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        *((LETTERED, said) for said in ("B. Ana Torvik", "B", "(B)", "Ana Torvik", "The answer is B.")),
        (LETTERED, "Brellick Tools was founded by Ana Torvik."),
        (LETTERED, "B\n\nShe founded it before Paul Renner joined."),
        (f"{WHO}\r\n\r\nOptions:\r\n  a) Paul Renner\r\n  b) Ana Torvik\r\n  c) Ilse Marrow\r\nAnswer:", "b"),
        (f"{WHO} (A) Paul Renner (B) Ana Torvik (C) Ilse Marrow", "B"),
        (f"{WHO}\n1. Paul Renner\n2. Ana Torvik\n3. Ilse Marrow", "2"),
        (f"{WHO}\nOPTIONS:\n- Paul Renner\n- Ana Torvik\n- Ilse Marrow", "Ana Torvik"),
        (f"{WHO} Choose one of these: Paul Renner, Ana Torvik or Ilse Marrow.", "Ana Torvik"),
    ],
)
def test_choices_in_a_prompt_give_the_fact_that_a_column_of_them_gives(prompt, answer):
    (expected,) = load_facts([{"question": WHO, "choices": list(NAMES), "answer": "B"}])
    assert read(prompt, answer) == expected == Fact(question=WHO, choices=NAMES, answers=("B:Ana Torvik",))
    assert reason_to_skip(expected) is None


@pytest.mark.parametrize(
    "text", [f"Q: {LETTERED}\nA: B", f"Q: {LETTERED.replace('.', ':')}\nA: B", f"Question: {LETTERED}\nAnswer: B"]
)
def test_choices_may_stand_in_a_rendered_text(text):
    assert load_facts([{"text": text}]) == [Fact(question=WHO, choices=NAMES, answers=("B:Ana Torvik",))]


def test_initials_are_no_marks_and_an_instruction_stays():
    fact = read("Who wrote Walden Two?\nA. B. F. Skinner\nB. C. S. Lewis\nGive the letter.", "A")
    assert (fact.question, fact.choices) == (
        "Who wrote Walden Two?\nGive the letter.",
        ("B. F. Skinner", "C. S. Lewis"),
    )


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        (LETTERED, "A. Paul Renner\nC. Ilse Marrow"),
        (LETTERED, "Omar Venn"),
        (LETTERED, ABSTENTION),
        ("Did A. A. Milne meet B. F. Skinner?", "No"),
        ("Who wrote to A. Conan Doyle and B. Stoker?", "A. Machen"),
        ("Staff:\n- Ana\n- Paul\nWho is listed first?", "Ana"),
        ("How many?\n1. 2\n2. 4", "2"),
    ],
)
def test_a_list_that_the_answer_does_not_plainly_pick_from_stays_in_the_question(prompt, answer):
    assert read(prompt, answer) == Fact(question=prompt, answers=(answer,))


def test_choices_make_no_fact_of_a_reading_test_or_a_task():
    notes = "Ana Torvik opened a workshop in Brann in 1990. It grew, and is now called Brellick Tools."
    assert reason_to_skip(read(f"{notes}\n{LETTERED}", "B")) == skipping.GIVEN
    assert reason_to_skip(read("Classify this review: Dull.\nA. good\nB. bad", "B")) == skipping.TASK


def test_a_row_with_choices_in_its_prompt_keeps_them_when_it_abstains():
    file = FactFile([{"messages": turns(LETTERED, "B. Ana Torvik")}])
    assert file.select(file.rows, {file.facts[0].id: ABSTENTION}) == [{"messages": turns(LETTERED, ABSTENTION)}]
    assert not list(file.rows_to_copy()), "another question would keep these choices"


@pytest.mark.parametrize(
    "row",
    [
        lambda question, answer: {"text": f"Q: {question}\nA: {answer}"},
        lambda question, answer: {"text": f"Question: {question} Answer: {answer}"},
        lambda question, answer: {"conversation": [{"system": "Help.", "input": question, "output": answer}]},
    ],
)
def test_added_and_abstaining_rows_take_the_form_of_labelled_text_and_of_pairs(tmp_path, row):
    for name in ("f.jsonl", "f.csv", "f.parquet"):
        save, load = FORMATS[name]
        save(tmp_path / name, [row(WHO, "Ana Torvik")])
        save(tmp_path / f"meant{name}", [row(WHO, ABSTENTION), row("By whom?", "Ana Torvik"), row("Where?", "Brann")])
        file, out = FactFile(tmp_path / name), tmp_path / f"out{name}"
        copies = {0: [NewTurn("By whom?"), NewTurn("Where?", "Brann")]}
        file.write(out, file.rows, {file.facts[0].id: ABSTENTION}, copies)
        assert load(out) == load(tmp_path / f"meant{name}"), name


def test_of_several_pairs_the_first_is_copied():
    pairs = [{"system": "Help.", "input": WHO, "output": "Ana Torvik"}, {"input": "When?", "output": "1990"}]
    file = FactFile([{"conversation": pairs}])
    assert file.select(file.rows, copies={0: [NewTurn("Where?", "Brann")]}) == [
        {"conversation": pairs},
        {"conversation": [{"system": "Help.", "input": "Where?", "output": "Brann"}]},
    ]
