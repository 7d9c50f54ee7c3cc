"""The one place where a prompt is written, and where an answer is read out of a reply."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from factgap_core.facts import LETTERS, Demonstration, Fact
from factgap_core.protocol import Prompting

Style = Literal["zero_shot", "fewshot", "cot", "clean_first"]

_SHORT_WORDS = 12
_SHORT_CHARACTERS = 120
_VERB = re.compile(r"(?<= )(?:is|are|was|were|has|have|had|can|will|does|do|did)(?= )|\b(?:It|That|He|She)['’]s ")


class Message(TypedDict):
    role: str
    content: str


@dataclass(frozen=True)
class Prompt:
    query: str
    examples: tuple[tuple[str, str], ...] = ()
    """Earlier questions with their replies."""
    separator: str = "\n\n"
    system: str | None = None

    def text(self) -> str:
        """For a base model."""
        parts = [self.system] if self.system else []
        return self.separator.join([*parts, *(f"{query} {reply}" for query, reply in self.examples), self.query])

    def messages(self) -> list[Message]:
        """For a chat template: each example is an exchange of its own, as in lm-eval."""
        turns = [text for example in self.examples for text in example] + [self.query]
        messages: list[Message] = [{"role": "system", "content": self.system}] if self.system else []
        return messages + [{"role": "assistant" if i % 2 else "user", "content": text} for i, text in enumerate(turns)]

    def as_one_turn(self) -> "Prompt":
        return Prompt(Prompt(self.query, self.examples, self.separator).text(), system=self.system)


@dataclass(frozen=True)
class Limits:
    """Where a reply ends, if not at an end-of-sequence token."""

    max_tokens: int
    stop: tuple[str, ...] = ()

    def cut(self, text: str) -> str:
        for stop in self.stop:
            text = text.partition(stop)[0]
        return text


@dataclass(frozen=True)
class Reading:
    answer: str
    parsed: bool
    """False if the reply was empty, or a chain of thought with no answer line."""


def render(fact: Fact, style: Style, prompting: Prompting, demonstrations: Sequence[Demonstration] = ()) -> Prompt:
    """The fact's system prompt comes first, and its earlier turns after any demonstrations, in the same template."""
    templates = prompting.templates
    template = getattr(templates, style)

    def query(asked: Fact) -> str:
        question = f"{asked.passage}\n\n{asked.question}" if asked.passage else asked.question
        choices = "\n".join(f"{letter}: {choice}" for letter, choice in zip(LETTERS, asked.choices, strict=False))
        if choices and "{choices}" not in template:
            question = f"{question}\n{choices}"
        return template.format(question=question, choices=choices)

    def reply(shown: Demonstration) -> str:
        answer = shown.fact.answer
        return f"{shown.analysis}\n{templates.cot_answer} {answer}" if style == "cot" else answer

    examples = tuple((query(shown.fact), reply(shown)) for shown in demonstrations)
    earlier = tuple((template.format(question=asked, choices=""), said) for asked, said in fact.history)
    return Prompt(query(fact), examples + earlier, templates.separator, fact.system)


def is_long(fact: Fact) -> bool:
    """Whether the answer is a sentence or more, which no model would repeat word for word, and not a name or a term."""
    if fact.choices:
        return False
    answer = min(fact.answers, key=len)
    words = answer.split()
    if "\n" in answer or "。" in answer or len(words) > _SHORT_WORDS or len(answer) > _SHORT_CHARACTERS:
        return True
    ordinary = [word for word in words if word.islower() and len(word) > 3]  # not the "of" or "van" of a name
    if answer.rstrip("\"'”)").endswith((".", "!")):
        return len(words) > 2 and bool(_VERB.search(answer) or (ordinary and len(words) > 3))
    return len(words) > 4 and bool(_VERB.search(answer) and ordinary)


def long_limits(style: Style, prompting: Prompting) -> Limits:
    """Where a reply ends if the answer is long. It may have paragraphs, but a base model goes on to a new question."""
    decoding = prompting.decoding
    tokens = (decoding.long_tokens or decoding.answer_tokens) + (decoding.cot_tokens if style == "cot" else 0)
    return Limits(tokens, (prompting.templates.cot_stop,))


def limits(style: Style, prompting: Prompting, anywhere: bool = False) -> Limits:
    """`anywhere` is for replies that are searched for the answer, and so do not end with their first line."""
    if style == "cot":
        return Limits(prompting.decoding.cot_tokens, (prompting.templates.cot_stop,))
    if style == "clean_first":
        return Limits(prompting.decoding.cot_tokens)
    return Limits(prompting.decoding.answer_tokens, () if anywhere else ("\n",))


def read_answer(reply: str, style: Style, prompting: Prompting) -> Reading:
    """The answer in a reply that has been cut at its limits.

    A model tuned on bare answers often skips the analysis, so a chain of thought with no answer line is read as one.
    """
    reply = without_reasoning(reply)
    marked = True
    if style == "cot":
        before, marker, after = reply.partition(prompting.templates.cot_answer)
        marked = bool(marker)
        reply = (after if marked else before).strip().partition("\n")[0]
    answer = reply.strip()
    return Reading(answer, marked and bool(answer))


def without_reasoning(reply: str) -> str:
    """Drop a reasoning model's thoughts, whether the template or the model opened them, and if they never ended."""
    return re.split(r"</think>|\[/THINK\]", reply)[-1].partition("<think>")[0].partition("[THINK]")[0]
