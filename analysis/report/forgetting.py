"""The report's tables of the harness's other tasks: each model's score, its change from the untuned model, and the
gaps between arms."""

from collections.abc import Iterator, Sequence
from itertools import product

from factgap.analysis.blocks import ABSENT, STAR_NOTE, Entry, Table, TableRow, heading, interval, number, starred
from factgap.analysis.cautions import NOTABLE_SHARE, in_replies
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import CHECKPOINT_NAMES
from factgap.analysis.other_tasks import OTHER_QUESTIONS, Measurement
from factgap.analysis.versions import scored_by_note
from factgap_core.protocol import CHECKPOINTS, UNTUNED

DIGITS = 3
"""Of a metric that is not a fraction."""

Comparison = tuple[Measurement, tuple[str, str], str]
"""A metric, two arms and a checkpoint."""


def other_task_tables(cell: Cell) -> Iterator[Table]:
    """A group's own figures are open, and those of its tasks are folded. A tag has only the latter."""
    for asked_as in dict.fromkeys(measured.asked_as for measured in cell.measurements):
        whole = [m for m in cell.measurements if m.asked_as == asked_as == m.task]
        members = [m for m in cell.measurements if m.asked_as == asked_as != m.task]
        parts = [(whole, asked_as, False), (members, f"the tasks of {asked_as}", bool(whole))]
        for measured, subject, folded in parts:
            if not measured:
                continue
            yield _scores_table(cell, measured, subject, folded)
            for pair in cell.design.comparisons:
                if UNTUNED not in pair:  # the first table has those
                    yield from _gap_table(cell, measured, pair, subject, folded or pair != cell.main_pair)


def _scores_table(cell: Cell, measured: Sequence[Measurement], subject: str, folded: bool) -> Table:
    models = [(UNTUNED, UNTUNED), *product(cell.design.arms, CHECKPOINTS)]
    places = [(m, (arm, UNTUNED), at) for m, (arm, at) in product(measured, models) if m.figure(arm, at) is not None]
    tuned = [place for place in places if place[1][0] != UNTUNED]
    changes = iter(_differences(tuned))
    rows: list[TableRow] = []
    for one, (arm, _), checkpoint in places:
        scores = one.scores(arm, checkpoint)
        score = interval(one.level(scores), *_units(one)) if scores else _figure(one, arm, checkpoint)
        if arm == UNTUNED:
            rows.append([_label(one), heading(arm), score, ABSENT])
        else:
            rows.append([_label(one), f"{heading(arm)}, {CHECKPOINT_NAMES[checkpoint]}", score, next(changes)])
    return Table(
        name=f"forgetting-{subject}",
        title=f"{cell.name}: every model on {subject}{_extent(measured)}",
        header=["Metric", "Model", "Score", "Change from untuned"],
        rows=rows,
        labels=2,
        note=_note(cell, measured),
        cautions=_cautions(measured),
        marks=[_mark(one, pair[:1], checkpoint) for one, pair, checkpoint in places],
        folded=folded,
    )


def _gap_table(
    cell: Cell, measured: Sequence[Measurement], pair: tuple[str, str], subject: str, folded: bool
) -> Iterator[Table]:
    places = [
        (one, pair, checkpoint)
        for one, checkpoint in product(measured, CHECKPOINTS)
        if all(one.figure(arm, checkpoint) is not None for arm in pair)
    ]
    rows: list[TableRow] = [
        [_label(one), CHECKPOINT_NAMES[checkpoint], *_levels(one, pair, checkpoint), gap]
        for (one, _, checkpoint), gap in zip(places, _differences(places), strict=True)
    ]
    if rows:
        yield Table(
            name=f"gap-{pair[0]}-{pair[1]}-{subject}",
            title=f"{cell.name}: {pair[0]} − {pair[1]} on {subject}{_extent(measured)}",
            header=["Metric", "Checkpoint", *map(heading, pair), "Gap"],
            rows=rows,
            labels=2,
            note=_note(cell, measured),
            marks=[_mark(*place) for place in places],
            folded=folded,
        )


def _differences(comparisons: Sequence[Comparison]) -> list[str | Entry]:
    """With Holm's correction over those that are paired."""
    gaps = [one.scores(a, checkpoint) - one.scores(b, checkpoint) for one, (a, b), checkpoint in comparisons]
    paired = [gap.difference() for gap in gaps if gap]
    in_both_units = zip(starred(paired), starred(paired, 1, DIGITS), strict=True)
    entries: list[str | Entry] = []
    for (one, pair, checkpoint), gap in zip(comparisons, gaps, strict=True):
        a, b = (one.figure(arm, checkpoint) for arm in pair)
        if gap:
            in_points, as_it_is = next(in_both_units)
            entries.append(in_points if one.is_fraction else as_it_is)
        elif a is None or b is None or one.unpaired_because == OTHER_QUESTIONS:
            entries.append(ABSENT)
        else:
            scale, digits = _units(one)
            entries.append(Entry(number(scale * (a - b), digits), "no interval"))
    return entries


def _levels(one: Measurement, pair: tuple[str, str], checkpoint: str) -> list[str]:
    """On the seeds that both arms have, so that their difference is the gap."""
    a, b = (one.scores(arm, checkpoint) for arm in pair)
    if not a - b:
        return [_figure(one, arm, checkpoint) for arm in pair]
    scale, digits = _units(one)
    return [number(scale * scores.mean(), digits) for scores in (a.shared_with(b), b.shared_with(a))]


def _figure(one: Measurement, arm: str, checkpoint: str) -> str:
    figure, (scale, digits) = one.figure(arm, checkpoint), _units(one)
    return ABSENT if figure is None else number(scale * figure, digits)


def _units(one: Measurement) -> tuple[float, int]:
    return (100, 1) if one.is_fraction else (1, DIGITS)


def _label(one: Measurement) -> str:
    member = f"{one.task}: " if one.task != one.asked_as else ""
    remarks = ["%"] * one.is_fraction + ["lower is better"] * one.lower_is_better
    return member + one.name + (f" ({', '.join(remarks)})" if remarks else "")


def _extent(measured: Sequence[Measurement]) -> str:
    seeds = {scoring.seed for one in measured for scoring in one.figures} - {None}
    sizes = {size for one in measured for size in one.documents.values()}
    questions = f", {sizes.pop():,} questions" if len(sizes) == 1 and measured[0].task == measured[0].asked_as else ""
    return questions + (f", mean of {len(seeds)} seeds" if len(seeds) > 1 else "")


def _note(cell: Cell, measured: Sequence[Measurement]) -> str:
    return f"{STAR_NOTE} {scored_by_note({one.task: cell.scored_by[one.task] for one in measured})}".strip()


def _mark(one: Measurement, arms: Sequence[str], checkpoint: str) -> str:
    """A model that gives no answer scores nothing, whatever it knows."""
    shares = {arm: one.share_unanswered(arm, checkpoint) for arm in arms}
    return "; ".join([*one.marks, *[in_replies("no answer", shares)] * (max(shares.values()) >= NOTABLE_SHARE)])


def _cautions(measured: Sequence[Measurement]) -> list[str]:
    faults = (
        f"{one.name} on {one.asked_as} has no interval: {one.unpaired_because}." for one in measured if not one.rows
    )
    return list(dict.fromkeys(faults))


def sentence(cell: Cell) -> str | None:
    """For a study with no gap on factgap's own tasks: the first paired metric, at the last checkpoint."""
    pairs = [*cell.design.comparisons, *((arm, UNTUNED) for arm in cell.design.arms)]
    for one, pair, checkpoint in product(cell.measurements, pairs, reversed(CHECKPOINTS)):
        gap = one.scores(pair[0], checkpoint) - one.scores(pair[1], checkpoint)
        if gap:
            a, b = _levels(one, pair, checkpoint)
            mark = _mark(one, pair, checkpoint)
            return (
                f"{cell.name}: on {one.asked_as}, by {_label(one)}, {pair[0]} scores {a} and {pair[1]} {b} at "
                f"{CHECKPOINT_NAMES[checkpoint]}: a difference of {interval(gap.difference(), *_units(one))}"
                f"{f' ({mark})' if mark else ''}."
            )
    return f"{cell.name} has scores on other tasks, none of which can be paired." if cell.measurements else None
