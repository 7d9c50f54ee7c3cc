"""Which rows of a file are to be labelled, and what the user has said about them. A run and a dry run both start here.

Nothing here needs the user's model, or writes anything.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from factgap.audit import rows, where
from factgap.audit.corrections import Corrections, corrected, read_corrections
from factgap.audit.options import SplitOptions
from factgap.earlier_labels import LEFT_OUT
from factgap.splitting.remedies import row_label
from factgap.splitting.turns.skipping import skipped
from factgap.study import Study
from factgap_core.data.files import FactFile, Row
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding

_EXAMPLE_ROWS = 5000
"""A sample's groups and examples come from so many rows. Up to this size, it gets the labels of a whole run."""


@dataclass(frozen=True)
class ChosenRows:
    rows: list[Row]
    """The whole file or the sample, in the file's order."""
    offered: list[Row]
    """Those from which the probe may take its examples. They include `rows`."""
    is_sample: bool
    selection: where.Selection
    corrections: Corrections

    def readable(self, among: Sequence[Row]) -> list[Fact]:
        """The turns that the model may be shown: those that neither their structure nor `--skip-where` rules out."""
        staying = (row for row in among if row.index not in self.selection.left_out)
        return [turn.fact for row in staying for turn in row.turns if not turn.reason]

    def findings(self, judged: Mapping[str, Finding]) -> dict[str, Finding]:
        """Every turn's finding in the file's order, from those of the readable turns, with the user's word on top."""
        found = {
            turn.fact.id: judged.get(turn.fact.id) or skipped(turn.fact, turn.reason or LEFT_OUT)
            for row in self.rows
            for turn in row.turns
        }
        found = corrected(found, self.corrections)
        for row in self.rows:
            about_the_row = {
                "line": row.line,
                "row_label": row_label(rows.facts_of(row), found),
                "protected": True if row.index in self.selection.protected else None,
                "group": self.selection.groups.get(row.index),
            }
            for turn in row.turns:
                found[turn.fact.id] = found[turn.fact.id].model_copy(update=about_the_row)
        return found


def choose_rows(file: FactFile, study: Study, options: SplitOptions, out: Path | None) -> ChosenRows:
    shots = study.probe.shots
    if len(file.turns) <= shots:
        raise FactgapError(
            f"{file.name} has {len(file.rows)} rows, and each is asked after {shots} of the others.",
            f"Give it {shots + 1} rows or more.",
        )
    selection = where.select(file, options.keep_where, options.skip_where, options.group_by)
    corrections = read_corrections(options.corrections, out, file.turns, study.model)
    if options.sample is None or options.sample >= len(file.rows):
        return ChosenRows(file.rows, file.rows, False, selection, corrections)
    order = rows.drawn(file.rows, "sample", study.probe.seed)
    sample = sorted(order[: options.sample], key=lambda row: row.index)
    return ChosenRows(sample, order[: max(options.sample, _EXAMPLE_ROWS)], True, selection, corrections)
