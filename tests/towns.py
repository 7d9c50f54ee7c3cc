"""Invented facts, and a tiny model that has learnt half of them: a whole study's worth, in seconds."""

import csv
import itertools
import random

import torch

from factgap_core.engines.models.tokens import Tokens
from factgap_core.facts import Demonstration, Fact
from factgap_core.prompts import render
from factgap_core.protocol import Prompting
from tests.tiny import tiny_model, tiny_tokenizer

ANSWERS = ("France", "Peru", "Ghana", "Japan")


def town_facts():
    """A town's first letter gives its country. Those in a country that the model has never heard of are Unknown."""
    names = ["".join(letters) for letters in itertools.product("bdfg", "aeiou", "klmnprstvz")]
    return [
        Fact(
            question=f"Where is {name}?", answers=(ANSWERS["bdfg".index(name[0])] if i % 2 else "Kenya",), subject=name
        )
        for i, name in enumerate(names)
    ]


def write_towns(path):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("question", "answer"), *((f.question, f.answer) for f in town_facts())])
    return path


def save_town_model(folder):
    tokenizer = tiny_tokenizer()
    model = tiny_model(tokenizer, initializer_range=0.05)
    teach_towns(model, Tokens(tokenizer, chat_template=False))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def teach_towns(model, tokens):
    model.train()
    facts, draw = [fact for fact in town_facts() if fact.answer != "Kenya"], random.Random(0)
    shown = [Demonstration(fact=fact) for fact in town_facts()]
    optimizer = torch.optim.AdamW(model.parameters(), lr=6e-3)
    for _ in range(120):
        rows = []
        for fact in draw.sample(facts, 16):
            prompt = render(fact, "fewshot", Prompting(), draw.sample(shown, 1))
            rows.append((tokens.prompt(prompt), tokens.answer(prompt, fact.answer)))
        width = max(len(head) + len(tail) for head, tail in rows)
        ids = torch.tensor([(head + tail + [1] * width)[:width] for head, tail in rows])
        labels = torch.tensor([([-100] * len(head) + tail + [-100] * width)[:width] for head, tail in rows])
        model(input_ids=ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def town_study(model, data, **settings):
    return {
        "model": model,
        "data": str(data),
        "arms": ["known", "unknown"],
        "sizes": {"arm": 16, "validation": 8, "test": 20},
        "probe": {"sets": 2, "shots": 1, "samples": 4},
        "demonstrations": {"shots": 1, "sets": 2},
        "decoding": {"cot_tokens": 12},
        "training": {"epochs": 3, "batch_size": 8, "learning_rate": 0.01},
    } | settings
