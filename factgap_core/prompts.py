"""The one place where a prompt is written, and where an answer is read out of a reply."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from factgap_core.facts import LETTERS, Demonstration, Fact
from factgap_core.protocol import Prompting

Style = Literal["zero_shot", "fewshot", "cot", "clean_first", "fair"]
"""`fair` is zero-shot for a model that was never tuned: the few-shot prompt with no demonstrations."""

_FAIR_TOKENS = 64
_BE_BRIEF = "Answer the question. Give only the answer, not a sentence.\n\n"
_GIVE_A_LETTER = "Answer the question. Give only the letter of the right choice.\n\n"
_SHORTEN = "Question: {}\nReply: {}\nThe reply's answer, in as few words as possible:"
_SHORTENED = (  # model-written
    ("Who composed The Magic Flute?", "The Magic Flute is an opera of 1791, composed by Mozart in Vienna.", "Mozart"),
    ("Which river flows through Vienna?", "Vienna, the capital of Austria, stands on the Danube.", "the Danube"),
    ("What colour is chlorophyll?", "It could be red, blue or green.", "none"),
    ("What did Marie Curie discover?", "Marie Curie discovered radium. She was a chemist from Warsaw.", "radium"),
)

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
    template = getattr(templates, "fewshot" if style == "fair" else style)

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
    instruction = _fair_instruction(fact, prompting) if style == "fair" else ""
    return Prompt(instruction + query(fact), examples + earlier, templates.separator, fact.system)


def _fair_instruction(fact: Fact, prompting: Prompting) -> str:
    if fact.choices:
        return _GIVE_A_LETTER
    return "" if prompting.decoding.long_tokens and is_long(fact) else _BE_BRIEF


def stand_in_analysis(fact: Fact) -> str:
    """For a demonstration whose analysis failed its check, or was never written."""
    return f"What is known about {fact.subject or 'this'} points to {fact.answer_text.rstrip('.')}."


def answer_cue(style: Style, prompting: Prompting) -> str:
    """Opens a new line after a reply that gave no answer, for the model to finish.

    With no demonstration of `Answer:`, a chat model that has had its say ends at once after it.
    """
    return "The letter of that choice is" if style == "fair" else prompting.templates.cot_answer


def shortening(fact: Fact, reply: str) -> Prompt:
    """Asks a model for the bare answer in its own reply. The examples show the form, and have other subjects."""
    examples = tuple((_SHORTEN.format(question, said), short) for question, said, short in _SHORTENED)
    return Prompt(_SHORTEN.format(fact.question, " ".join(without_reasoning(reply).split())), examples)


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
    if style == "fair":
        return Limits(prompting.decoding.answer_tokens + _FAIR_TOKENS, (prompting.templates.cot_stop,))
    return Limits(prompting.decoding.answer_tokens, () if anywhere else ("\n",))


def read_answer(reply: str, style: Style, prompting: Prompting) -> Reading:
    """The answer in a reply that has been cut at its limits.

    Of a chain of thought with no answer line, this is the first line, which only the strict score judges.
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
    after_thoughts = re.split(r"</think(?:ing)?>|\[/THINK\]", reply)[-1]
    return re.split(r"<think(?:ing)?>|\[THINK\]", after_thoughts)[0]
