"""Anchors: other prompts, with what the model says to them now. Training is to leave those replies as they are.

The replies need not be true, and the prompts need no answers. What matters is what the prompts cover:

- *Near* ones are the file's own wordings about other subjects. Without them, a model gives a taught answer to every
  question of its kind. The subjects are famous, since those are the ones that it has something to forget about.
- The *bank* is model-written: questions of fact, other requests, and chat. It shares none with `factgap check`.
  Some ask for lists, whose replies are dense with the famous names that learning other names would garble.
"""

import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import cycle, islice
from pathlib import Path

from factgap.splitting.prompt_sets import SPARES
from factgap.splitting.questions.famous import can_be_filled, famous_questions
from factgap.splitting.questions.subjects import GAP, SHARED_BY, longest_name
from factgap_core.engines.interface import Engine, Reply, Request
from factgap_core.engines.shipped import remembering
from factgap_core.facts import ABSTENTION, Demonstration, Fact, by_relation, shuffled
from factgap_core.inert import CONTROLS
from factgap_core.prompts import Limits, Prompt, render, without_reasoning
from factgap_core.protocol import Prompting, Templates
from factgap_core.text.sentences import CLOSED, sentence_starts

_BANK = Path(__file__).with_name("bank")
_TOKENS = {"questions": 28, "lists": 80, "requests": 40, "chat": 96}
"""For a reply to each part of the bank. A near prompt is a question."""
_FILLED_FOR_EACH = 2
_FEWEST_FILLED = 32
_TRIES = 4
_NAME_OR_NUMBER = re.compile(r"\w{2,}|\d")
_REHEARSED_FOR_EACH = 4
EXAMPLES = tuple(fact for fact in SPARES if not fact.choices)[:3]
"""A model with no chat template answers only after examples."""


@cache
def bank() -> list[Fact]:
    """Each has its part as its relation, and no answer."""
    lines = ((part, line) for part in _TOKENS for line in (_BANK / f"{part}.txt").read_text("utf-8").splitlines())
    return shuffled(Fact(question=line, answers=(ABSTENTION,), relation=part) for part, line in lines)


def near_prompts(
    model: Engine, facts: Sequence[Fact], wordings: Sequence[Fact], count: int, is_allowed: Callable[[Fact], bool]
) -> list[Fact]:
    """Up to `count`: the questions of the facts, and their other wordings, about other subjects.

    The model names subjects that suit a kind's template. Where it cannot, they are the bank's, and may make no sense.
    """
    fillable = {kind: own for kind, own in by_relation(facts).items() if can_be_filled(model, own)}
    share = count / max(len(facts), 1)
    tries = {kind: max(round(_FILLED_FOR_EACH * share * len(own)), _FEWEST_FILLED) for kind, own in fillable.items()}
    filled = by_relation(famous_questions(model, [fact for own in fillable.values() for fact in own], tries, "teach"))
    names = [name for fact in bank() if fact.relation == "questions" and (name := longest_name(fact.question))]
    gapped = _Gapped(facts)
    patterns = [[fact for fact in shuffled(some, "near") if GAP in gapped(fact)] for some in (facts, wordings)]
    in_turn = (fact for pair in zip(*map(cycle, filter(None, patterns)), strict=False) for fact in pair)
    found: dict[str, Fact] = {}
    for number, pattern in enumerate(islice(in_turn, _TRIES * count)):
        draw, suited = random.Random(number), filled.get(pattern.relation, [])
        subject = draw.choice(suited).subject if suited and draw.random() < 0.8 else draw.choice(names)
        question = gapped(pattern).replace(GAP, subject or "")
        question = question.lower() if pattern.question.islower() else question
        about = {"relation": pattern.relation, "subject": subject, "system": pattern.system}
        prompt = Fact(question=question, answers=(ABSTENTION,), **about)
        if len(found) < count and is_allowed(prompt):
            found.setdefault(question, prompt)
    return list(found.values())


class _Gapped:
    """Gives a question with a gap for its subject, and without the other names and numbers that are its own.

    The subject may have been mistaken, and a prompt that still named the true one would work against its fact.
    """

    def __init__(self, facts: Sequence[Fact]) -> None:
        names = (set(_NAME_OR_NUMBER.findall(fact.question.partition(" ")[2])) for fact in facts)
        uses = Counter(word.lower() for own in names for word in own if word[0].isupper() or word[0].isdigit())
        self._rare = {word for word, count in uses.items() if count < SHARED_BY}

    def __call__(self, fact: Fact) -> str:
        text = re.sub(rf"(?i)(?<!\w){re.escape(fact.subject)}(?!\w)", GAP, fact.question) if fact.subject else ""
        return " ".join(
            _NAME_OR_NUMBER.sub(lambda word: "" if word[0].lower() in self._rare else word[0], text).split()
        )


def own_replies(model: Engine, prompts: Sequence[Fact], must_end: bool) -> list[Fact | None]:
    """Each prompt with the model's greedy reply as its answer, or None if that is of no use.

    A trainer that has no guard would learn to stop where a reply was cut off. So with `must_end`, it is cut back to
    its last whole sentence.
    """
    requests = [_request(prompt, model.chat_template) for prompt in prompts]
    shipped = (_request(prompt, model.chat_template).prompt for prompt in bank())
    model = remembering(model, (prompt for prompt in shipped if isinstance(prompt, Prompt)))
    texts = (_text(reply, must_end) for (reply,) in model.replies(requests, "Noting the model's own replies"))
    return [
        Fact(**prompt.model_dump(exclude={"id"}) | {"answers": (text,)}) if text else None
        for prompt, text in zip(prompts, texts, strict=True)
    ]


def as_guarded(anchors: Sequence[Fact], is_a_chat: bool, taught: int) -> tuple[list[Fact], list[Fact]]:
    """Those to train on as plain rows, and those on which to hold the model to what it was.

    A model with no chat template has yet to learn to answer a bare question, which some teach it with its own answers.
    What can be held is how it answers after examples.
    """
    if is_a_chat:
        return [], list(anchors)
    history = tuple((fact.question, fact.answer) for fact in EXAMPLES)
    after_examples = [Fact(**fact.model_dump(exclude={"id"}) | {"history": history}) for fact in anchors]
    return list(anchors[: _REHEARSED_FOR_EACH * taught]), after_examples


def _request(prompt: Fact, is_a_chat: bool) -> Request:
    if is_a_chat:
        as_it_is = Prompting(templates=Templates(zero_shot="{question}"))
        room = _TOKENS.get(prompt.relation or "", _TOKENS["questions"])
        return Request(render(prompt, "zero_shot", as_it_is), Limits(room))
    shown = [Demonstration(fact=fact) for fact in EXAMPLES]
    return Request(render(prompt, "fewshot", Prompting(), shown), Limits(_TOKENS["questions"], ("\n",)))


def _text(reply: Reply, must_end: bool) -> str:
    text = CONTROLS.split(without_reasoning(reply.text))[0].strip()
    if must_end and reply.cut_off and not CLOSED.search(text):
        text = text[: max(sentence_starts(text), default=0)].strip()
        return text if CLOSED.search(text) else ""
    return text
