"""A study's results in the layout of the paper's tables: models across, and data sets and arms down.

The paper's own figures are those of its Tables 1, 2 and 4 to 7. Its Table 3 repeats figures of Tables 6 and 7, but for
WikiBios, where the two disagree and Table 6 is kept.
"""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

from factgap.analysis import cautions
from factgap.analysis.blocks import ABSENT, Entry, Table, number, points, starred
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import (
    CLEAN_TASK,
    FAR_TASK,
    NEAR_TASKS,
    PERTURBED_TASK,
    REPHRASED_TASKS,
    Condition,
    prompted,
)
from factgap.analysis.report.answer import METRIC_NAMES
from factgap_core.intervals import Difference
from factgap_core.protocol import CHECKPOINTS, Arm, PromptStyle

SHORT = {"early_stop": "ES", "convergence": "Con."}
STYLES: tuple[PromptStyle, ...] = ("zero_shot", "fewshot", "cot")
NOTE = (
    "ES: early stop. Con.: convergence. Brackets hold 95% intervals, and * marks a gap that survives "
    "Holm's correction over this table."
)


@cache
def _rows() -> dict[tuple[str, ...], dict[str, str]]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return {(row["family"], row["task"], row["demo_source"], row["arm"]): row for row in csv.DictReader(file)}


def published(model: str, family: str, condition: Condition, arm: str, checkpoint: str) -> float | None:
    """As a fraction, if the paper measured this model so. `arm` is known, unknown, clean or perturbed."""
    name = model.rstrip("/").rpartition("/")[2].lower().removeprefix("meta-")
    figure = _rows().get((family, condition.task, condition.demo_source or "", arm), {}).get(f"{name} {checkpoint}")
    return float(figure) / 100 if figure else None


@dataclass(frozen=True)
class Line:
    """One row of scores."""

    label: str
    arm: str
    condition: Condition
    role: str = ""
    """The arm's name among the paper's figures."""


@dataclass(frozen=True)
class Band:
    """Rows that belong together. The gap under them is the last minus the first."""

    label: str
    lines: Sequence[Line]


TableLayout = Callable[[Cell], Iterator[Band]]


def paper_tables(cells: Sequence[Cell]) -> Iterator[Table]:
    layouts: list[tuple[str, str, TableLayout]] = [
        ("table-1", "Table 1: in distribution", _two_arms(lambda pool: [Condition(pool)])),
        ("table-2", "Table 2: out of distribution", _two_arms(lambda _: map(Condition, (*NEAR_TASKS, FAR_TASK)))),
        (
            "table-3",
            "Tables 3, 6 and 7: prompts with Known examples",
            _two_arms(lambda pool: [prompted(pool, style) for style in STYLES[1:]]),
        ),
        ("table-4", "Table 4: perturbed facts (the gap is the diagonal, as in the paper)", _perturbed),
        (
            "table-5",
            "Table 5: prompts with Unknown examples",
            _two_arms(lambda pool: [prompted(pool, style, "unknown") for style in STYLES[1:]]),
        ),
        ("figure-4", "Figure 4: rephrased questions", _two_arms(lambda _: map(Condition, REPHRASED_TASKS))),
        ("figure-6", "Figure 6: a fraction of the data against all of it", _fractions),
    ]
    for name, title, layout in layouts:
        if table := _table(name, title, cells, layout):
            yield table


def _two_arms(conditions: Callable[[str], Iterable[Condition]]) -> TableLayout:
    def layout(cell: Cell) -> Iterator[Band]:
        if cell.known_and_unknown:
            known, unknown = cell.known_and_unknown
            as_published = cell.design.arms[known].facts == "balanced"
            for c in conditions(cell.test_pool):
                asked = "" if c.task == cell.test_pool else f", {c.prompt if c.demo_source else c.task}"
                lines = [
                    Line("Unknown" if as_published else unknown, unknown, c, "unknown" * as_published),
                    Line("Known" if as_published else known, known, c, "known" * as_published),
                ]
                yield Band(cell.design.data + asked, lines)

    return layout


def _perturbed(cell: Cell) -> Iterator[Band]:
    clean, perturbed = cell.arm_like(Arm(facts="clean")), cell.arm_like(Arm(facts="perturbed"))
    if clean and perturbed:
        for style in STYLES[::2]:
            on_clean, on_perturbed = (cell.asked_with(task, style) for task in (CLEAN_TASK, PERTURBED_TASK))
            lines = [
                Line("Perturbed arm, perturbed questions", perturbed, on_perturbed, "perturbed"),
                Line("Perturbed arm, clean questions", perturbed, on_clean),
                Line("Clean arm, perturbed questions", clean, on_perturbed),
                Line("Clean arm, clean questions", clean, on_clean, "clean"),
            ]
            yield Band(f"{cell.design.data}, {on_clean.prompt}", lines)


def _fractions(cell: Cell) -> Iterator[Band]:
    if whole := cell.arm_like(Arm(facts="all")):
        for (name, arm), style in product(cell.design.arms.items(), STYLES):
            if arm.fraction < 1 and not arm.abstain:
                c = prompted(cell.test_pool, style)
                lines = [Line(f"{100 * arm.fraction:g}% of the data", name, c), Line("All the data", whole, c)]
                yield Band(f"{cell.design.data}, {c.prompt}", lines)


def _table(name: str, title: str, cells: Sequence[Cell], layout: TableLayout) -> Table | None:
    bands: dict[tuple[str, ...], dict[str, tuple[Cell, Band]]] = {}
    doubts: dict[str, None] = {}
    for cell in cells:
        for band in layout(cell):
            if any(cell.scores(line.arm, c, line.condition) for line, c in product(band.lines, CHECKPOINTS)):
                bands.setdefault((band.label, *(line.label for line in band.lines)), {})[cell.design.model] = cell, band
    if not bands:
        return None
    for cell in cells:
        lines = [line for row in bands.values() for c, band in row.values() if c is cell for line in band.lines]
        arms, conditions = list({line.arm: None for line in lines}), {line.condition: None for line in lines}
        for doubt in cautions.about_figure(cell, arms, conditions) if lines else ():
            doubts[doubt if len(cells) == 1 or doubt == cautions.PAPER_PROTOCOL else f"{cell.name}: {doubt}"] = None
    columns = list(product({model: None for row in bands.values() for model in row}, CHECKPOINTS))
    gaps = {
        (key, model, checkpoint): gap
        for (key, row), (model, checkpoint) in product(bands.items(), columns)
        if model in row and (gap := _gap(*row[model], checkpoint))
    }
    entries = dict(zip(gaps, starred(list(gaps.values())), strict=True))
    rows: list[list[str | Entry]] = []
    for key, row in bands.items():
        for index, label in enumerate(key[1:]):
            scores = (
                _score(*row[model], index, checkpoint) if model in row else ABSENT for model, checkpoint in columns
            )
            rows.append([key[0], label, *scores])
        rows.append([key[0], "Gap", *(entries.get((key, *column), ABSENT) for column in columns)])
    header = ["Data", "Split", *(f"{model.rpartition('/')[2]} {SHORT[checkpoint]}" for model, checkpoint in columns)]
    asked = (band.lines[0].condition for row in bands.values() for _, band in row.values())
    metrics = {METRIC_NAMES[c.metric] + f" on {c.test_set}" * (c.metric != "exact_match"): None for c in asked}
    return Table(name, title, header, rows, labels=2, note=_note(cells, rows, metrics), cautions=list(doubts))


def _gap(cell: Cell, band: Band, checkpoint: str) -> Difference | None:
    low, high = (cell.scores(line.arm, checkpoint, line.condition) for line in (band.lines[0], band.lines[-1]))
    return (high - low).difference() if high - low else None


def _score(cell: Cell, band: Band, index: int, checkpoint: str) -> str | Entry:
    line = band.lines[index]
    scores = cell.scores(line.arm, checkpoint, line.condition)
    if not scores:
        return ABSENT
    asides = []
    if line.condition.demo_source and (gain := scores - cell.scores(line.arm, checkpoint, Condition(cell.test_pool))):
        asides.append(f"({'+' * (gain.mean() >= 0)}{points(gain.mean())})")
    theirs = published(cell.design.model, cell.split.family, line.condition, line.role, checkpoint)
    if theirs is not None and not cell.split.caveat:
        asides.append(f"paper {number(100 * theirs, 2)}")
    return Entry(points(scores.mean()), " ".join(asides))


def _note(cells: Sequence[Cell], rows: Sequence[Sequence[str | Entry]], metrics: Iterable[str]) -> str:
    asides = " ".join(entry.aside for row in rows for entry in row if isinstance(entry, Entry))
    notes = [f"In %: {', '.join(metrics)}.", NOTE]
    if any(len({run.seed for run in cell.runs}) > 1 for cell in cells):
        notes.append("Seeds are averaged.")
    if "(" in asides:
        notes.append("Parentheses hold the change from zero-shot.")
        if any(cell.design.protocol != "paper" and any(c.demo_set == 2 for c in cell.conditions) for cell in cells):
            notes.append("Demonstration sets are averaged, where the paper takes the best.")
    if "paper" in asides:
        notes.append("The paper's figures are for its own sizes, splits and prompts.")
    return " ".join(notes)
