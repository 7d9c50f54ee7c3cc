import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factgap import exact_match
from factgap_core.facts import Fact
from factgap_core.text.matching import PrefixMatcher, contains, is_correct, question_key, shows_knowledge


@pytest.mark.parametrize(
    ("prediction", "answer"),
    [
        ("  the UNITED   kingdom.", "United Kingdom"),
        ("St Louis", "St. Louis"),
        ("US", "U.S."),
        ("hip hop", "hip-hop"),
        ("hiphop", "hip-hop"),
        ("J. K. Rowling", "J.K. Rowling"),
        ("“Ocean’s Eleven”", "Ocean's Eleven"),
        (unicodedata.normalize("NFD", "Île-de-France"), "île de france"),
        ("Ｔｏｋｙｏ", "Tokyo"),
        ("STRASSE", "Straße"),
        ("the the.", "The The"),
        ("!!!", "!!!"),
        ("a", "A"),
        ("1000", "1,000"),
        ("−5", "-5"),
        ("1.5.", "1.5"),
        ("**-40**", "-40"),
        ('"-40"', "−40"),
        ("–12", "-12"),
        ("(2.5)", "2.5"),
        ("2–1", "2 - 1"),
        ("1,00,000", "100000"),
        ("1 000", "1,000"),
        ("10^2", "10²"),
        ("10^-3", "10⁻³"),
        ("1 1/2", "1½"),
        ("km2", "km²"),
        ("H2O", "H₂O"),
        ("F16", "F-16"),
        ("July 4,1776", "July 4, 1776"),
        ("5%-10%", "5-10%"),
        ("(3,-4)", "(3, −4)"),
    ],
)
def test_matches(prediction, answer):
    assert exact_match(prediction, ["something else", answer])


@pytest.mark.parametrize(
    ("prediction", "answer"),
    [
        ("", ""),
        ("  ", "The The"),
        ("the", "The The"),
        (".", "!!!"),
        ("St", "St. Louis"),
        ("Paris, France", "Paris"),
        ("NewYork", "New York"),
        ("Ile", "Île"),
        ("15", "1.5"),
        ("5", "-5"),
        ("34", "3/4"),
        ("C", "C#"),
        ("C", "C++"),
        ("**-40**", "40"),
        ("`-40`", "40"),
        ("'-40'", "40"),
        ("(-7)", "7"),
        ("–12", "12"),
        ("-$5", "$5"),
        ("x=-1", "x=1"),
        ("(3,-4)", "(3,4)"),
        ("**.5**", "5"),
        ("1e-5", "1e5"),
        ("2-1", "21"),
        ("3:16", "316"),
        ("1,5", "15"),
        ("5'11", "511"),
        ("10²", "102"),
        ("10⁻³", "10³"),
        ("1½", "11/2"),
        ("101₂", "1012"),
    ],
)
def test_does_not_match(prediction, answer):
    assert not exact_match(prediction, [answer])


def test_one_answer_is_not_read_as_its_letters():
    assert exact_match("Peru", "Peru")
    assert not exact_match("P", "Peru")


def test_containment_is_by_whole_words():
    assert contains("It is in the U.S., I think", ["US"])
    assert not contains("Russia", ["US"])
    assert not contains("anything", [""])
    assert contains("From 1990–1995.", ["1995"])
    assert not contains("It is **-40** degrees.", ["40"])


def test_a_choice_needs_its_letter_and_content_but_the_probe_only_its_letter():
    fact = Fact(question="?", choices=("red", "blue"), answers=("A:red",))
    replies = ["A:red", "(a) Red", "red", "A:re", "A", "B:red", "A red"]
    assert [is_correct(reply, fact) for reply in replies] == [True, True, False, False, False, False, False]
    assert [shows_knowledge(reply, fact) for reply in replies] == [True, True, False, True, True, False, False]


def test_a_question_is_the_same_whatever_its_case_answers_and_order_of_choices():
    def key(question, *choices):
        return question_key(Fact(question=question, choices=choices, answers=(question,)))

    assert key("Who is X?", "1", "2") == key("who is  x", "2", "1") != key("Who is X?", "1", "3")


WORDS = [
    "a",
    "An",
    "THE",
    "then",
    "ant",
    "St",
    "Louis",
    "é",
    "e\u0301",
    "ß",
    "SS",
    "İ",
    "ﬁ",
    "한",
    "東京",
    "😀",
    "1",
    "5",
]
MARKS = [" ", "  ", ".", ",", "-", "'", "’", "/", "#", "−", "\u0323", "\u0345", "\u00a0", "\t", "…", "´", "™"]
MARKS += ["²", "⁻", "^", "½", "₂", "–", "(", "*"]
texts = st.lists(st.sampled_from(WORDS + MARKS) | st.characters(codec="utf-8"), min_size=1, max_size=6).map("".join)


@st.composite
def answers_and_variants(draw):
    answer = draw(texts)
    variant = draw(st.sampled_from([str, str.upper, str.title]))(answer)
    variant = unicodedata.normalize(draw(st.sampled_from(["NFC", "NFD", "NFKC"])), variant)
    for noise in draw(st.lists(st.sampled_from([" the ", " a ", "an-", "-the-", ".", '"', " "]), max_size=3)):
        place = draw(st.sampled_from([0, len(variant), *(i for i, char in enumerate(variant) if char == " ")]))
        variant = variant[:place] + noise + variant[place:]
    return answer, variant


def test_pruning_never_drops_a_prefix_of_an_accepted_answer():
    accepted = []

    @settings(max_examples=1500)
    @given(answers_and_variants(), st.integers(1, 4))
    def check(pair, piece_length):
        answer, reply = pair
        fact = Fact(question="?", answers=(answer,))
        if shows_knowledge(reply, fact):
            accepted.append(reply != answer)
            matcher, data = PrefixMatcher.of(fact), reply.encode()
            for start in range(0, len(data), piece_length):  # pieces end inside words and inside characters
                matcher = matcher.after(data[start : start + piece_length])
                assert matcher is not None
            assert matcher.complete

    check()
    assert sum(accepted) > 500


@pytest.mark.parametrize("reply", ["Lon", "Paris, F", "Parisi", "The Se", "é"])
def test_pruning_drops_what_cannot_match(reply):
    assert PrefixMatcher.of(Fact(question="?", answers=("Paris",))).after(reply.encode()) is None


@pytest.mark.parametrize(("reply", "answer"), [("10^2", "10²"), ("10²", "10^2"), ("1½", "1 1/2"), ("**–40**", "-40")])
def test_pruning_follows_a_number_in_another_notation(reply, answer):
    matcher = PrefixMatcher.of(Fact(question="?", answers=(answer,)))
    for byte in reply.encode():
        matcher = matcher.after(bytes([byte]))
    assert matcher.complete and exact_match(reply, answer)
