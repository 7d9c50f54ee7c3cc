"""Which answers are guessable, for a file's labels and a study's report alike."""

import pytest

from factgap_core.facts import Fact
from factgap_core.text.guessing import AnswerCounts

USUAL = "the usual answer to such questions"


def where(*answers, relation="where"):
    return Fact(question="Where is it?", answers=answers, relation=relation)


@pytest.mark.parametrize(
    ("question", "answer", "reason"),
    [
        ("Is it?", "Yes.", "yes or no"),
        ("How many?", "4", "a single digit"),
        ("How many?", "14", None),
        ("Capital of Lipnik County?", "Lipnik", "it stands in the question"),
    ],
)
def test_some_answers_are_guessable_alone(question, answer, reason):
    assert AnswerCounts([]).why_guessable(Fact(question=question, answers=[answer])) == reason


@pytest.mark.parametrize(
    ("counts", "usual"),
    [
        ({"Peru": 4}, []),
        ({"Peru": 5, "Chad": 1}, ["Peru"]),
        ({"Peru": 8, "Chad": 5, "Mali": 4}, ["Peru", "Chad"]),
        ({"Peru": 6, **{f"Land {n}": 5 for n in range(20)}}, ["Peru"]),
        ({f"Land {n}": 5 for n in range(20)}, []),
    ],
)
def test_a_usual_answer_is_the_commonest_or_a_quarters(counts, usual):
    answers = AnswerCounts(where(answer) for answer, count in counts.items() for _ in range(count))
    assert [answer for answer in counts if answers.why_guessable(where(answer))] == usual


def test_a_usual_answer_passes_as_an_alias_but_not_in_another_relation():
    answers = AnswerCounts([where("Peru")] * 5)
    assert answers.why_guessable(where("Republic of Peru", "peru")) == USUAL
    assert answers.why_guessable(where("Peru", relation="from")) is None
    assert answers.frequency(where("Peru", relation="from")) == 0


def test_choices_count_by_their_letter_across_relations():
    facts = [Fact(question="Which?", choices=["x", "y"], answers=[a], relation=a) for a in ("A:x", "A:z", "B:y")]
    answers = AnswerCounts(facts)
    assert [answers.count(fact) for fact in facts] == [2, 2, 1]
    assert answers.why_guessable(facts[0]) is None
    assert answers.why_guessable(facts[0], choices_can_be_guessed=True) == "multiple choice"
