"""What `factgap teach` added and why, as `teaching.json` holds it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from factgap.splitting.teaching.additions import Additions
from factgap_core.added import SUMMARY_FILE, TEACHING, Added
from factgap_core.facts import by_relation
from factgap_core.protocol import Teaching
from factgap_core.storage import Record

FILE = SUMMARY_FILE


class Kind(Record):
    """Questions of like wording, or of one relation. The counts are of turns, and of added rows."""

    kind: str | None
    known: int
    lucky: int
    """How many of the Known turns the model does not answer when asked. They are taught too."""
    unknown: int
    risk: Literal["high", "low", "none"]
    """To other questions of the kind, from the file as it is: high if most of it is new, low if some is Unknown."""
    anchors: int
    rewordings: int
    abstentions: int


class Taught(Record):
    model: str
    data: str
    settings: Teaching
    rows: int
    """The user's."""
    known: int
    lucky: int = 0
    """How many of the Known rows the model does not answer when it is asked once."""
    unknown: int
    skipped: int
    added: int
    anchors: dict[str, int]
    """Their rows, by source."""
    rewordings: int
    abstentions: int
    kinds: tuple[Kind, ...]
    """Those with the most Unknown turns first."""
    warnings: tuple[str, ...] = ()
    labels: Path | None = None
    """The folder of the split that was used."""
    path: Path | None = None
    """The file to train on."""
    page: Path | None = None
    cost_command: str | None = None
    """Trains on the teaching file and on the file as it is, and compares them."""
    check_command: str | None = None
    """Checks a model that was tuned on the teaching file, once its name takes the place of TUNED."""
    added_rows: tuple[Added, ...] = Field((), exclude=True, repr=False)
    teach: Any = Field(None, exclude=True, repr=False)
    """If the rows came as a Python object: the teaching file, as one of its kind."""


def kinds_of(additions: Additions, rows: Sequence[Added]) -> tuple[Kind, ...]:
    material = additions.material
    known, unknown = (Counter(fact.relation for fact in side) for side in (material.known, material.unknown))
    lucky = Counter(fact.relation for fact in material.known if fact.id in material.lucky)
    added = Counter((row.kind, row.role) for row in rows)

    def described(kind: str | None) -> Kind:
        is_at_risk = unknown[kind] + lucky[kind] > known[kind] - lucky[kind]
        return Kind(
            kind=kind,
            known=known[kind],
            lucky=lucky[kind],
            unknown=unknown[kind],
            risk="high" if is_at_risk else "low" if unknown[kind] + lucky[kind] else "none",
            anchors=added[kind, "anchor"],
            rewordings=sum(added[kind, role] for role in TEACHING),
            abstentions=added[kind, "abstention"],
        )

    kinds = map(described, by_relation([*material.unknown, *material.known]))
    return tuple(sorted(kinds, key=lambda one: -one.unknown))


def shortfalls(additions: Additions, rows: Sequence[Added]) -> Iterator[str]:
    """What was asked for and could not be made."""
    material, settings = additions.material, additions.settings
    reworded = {row.original for row in rows if row.role == "rewording" and row.reworded_by != "rule"}
    plain = sum(fact.question not in reworded for fact in material.unknown)
    if settings.rewordings and 2 * plain > len(material.unknown):
        remedy = "" if additions.open_writer else " A stronger model, as --writer, finds more."
        yield f"{plain:,} of the {len(material.unknown):,} Unknown turns got no other words, only other forms.{remedy}"
    left = len(material.unknown) - sum(map(additions.can_be_varied, material.unknown))
    if left:
        yield (
            f"Nothing is added for {left:,} Unknown turns that have choices, a passage or earlier turns, or whose rows "
            "could not be written again with another question."
        )
    if settings.abstentions and material.unknown and not any(row.role == "abstention" for row in rows):
        yield "--abstain added nothing, since no Unknown question has a subject that an invented one could replace."
