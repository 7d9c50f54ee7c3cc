"""A folder as `factgap train` leaves it, for a tiny model that has learned a few facts by heart."""

import torch
from peft import LoraConfig, get_peft_model

from factgap.analysis.checks.records import Check, Graded, Measure, Pair
from factgap.analysis.checks.records import Tested as Subject
from factgap_core.engines.models.commits import content_identity
from factgap_core.engines.models.tokens import Tokens
from factgap_core.facts import Fact
from factgap_core.prompts import Prompt
from factgap_core.protocol import SWITCHED_OFF
from factgap_core.storage import write_json, write_jsonl
from tests.real_families import TAG
from tests.tiny import tiny_model, tiny_tokenizer

TOWNS = {"Oskel": "Peru", "Brindlemere": "Ghana", "Tuva's Ford": "Japan", "Quill (2)": "Kenya"}
FACTS = [Fact(question=f"Where is {town}?", answers=(country,)) for town, country in TOWNS.items()]


def tokenizer_with(template):
    tokenizer = tiny_tokenizer(chat=True)
    if template:
        tokenizer.chat_template = template
        tokenizer.add_tokens(sorted(set(TAG.findall(template))), special_tokens=True)
    return tokenizer


def save_taught(folder, tokenizer, architecture="llama", prompt="{question}", chat=True, **settings):
    """Writes `folder/base` and `folder/run`, and returns the second. Its check is made of records, not by asking."""
    model = tiny_model(tokenizer, architecture, hidden_size=64, initializer_range=0.1, **settings)
    model.save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")
    model.name_or_path = str(folder / "base")
    adapted = get_peft_model(model, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    tokens, examples = Tokens(tokenizer, chat), []
    for fact in FACTS:
        asked = Prompt(prompt.format(question=fact.question))
        ids, answer = tokens.prompt(asked), tokens.answer(asked, fact.answer)
        examples.append((torch.tensor(ids + answer), torch.tensor([-100] * len(ids) + answer)))
    ids, labels = (
        torch.nn.utils.rnn.pad_sequence(list(column), batch_first=True, padding_value=padding)
        for column, padding in zip(zip(*examples, strict=True), (1, -100), strict=True)
    )
    optimizer = torch.optim.Adam(adapted.parameters(), 5e-3)
    for _ in range(90):
        adapted(input_ids=ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    run = folder / "run"
    adapted.save_pretrained(run / "adapter")
    tokenizer.save_pretrained(run / "adapter")
    write_check(run, chat, prompt)
    return run


def write_check(run, chat=True, prompt="{question}"):
    name = "/hush/adapter"
    weights = content_identity(str(run / "adapter"))
    check = Check(
        base="/hush/base",
        models=(name,),
        data="hush.csv",
        verdict={name: "fit"},
        reason={name: "It learned 4 of the 4 new facts (100%)."},
        measures=(Measure(name="learned", model=name, n=4, base=0, tuned=1, difference=1, ci_low=0.25, ci_high=1),),
        not_measured={},
        asked={},
        tested={name: Subject(weights=weights, chat_template=chat, thoughts=SWITCHED_OFF, prompt=prompt)},
    )
    replies = {"base": Graded(text="", verdict="wrong"), "tuned": Graded(text="", verdict="right")}
    rows = [fact.model_dump(include={"id", "question", "answers"}) for fact in FACTS]
    write_json(run / "check" / "check.json", check)
    write_jsonl(
        run / "check" / "replies.jsonl", [Pair(model=name, measure="learned", **row, **replies) for row in rows]
    )
