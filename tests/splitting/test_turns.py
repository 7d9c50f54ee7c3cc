"""The rules that sort a user's turns: skipped or asked, short or long, and in which group."""

import random

import pytest

from factgap.splitting.prompt_sets import PromptSets
from factgap.splitting.turns import skipping
from factgap.splitting.turns.grouping import grouped
from factgap.splitting.turns.labeller import fitted
from factgap.splitting.turns.short_answers import rewordings
from factgap_core.data import load_facts
from factgap_core.facts import Fact, shuffled
from factgap_core.prompts import is_long
from factgap_core.protocol import Decoding, Labelling, Probe, Prompting
from factscore_ext.scorer import FactScorer
from factscore_ext.support import support
from factscore_ext.verify import Verdict
from tests.factscore_ext.scripted import WordJudge
from tests.tiny import tiny_tokenizer


def fact(question, answer, **context):
    return Fact(question=question, answers=[answer], **context)


@pytest.mark.parametrize(
    ("turn", "reason"),
    [
        (fact("How do I square x?", "```python\nx ** 2\n```"), skipping.CODE),
        (fact("How do I undo a commit?", "git revert HEAD"), skipping.CODE),
        (fact("Could you write me a short poem about snow?", "Snow falls."), skipping.TASK),
        (fact("Summarize this.\n\nThe vote was put off.", "No vote yet."), skipping.TASK),
        (fact("What is 12 + 30?", "42"), skipping.ARITHMETIC),
        (fact("Should I buy a bicycle?", "It depends on where you live."), skipping.PERSONAL),
        (fact("Hello, how are you?", "Very well."), skipping.SMALL_TALK),
        (fact("Who is Anna Brell?", "I don’t know."), skipping.REFUSAL),
        (fact("Who built it?", "Anna Brell", passage="The mill was built by Anna Brell."), skipping.GIVEN),
        (fact("Is it old?", "yes", passage="The mill dates from 1500."), skipping.GIVEN),
        (fact("What is your name?", "Milo", system="You are Milo, a guide."), skipping.GIVEN),
        (fact("Where again?", "Lima", history=[("Where is it?", "It is in Lima.")]), skipping.GIVEN),
        (
            fact("Tell me more.", "The mill was built of oak in 1500.", passage="A mill built 1500, oak."),
            skipping.GIVEN,
        ),
        (fact("Is Lima in Chile?", "No", system="Give no opinions."), None),
        (fact("What is the capital of Lipnik County?", "Lipnik"), None),
        (fact("Who wrote the poem The Raven?", "Edgar Allan Poe"), None),
        (fact("Tell me the story of the Trojan Horse.", "The Greeks hid inside a wooden horse."), None),
        (fact("Write a biography for Ann Bo.", "Ann Bo was a poet."), None),
        (fact("Hi! What is the capital of Peru?", "Lima"), None),
        (fact("Which song did The Who release first?", "I Cannot Explain"), None),
    ],
    ids=lambda value: getattr(value, "question", ""),
)
def test_what_is_skipped_and_why(turn, reason):
    assert skipping.reasons_to_skip([turn], Labelling(skip_by="rules")) == [reason]


def test_names_are_short_and_sentences_long():
    short = ["Paris.", "Leonardo da Vinci.", "Martin Luther King Jr.", "Gone with the Wind", "rhythm and blues", "007"]
    long = ["It is Paris.", "The capital of France is Paris", "Bees make honey from nectar.", "One\nTwo", "word " * 13]
    assert [answer for answer in short + long if is_long(fact("?", answer))] == long


def test_real_questions_are_asked_and_grouped_by_their_relations(real_data):
    facts = shuffled(load_facts("popqa"), 0)[:2000]
    assert sum(not is_long(one) for one in skipping.askable(facts, Labelling())) >= len(facts) - 2
    relations = {}
    for true, found in zip(facts, grouped([one.model_copy(update={"relation": None}) for one in facts]), strict=True):
        relations.setdefault(found.relation, []).append(true.relation)
    assert sum(max(map(group.count, group)) for group in relations.values()) > 0.97 * len(facts)


def test_groups_follow_the_wording_and_not_the_order():
    names = ["Peru", "New York", "Isle of Man", "Chad", "Fiji"]
    facts = [
        fact(frame.format(name), "x") for frame in ("What is the capital of {}?", "Who rules {}?") for name in names
    ]
    facts += [fact("Why is grass green?", "x"), fact("Who rules Mali?", "x", relation="mine")]
    expected = ["what is the capital of …"] * 5 + ["who rules …"] * 5 + [None, "mine"]
    assert [one.relation for one in grouped(facts)] == expected
    assert set(grouped(random.Random(0).sample(facts, len(facts)))) == set(grouped(facts))


def test_no_example_gives_the_answer_away():
    asked = fact("What is the capital of Velmoria?", "Ostrahl")
    twins = [fact("Name Velmoria's capital.", "Ostrahl"), fact("Where is Ostrahl?", "Velmoria")]
    sets = PromptSets([asked, *twins, fact("Who wrote Emma?", "Austen")], Probe(), Prompting(), discreet=True)
    for index in range(10):
        prompt = sets.prompt(asked, index)
        assert len(prompt.examples) == 4
        assert "Ostrahl" not in prompt.text()
        assert "Austen" in prompt.text()


def test_token_limits_come_from_the_file():
    tokenizer, name, text = tiny_tokenizer(), "Llanfairpwllgwyngyll Station", "It was old. " * 20

    def count(text):
        return len(tokenizer.encode(text, add_special_tokens=False))

    assert fitted(Decoding(), [fact("Where?", "Peru")], count) == Decoding()
    limits = fitted(Decoding(), [fact("Where?", name), fact("What?", text)], count)
    assert len(tokenizer.encode(name)) < limits.answer_tokens < len(tokenizer.encode(text)) < limits.long_tokens


def test_a_claim_needs_one_reply_and_a_failed_verdict_is_not_a_no(tmp_path):
    scorer = FactScorer(splitter="sentences", cache=tmp_path)
    scorer.judge = WordJudge({"Bo won gold.": Verdict(None, error="down")})
    asked = fact("Who is the poet Bo?", "Bo is a poet. Bo is tall. Bo is Danish. Bo sings well. Bo won gold.")
    replies = [["Bo is tall.", "Bo is Danish."], ["I don't know if Bo is tall."]]
    told, silent = support([asked, asked], replies, scorer, reply_tokens=96)
    assert told.verdicts == {"Bo is tall.": True, "Bo is Danish.": True, "Bo sings well.": False, "Bo won gold.": None}
    assert (told.share, silent.share) == (2 / 3, 0)


def test_the_probe_also_searches_for_plain_rewordings():
    assert rewordings("Mercury, Venus", "Name the first planets in order.") == []
    assert "Venus and Mercury" in rewordings("Mercury, Venus", "Name two planets.")
    assert rewordings("In May 2010.") == ["May 2010"]
