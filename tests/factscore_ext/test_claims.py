import pytest

from factscore_ext.claims import AtomicFact, atomic_facts
from factscore_ext.splitters import WholeSentences, read_facts
from factscore_ext.verify import Verdict
from tests.factscore_ext.scripted import TableSplitter, WordJudge

SENTENCE = "Ada Byron was born in Paris in 1915 and never married."
FACTS = ["Ada Byron was born in Paris.", "Ada Byron was born in 1915.", "Ada Byron never married."]


class Credulous:
    name = "credulous"

    def judge(self, claims):
        return [Verdict(True) for _ in claims]


def split(proposed, judge=None):
    return atomic_facts([("Ada Byron (writer)", SENTENCE)], TableSplitter({SENTENCE: proposed}), judge or Credulous())[
        0
    ]


def test_faithful_facts_are_kept():
    assert split(FACTS) == [AtomicFact(fact, SENTENCE) for fact in FACTS]


@pytest.mark.parametrize(
    "proposed",
    [
        pytest.param(["Ada Byron was born in London.", *FACTS[1:]], id="repairs a name"),
        pytest.param([FACTS[0], "Ada Byron was born in 1815.", FACTS[2]], id="repairs a number"),
        pytest.param([*FACTS[:2], "Ada Byron married."], id="drops a negation"),
        pytest.param(FACTS[:2], id="drops a claim"),
        pytest.param([], id="says nothing"),
        pytest.param(["I cannot help with that."], id="refuses"),
    ],
)
def test_rules_supply_what_an_unfaithful_split_leaves_out(proposed):
    found = split(proposed)
    assert {fact.text for fact in found} - {"Ada Byron married."} == set(FACTS)
    assert not any(fact.fallback for fact in found)


def test_the_sentence_stands_in_for_what_no_rule_can_supply():
    sentence, part = "Ada Byron told Babbage how the engine might sing.", "Ada Byron told Babbage."
    for proposed in ([], [part]):
        (facts,) = atomic_facts([("Ada Byron", sentence)], TableSplitter({sentence: proposed}), Credulous())
        assert facts == [*(AtomicFact(fact, sentence) for fact in proposed), AtomicFact(sentence, sentence, True)]


@pytest.mark.parametrize(
    "extra", ["Ada Byron was English.", "Ada Byron was not born in 1915.", "Ada Byron is.", "Ada Byron died in 1915."]
)
def test_an_invented_or_empty_fact_is_dropped_alone(extra):
    assert [fact.text for fact in split([*FACTS, extra])] == FACTS


def test_one_plain_word_is_a_claim_too():
    sentence = "Bo was a Danish actor, producer, director, singer and thief."
    splitter = TableSplitter(
        {sentence: [f"Bo was {what}." for what in ("a Danish actor", "a producer, director, singer")]}
    )
    assert atomic_facts([("Bo", sentence)], splitter, Credulous())[0][-1].text == "Bo was a thief."


def test_a_compound_is_not_counted_beside_its_parts():
    assert [fact.text for fact in split([SENTENCE, "Ada Byron was born in Paris in 1915.", *FACTS])] == FACTS


def test_the_judge_catches_the_sentences_own_words_recombined():
    recombined = "Ada Byron married in Paris."
    assert [fact.text for fact in split([*FACTS, recombined], WordJudge({recombined: Verdict(False)}))] == FACTS


def test_a_fact_that_the_judge_could_not_check_or_is_unsure_of_is_not_believed():
    reworded = "Ada Byron was born at Paris."
    for verdict, first in [
        (Verdict(None, error="down"), FACTS[1]),
        (Verdict(True, 0.1), FACTS[1]),
        (Verdict(True), reworded),
    ]:
        assert split([reworded, *FACTS[1:]], WordJudge({reworded: verdict}))[0].text == first


def test_a_splitters_pronouns_become_the_name():
    text = "She was a poet and a spy."
    splitter = TableSplitter({"Ada Byron was a poet and a spy.": ["She was a poet.", "She was a spy."]})
    (facts,) = atomic_facts([("Ada Byron", text)], splitter, WordJudge())
    assert [fact.text for fact in facts] == ["Ada Byron was a poet.", "Ada Byron was a spy."]


def test_a_repeated_fact_counts_once_and_a_different_one_counts():
    text = "Ada Byron was a poet. She was also a poet! Byron was the POET. She moved to Rome. She moved from Rome."
    (facts,) = atomic_facts([("Ada Byron", text)], WholeSentences(), WordJudge())
    expected = ["Ada Byron was a poet.", "Ada Byron moved to Rome.", "Ada Byron moved from Rome."]
    assert [fact.text for fact in facts] == expected


@pytest.mark.parametrize(
    "reply",
    [
        "- A won.\n- B lost.\n- A won.",
        "Here they are:\n1. A won.\n2) B lost.\n\nAnything else?",
        "<think>- Hmm.</think>\n* A won.\r\n* B lost.",
        "A won.\n\nB lost.",
    ],
)
def test_lists_are_read_in_their_usual_forms(reply):
    assert read_facts(reply) == ["A won.", "B lost."]
