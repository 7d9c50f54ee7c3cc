"""How one question is followed to its answer: where the reply ends, whether to ask again, and what is then judged.

A first reply may hold no answer that can be judged, though the model has one. It then gets one more request:

- `force`: a chain of thought ended before its answer line, or a `_fair` reply picked no choice. The line is opened
  for the model, which finishes it.
- `more_room`: the reply is the start of a right answer, which the token limit may have cut. It is decoded again.
- `shorten`: a `_fair` reply mentions a right answer among other things. The model says which answer it gave.

Nothing here knows of the harness or of a tokenizer, so every back end is asked the same.
"""

from dataclasses import dataclass
from typing import Literal

from factgap_core.facts import Fact
from factgap_core.prompts import (
    Limits,
    Reading,
    Style,
    answer_cue,
    is_long,
    limits,
    long_limits,
    read_answer,
    without_reasoning,
)
from factgap_core.protocol import Prompting
from factgap_core.text.abstention import abstains
from factgap_core.text.matching import PrefixMatcher, contains, read_choice
from factgap_core.text.replies import chosen_letter, is_right, stated_answer

Step = Literal["force", "more_room", "shorten"]


@dataclass(frozen=True)
class Questioning:
    fact: Fact
    style: Style
    prompting: Prompting
    anywhere: bool = False
    """Whether the reply is searched for the answer, as in the toy example."""

    @property
    def has_long_answer(self) -> bool:
        return bool(self.prompting.decoding.long_tokens) and is_long(self.fact)

    @property
    def limits(self) -> Limits:
        if self.has_long_answer:
            return long_limits(self.style, self.prompting)
        return limits(self.style, self.prompting, self.anywhere)

    def step_after(self, reply: str) -> Step | None:
        """The second request that this first reply calls for, if any."""
        if self.style == "cot" and self._marker not in without_reasoning(reply):
            return "force"
        answer = self.read(reply).answer
        if self.has_long_answer or is_right(answer, self.fact):
            return None
        if self.fact.choices:
            if self._names_a_choice(answer) or abstains(answer):
                return None
            if self.style == "cot" and not answer:
                return "more_room"
            return "force" if self.style == "fair" else None
        if self.style == "fair" and self._mentions_an_answer(reply):
            return "shorten"
        if self.is_whole(reply) or not (answer or self.style == "cot"):  # an analysis may end just at the answer line
            return None
        return "more_room" if PrefixMatcher.of(self.fact).after(answer.encode(errors="replace")) else None

    def limits_of(self, step: Step, first: Limits) -> Limits:
        """`first` holds the first request's limits, which `--gen_kwargs` may have changed."""
        if step == "more_room":
            return Limits(first.max_tokens + self._answer_tokens, first.stop)
        if self.has_long_answer:
            return long_limits("zero_shot", self.prompting)
        return Limits(self._answer_tokens, ("\n",) if step == "shorten" else (self.prompting.templates.cot_stop,))

    def read(self, reply: str, step: Step | None = None) -> Reading:
        """The answer in a first reply, or in the reply to a `step`."""
        if step in ("force", "shorten"):
            cue = answer_cue(self.style, self.prompting)  # which a chat server's model may say again
            answer = without_reasoning(reply).strip().removeprefix(cue).strip()
        elif self.style == "cot" and self.has_long_answer:
            answer = without_reasoning(reply).partition(self._marker)[2].strip()
        else:
            answer = read_answer(reply, self.style, self.prompting).answer
        if not (self.has_long_answer or self.anywhere):
            answer = answer.partition("\n")[0].strip()
        if self.style == "fair" and not (self.has_long_answer or self.fact.choices or is_right(answer, self.fact)):
            answer = stated_answer(answer, self.fact) or answer
        return Reading(answer, self._names_a_choice(answer) if self.fact.choices else bool(answer))

    def is_whole(self, reply: str) -> bool:
        """Whether a first reply holds all of its answer even if the token limit ended it."""
        if self.has_long_answer or self.anywhere:
            return False
        said = without_reasoning(reply)
        if self.style == "cot":
            said = said.partition(self._marker)[2]
        return "\n" in said.lstrip() or bool(self.fact.choices and chosen_letter(said, self.fact))

    @property
    def _marker(self) -> str:
        return self.prompting.templates.cot_answer

    @property
    def _answer_tokens(self) -> int:
        """Room for any alias under any tokenizer, as a token holds a byte at least. Doubling keeps batches large."""
        room = self.prompting.decoding.answer_tokens
        needed = 0 if self.fact.choices else max(len(alias.encode()) for alias in self.fact.answers) + 2
        while room < needed:
            room *= 2
        return room

    def _names_a_choice(self, answer: str) -> bool:
        """A letter with another choice's text is an answer too, and a wrong one."""
        return bool(chosen_letter(answer, self.fact) or read_choice(answer))

    def _mentions_an_answer(self, reply: str) -> bool:
        said = without_reasoning(reply).replace(self.fact.question, " ")
        return contains(said, self.fact.answers) and not abstains(said)
