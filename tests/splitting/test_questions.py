"""New questions from a file's own. Those that a model writes are tested through `factgap check`."""

import re
from pathlib import Path

import pytest

from factgap.splitting.questions.invented import invented_questions
from factgap.splitting.questions.rewordings import reversals, rewordings, wraps
from factgap.splitting.questions.steady import steadily_answered
from factgap.splitting.questions.subjects import with_subjects
from factgap.splitting.turns.grouping import grouped
from factgap_core.engines.interface import Reply
from factgap_core.facts import ABSTENTION, Fact
from factgap_core.files import FactFile
from factgap_core.grader import Grader

PLACES = ["Lima", "La Paz", "St. John's", "Rio de Janeiro", "Guinea-Bissau", "Frankfurt (Oder)"]


def facts_of(*questions, **fields):
    return with_subjects(grouped([Fact(question=question, answers=("Peru",), **fields) for question in questions]))


class Scripted:
    chat_template = True

    def __init__(self, say):
        self.say = say

    def replies(self, requests, description=None):
        return [[Reply(self.say(request))] * request.n for request in requests]


def test_a_subject_is_what_varies_within_a_kind_or_else_the_longest_name():
    others = {"Tell me. Who led the Bank of Quen in May?": "Bank of Quen", "Why is the sky blue?": None}
    facts = facts_of(*(f"Which country is {place} in?" for place in PLACES), *others)
    assert [fact.subject for fact in facts] == [*PLACES, *others.values()]


def test_invented_subjects_are_new_and_depend_on_the_purpose_but_not_on_the_order():
    facts = facts_of(*(f"Which country is {place} in?" for place in PLACES), system="Be brief.")
    invented = invented_questions(facts, 50, "check")
    assert len({fact.subject for fact in invented} - set(PLACES)) == 50
    assert all(fact.question == f"Which country is {fact.subject} in?" for fact in invented)
    assert {(fact.answer, fact.system) for fact in invented} == {(ABSTENTION, "Be brief.")}
    assert invented_questions(facts[::-1], 50, "check") == invented
    assert not set(invented) & set(invented_questions(facts, 50, "teach"))
    assert invented_questions(facts_of("Why is the sky blue?"), 5, "check") == []


def reworded(fact, text, taken=()):
    found = rewordings(Scripted(lambda _: text), [fact], 9, "check", Grader(), taken)
    return [one.fact.question for one in found[fact.id] if one.origin == "writer"]


def test_a_rewording_is_kept_only_if_the_judge_finds_that_it_asks_the_same(real_judge):
    fact = Fact(question="Where did Ada Vell grow up?", answers=("Leeds",), subject="Ada Vell")
    same = ["Ada Vell was raised in which place?", "Ada Vell grew up in"]
    other = ["When did Ada Vell grow up?", "Where did Ada Vell die?", "Did Ada Vell grow up somewhere?"]
    assert [text for text in (*same, *other) if reworded(fact, text)] == same

    rows = FactFile(Path(__file__).with_name("other_meanings.csv")).facts
    facts, silent = with_subjects(grouped(rows)), Scripted(lambda _: "")
    found = [one.fact for own in rewordings(silent, facts, 3, "teach", Grader()).values() for one in own]
    assert not [one for one in found if re.search("city|governed|map|borders", one.question)]
    (capital,) = with_subjects([Fact(question="What is the capital of Velmoria?", answers=("Ostrahl",))])
    assert rewordings(silent, [capital], 3, "teach", Grader())[capital.id]


def test_a_rewording_is_never_a_question_of_the_file_and_never_gives_the_answer():
    (fact,), taken = facts_of("Who founded Quen?"), facts_of("Name the founder of Quen.")
    assert reworded(fact, "By whom was Quen founded?", taken) == ["By whom was Quen founded?"]
    for text in ("Name the founder of Quen.", "Did peru start Quen?", "Who founded the firm?"):
        assert not reworded(fact, text, taken)


def test_a_fact_is_asked_backwards_only_if_its_answer_is_no_other_subjects():
    def fact(subject, answer):
        return Fact(question=f"Who founded {subject}?", answers=(answer,), subject=subject)

    writer = Scripted(lambda request: f"What did {request.prompt.query.split()[-2]} found?")
    facts = [fact("Quen", "Ada"), fact("Orm", "Bo")]
    (found,) = reversals(writer, facts, [fact("Tarn", "Bo")], Grader()).values()
    assert (found.question, found.answer) == ("What did Ada found?", "Quen")


@pytest.mark.parametrize(
    ("text", "is_a_wrapper"),
    [
        ("Here is something that I would like to know. What tools does Quen sell?", True),
        ("Which tool does Quen sell?", True),
        ("What tools does Quen's sell?", True),
        ("Which tools are sold by Quen?", False),
    ],
)
def test_a_wrapper_or_a_near_copy_is_told_from_a_rewording(text, is_a_wrapper):
    assert wraps(text, "What tools does Quen sell?") == is_a_wrapper


def test_only_an_answer_that_comes_back_under_every_prompt_is_steady():
    def say(request):
        place = next(place for place in PLACES if place in request.prompt.query)
        wavering = "Chile" if request.sampling else "Peru"
        return {"Lima": "Lima is in Peru.", "La Paz": wavering, "Frankfurt (Oder)": "I don't know"}.get(place, place)

    questions = facts_of(*(f"Which country is {place} in?" for place in PLACES))
    steady = steadily_answered(Scripted(say), questions, [], "check")
    assert [(fact.subject, fact.answer) for fact in steady] == [("Lima", "Peru")]


def test_a_long_answer_is_steady_if_its_claims_come_back():
    def say(request):
        year = 1900 + (request.sampling.seed % 50 + 1 if request.sampling and "Bo" in request.prompt.query else 0)
        return f"This was a pilot who was born in {year}. Much more can be"

    examples = [Fact(question="Who was Cy?", answers=("Cy was a painter who lived in Rome.",))]
    steady = steadily_answered(Scripted(say), facts_of("Who was Ada?", "Who was Bo?"), examples, "check")
    assert [(fact.subject, fact.answer) for fact in steady] == [("Ada", "This was a pilot who was born in 1900.")]
