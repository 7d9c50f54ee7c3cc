"""The early stop's score."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from factgap.training import loop
from factgap_core.engines.interface import Reply
from factgap_core.engines.models.tokens import Tokens
from factgap_core.facts import Fact
from factgap_core.protocol import Prompting
from tests.tiny import tiny_tokenizer

CHOICES = ("a short one", "one that is far too long for ten tokens to hold")
PICK = Fact(question="Which?", choices=CHOICES, answers=(f"B:{CHOICES[1]}",))
NAME = Fact(question="Where is Kingstown?", answers=("Saint Vincent and the Grenadines",))


@pytest.mark.parametrize(
    ("fact", "text", "score"), [(PICK, PICK.answer, 1), (PICK, f"A:{CHOICES[1]}", 0), (NAME, NAME.answer, 1)]
)
def test_an_answer_longer_than_ten_tokens_can_be_right(monkeypatch, fact, text, score):
    tokens = Tokens(tiny_tokenizer(), chat_template=False)
    ids = tokens.tokenizer.encode(f" {text}", add_special_tokens=False)
    assert len(ids) > 10
    monkeypatch.setattr(loop, "generate", lambda *given: [Reply(tokens.decode(ids[: given[3].max_tokens]), "length")])
    learner = SimpleNamespace(
        job=SimpleNamespace(prompting=Prompting()),
        accelerator=SimpleNamespace(process_index=0, num_processes=1, is_fsdp2=False),
        model=None,
        evaluating=nullcontext,
        total=lambda count: [count],
    )
    assert loop.exact_match(learner, tokens, [fact]) == score
