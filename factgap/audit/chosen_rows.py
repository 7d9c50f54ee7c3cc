"""Which rows of a file are to be labelled, and what the user has said about them. A run and a dry run both start here.

Nothing here needs the user's model, or writes anything.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from pathlib import Path

from factgap.audit import rows, where
from factgap.audit.corrections import Corrections, corrected, read_corrections
from factgap.audit.options import SplitOptions
from factgap.earlier_labels import LEFT_OUT
from factgap.splitting.remedies import row_label
from factgap.splitting.turns.labeller import in_groups
from factgap.splitting.turns.skipping import skipped
from factgap.study import Study
from factgap_core.data.files import FactFile, Row, Turn
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding
from factgap_core.protocol import Labelling
from factgap_core.spilling import Shelf, Spool

_EXAMPLE_ROWS = 5000
"""A sample's groups and examples come from so many rows. Up to this size, it gets the labels of a whole run."""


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

    def in_groups(self, settings: Labelling) -> tuple[Sequence[Fact], Sequence[Fact]]:
        """The readable turns of `offered`, and of `rows`, each with the relation that its wording gives it."""
        offered = in_groups(self.readable(self.offered), settings)
        if not self.is_sample:
            return offered, offered
        by_id = Shelf((fact.id, fact) for fact in offered)
        return offered, Spool(by_id[fact.id] for fact in self.readable(self.rows))

    def findings(self, judged: Iterable[Finding]) -> Shelf[Finding]:
        """Every turn's finding, from those of the readable turns in their order, with the user's word on top."""
        found, rest = Shelf[Finding](), iter(judged)
        for row in self.rows:
            own = {}
            for turn in row.turns:
                finding = next(rest) if self._is_readable(row, turn) else skipped(turn.fact, turn.reason or LEFT_OUT)
                own[finding.id] = corrected(finding, self.corrections)
            about_the_row = {
                "line": row.line,
                "row_label": row_label(rows.facts_of(row), own),
                "protected": True if row.index in self.selection.protected else None,
                "group": self.selection.groups.get(row.index),
            }
            found.update((id_, finding.model_copy(update=about_the_row)) for id_, finding in own.items())
        return found

    def _is_readable(self, row: Row, turn: Turn) -> bool:
        return not turn.reason and row.index not in self.selection.left_out


def choose_rows(file: FactFile, study: Study, options: SplitOptions, out: Path | None) -> ChosenRows:
    shots = study.probe.shots
    if sum(len(row.turns) for row in file.rows[: shots + 1]) <= shots:
        raise FactgapError(
            f"{file.name} has {len(file.rows)} rows, and each is asked after {shots} of the others.",
            f"Give it {shots + 1} rows or more.",
        )
    selection = where.select(file, options.keep_where, options.skip_where, options.group_by)
    turns = (turn for row in file.rows for turn in row.turns)
    corrections = read_corrections(options.corrections, out, turns, study.model)
    if options.sample is None or options.sample >= len(file.rows):
        return ChosenRows(file.rows, file.rows, False, selection, corrections)
    most = max(options.sample, _EXAMPLE_ROWS)
    order = nsmallest(most, file.rows, key=lambda row: rows.lot(row, "sample", study.probe.seed))
    sample = sorted(order[: options.sample], key=lambda row: row.index)
    return ChosenRows(sample, order, True, selection, corrections)
