"""Which rows of a file are to be labelled, and what the user has said about them. A run and a dry run both start here.

Nothing here needs the user's model, or writes anything.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import nsmallest
from itertools import islice
from pathlib import Path

from factgap.audit import where
from factgap.audit.corrections import Corrections, corrected, read_corrections
from factgap.splitting.remedies import row_label
from factgap.splitting.settings import Asking
from factgap.splitting.turns.labeller import in_groups
from factgap.splitting.turns.luck import is_lucky
from factgap.splitting.turns.skipping import SortedOut, skipped
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding, Label
from factgap_core.files import FactFile, Row, Turn
from factgap_core.protocol import Labelling
from factgap_core.storage import digest
from factgap_core.storage.spilling import Shelf, Spool

LABELS: tuple[Label, ...] = ("known", "unknown", "skipped")
LEFT_OUT = "left out by --skip-where"
_EXAMPLE_ROWS = 5000
"""A sample's groups and examples come from so many rows. Up to this size, it gets the labels of a whole run."""


@dataclass(frozen=True)
class SplitOptions:
    """All of these are for a file of the user's own. `factgap.split` says what each does."""

    sample: int | None = None
    cap_unknown: float | None = None
    abstain: bool = False
    keep_where: tuple[where.ColumnValue, ...] = ()
    skip_where: tuple[where.ColumnValue, ...] = ()
    group_by: str | None = None
    corrections: str | Path | None = None

    def __post_init__(self) -> None:
        if self.cap_unknown is not None and not 0 <= self.cap_unknown <= 1:
            raise FactgapError(f"--cap-unknown {self.cap_unknown:g} is not a share.", "Write 10% as 0.1.")
        if self.sample is not None and self.sample < 1:
            raise FactgapError(f"A sample cannot have {self.sample} rows.", "Try --sample 100.")
        if self.sample and self.wants_better_file:
            raise FactgapError("A sample gives no file to train on.", "Leave out --sample, to label every row.")

    @property
    def wants_better_file(self) -> bool:
        """No row is dropped or changed unless the user asks."""
        return self.cap_unknown is not None or self.abstain


class Findings(Mapping[str, Finding]):
    """By the turns' ids. A large file's are far quicker to go through in order than to look up."""

    def __init__(self, of_rows: Iterable[Sequence[Finding]]) -> None:
        self.in_order = Spool[Finding]()
        self._turns_in_rows = Spool[int]()
        for own in of_rows:
            self._turns_in_rows.append(len(own))
            for finding in own:
                self.in_order.append(finding)

    def of_rows(self) -> Iterator[list[Finding]]:
        rest = iter(self.in_order)
        return (list(islice(rest, turns)) for turns in self._turns_in_rows)

    def __getitem__(self, id_: str) -> Finding:
        return self._by_id[id_]

    def __iter__(self) -> Iterator[str]:
        return (finding.id for finding in self.in_order)

    def __len__(self) -> int:
        return len(self.in_order)

    @cached_property
    def _by_id(self) -> Shelf[Finding]:
        return Shelf((finding.id, finding) for finding in self.in_order)


@dataclass(frozen=True)
class ChosenRows:
    rows: Sequence[Row]
    """The whole file or the sample, in the file's order."""
    offered: Sequence[Row]
    """Those from which the probe may take its examples. They include `rows`."""
    is_sample: bool
    selection: where.Selection
    corrections: Corrections

    def readable(self, among: Sequence[Row]) -> Sequence[Fact]:
        """The turns that the model may be shown: those that neither their structure nor `--skip-where` rules out."""
        return Spool(turn.fact for row in among for turn in row.turns if self._is_readable(row, turn))

    def in_groups(self, settings: Labelling) -> tuple[SortedOut, SortedOut]:
        """The readable turns of `offered`, and of `rows`, each with the relation that its wording gives it."""
        offered = in_groups(self.readable(self.offered), settings)
        if not self.is_sample:
            return offered, offered
        by_id = Shelf((fact.id, fact) for fact in offered)
        return offered, SortedOut((by_id[fact.id] for fact in self.readable(self.rows)), offered.reasons)

    def findings(self, judged: Iterable[Finding]) -> Findings:
        """Every turn's finding, from those of the readable turns in their order, with the user's word on top."""
        rest = iter(judged)

        def of_row(row: Row) -> list[Finding]:
            own = {}
            for turn in row.turns:
                finding = next(rest) if self._is_readable(row, turn) else skipped(turn.fact, turn.reason or LEFT_OUT)
                own[finding.id] = corrected(finding, self.corrections)
            about_the_row = {
                "line": row.line,
                "row_label": row_label(facts_of(row), own),
                "protected": True if row.index in self.selection.protected else None,
                "group": self.selection.groups.get(row.index),
            }
            return [finding.model_copy(update=about_the_row) for finding in own.values()]

        return Findings(map(of_row, self.rows))

    def _is_readable(self, row: Row, turn: Turn) -> bool:
        return not turn.reason and row.index not in self.selection.left_out


def choose_rows(file: FactFile, asking: Asking, options: SplitOptions, out: Path | None) -> ChosenRows:
    shots = asking.probe.shots
    if sum(len(row.turns) for row in file.rows[: shots + 1]) <= shots:
        raise FactgapError(
            f"{file.name} has {len(file.rows)} rows, and each is asked after {shots} of the others.",
            f"Give it {shots + 1} rows or more.",
        )
    selection = where.select(file, options.keep_where, options.skip_where, options.group_by)
    turns = (turn for row in file.rows for turn in row.turns)
    corrections = read_corrections(options.corrections, out, turns, asking.model)
    if options.sample is None or options.sample >= len(file.rows):
        return ChosenRows(file.rows, file.rows, False, selection, corrections)
    most = max(options.sample, _EXAMPLE_ROWS)
    order = nsmallest(most, file.rows, key=lambda row: lot(row, "sample", asking.probe.seed))
    sample = sorted(order[: options.sample], key=lambda row: row.index)
    return ChosenRows(sample, order, True, selection, corrections)


def facts_of(row: Row) -> list[Fact]:
    return [turn.fact for turn in row.turns]


def by_label(rows: Iterable[Row], findings: Findings) -> dict[Label, Spool[Row]]:
    sides = {label: Spool[Row]() for label in LABELS}
    for row, own in zip(rows, findings.of_rows(), strict=True):
        sides[own[0].row_label or own[0].label].append(row)
    return sides


def is_known_by_luck(own: Sequence[Finding]) -> bool:
    """Given the findings of a row."""
    return own[0].row_label == "known" and any(map(is_lucky, own))


def lot(row: Row, *salt: object) -> str:
    """Sorts rows into a random order that depends on what they say, and not on where they stand."""
    return digest(*salt, row.turns[-1].fact.id)
