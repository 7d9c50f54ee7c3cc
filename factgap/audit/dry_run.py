"""`factgap split --dry-run`: which rows would be labelled, which skipped and why, and how long that would take.

The rows are chosen and skipped by the very code of a run, which can only skip more: those on which the model's replies
turn out to be no evidence. The model need not exist. If it is on this machine, it labels a few rows, to be timed.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from factgap.analysis.blocks import Line, Remark, Shown, Table
from factgap.audit import duration
from factgap.audit.chosen_rows import ChosenRows
from factgap.audit.display import first_rows, shortened
from factgap.audit.summary import count_groups
from factgap.splitting.settings import Asking
from factgap.splitting.turns.labeller import Work
from factgap.splitting.turns.skipping import skipped
from factgap_core.errors import FactgapError
from factgap_core.facts import Finding
from factgap_core.files import FactFile
from factgap_core.progress import time_in_words
from factgap_core.storage import Record
from factgap_core.storage.spilling import Spool

_GROUPS_SHOWN = 20
_CHARACTERS = 70


class PlannedGroup(Record):
    value: str
    to_label: int
    skipped: int


class SkippedExample(Record):
    reason: str
    line: int
    question: str


class DryRun(Record):
    """`rows`, `to_label`, `skipped`, `protected` and the groups count rows. The other counts are of turns."""

    model: str | None
    data: str
    rows: int
    """In the whole file. With `sampled`, the other counts are of the sample."""
    to_label: int
    skipped: int
    reasons: dict[str, int]
    """Why turns would be skipped."""
    examples: tuple[SkippedExample, ...]
    """The first turn with each of those reasons."""
    short_answers: int
    long_answers: int
    """With `short_answers`, what the model would be asked. Copies of a turn count once."""
    seconds: float | None
    """On this machine, with nothing stored from an earlier run. None if that could not be timed here."""
    estimated_for: str | None
    """The model that was timed."""
    sampled: bool
    malformed: int
    unit: Literal["line", "row"]
    protected: int
    corrected: int
    group_by: str | None
    groups: tuple[PlannedGroup, ...]
    warnings: tuple[str, ...]


def plan_split(file: FactFile, chosen: ChosenRows, asking: Asking, group_by: str | None) -> DryRun:
    """`asking.model` is empty if the user has named none."""
    examples, facts = chosen.in_groups(asking.labelling)
    work = Work.of(facts.askable())
    warnings = chosen.corrections.warnings
    try:
        seconds = duration.for_a_dry_run(work, examples, asking)
    except FactgapError as error:  # the counts are of use all the same
        seconds, warnings = None, (*warnings, f"The model could not be timed: {error}")

    found = chosen.findings(  # "known" stands for either label
        skipped(fact, facts.reasons[fact.id])
        if fact.id in facts.reasons
        else Finding(id=fact.id, question=fact.question, label="known")
        for fact in facts
    )
    first_turns = Spool(own[0] for own in found.of_rows())
    skipped_rows = sum(finding.row_label == "skipped" for finding in first_turns)
    reasons = Counter(finding.reason for finding in found.in_order if finding.reason)
    first_with = {reason: next(one for one in found.in_order if one.reason == reason) for reason in reasons}
    return DryRun(
        model=asking.model or None,
        data=file.path.name if file.path else file.name,
        rows=len(file.rows),
        to_label=len(chosen.rows) - skipped_rows,
        skipped=skipped_rows,
        reasons=dict(reasons.most_common()),
        examples=tuple(
            SkippedExample(reason=reason, line=first_with[reason].line or 0, question=first_with[reason].question)
            for reason, _ in reasons.most_common()
        ),
        short_answers=len(work.short),
        long_answers=len(work.long),
        seconds=seconds,
        estimated_for=asking.model if seconds else None,
        sampled=chosen.is_sample,
        malformed=len(file.malformed),
        unit=file.unit,
        protected=sum(bool(finding.protected) for finding in first_turns),
        corrected=sum(finding.corrected_from is not None for finding in found.in_order),
        group_by=group_by,
        groups=tuple(
            PlannedGroup(value=group.value, to_label=group.known + group.unknown, skipped=group.skipped)
            for group in count_groups(first_turns)
        ),
        warnings=warnings,
    )


def for_terminal(plan: DryRun) -> Iterator[Shown]:
    rows = f"a sample of {plan.to_label + plan.skipped:,} of the" if plan.sampled else "the"
    fates = f"{plan.to_label:,} would be labelled, and {plan.skipped:,} skipped and kept"
    yield Line(f"Of {rows} {plan.rows:,} rows of {plan.data}, {fates}.", "bold")
    yield Line()
    yield from (table for table in _tables(plan) if table.rows)
    yield from map(Remark, plan.warnings)
    counts = {
        "Malformed rows, which would be in no output": plan.malformed,
        "Rows that --keep-where protects": plan.protected,
        "Turns that you have corrected": plan.corrected,
    }
    yield from (Line(f"{name}: {count:,}.") for name, count in counts.items() if count)
    yield Line(_time(plan))
    yield Line("Nothing was written. Leave out --dry-run to label the rows.")


def _tables(plan: DryRun) -> list[Table]:
    reasons = [
        [one.reason, f"{plan.unit} {one.line}: {shortened(one.question, _CHARACTERS)}", f"{plan.reasons[one.reason]:,}"]
        for one in plan.examples
    ]
    groups = [
        [shortened(group.value, _CHARACTERS) or "(none)", f"{group.to_label:,}", f"{group.skipped:,}"]
        for group in plan.groups
    ]
    by_group = Table("groups", f"By {plan.group_by}", [plan.group_by or "", "To label", "Skipped"], groups)
    return [
        Table("reasons", "Why turns would be skipped", ["Reason", "The first", "Turns"], reasons, labels=2),
        first_rows(by_group, _GROUPS_SHOWN, "which --json lists"),
    ]


def _time(plan: DryRun) -> str:
    if not (plan.short_answers or plan.long_answers):
        return "The model would be asked nothing."
    answers = f"{plan.short_answers:,} short and {plan.long_answers:,} long answers"
    if plan.seconds is None:
        return f"No time is given for {answers}. A dry run times only models that are on this machine already."
    time = time_in_words(plan.seconds)
    return f"With {plan.estimated_for}, {answers} should take {time} on this machine, once the model is loaded."
