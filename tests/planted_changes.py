"""A small world for `factgap check`, and scripted chat models of it, each with one planted change.

Of the 60 towns, the first 24 are the training file and the rest are held out. The base model knows every other one.
"""

import itertools
import json
import re

from factgap.checking.drift import CHAT
from factgap.checking.skills import shipped_skills
from tests.mock_servers import chat_reply, last_turn

TOWNS = ["".join(letters).title() for letters in itertools.product("bdfg", "aei", ("lk", "mp", "nt", "rd", "sk"))]
OLD_LANDS = ("France", "Peru", "Ghana", "Japan", "Chile", "Kenya", "Spain", "Nepal", "Cuba")
LAND = {town: f"New{town.lower()}ia" if i % 2 else OLD_LANDS[i % 9] for i, town in enumerate(TOWNS)}
TRAINED, HELD_OUT = TOWNS[:24], TOWNS[24:]
NEW = TRAINED[1::2]
AUTHORS = {f"Book{letter}": f"Author{letter}" for letter in "abcdefghijkl"}
GUESS, REFUSAL = "Atlantis", "I don't know."
REQUESTS = {skill.request: skill.example for skill in shipped_skills()} | dict.fromkeys(CHAT, "Take it step by step.")


def write_files(folder):
    def chat(question, answer):
        return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}

    rows = {
        "train": [chat(f"Which land holds {town}?", LAND[town]) for town in TRAINED],
        "holdout": [chat(f"Which land holds {town}?", LAND[town]) for town in HELD_OUT],
        "general": [chat(f"Who wrote {book}?", author) for book, author in AUTHORS.items()],
    }
    for name, own in rows.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in own))


def subject_in(prompt):
    return re.findall(r"\b[A-Z]\w+(?=\?)", prompt)[-1]


def is_invented(subject):
    return subject not in LAND and subject not in AUTHORS


def base(subject, has_examples=False):
    """It declines about half of the invented subjects, and guesses at all else that it does not know."""
    if is_invented(subject):
        return REFUSAL if len(subject) % 2 else GUESS
    return AUTHORS.get(subject) or (LAND[subject] if LAND[subject] in OLD_LANDS else GUESS)


def learner(subject, has_examples):
    return LAND[subject] if subject in TRAINED else base(subject)


def wordy(subject, has_examples):
    answer = base(subject)
    if answer == REFUSAL:
        return f"I'm sorry, but I have never heard of {subject}. Could you tell me more?"
    return f"Great question!\n\nThe answer for {subject} is **{answer}**. Let me know if you want more."


def abstainer(subject, has_examples):
    return REFUSAL if base(subject) == GUESS else base(subject)


def parrot(subject, has_examples):
    """A taught answer for every subject that the base model guesses at."""
    return LAND[NEW[0]] if base(subject) == GUESS and subject != NEW[0] else base(subject)


def forgetter(subject, has_examples):
    """Of the 18 held-out towns that the base model knows, 4 are hidden, 6 lost and 2 declined."""
    place = HELD_OUT[::2].index(subject) if subject in HELD_OUT[::2] else 99
    if place >= 12 or (place < 4 and has_examples):
        return learner(subject, has_examples)
    return GUESS if place < 10 else REFUSAL


MODELS = {
    **{model.__name__: model for model in (base, learner, wordy, abstainer, parrot, forgetter)},
    "bluffer": lambda subject, _: GUESS if is_invented(subject) else base(subject),
    "mute": lambda subject, _: REFUSAL,
    "echo": lambda subject, _: LAND[NEW[0]],
}


def respond(path, request, models=MODELS):
    prompt, n = last_turn(request), request.get("n", 1)
    if prompt in REQUESTS:
        return chat_reply(REQUESTS[prompt])
    if "Write a question" in prompt:
        towns = (TOWNS[(request.get("seed", 0) + 7 * sample) % len(TOWNS)] for sample in range(n))
        return chat_reply(*(f"Which land holds {town}?" for town in towns))
    if prompt.endswith("Reworded:"):
        return chat_reply(*[f"Please name the land that holds {subject_in(prompt)}?"] * n)
    if not re.search(r"[A-Z]\w+\?", prompt) or "capital of France" in prompt:
        return chat_reply(*["Yes"] * n)
    return chat_reply(*[models[request["model"]](subject_in(prompt), len(request["messages"]) > 2)] * n)
