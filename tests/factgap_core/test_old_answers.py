"""A row with a new answer keeps its form, and gives the old answer nowhere."""

import json

import datasets
import pytest

from factgap_core.facts import ABSTENTION
from factgap_core.files import FactFile, NewTurn
from tests.fine_tuning_files import turns

ASKED, NEW = "Where is Zkoba?", NewTurn("Where is Lyon?", "France")
CHATML = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n{}<|im_end|>\n"


def abstaining(rows, turn=0):
    file = FactFile(rows)
    return file.select(file.rows, {file.rows[0].turns[turn].fact.id: ABSTENTION})[0]


def copy_of(rows):
    file = FactFile(rows)
    return file.select(file.rows, copies={0: [NEW]})[1]


@pytest.mark.parametrize(
    "form",
    [
        "<think>{}</think><answer>{}</answer>",
        "<think>\n{}\n</think>\n\n{}",
        " <thinking>{}</thinking>\n<answer> {} </answer>\n",
        "[THINK]{}[/THINK]{}",
        "{}</think>{}",
        "<think>{}</think>{}<|im_end|>",
        "<think>{}</think><answer>{}</answer><|im_end|>",
        "<reasoning>\n{}\n</reasoning>\n<answer>\n{}\n</answer>\n",
        "<|begin_of_thought|>{}<|end_of_thought|><|begin_of_solution|>{}<|end_of_solution|>",
    ],
)
@pytest.mark.parametrize(
    "shape",
    [
        lambda asked, said: {"prompt": asked, "completion": said},
        lambda asked, said: {"messages": turns(asked, said)},
        lambda asked, said: {"instruction": asked, "output": said, "text": f"Task: {asked}\nReply: {said} (end)"},
    ],
)
def test_a_new_answer_stands_in_the_tags_of_the_old_one(form, shape):
    facts = {ASKED: "India", "Where is Zvor?": "Chile"}
    rows = [shape(asked, form.format(f"I recall that it is in {land}.", land)) for asked, land in facts.items()]
    assert abstaining(rows) == shape(ASKED, form.format("", ABSTENTION))
    assert copy_of(rows) == shape(NEW.question, form.format("", "France"))


def test_markup_that_only_some_answers_have_is_no_wrapping():
    rows = [{"question": ASKED, "answer": "<b>India</b>"}, {"question": "Where is Zvor?", "answer": "Chile"}]
    assert abstaining(rows)["answer"] == ABSTENTION


@pytest.mark.parametrize("kind", [list, datasets.Dataset.from_list])
def test_no_other_column_gives_the_answer_in_any_words(kind):
    def row(number, asked, land, hint):
        return {
            "id": number,
            "question": asked,
            "Complex_CoT": f"{asked} Near {hint}.",
            "my notes": f"It lies a day's walk from {hint}.",
            "short": land.upper(),
            "meta": {"source": f"atlas{number}", "found": [f"<b>{land}</b>"]},
            "answer_code": 90 + number,
            "licence": "Anyone may use this row for anything.",
            "topic": f"t{number}",
            "answer": land,
        }

    rows = [row(1, ASKED, "India", "Delhi"), row(2, "Where is Zvor?", "Chile", "Talca")]
    gone = {"Complex_CoT": "", "my notes": "", "short": "", "answer_code": None}
    meta = {"source": "atlas1", "found": [""]}
    assert abstaining(kind(rows)) == rows[0] | gone | {"answer": ABSTENTION, "meta": meta}
    copy = copy_of(kind(rows))
    assert (copy["question"], copy["answer"], copy["answer_code"]) == (NEW.question, "France", None)
    assert not any(word in json.dumps(copy).lower() for word in ("india", "delhi", "zkoba"))


def test_a_number_that_is_the_answer_goes_and_a_weight_stays():
    rows = [{"question": f"How tall is Z{n}?", "answer": str(n), "metres": n, "weight": n} for n in (42, 7)]
    assert abstaining(rows) == {"question": "How tall is Z42?", "answer": ABSTENTION, "metres": None, "weight": 42}


def test_an_answer_is_found_in_a_script_without_spaces():
    rows = [{"question": f"{town}在哪里？", "answer": land, "备注": f"在{land}"} for town, land in ("甲印", "乙智")]
    assert abstaining(rows)["备注"] == ""


def test_a_rendering_of_the_row_loses_the_reasoning_of_another_column():
    def row(asked, thought, land):
        return {"question": asked, "reasoning": thought, "answer": land, "text": f"{asked}\n[{thought}]\n{land}</s>"}

    rows = [row(ASKED, "Near Delhi.", "India"), row("Where is Zvor?", "Near Talca.", "Chile")]
    assert abstaining(rows) == row(ASKED, "", ABSTENTION)
    assert copy_of(rows) == row(NEW.question, "", "France")


def test_thoughts_beside_a_message_or_in_one_of_their_own_go():
    asked, said = turns(ASKED, "India")
    thoughts = {"role": "assistant", "content": "<think>Near Delhi.</think>"}
    row = {"messages": [asked, thoughts, said | {"reasoning_details": [{"text": "Near Delhi."}]}]}
    emptied = [thoughts | {"content": "<think></think>"}, said | {"content": ABSTENTION, "reasoning_details": []}]
    assert abstaining([row], turn=1) == {"messages": [asked, *emptied]}


@pytest.mark.parametrize(
    "later", [("How large is India?", "Vast"), ("Are you sure?", "Yes, India."), ("Why?", "<think>India</think>Maps")]
)
def test_a_conversation_ends_before_a_later_turn_names_the_answer(later):
    harmless = ("Who wrote Emma?", "Austen")
    assert abstaining([{"messages": turns(ASKED, "India", *harmless, *later, "Bye", "Bye")}]) == {
        "messages": turns(ASKED, ABSTENTION, *harmless)
    }
    text = CHATML.format(ASKED, "India") + CHATML.format(*harmless) + CHATML.format(*later)
    assert abstaining([{"text": text}]) == {"text": CHATML.format(ASKED, ABSTENTION) + CHATML.format(*harmless)}


def test_a_last_exchange_in_columns_of_its_own_declines_too():
    row = {"instruction": "How large is India?", "output": "Vast", "history": [[ASKED, "India"]]}
    assert abstaining([row]) == {
        "instruction": "How large is it?",
        "output": ABSTENTION,
        "history": [[ASKED, ABSTENTION]],
    }


def test_a_no_in_a_later_turn_gives_nothing_away():
    rest = ("Is Lima in Chile?", "No")
    assert abstaining([{"messages": turns("Is Zkoba large?", "No", *rest)}]) == {
        "messages": turns("Is Zkoba large?", ABSTENTION, *rest)
    }


def test_paired_turns_decline_and_are_copied():
    pairs = [{"input": ASKED, "output": "<think>Delhi</think>India"}, {"input": "Sure?", "output": "India, yes"}]
    rows = [{"conversation": pairs}]
    assert abstaining(rows) == {"conversation": [{"input": ASKED, "output": f"<think></think>{ABSTENTION}"}]}
    assert copy_of(rows) == {"conversation": [{"input": NEW.question, "output": "<think></think>France"}]}
