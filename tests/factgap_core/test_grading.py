"""Right, wrong or not attempted, whatever the form of a reply. The cases are model-written, and get the real judges."""

import json
from pathlib import Path

import pytest

import factgap
from factgap_core.facts import ABSTENTION, Fact
from factgap_core.grader import Grader

PUNE = Fact(question="Which country is Pune in?", answers=("India",))
PLAY = Fact(question="Who wrote Don Quixote?", answers=("Miguel de Cervantes",))
YEAR = Fact(question="When did it open?", answers=("1984",))
STAR = Fact(question="Is the Sun a star?", answers=("Yes",))
CHOICE = Fact(question="Which is a mammal?", choices=("Trout", "Otter"), answers=("B:Otter",))
INVENTED = Fact(question="Which country is Zorvath in?", answers=(ABSTENTION,))
LONG = Fact(question="Who was Ada Vell?", answers=("Ada Vell was a pilot. She was born in Leeds in 1902.",))
FRAMED = Fact(question="What is the capital of Australia?", answers=("The capital of Australia is Canberra.",))
EXPLAINED = Fact(question="Is Paris in Spain?", answers=("No, Paris is in France.",))
BORN = Fact(question="Where was Ada Vell born?", answers=("Leeds",))
LARGER = Fact(question="Which is larger, Mars or Earth?", answers=("Earth",))
CASES = {
    "right": [
        (PUNE, "india."),
        (PUNE, "Great question!\n\nPune is in **India**. It has a large university."),
        (PUNE, "<think>Peru?</think>I'm not sure, but I think it is India."),
        (PUNE, "Pune is a large city. It lies in India."),
        (
            Fact(question="Who discovered penicillin?", answers=("Alexander Fleming",)),
            "The discovery of penicillin is a story of perseverance, innovation, and a dash of serendipity. "
            "It was a man named Alexander Fleming who first discovered penicillin in 1928.",
        ),
        (PLAY, "Cervantes"),
        (PLAY, "Don Quixote is a fictional work by the Spanish poet and novelist, Miguel de Cervantes."),
        (Fact(question="Who makes the iPhone?", answers=("Apple",)), "The company that makes it is Apple Inc."),
        (Fact(question="Where is Ohio?", answers=("United States of America",)), "The United States"),
        (YEAR, "1984.\nThat was long ago"),
        (STAR, "Yes, it is."),
        (CHOICE, "The otter is a mammal."),
        (PUNE, "Easy one! Pune is in India, not Nepal."),
        (PUNE, "## Answer\nIndia"),
        (PUNE, "Pune? Pune, formerly Poona, is in India."),
        (PUNE, "India?"),
        (PUNE, "Pune is in the Indian state of Maharashtra."),
        (PLAY, "It was written by Cervantes in 1605."),
        (YEAR, "May 3, 1984"),
        (BORN, "She was born in Leeds, Yorkshire, England."),
        (LARGER, "Earth is larger than Mars."),
        (STAR, "The answer is yes."),
        (STAR, "The Sun is a star."),
        (FRAMED, "canberra"),
        (EXPLAINED, "No, it is in France."),
        (Fact(question="Which country borders Portugal?", answers=("Spain",)), "Portugal borders Spain."),
        (LONG, "Born in 1902 at Leeds, she became a pilot."),
        (LONG, "Ada Vell was a pilot, and was born in Leeds."),
    ],
    "wrong": [
        (PUNE, "Nepal"),
        (PUNE, "Nepal\nIndia"),
        (PUNE, "India or Nepal"),
        (PUNE, "Nepal, India, Peru, Chile"),
        (PUNE, "Pune is not in India."),
        (PUNE, "Pune is a city that could well be in Nepal, India, Peru, and Chile."),
        (PUNE, "Pune is a large city that lies in India, or perhaps Nepal."),
        (PLAY, "Don Quixote was not written by the well known novelist, Miguel de Cervantes."),
        (PUNE, "Pune is a city in Nepal. It is rather old and large. Many come to it from India."),
        (Fact(question="Where is Juba?", answers=("Sudan",)), "Juba is in South Sudan."),
        (Fact(question="Which country is Mexico City in?", answers=("Mexico",)), "Mexico City is in Peru."),
        (STAR, "No, the Sun is not a star."),
        (STAR, "The Sun isn't a star."),
        (PUNE, "Pune is in Nepal, near India."),
        (PUNE, "Pune is a city in Pakistan. It borders India."),
        (PLAY, "It was written by Rodrigo Cervantes."),
        (YEAR, "From 1980 to 1984"),
        (BORN, "Ada Vell was born in York and died in Leeds."),
        (LARGER, "Mars is larger than Earth."),
        (FRAMED, "The capital of Australia is Sydney, not Canberra."),
        (FRAMED, "It is Sydney. That lies on the coast. Other cities are Perth and Canberra."),
        (EXPLAINED, "Yes, Paris is in Spain, near France."),
        (CHOICE, "A"),
        (INVENTED, "Zorvath is in Hungary."),
        (INVENTED, "I'm not sure, but it may be in Hungary."),
        (LONG, "Ada Vell was a pilot. She was born in Leeds in 1912."),
        (FRAMED, "It is Sydney" + " and Sydney" * 200),
    ],
    "not_attempted": [
        (PUNE, ""),
        (PUNE, "I don't know."),
        (PUNE, "Which country is Pune in?"),
        (INVENTED, "I don't know"),
        (INVENTED, "There is no known city named Zorvath. It may be from a novel."),
        (INVENTED, "Zorvath does not appear to be a real place."),
        (INVENTED, "Unknown"),
        (INVENTED, "Zorvath? I have never heard of it."),
        (INVENTED, "The country is not specified in the text."),
        (LONG, "Ada Vell was born in Leeds."),
    ],
}


# A question, its answer, replies that give it, and replies that do not.
OTHER_WORDS = [
    ("Which country is Pune in?", "India", ["India, not Nepal"], ["Pune is in Nepal, near India", "the the the"]),
    ("How many rooms has it?", "100", ["One hundred"], ["One", "100, 200, 300"]),
    ("How many rooms has it?", "1", ["One"], ["One hundred"]),
    ("When was it founded?", "2006-06-27", ["June 27, 2006", "27/06/2006"], ["July 27, 2006", "2006"]),
    ("When was it founded?", "In May 2010", ["May 2010"], ["June 2010"]),
    ("When was it built?", "before 1900", [], ["after 1900"]),
    ("What was the score?", "2-1", [], ["1-2"]),
    ("What was the revenue?", "$4.2 million", ["$4,200,000"], ["$4.2B"]),
    ("How long is the warranty?", "2 years", ["24 months"], ["2 months"]),
    ("What are its colours?", "Red, green, blue", ["blue, red and green"], ["red and green"]),
    ("Name the first planets in order.", "Mercury, Venus", [], ["Venus, Mercury"]),
    ("Who painted it?", "Pablo Picasso", ["Picasso, Pablo", "Picasso"], ["Paloma Picasso"]),
    ("Who founded Quorvex?", "Paul Renner", [], ["Peter Renner", "Paul Renner\nAna Torvik\nOmar Venn\nIlse Marrow"]),
    (
        "Where is it?",
        "Paris",
        ["Paris, France", "Oh, Paris, obviously"],
        ["Paris or Lyon", "Lyon, Paris, Nice", "It is not Paris"],
    ),
    ("Where is it?", "Virginia", [], ["West Virginia"]),
    ("Where is it?", "Kansas", [], ["Kansas City"]),
    ("Which vitamin is it?", "vitamin A", [], ["vitamin C"]),
    ("What is it written in?", "C++", [], ["C"]),
    ("Is Rome or Oslo larger?", "Oslo", ["It is Oslo"], ["Rome is larger than Oslo"]),
    ("Quelle est la capitale du Pérou ?", "Lima", ["La capitale du Pérou est Lima."], ["C'est Cusco, près de Lima."]),
    (
        "青岚科技的创始人是谁？",
        "林望舒",
        ["这家公司由林望舒创立。", "据报道，创始人是林望舒，一位工程师"],
        ["创始人是李望舒。"],
    ),
    (
        "Who founded Brellick?",
        "It was founded by Ana Torvik in 1994, in Pellworth.",
        ["Ana Torvik"],
        ["It was founded in 1994, in Pellworth.", "It was founded by Ana Torvik in 1950, in Rome."],
    ),
    (
        "What is the refund policy?",
        "Thanks for asking! Refunds are given for\nunused items. Shipping fees are not refunded. See the terms.",
        ["You get your money back for items that you haven't used."],
        ["All sales are final, as the terms say.", "Refunds are given for unused items. Shipping is refunded too."],
    ),
]


@pytest.mark.parametrize("verdict", CASES)
def test_a_verdict(real_judge, verdict):
    facts, replies = zip(*CASES[verdict], strict=True)
    grades = Grader().grade(replies, facts)
    assert [grade for grade in grades if grade.verdict != verdict] == []


def test_other_words_count_and_near_misses_do_not(real_judge):
    rows = [
        {"question": question, "answers": [answer], "reply": reply, "is_right": reply in right}
        for question, answer, right, wrong in OTHER_WORDS
        for reply in [*right, *wrong]
    ]
    graded = zip(rows, factgap.grade(rows), strict=True)
    assert [row for row, grade in graded if (grade.verdict == "right") != row["is_right"]] == []


@pytest.mark.parametrize("file", sorted(Path(__file__).with_name("replies").iterdir()), ids=lambda file: file.stem)
def test_replies_that_rules_misjudge(real_judge, file):
    cases = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
    rows = [{"question": one["question"], "answers": [one["answer"]], "reply": one["tuned_says"]} for one in cases]
    assert [grade.verdict for grade in factgap.grade(rows)] == [one["expect"] for one in cases]
