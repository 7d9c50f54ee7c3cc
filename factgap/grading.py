"""`factgap.grade`: the grader on replies that the user already has."""

import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from pydantic import ValidationError

from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.grader import Grade, Grader
from factgap_core.protocol import Endpoint
from factgap_core.urls import is_url

Judge = Endpoint | Mapping[str, Any] | str | os.PathLike[str] | None
"""A local entailment model, or a chat server as `{"url": ..., "model": ...}`. None is the default local judge."""
_A_SERVER = 'Give a server as judge={"url": "http://localhost:8000/v1", "model": "NAME"}.'


def grade(
    rows: Iterable[Mapping[str, Any]], *, judge: Judge = None, cache: str | os.PathLike[str] | None = None
) -> list[Grade]:
    """The grade of each row's `reply`, given its `question` and its accepted `answers`, in the order of the rows.

    A grade's `verdict` is `right`, `wrong` or `not_attempted`, or `cannot_tell` if the judge failed. Its `step` and
    `reason` say what decided that. With `cache`, a folder, the judge is not asked the same thing twice.
    """
    cases = [_read(row, number) for number, row in enumerate(rows, start=1)]
    grader = Grader(chosen_judge(judge), None if cache is None else Store(os.fspath(cache)))
    return grader.grade([reply for reply, _ in cases], [fact for _, fact in cases])


def chosen_judge(judge: Judge) -> Endpoint | str | None:
    if judge is None or isinstance(judge, Endpoint):
        return judge
    if isinstance(judge, Mapping):
        try:
            return Endpoint.model_validate(judge)
        except ValidationError as error:
            fault = error.errors()[0]
            raise FactgapError(f"The judge's `{fault['loc'][0]}` is wrong: {fault['msg']}.", _A_SERVER) from None
    if is_url(os.fspath(judge)):
        raise FactgapError("The judge's server needs the name of its model.", _A_SERVER)
    return os.fspath(judge)


def _read(row: Mapping[str, Any], number: int) -> tuple[str, Fact]:
    remedy = "Each row is a dict with a `question`, a list of `answers` and a `reply`. An empty reply is ''."
    if not isinstance(row, Mapping):
        raise FactgapError(f"Row {number} is a {type(row).__name__}.", remedy)

    def text(value: Any, key: str) -> str:
        is_a_number = isinstance(value, Real) and value == value  # a table's empty cell is NaN
        if not (isinstance(value, str) or is_a_number):
            raise FactgapError(f"Row {number} has no text in `{key}`.", remedy)
        return str(value)

    given: Any = row.get("answers")
    is_a_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    answers = [text(answer, "answers").strip() for answer in (given if is_a_list else [given])]
    if not any(answers):
        raise FactgapError(f"Row {number} has no text in `answers`.", remedy)
    fact = Fact(question=text(row.get("question"), "question"), answers=tuple(filter(None, answers)))
    return text(row.get("reply"), "reply"), fact
