"""The questions on which two arms differ, with their answers, for the page's search."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from factgap.analysis.blocks import heading
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import CHECKPOINT_NAMES
from factgap_core.families import task_uses_factscore
from factgap_core.protocol import CHECKPOINTS, UNTUNED

ShownQuestion = tuple[str, str, str]
"""Its wording, its accepted answers, and its relation and label."""


@dataclass(frozen=True)
class View:
    """Two scorings."""

    title: str
    arms: tuple[str, str]
    rows: list[tuple[int, str, float, str, float]]
    """A question's number, then each arm's answer and score."""


@dataclass(frozen=True)
class Disagreements:
    questions: list[ShownQuestion]
    views: list[View]


def find_disagreements(cells: Sequence[Cell]) -> Disagreements:
    """For the first seed and demonstration set of each comparison, which keeps a grid's page to a few megabytes."""
    questions: dict[ShownQuestion, int] = {}
    views = []
    for cell in cells:
        pairs = sorted(cell.design.comparisons, key=lambda pair: pair != cell.main_pair)
        for pair, prompt, checkpoint in product(pairs, cell.prompts, reversed(CHECKPOINTS)):
            condition = cell.sets(prompt, checkpoint)[0]
            both = product(*(cell.scorings(arm, checkpoint, condition) for arm in pair))
            if not (scorings := next(((a, b) for a, b in both if a.seed == b.seed or UNTUNED in pair), None)):
                continue
            a, b = (cell.row(scoring, condition.metric) for scoring in scorings)
            said = [dict(zip(cell.answers[s].columns, cell.answers[s].texts, strict=True)) for s in scorings]
            rows = []
            for i in np.flatnonzero(np.abs(a - b) > 0).tolist():
                number = questions.setdefault(_question(cell, condition.test_set, i), len(questions))
                rows.append((number, said[0][i], round(float(a[i]), 2), said[1][i], round(float(b[i]), 2)))
            seed = next(scoring.seed for scoring in scorings if scoring.arm != UNTUNED)
            parts = [
                *([cell.name] if len(cells) > 1 else []),
                *([" − ".join(pair)] if len(pairs) > 1 else []),
                f"{condition.test_set}, {condition.prompt}, {CHECKPOINT_NAMES[checkpoint]}, seed {seed}",
            ]
            views.append(View(": ".join(parts), (heading(pair[0]), heading(pair[1])), rows))
    return Disagreements(list(questions), views)


def _question(cell: Cell, test_set: str, column: int) -> ShownQuestion:
    fact, label = cell.facts[column], cell.labels[column]
    tags = [fact.relation, f"{label} before tuning" if label in ("known", "unknown") else None]
    accepted = "" if task_uses_factscore(test_set) else " / ".join(fact.answers[:4])
    return cell.wordings.get((test_set, column), fact.question), accepted, " · ".join(filter(None, tags))
