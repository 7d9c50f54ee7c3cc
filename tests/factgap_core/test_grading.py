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
        (LONG, "Ada Vell was a pilot, and was born in Leeds."),
    ],
}


@pytest.mark.parametrize(("fact", "reply", "verdict"), [(*case, name) for name, own in CASES.items() for case in own])
def test_a_verdict(fact, reply, verdict):
    assert verdict_of(reply, fact) == verdict
