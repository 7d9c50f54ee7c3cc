"""Which column holds what: the usual names, and the user's own."""

import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

from factgap_core.facts import LETTERS
from factgap_core.file_options import Columns
from factgap_core.files.table import Fault

ALIASES = ("answers", "possible_answers", "aliases", "answer_aliases", "golden_answers", "correct_answers")
"""Columns of lists. They add wordings to the answer, or stand in for it."""
REPLIES = ("completion", "output", "response", "assistant", "reply")
"""Columns of what a model is to say, word for word, even if that looks like a list or is empty."""
CHOSEN = ("chosen", "chosen_messages", "chosen_response", "preferred_output")
"""Columns of the better reply in a preference file."""
LAST_RESORTS = ("contents", *CHOSEN, "text")
"""Columns that hold the whole conversation in a row that has no question. `contents` is Gemini's."""
USUAL = {
    "question": ("question", "prompt", "instruction", "query", "input", "problem", "user", "questions", "q"),
    "answer": ("answer", *REPLIES, "target", "correct_answer", "answer_key", "answerkey", "obj"),
    "messages": ("messages", "conversations", "conversation"),
    "choices": ("choices", "options"),
    "context": ("context", "passage"),
    "system": ("system", "system_prompt"),
    "relation": ("relation", "prop"),
}
_PAIRS = (
    ("question", "answer"),
    ("prompt", "completion"),
    ("instruction", "output"),
    ("instruction", "response"),
)
"""Of several usual names, those that belong together are meant, unless the answer has a rival: see `_Names.rivals`."""
_SAID = "(?:answer|ans|output|response|completion|reply|text|solution)s?"
_TRUTH = re.compile(
    rf"(?:{_SAID})?(?:ground|truth|gt|gold(?:en)?|reference|expected|ideal|target)+s?(?:{_SAID})?"
    rf"|(?:correct|true|right|ref|best|oracle){_SAID}"
)
"""Of a name's letters alone."""
_CHOICE = re.compile(r"(?:(?:option|choice|answer)_?)?([a-j])|(?:option|choice)_?(\d\d?)")
_MEDIA = re.compile(
    r"(?:(?:input|query|decoded)_?)?(?:image|img|picture|photo|audio|wav|video)s?"
    r"(?:_?(?:path|url|uri|file|file_?name|data|bytes|base64|b64|list|\d+)s?)?"
)
_FILES = re.compile(r"(?:media|speech|sound|attachment|file|path)s?(?:_?(?:path|url|name)s?)?")
HOW_TO_NAME = "Name the columns, as in --column question=NAME --column answer=NAME."


@dataclass(frozen=True)
class ColumnLayout:
    """The columns of a row by their role. It has either `messages`, or `question` and `answers`."""

    messages: str | None = None
    question: str | None = None
    answers: tuple[str, ...] = ()
    is_reply: bool = False
    """Whether the first of `answers` is one of REPLIES."""
    input: str | None = None
    """Alpaca's second half of the user's turn."""
    history: str | None = None
    choices: tuple[str, ...] = ()
    context: str | None = None
    system: str | None = None
    relation: str | None = None
    subject: str | None = None
    chosen: str | None = None
    """In a preference file, the better reply. It may also be the first of `answers`, or `messages`."""
    label: str | None = None
    """Thumbs up or down."""
    media: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """These hold media if they name a file of such a kind."""

    @property
    def columns(self) -> set[str]:
        roles = (role if isinstance(role, tuple) else [role] for role in astuple(self))
        return {name for names in roles for name in names if isinstance(name, str)}


def key(name: object) -> str:
    """A name without its letter case, stray spaces and choice of `_`, `-` or space."""
    start = str(name).strip()[:200]  # the search for a header also tries rows of long answers
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", start).strip().casefold())


def names_the_truth(name: str) -> bool:
    """As `ground_truth` and `Expected answer` do. Beside such a column, `answer` is often what some model said."""
    return _TRUTH.fullmatch(re.sub(r"[\W_]", "", key(name))) is not None


def layout_of(names: Sequence[str], given: Columns) -> ColumnLayout:
    columns = _Names(names, given)
    messages = None if given.question and not given.messages else columns.only("messages")
    context: dict[str, Any] = {role: columns.only(role) for role in ("context", "system", "relation")}
    context |= columns.marks()
    if not context["system"] and given.system is None:
        context["system"] = columns.first("systeminstruction", "system_instruction")
    if not messages and not columns.has_an_exchange():
        messages = columns.first(*LAST_RESORTS)
    if messages:
        return ColumnLayout(messages=messages, chosen=columns.chosen(), **context)
    choices = columns.choices()
    question, answers = columns.pair(bool(choices))
    if context["label"] in answers:
        context["label"] = None
    subject = columns.first("subject")
    if choices and subject and not context["relation"] and given.relation is None:  # as in MMLU
        context["relation"], subject = subject, None
    instruction = columns.first("instruction")
    if not context["system"] and given.system is None and instruction != question:
        context["system"] = instruction
    second_half = columns.first("input") if key(question) == "instruction" else None
    return ColumnLayout(
        question=question,
        answers=answers,
        is_reply=key(answers[0]) in (*REPLIES, *CHOSEN),
        chosen=answers[0] if key(answers[0]) in CHOSEN else None,
        input=second_half,
        history=columns.first("history"),
        choices=choices,
        subject=subject,
        **context,
    )


class Ambiguous(Fault):
    """Several columns could play one role. A row of such names is a header, though not one that can be used."""


class _Names:
    def __init__(self, names: Sequence[str], given: Columns) -> None:
        self.names, self.given = [name for name in names if key(name)], given
        taken = {key(name) for name in given.model_dump().values() if name}
        self._free_keys = [(name, key(name)) for name in self.names if key(name) not in taken]
        self.free = [name for name, _ in self._free_keys]

    def usual(self, keys: Sequence[str]) -> list[str]:
        return [name for wanted in keys for name, own in self._free_keys if own == wanted]

    def first(self, *keys: str) -> str | None:
        return next(iter(self.usual(keys)), None)

    def named(self, name: str) -> list[str]:
        found = [own for own in self.names if own == name] or [own for own in self.names if key(own) == key(name)]
        if not found:
            raise Fault(f"has no column `{name}`", f"Its columns are {self._listed()}.")
        return found

    def candidates(self, role: str) -> list[str]:
        name = getattr(self.given, role)
        return self.usual(USUAL[role]) if name is None else self.named(name) if name else []

    def only(self, role: str) -> str | None:
        return _single(role, self.candidates(role))

    def chosen(self) -> str | None:
        return next((name for wanted in CHOSEN for name in self.names if key(name) == wanted), None)

    def marks(self) -> dict[str, Any]:
        """The columns that can make a row no fact: its thumbs, and its media."""
        label, media = self.given.label, self.given.media
        usual = self.free if media is None else []
        return {
            "label": self.first("label", "kto_tag") if label is None else self.named(label)[0] if label else None,
            "media": tuple(self.named(media) if media else (name for name in usual if _MEDIA.fullmatch(key(name)))),
            "files": tuple(name for name in usual if _FILES.fullmatch(key(name))),
        }

    def has_an_exchange(self) -> bool:
        """Whether some column is a question or an answer."""
        return bool(self._questions() or self.candidates("answer") or self.usual(ALIASES))

    def _questions(self) -> list[str]:
        return self.candidates("question") or self.usual(("input_text", "text_input", "user_input"))[:1]

    def choices(self) -> tuple[str, ...]:
        name = self.given.choices
        if name and "," in name and key(name) not in map(key, self.names):
            return tuple(self.named(part.strip())[0] for part in name.split(","))
        if listed := self.only("choices"):
            return (listed,)
        marks = {match[1] or int(match[2]): own for own in self.free if (match := _CHOICE.fullmatch(key(own)))}
        for series in (LETTERS.lower(), range(11), range(1, 11)):
            if name is None and series[0] in marks and series[1] in marks:
                return tuple(marks[mark] for mark in series if mark in marks)
        return ()

    def pair(self, has_choices: bool) -> tuple[str, tuple[str, ...]]:
        questions, answers = self._questions(), self.candidates("answer")
        aliases = self.usual(ALIASES) if self.given.answer is None and not has_choices else []
        if not answers and self.given.answer is None:
            answers = self.usual(("label", "correct", "answer_index", "answers")) if has_choices else aliases[:1]
            answers = answers or ([] if has_choices or not self.usual(("q",)) else self.usual(("a",)))
            answers = answers or self.usual((*CHOSEN, "output_text"))[:1] or self._truths()
        together = [(q, a) for q in questions for a in answers if (key(q), key(a).removesuffix("s")) in _PAIRS]
        if len(together) == 1:
            questions, answers = [together[0][0]], [together[0][1]]
        elif "instruction" in map(key, questions):
            questions = [name for name in questions if key(name) != "input"]
        if not questions or not answers:
            missing = "answer" if questions else "question"
            raise Fault(f"has no {missing} among its columns, {self._listed()}", HOW_TO_NAME)
        _single("question", questions)
        _single("answer", [*(name for name in self.rivals(answers[0]) if name not in answers), *answers])
        return questions[0], tuple(dict.fromkeys([answers[0], *aliases]))

    def _truths(self) -> list[str]:
        return list(filter(names_the_truth, self.free))

    def rivals(self, answer: str) -> list[str]:
        """The columns that have as good a claim to hold the truth. Only the user knows which one is trained on."""
        if self.given.answer is not None or key(answer) in CHOSEN:
            return []
        plain = self.usual(("answer", "answers", "possible_answers", "solution")) if key(answer) in REPLIES else []
        return [*self._truths(), *plain]

    def _listed(self) -> str:
        return ", ".join(f"`{str(name).strip()[:40]}`" for name in self.names[:20]) or "none"


def _single(role: str, names: list[str]) -> str | None:
    if len(names) > 1:
        flag = shlex.quote(f"{role}={names[0].strip()}")
        raise Ambiguous(
            f"has {len(names)} columns that could be the {role}: {', '.join(f'`{name}`' for name in names)}",
            "Rename one." if len(set(names)) < len(names) else f"Choose one, as in --column {flag}.",
        )
    return names[0] if names else None
