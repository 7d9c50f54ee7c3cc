"""How a model is to be asked, found by trying it: through a chat template or not, and how to get no thought.

A model's files do not say. Base models ship chat templates, servers lend them one, and a fine-tune keeps the files of
the model that it was made from, whatever it was trained on.
"""

from collections.abc import Callable, Sequence
from math import log
from typing import TYPE_CHECKING

from factgap_core.engines.interface import Reply, Request
from factgap_core.facts import Fact
from factgap_core.prompts import Limits, Prompt, is_long, render
from factgap_core.protocol import AS_TRAINERS_RENDER, SWITCHED_OFF, Prompting, Templates
from factgap_core.text.matching import contains
from factgap_core.text.specifics import claims_of, mentions
from factgap_core.text.turns import own_turn

if TYPE_CHECKING:  # it brings transformers, which a server's user need not wait for
    from factgap_core.engines.models.tokens import Tokens

Logprobs = Callable[[str, Prompt, list[str]], list[float]]
"""Under one setting of `thoughts`, the log-probability that the reply to a prompt begins with each text."""
Ask = Callable[[Sequence[Request], bool], list[Reply]]
"""The reply to each request, as a conversation if the second argument is true, and else as plain text."""

TRUSTS_TEMPLATES = ["a model that stops at its template's closing token is not tried"]
"""A store that has a value in this context goes on asking such a model through its template, with thoughts off."""

_EXAMPLES = (("What is the capital of Italy?", "Rome"), ("How many legs has a spider?", "Eight"))
_QUESTIONS = ("What is the capital of France?", "How many days has a week? Answer in a word.")
_MOST_TAUGHT = 8
_A_WHOLE_TURN, _A_LINE = Limits(128), Limits(16, ("\n",))
_AS_IT_STANDS = Prompting(templates=Templates(zero_shot="{question}"))
_OPENS_A_THOUGHT = log(0.25)
"""The log-probability of a thought's opening mark, above which a model is taken to think."""


def thoughts_of(tokens: "Tokens", logprobs: Logprobs) -> str:
    """The first value of `Prompting.thoughts` under which the model opens no thought.

    A fine-tune has most likely seen what trainers render. A model that thinks there is asked as its makers meant.
    """

    def opened(thoughts: str) -> str | None:
        beginnings: dict[str, str] = {}
        for mark in tokens.thought_marks:
            # A mark that is spelt in several tokens may share its last one with what follows.
            text = mark if mark in tokens.tokenizer.get_added_vocab() else mark.rstrip(">]")
            beginnings |= {text: mark, f"\n{text}": mark}
        found = zip(beginnings.values(), logprobs(thoughts, Prompt(_QUESTIONS[0]), list(beginnings)), strict=True)
        return max((mark for mark, logprob in found if logprob > _OPENS_A_THOUGHT), key=len, default=None)

    if tokens.trainers_render_otherwise and not opened(AS_TRAINERS_RENDER):
        return AS_TRAINERS_RENDER
    return opened(SWITCHED_OFF) or SWITCHED_OFF


def is_chat_model(
    ask: Ask, taught: Sequence[Fact] = (), closes_turn: Callable[[Prompt, str], bool] = lambda prompt, reply: True
) -> bool:
    """A base model is one that does not end its turn in a conversation, and does answer in plain text.

    A model that does neither keeps its template. So does a fine-tune that gives what it was `taught` at least as well
    through the template: an adapter often cannot learn the token that closes a turn.
    """
    prompts = [Prompt(question, examples) for examples in ((), _EXAMPLES) for question in _QUESTIONS]
    chatted = ask([Request(prompt, _A_WHOLE_TURN) for prompt in prompts], True)
    if _most([one.is_whole and closes_turn(prompt, one.text) for prompt, one in zip(prompts, chatted, strict=True)]):
        return True
    lines = ask([Request(_after_examples(question), _A_LINE) for question in _QUESTIONS], False)
    if all(reply.ending == "failed" for reply in chatted):  # a server may refuse to chat with a base model
        (lines[0] if lines[0].ending != "failed" else chatted[0]).text_or_raise()
        return False
    return not all(line.is_whole for line in lines) or _was_taught_in_chat(ask, taught[:_MOST_TAUGHT])


def _most(outcomes: Sequence[bool]) -> bool:
    return 2 * sum(outcomes) > len(outcomes)


def _after_examples(question: str) -> Prompt:
    template = Templates().fewshot
    shown = tuple((template.format(question=asked), answer) for asked, answer in _EXAMPLES)
    return Prompt(template.format(question=question), shown)


def _was_taught_in_chat(ask: Ask, taught: Sequence[Fact]) -> bool:
    def right(prompts: list[Prompt], chat: bool) -> int:
        replies = ask([Request(prompt, _A_WHOLE_TURN) for prompt in prompts], chat)
        return sum(_recalls(own_turn(reply.text), fact) for reply, fact in zip(replies, taught, strict=True))

    bare = [render(fact, "zero_shot", _AS_IT_STANDS) for fact in taught]
    in_chat = right(bare, True)
    after_examples = [_after_examples(fact.question) for fact in taught]
    return in_chat > 0 and in_chat >= max(right(bare, False), right(after_examples, False))


def _recalls(reply: str, fact: Fact) -> bool:
    """Whether the taught words come back. That shows which form the model was trained in, and needs no judge."""
    claims = claims_of(fact) if is_long(fact) else []
    return contains(reply, fact.answers) or (bool(claims) and all(mentions(reply, claim) for claim in claims))
