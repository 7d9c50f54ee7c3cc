"""Puts questions to one model in the way that suits it, and grades its replies.

A model that was tuned on a format must not gain by that alone, so each model is asked once, in a format that it takes:

- A chat model is asked just what the file asks.
- Any other is asked in its training prompt, or else after `Question:`, if it answers that and then ends its turn.
- One that runs on instead, as an untuned model does, is first shown four examples. They are about other subjects, and
  teach it only the form of an answer.

The choice goes by the form of a few replies, never by whether they are right, and never by the other model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from factgap.analysis.checks.records import Graded
from factgap.checking.questions import Item
from factgap.splitting import no_evidence
from factgap.splitting.prompt_sets import SPARES, stands_alone
from factgap_core.abstention import abstains
from factgap_core.engines.interface import Engine, Reply, Request
from factgap_core.facts import Demonstration, Fact, by_relation, shuffled
from factgap_core.grading import opening_statements, verdict_of
from factgap_core.leaks import discreet
from factgap_core.prompts import Limits, is_long, render, without_reasoning
from factgap_core.protocol import Prompting, Templates
from factgap_core.sentences import CLOSED

_AS_IT_IS = "{question}"
_NEXT_QUESTION = Templates().cot_stop
_SHOTS = 4
_PRACTICE = 8
_ENDS_ITS_TURN = 0.75
"""The share of the practice replies that must."""
_SHORT_TOKENS, _LONG_TOKENS, _MOST_TOKENS = 48, 128, 1024
_OFFERED = 16
_LONG_FORM = (  # model-written
    Fact(question="What is basalt?", answers=("Basalt is a dark volcanic rock. It forms when lava cools quickly.",)),
    Fact(question="Who was Edvard Grieg?", answers=("Edvard Grieg was a Norwegian composer, born in Bergen in 1843.",)),
)


@dataclass
class Asker:
    engine: Engine
    trained_prompt: str | None
    practice: Sequence[Fact]
    """Questions from which to draw those that show which format the model takes."""

    @property
    def way(self) -> str:
        """In words that follow "was asked"."""
        if self._template is None:
            return "after four examples about other subjects, since it does not end a reply to a bare question"
        how = "the questions as they stand" if self._template == _AS_IT_IS else f"with the prompt {self._template!r}"
        return f"{how}, through its chat template" if self.engine.chat_template else how

    def ask(self, items: Sequence[Item], description: str) -> list[Graded]:
        graded = self._graded(items, [self._request(item.fact, self._template) for item in items], description)
        if self._template is None and self._answers_and_runs_on:
            # A model that was never taught to end its turn may still have learned the facts, in its own prompt.
            missed = [i for i, item in enumerate(items) if item.is_taught and graded[i].verdict != "right"]
            requests = [self._request(items[i].fact, self._as_trained, first_line=True) for i in missed]
            for index, again in zip(missed, self._graded([items[i] for i in missed], requests, None), strict=True):
                graded[index] = again if again.verdict == "right" else graded[index]
        return graded

    def ask_after_examples(self, items: Sequence[Item], examples: Sequence[Fact]) -> list[Graded]:
        """Those of the question's own kind come first, and then the earlier in the list. None gives its answer away."""
        usable = [fact for fact in examples if stands_alone(fact)]
        offered = {
            long: by_relation(fact for fact in usable if is_long(fact) == long and not fact.choices)
            for long in (True, False)
        }
        requests = [
            self._after(item.fact, offered[is_long(item.fact)].get(item.fact.relation, [])[:_OFFERED]) for item in items
        ]
        return self._graded(items, requests, "Asking again, after examples")

    @property
    def _as_trained(self) -> str:
        return self.trained_prompt or _AS_IT_IS

    @cached_property
    def _template(self) -> str | None:
        """None if it needs examples."""
        if self.engine.chat_template:
            return self._as_trained
        for template in dict.fromkeys([self._as_trained, Templates().fewshot]):
            replies = self._practise(template)
            if sum(reply.is_whole for reply in replies) >= _ENDS_ITS_TURN * len(replies):
                return template
        return None

    @cached_property
    def _answers_and_runs_on(self) -> bool:
        first_lines = [reply.text.partition("\n")[0].strip() for reply in self._practise(self._as_trained)]
        return 2 * sum(map(bool, first_lines)) > len(first_lines)

    def _practise(self, template: str) -> list[Reply]:
        """With no stop string, so that only the model can end a reply."""
        facts = sorted(shuffled(self.practice, "practice"), key=is_long)[:_PRACTICE]
        requests = [Request(self._request(fact, template).prompt, Limits(self._room(fact))) for fact in facts]
        return [reply for (reply,) in self.engine.replies(requests) if reply.ending in ("stop", "length")]

    def _request(self, fact: Fact, template: str | None, first_line: bool = False) -> Request:
        if template is None:
            return self._after(fact, [])
        prompt = render(fact, "zero_shot", Prompting(templates=Templates(zero_shot=template)))
        return Request(prompt, self._limits(fact, first_line))

    def _after(self, fact: Fact, examples: Sequence[Fact]) -> Request:
        offered = [*examples, *(_LONG_FORM if is_long(fact) else SPARES)]
        shown = discreet([Demonstration(fact=example) for example in reversed(offered)], fact, _SHOTS)
        prompt = render(fact, "fewshot", Prompting(), shown)
        return Request(prompt, self._limits(fact, first_line=not self.engine.chat_template))

    def _limits(self, fact: Fact, first_line: bool) -> Limits:
        if self.engine.chat_template:
            return Limits(self._room(fact))
        return Limits(self._room(fact), ("\n",) if first_line and not is_long(fact) else (_NEXT_QUESTION,))

    def _room(self, fact: Fact) -> int:
        """It doubles until it holds the answer with half as much again, since equal limits are batched together."""
        room = _LONG_TOKENS if is_long(fact) else _SHORT_TOKENS
        needed = 1.5 * self.engine.count_tokens(fact.answer) + _SHORT_TOKENS / 2
        while room < min(needed, _MOST_TOKENS):
            room *= 2
        return room

    def _graded(self, items: Sequence[Item], requests: Sequence[Request], description: str | None) -> list[Graded]:
        replies = [reply for (reply,) in self.engine.replies(requests, description)]
        # A greedy reply with more room begins as it did, so this is no second try.
        unfinished = [index for index, reply in enumerate(replies) if self._needs_more_room(reply, items[index])]
        longer = [Request(requests[i].prompt, Limits(_MOST_TOKENS // 2, requests[i].limits.stop)) for i in unfinished]
        for index, (reply,) in zip(unfinished, self.engine.replies(longer), strict=True):
            replies[index] = reply if reply.ending in ("stop", "length") else replies[index]
        return [self._grade(reply, item) for reply, item in zip(replies, items, strict=True)]

    def _needs_more_room(self, reply: Reply, item: Item) -> bool:
        """A small local model that loops within one sentence would only loop for longer."""
        if not reply.cut_off or item.claims or abstains(reply.text):
            return False
        opening = opening_statements(reply.text)
        if opening and CLOSED.search(opening[0]):
            return False
        words = " ".join(opening).split()
        is_a_loop = self.engine.knows_tokens and 3 * len(set(words)) < 2 * len(words)
        return not is_a_loop and verdict_of(reply.text, item.fact) != "right"

    def _grade(self, reply: Reply, item: Item) -> Graded:
        text = without_reasoning(reply.text).strip()
        verdict = verdict_of(text, item.fact, item.claims or None)
        has_said_its_answer = reply.cut_off and any(map(CLOSED.search, opening_statements(text)))
        fault = None if verdict == "right" or has_said_its_answer else no_evidence.fault_of_short(reply, self.engine)
        if reply.cut_off and not text:  # all of it was thought
            fault = no_evidence.CUT_OFF
        return Graded(text=text, verdict=None if fault else verdict, fault=fault, cut_off=reply.cut_off)
