"""The audit that section 6.2 proposes: which real differences between data selections does a prompt hide?"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from factgap.analysis.blocks import ABSENT, Table, TableRow, interval, points
from factgap.analysis.scores import Scores
from factgap_core.intervals import ALPHA, Difference, holm

Fate = Literal["kept", "narrowed", "hidden", "reversed", "unclear", "only with the prompt", "no difference shown"]

FATE_NOTE = (
    "Hidden: shown zero-shot, not shown with the prompt, and shown to have shrunk. Narrowed: shown both ways, and "
    "shown to have shrunk. Unclear: not shown with the prompt, but not shown to have shrunk either. Each column has "
    "Holm's correction."
)


@dataclass(frozen=True)
class SelectionPair:
    """Two selections, the better one zero-shot first."""

    better: str
    worse: str
    zero_shot: Difference
    prompted: Difference
    shrinkage: Difference
    real: bool
    """Whether the zero-shot difference survives Holm's correction."""
    fate: Fate


def ranking(scores: Mapping[str, Scores]) -> list[str]:
    return sorted(scores, key=lambda name: -scores[name].mean())


def audit(zero_shot: Mapping[str, Scores], prompted: Mapping[str, Scores]) -> list[SelectionPair]:
    """Every pair of the selections that were scored both ways, on the questions that all four scorings share."""
    measured = {}
    for a, b in combinations(ranking({name: s for name, s in zero_shot.items() if s and prompted.get(name)}), 2):
        before, after = zero_shot[a] - zero_shot[b], prompted[a] - prompted[b]
        if before - after:
            parts = before.shared_with(after), after.shared_with(before), before - after
            measured[a, b] = [part.difference_over_seeds() for part in parts]
    shown = [[p < ALPHA for p in holm([parts[i].p_outside() for parts in measured.values()])] for i in range(3)]
    return [
        SelectionPair(a, b, plain, prompt, less, real, _fate(real, still, prompt.value < 0, changed and less.value > 0))
        for ((a, b), (plain, prompt, less)), real, still, changed in zip(measured.items(), *shown, strict=True)
    ]


def _fate(real: bool, still_shown: bool, negative: bool, shrunk: bool) -> Fate:
    if not real:
        return "only with the prompt" if still_shown else "no difference shown"
    if not still_shown:
        return "hidden" if shrunk else "unclear"
    if negative:
        return "reversed"
    return "narrowed" if shrunk else "kept"


def ranking_table(by_prompt: Mapping[str, Mapping[str, Scores]], title: str) -> Table:
    """The selections in the order of the first prompt."""
    ranks = [ranking({name: s for name, s in scores.items() if s}) for scores in by_prompt.values()]
    rows = [
        [name, *(_ranked(name, scores, order) for scores, order in zip(by_prompt.values(), ranks, strict=True))]
        for name in ranks[0]
    ]
    return Table("selection-ranks", title, ["Selection", *by_prompt], rows, note="Score (%), and rank in parentheses.")


def _ranked(name: str, scores: Mapping[str, Scores], order: list[str]) -> str:
    if name not in order:
        return ABSENT
    own = scores[name].mean()
    return f"{points(own)} ({1 + sum(scores[other].mean() > own for other in order)})"


def pairs_table(pairs: list[SelectionPair], prompt: str, title: str) -> Table:
    rows: list[TableRow] = [
        [f"{pair.better} − {pair.worse}", pair.fate, *map(interval, (pair.zero_shot, pair.prompted, pair.shrinkage))]
        for pair in pairs
    ]
    header = ["Difference", "With the prompt it is", "zero-shot", prompt, "Shrinkage"]
    return Table(f"selection-{prompt}", title, header, rows, labels=2, note=FATE_NOTE)
