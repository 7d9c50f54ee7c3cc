"""Tests whether a server still has the model that gave the stored replies. Its name and URL do not say.

A few of the requests that it really answered are kept with their greedy replies, as *witnesses*, and are asked again.
Fixed test questions would not do, since a fine-tune differs from the one before it mostly on the user's own. Whatever
is stored of a served model is keyed on a random *mark*, which is replaced when a witness is not borne out.
"""

import uuid
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import Field

from factgap_core.engines.interface import Reply, Request, Verbatim
from factgap_core.engines.store import Store
from factgap_core.progress import log
from factgap_core.prompts import Limits
from factgap_core.storage import Record

MOST = 16
_TRIES = 3
"""A server's greedy reply can depend on what else is in its batch, so one that differs is asked for again."""
_OPENING = 120
"""So many characters are compared. Further on, rounding alone makes long replies part."""
_CLEARLY_ANOTHER = 0.25
"""If this share of the witnesses get one other reply at every try, it is no matter of rounding."""

Ask = Callable[[Sequence[Request]], list[Reply]]
_tested = WeakKeyDictionary[Store, set[tuple[str, str]]]()


class Witness(Record):
    prompt: str | list[Any]
    """As it was sent: a text, or a conversation's messages."""
    limits: Limits
    opening: str

    @property
    def request(self) -> Request:
        prompt = Verbatim(text=self.prompt) if isinstance(self.prompt, str) else Verbatim(messages=self.prompt)
        return Request(prompt, self.limits)


class _Known(Record):
    marks: tuple[str, ...] = ()
    """The last is in use. The others were given up out of doubt, and may be of the same model."""
    former_marks: tuple[str, ...] = ()
    """Those of models that were clearly others."""
    witnesses: dict[str, Witness] = Field({})
    """By a digest of the question. The lowest are kept, which makes them an even sample of all that was asked."""
    has_answered: bool = False
    """Under the last mark. If it has, and left no witness, there is no telling whether it is the same model."""


class Witnesses:
    def __init__(self, store: Store, url: str, model: str) -> None:
        self._store = store
        self._key = (url, model)

    @property
    def mark(self) -> str | None:
        """None if the store has nothing of this model."""
        marks = self._known.marks
        return marks[-1] if marks else None

    @property
    def room(self) -> int:
        return MOST - len(self._known.witnesses)

    def is_another_models(self, mark: str) -> bool:
        """For work that is too dear to do again for a mere doubt."""
        return mark in self._known.former_marks

    def add(self, question: str, prompt: str | list[Any], limits: Limits, reply: Reply) -> None:
        known = self._known
        witness = Witness(prompt=prompt, limits=limits, opening=_opening(reply))
        kept = dict(sorted(({question: witness} | known.witnesses).items())[:MOST])
        if witness.opening and kept.keys() != known.witnesses.keys():
            self._save(known.model_copy(update={"witnesses": kept, "has_answered": True}))
        elif not known.has_answered:
            self._save(known.model_copy(update={"has_answered": True}))

    def take_from(self, other: "Witnesses") -> None:
        """Along with work that was done for another store, unless this one has its own."""
        if self.mark is None:
            self._save(other._known)

    def still_hold(self, ask: Ask) -> bool:
        """For a store that is not to be changed. A reply that differs from try to try says nothing either way."""
        witnesses = self._known.witnesses
        differing = _differing(witnesses, ask)
        return bool(witnesses) and not any(map(_is_steady, differing.values()))

    def test(self, ask: Ask) -> None:
        """Leaves a `mark` that is good for the model that answers now. A command opens a store once, and tests once."""
        tested = _tested.setdefault(self._store, set())
        if self._key in tested:
            return
        known = self._known
        differing = _differing(known.witnesses, ask)
        if differing:
            log.warning(
                "%s at %s no longer gives its stored reply to %d of %d requests, so it is asked afresh.",
                *(self._key[1], self._key[0], len(differing), len(known.witnesses)),
            )
        if differing or not known.marks or (known.has_answered and not known.witnesses):
            self._save(_with_a_new_mark(known, differing))
        tested.add(self._key)

    @property
    def _known(self) -> _Known:
        return _Known(**self._store.get(["witnesses"], [self._key]).get(self._key, {}))

    def _save(self, known: _Known) -> None:
        self._store.put(["witnesses"], self._key, known.model_dump(mode="json"))


def _differing(witnesses: dict[str, Witness], ask: Ask) -> dict[str, list[Reply]]:
    """The new replies to each witness whose own never came back."""
    differing: dict[str, list[Reply]] = {question: [] for question in witnesses}
    for _ in range(_TRIES):
        asked = list(differing)
        replies = ask([witnesses[question].request for question in asked])
        for question, reply in zip(asked, replies, strict=True):
            differing[question].append(reply)
            if _opening(reply) == witnesses[question].opening:
                del differing[question]
    for replies in differing.values():
        if all(reply.ending == "failed" for reply in replies) and len(differing) == len(witnesses):
            replies[0].text_or_raise()  # a failing server is no reason to give up what is stored
    return differing


def _with_a_new_mark(known: _Known, differing: dict[str, list[Reply]]) -> _Known:
    """The witnesses stay, with today's replies, so that the next change is noticed too."""
    steady = sum(map(_is_steady, differing.values()))
    is_another = steady > 0 and steady >= _CLEARLY_ANOTHER * len(known.witnesses)
    today = {
        question: known.witnesses[question].model_copy(update={"opening": _opening(replies[-1])})
        for question, replies in differing.items()
    }
    return _Known(
        marks=(*(() if is_another else known.marks), uuid.uuid4().hex),
        former_marks=(*known.former_marks, *(known.marks if is_another else ())),
        witnesses={question: one for question, one in (known.witnesses | today).items() if one.opening},
    )


def _is_steady(tries: list[Reply]) -> bool:
    return len(set(map(_opening, tries))) == 1 and all(reply.ending != "failed" for reply in tries)


def _opening(reply: Reply) -> str:
    return reply.text.strip()[:_OPENING]
