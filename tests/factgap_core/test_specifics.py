"""The specific things that an answer adds to its question, and short answers in other words."""

import pytest

from factgap_core.other_words import part_of_answer, rewordings, same_answer
from factgap_core.specifics import mentions, other_terms, specific_spans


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


@pytest.mark.parametrize(
    ("reply", "answer", "expected"),
    [
        ("May 2010", "In May 2010", True),
        ("In May 2010", "May 2010", True),
        ("June 2010", "In May 2010", False),
        ("July 4th, 1776", "4 July 1776", True),
        ("blue, red and green", "Red, green, blue", True),
        ("red, green, blue, pink", "red, green, blue", False),
        ("red and green", "red, green, blue", False),
        ("It was Jane Austen", "Jane Austen", True),
        ("Picasso, Pablo", "Pablo Picasso", True),
        ("Leo Tolstoy", "Tolstoy", True),
        ("Paris, France", "Paris", True),
        ("seven", "7", True),
        ("7, 8", "7", False),
        ("Paris or Lyon", "Paris", False),
        ("Lyon, Paris, Nice", "Paris", False),
        ("It is not Paris", "Paris", False),
        ("West Virginia", "Virginia", False),
        ("Kansas City", "Kansas", False),
        ("after 1900", "before 1900", False),
        ("1-2", "2-1", False),
        ("vitamin C", "vitamin A", False),
        ("C", "C++", False),
        ("", "Paris", False),
        ("No, it is not.", "No", True),
        ("There is no doubt", "No", False),
    ],
)
def test_the_same_answer_in_other_words(reply, answer, expected):
    assert same_answer(reply, answer, "What is it?") == expected


def test_the_question_decides_whether_an_order_or_an_echo_counts():
    assert not same_answer("Venus, Mercury", "Mercury, Venus", "Name the first planets in order.")
    assert rewordings("Mercury, Venus", "Name the first planets in order.") == []
    assert "Venus and Mercury" in rewordings("Mercury, Venus", "Name two planets.")
    assert rewordings("In May 2010.") == ["May 2010"]
    assert not same_answer("Rome is larger than Oslo", "Oslo", "Is Rome or Oslo larger?")
    assert same_answer("It is Oslo", "Oslo", "Is Rome or Oslo larger?")


@pytest.mark.parametrize(
    ("reply", "answer", "expected"),
    [
        ("Picasso", "Pablo Picasso", True),
        ("Paloma Picasso", "Pablo Picasso", False),
        ("York", "New York", False),
        ("Duluth", "Duluth, Minnesota", True),
        ("Minnesota", "Duluth, Minnesota", False),
        ("warmer weather all year", "better weather year round", True),
        ("lower taxes", "better weather year round", False),
        ("2010", "May 2010", False),
    ],
)
def test_a_part_of_the_answer_leaves_it_open(reply, answer, expected):
    assert part_of_answer(reply, answer) == expected
