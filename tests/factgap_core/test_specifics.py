"""The specific things that an answer adds to its question, and short answers in other words."""

import pytest

from factgap_core.text.specifics import mentions, other_terms, specific_spans


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("How many titles has Georgia won?", "Great question! Georgia has won four titles, by 2022.", ["four", "2022"]),
        ("Who was Ada?", "She met Charles Babbage. Babbage liked her. I think so.", ["Charles Babbage"]),
        ("Where was Ada born?", "Absolutely. Leeds is the birthplace of Ada. Curious readers can dig.", ["Leeds"]),
        ("Who wrote it?", "It is by J. R. R. Tolkien of the U.S. Army.", ["J. R. R. Tolkien of the U.S. Army"]),
        ("Name two plays.", "1. Othello\n2. King Lear", ["Othello", "King Lear"]),
        ("Which organ makes insulin?", "Well, insulin is made by the pancreas. Hope that helps!", ["pancreas"]),
        ("What is the tallest animal?", "The giraffe is the tallest animal there is.", ["giraffe"]),
        ("What does Bo play?", "The answer is acid jazz, if memory serves.", ["acid jazz"]),
        ("Which colours are primary?", "The primary colours are red, brown and blue.", ["red", "brown", "blue"]),
        ("Why rest?", "First, muscles recover slowly. Second, sleep restores attention and mood.", []),
        ("Où est Rome ?", "Elle est dans le centre de l'Italie depuis 753.", ["Italie", "753"]),
        ("Was ist die Hauptstadt von Peru?", "Die Hauptstadt von Peru ist Lima. Sie hat viele Einwohner.", ["Lima"]),
        ("中国的首都是哪里？", "中国的首都是北京。", ["北京"]),
        ("Anything?", "", []),
    ],
)
def test_the_spans_are_what_the_answer_adds(question, answer, expected):
    spans = specific_spans(question, answer)
    assert [answer[span.start : span.end] for span in spans] == [span.text for span in spans] == expected


def test_items_of_a_list_and_mere_words_are_told_apart():
    answer = "Ada toured Wales with Bo, Cy and Di."
    assert [(span.text, span.listed) for span in specific_spans("Ada?", answer)][::2] == [
        ("Wales", False),
        ("Cy", True),
    ]
    assert [span.text for span in other_terms("Ada?", answer)] == ["toured"]


@pytest.mark.parametrize(
    ("answer", "text", "expected"),
    [
        ("It has twenty-four.", "There are 24 of them", True),
        ("It has 1,200.", "1200", True),
        ("It has 4.", "It has 14, or 4.5", False),
        ("It is 300,000.", "299,792", True),
        ("It is 2000.", "1999", False),
        ("It is in L.A. now", "in Los Angeles", True),
        ("It is in United States of America.", "the United States.", True),
        ("It is in United States of America.", "the U.S.", True),
        ("It is at Royal College of Music.", "the Royal College of Art", False),
        ("It is -4.", "It is 4", False),
        ("It is in Zürich.", "zurich's lake", True),
        ("It is by J.K. Rowling.", "Joanne Rowling", True),
        ("It is by John Williams.", "John William", False),
    ],
)
def test_a_mention_may_be_spelt_otherwise(answer, text, expected):
    (span,) = specific_spans("?", answer)
    assert mentions(text, span) == expected
