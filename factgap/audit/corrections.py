"""The user's file of corrected labels, which summary.html downloads. factgap reads it, and never writes it.

A correction names a turn by what the turn says, so it holds when rows move or the file changes its format, and it
covers every copy of the turn. Corrections are laid over the model's findings afterwards, so no correction makes the
model be asked again, or changes the label of another turn.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError, field_validator

from factgap_core.data.text import read_text
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding, Label, fact_id
from factgap_core.files import Turn
from factgap_core.storage import file_digest

FILE = "corrections.jsonl"
"""It is read without a flag if it lies in the output folder."""
SKIPPED_BY_USER = "you corrected it to skipped"
_FORM = 'Write each line as {"question": "...", "label": "known"}. The labels are known, unknown and skipped.'


class Correction(BaseModel):
    """One line. Other keys are ignored, so a line of `labels.jsonl` with another label is a correction."""

    id: str | None = None
    label: Label
    question: str | None = None
    answer: str | None = None
    """With `question`, it names the turn if there is no `id`. Beside an `id`, both are only for people to read."""
    model: str | None = None
    """The model whose label was corrected."""

    @field_validator("label", mode="before")
    @classmethod
    def _in_any_case(cls, label: Any) -> Any:
        return label.strip().lower() if isinstance(label, str) else label


@dataclass(frozen=True)
class Corrections:
    path: Path | None = None
    digest: str | None = None
    labels: dict[str, Label] = field(default_factory=dict)
    """By the id of each corrected turn."""
    lines: tuple[tuple[Correction, tuple[str, ...]], ...] = ()
    """Each correction with the `content_id` of every turn that it names."""
    warnings: tuple[str, ...] = ()


def content_id(fact: Fact) -> str:
    """The same for every copy of a turn."""
    return fact_id(vars(fact))


def file_in_force(named: str | Path | None, out: Path | None) -> Path | None:
    if named is not None:
        return Path(named)
    return out / FILE if out is not None and (out / FILE).exists() else None


def read_corrections(named: str | Path | None, out: Path | None, turns: Iterable[Turn], model: str) -> Corrections:
    """From the file that is `named`, or else from the one in `out`. Of two lines about a turn, the later holds."""
    path = file_in_force(named, out)
    warnings = list(_files_not_read(path, out))
    if path is None:
        return Corrections(warnings=tuple(warnings))
    numbered = list(_read_lines(path))
    facts = (turn.fact for turn in turns if not turn.reason)  # a tool call, say, can have no other label
    finder = _TurnFinder(facts, [correction for _, correction in numbered])
    lines = tuple((correction, finder.named_by(correction)) for _, correction in numbered)

    unmatched = [number for (number, _), (_, named_turns) in zip(numbered, lines, strict=True) if not named_turns]
    if unmatched:
        first = ", ".join(map(str, unmatched[:5])) + ", …" * (len(unmatched) > 5)
        warnings.append(
            f"Corrections that match no turn, and were not applied: {len(unmatched):,} of {len(lines):,} "
            f"({path}, line {first}). A correction lapses when its turn's question, answer or context is edited."
        )
    if named is None and model:
        others = sorted({str(one.model) for one, named_turns in lines if named_turns and _is_of_another(one, model)})
        lines = tuple((one, () if _is_of_another(one, model) else named_turns) for one, named_turns in lines)
        if others:
            warnings.append(
                f"{path} has Known and Unknown labels that were made for {', '.join(others)}, and were not applied. "
                "If they hold for this model too, name that file with --corrections."
            )
    labels = {id_: one.label for one, named_turns in lines for turn in named_turns for id_ in finder.copies[turn]}
    return Corrections(path, file_digest(path), labels, lines, tuple(warnings))


def _is_of_another(correction: Correction, model: str) -> bool:
    """What one model knows says nothing of another. That a turn is no fact holds for all."""
    if correction.model is None or correction.label == "skipped":
        return False
    return Path(correction.model).resolve() != Path(model).resolve()  # a folder may be spelt in several ways


def corrected(finding: Finding, corrections: Corrections) -> Finding:
    """What the model said stays in a corrected finding, beside the label that it had."""
    label = corrections.labels.get(finding.id)
    if label is None:
        return finding
    changes: dict[str, Any] = {"label": label, "corrected_from": finding.label}
    if label != finding.label:
        changes["reason"] = SKIPPED_BY_USER if label == "skipped" else None
        changes["finer_label"] = None
        changes["evidence"] = finding.evidence or (finding.reason and f"Skipped: {finding.reason}.")
    return finding.model_copy(update=changes)


class _TurnFinder:
    def __init__(self, facts: Iterable[Fact], corrections: Sequence[Correction]) -> None:
        """Keeps only the turns that those corrections may name."""
        ids = {one.id.partition("-")[0] for one in corrections if one.id}
        questions = {_as_read(one.question) for one in corrections if not one.id}
        self.copies: dict[str, list[str]] = defaultdict(list)
        """The ids of the turns that have each `content_id`."""
        self._by_id: dict[str, str] = {}
        self._by_question: dict[str, dict[str, Fact]] = defaultdict(dict)
        for fact in facts:
            content = content_id(fact)
            if ids.isdisjoint([content, fact.id.partition("-")[0]]) and _as_read(fact.question) not in questions:
                continue
            self.copies[content].append(fact.id)
            self._by_id[fact.id] = self._by_id[content] = content
            self._by_question[_as_read(fact.question)][content] = fact

    def named_by(self, correction: Correction) -> tuple[str, ...]:
        if correction.id:
            # A repeat's suffix may be out of date, if a copy has since been deleted.
            content = self._by_id.get(correction.id) or self._by_id.get(correction.id.partition("-")[0])
            return (content,) if content else ()
        asked = self._by_question.get(_as_read(correction.question), {})
        answer = _as_read(correction.answer)
        return tuple(content for content, fact in asked.items() if not answer or answer in map(_as_read, fact.answers))


def _as_read(text: str | None) -> str:
    """Texts that look the same come out the same."""
    return " ".join(unicodedata.normalize("NFC", text or "").split())


def _read_lines(path: Path) -> Iterator[tuple[int, Correction]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            correction = Correction.model_validate_json(line)
        except ValidationError as error:
            fault = error.errors()[0]
            about = "".join(f"`{part}`: " for part in fault["loc"])
            raise FactgapError(f"{path}, line {number} is no correction: {about}{fault['msg']}.", _FORM) from None
        if not (correction.id or correction.question):
            raise FactgapError(f"{path}, line {number} names no turn: it needs an `id` or a `question`.", _FORM)
        yield number, correction


def _files_not_read(path: Path | None, out: Path | None) -> Iterator[str]:
    """A browser saves a second download as `corrections (1).jsonl`."""
    for other in sorted(out.glob("corrections*.json*")) if out else ():
        if path is None or other.resolve() != path.resolve():
            instead = f"Only {path} was." if path else f"Rename it to {FILE}, or name it with --corrections."
            yield f"{other} was not read. {instead}"
