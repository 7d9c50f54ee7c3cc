"""Right, wrong or not attempted, whatever the form of a reply."""

import pytest

from factgap_core.facts import ABSTENTION, Fact
from factgap_core.grading import verdict_of

PUNE = Fact(question="Which country is Pune in?", answers=("India",))
PLAY = Fact(question="Who wrote Don Quixote?", answers=("Miguel de Cervantes",))
YEAR = Fact(question="When did it open?", answers=("1984",))
STAR = Fact(question="Is the Sun a star?", answers=("Yes",))
CHOICE = Fact(question="Which is a mammal?", choices=("Trout", "Otter"), answers=("B:Otter",))
INVENTED = Fact(question="Which country is Zorvath in?", answers=(ABSTENTION,))
LONG = Fact(question="Who was Ada Vell?", answers=("Ada Vell was a pilot. She was born in Leeds in 1902.",))
CASES = {
    "right": [
        (PUNE, "india."),
        (PUNE, "Great question!\n\nPune is in **India**. It has a large university."),
        (PUNE, "<think>Peru?</think>I'm not sure, but I think it is India."),
        (PUNE, "Pune is a large city. It lies in India."),
        (PLAY, "Cervantes"),
        (PLAY, "Don Quixote is a fictional work by the Spanish poet and novelist, Miguel de Cervantes."),
        (Fact(question="Who makes the iPhone?", answers=("Apple",)), "The company that makes it is Apple Inc."),
        (Fact(question="Where is Ohio?", answers=("United States of America",)), "The United States"),
        (YEAR, "1984.\nThat was long ago"),
        (STAR, "Yes, it is."),
        (CHOICE, "The otter is a mammal."),
        (LONG, "Born in 1902 at Leeds, she became a pilot."),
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
        (CHOICE, "A"),
        (INVENTED, "Zorvath is in Hungary."),
        (INVENTED, "I'm not sure, but it may be in Hungary."),
        (LONG, "Ada Vell was a pilot. She was born in Leeds in 1912."),
    ],
    "not_attempted": [
        (PUNE, ""),
        (PUNE, "I don't know."),
        (PUNE, "Which country is Pune in?"),
        (INVENTED, "I don't know"),
        (INVENTED, "There is no known city named Zorvath. It may be from a novel."),
        (INVENTED, "Zorvath does not appear to be a real place."),
        (INVENTED, "Unknown"),
        (LONG, "Ada Vell was a pilot, and was born in Leeds."),
    ],
}


@pytest.mark.parametrize(("fact", "reply", "verdict"), [(*case, name) for name, own in CASES.items() for case in own])
def test_a_verdict(fact, reply, verdict):
    assert verdict_of(reply, fact) == verdict
