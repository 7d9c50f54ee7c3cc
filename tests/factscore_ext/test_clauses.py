"""Sentences taken apart by rule. They are model-written, about people who do not exist."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factscore_ext.claims import covers
from factscore_ext.clauses import parts
from factscore_ext.scorer import FactScorer
from tests.factscore_ext.scripted import TableSplitter, WordJudge

SPLITS = {
    "Jo (1931–2004) was a Welsh chemist.": "was born in 1931|died in 2004|was Welsh|was a chemist",
    "Jo was born on May 3, 1931, in Tarvin, Ohio.": "was born on May 3, 1931|was born in Tarvin, Ohio",
    "Jo, a chemist, was born in Hull and raised in Leeds.": "was a chemist|was born in Hull|was raised in Leeds",
    "Born in Hull, Jo studied law, won a prize and died young.": "was born in Hull|studied law|won a prize|died young",
    "Jo is a pilot who flew to Peru.": "is a pilot|flew to Peru",
    "Jo was a chemist best known for Brine.": "was a chemist|was best known for Brine",
    "After leaving Hull, Jo taught law before moving to Peru.": "left Hull|taught law|moved to Peru",
    "In 1970, Jo won the Garrow Prize.": "won the Garrow Prize|won the Garrow Prize in 1970",
    "Jo wrote and directed Brine.": "wrote Brine|directed Brine",
    'Jo made two films, including "Salt, and Sea" and "Brine."': 'made two films|made "Salt, and Sea"|made "Brine"',
    "Jo played for Leeds, Hull and York.": "played for Leeds|played for Hull|played for York",
    "Jo appears in Hindi and Tamil films.": "appears in Hindi films|appears in Tamil films",
    "Jo worked with Leon Abara at Kessler College.": "worked with Leon Abara|worked at Kessler College",
}


@pytest.mark.parametrize("sentence", SPLITS)
def test_each_claim_becomes_a_sentence_and_none_is_lost(sentence):
    assert parts(sentence) == [f"Jo {part}." for part in SPLITS[sentence].split("|")]
    assert covers(parts(sentence), sentence, "Jo")


def test_a_peers_title_is_part_of_the_name():
    peer = "Jo Pell, 2nd Earl of Hull"
    assert parts(f"{peer}, a pilot, died in 1919.") == [f"{peer} was a pilot.", f"{peer} died in 1919."]


def test_what_happened_somewhere_keeps_its_place():
    assert parts("Jo moved to Lima, where she died.") == ["Jo moved to Lima.", "She died in Lima."]


@pytest.mark.parametrize(
    "sentence",
    [
        "Jo was the first woman to win the cup in 1990.",
        "Jo never played for Leeds and Hull.",
        "Jo denied that she stole the cup and fled to Peru.",
        "Jo studied the link between salt and health.",
        "Jo was born in Trinidad and Tobago.",
        "Jo founded the Research and Development Fund.",
        "Jo is the heir of Leon Abara, the poet and peer.",
        "Jo produced and starred in Brine.",
        "Jo had film and television roles.",
        "Jo was born in 1931.",
    ],
)
def test_a_sentence_whose_parts_would_say_something_else_stays_whole(sentence):
    assert parts(sentence) == [sentence]


@pytest.mark.parametrize(("true", "false"), [("Hull", "Lima"), ("law", "art"), ("Brine", "Salt")])
def test_one_false_fact_in_three_costs_a_third_even_if_the_splitter_says_nothing(tmp_path, true, false):
    sentence = "Jo was born in Hull, studied law and wrote Brine."
    falsified = sentence.replace(true, false)
    scorer = FactScorer(splitter="sentences", cache=tmp_path)
    scorer.splitter, scorer.judge = TableSplitter({falsified: []}), WordJudge()
    assert scorer.score([("Jo", falsified, sentence)]).score == pytest.approx(2 / 3)


PIECES = """Jo|she|In 1970,|Born in Hull,|After leaving|was|is a|won|born|and|, and|,|;|who|, where she|including|the
    |in|at|for|Leeds|1931|(1931–2004)|(|"|"Brine"|poet|Welsh|also|never|before moving|, which|."""


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([piece.strip() for piece in PIECES.split("|")]), min_size=1, max_size=14))
def test_any_text_ends_in_some_parts(pieces):
    found = parts(" ".join(["Jo", *pieces]).replace(" ,", ","))
    assert found
    assert all(found)
