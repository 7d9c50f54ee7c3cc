"""The audit that section 6.2 proposes: which real differences between data selections does a prompt hide?

The selections are a study's arms, or checkpoints that were trained elsewhere and are read from their lm-eval folders.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Literal

from factgap.analysis.blocks import ABSENT, Table, TableRow, interval, points
from factgap.analysis.conditions import Condition
from factgap.analysis.runs import Run, check_same_questions, logs_by_task, read_run
from factgap.analysis.scores import Scores
from factgap.analysis.versions import find_mismatches
from factgap_core.errors import FactgapError
from factgap_core.intervals import ALPHA, Difference, holm
from factgap_core.progress import log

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


def selection_tables(folders: Sequence[Path]) -> Iterator[Table]:
    """For each test set that every folder has both zero-shot and with a prompt: the ranks, and each pair's fate."""
    logs = {str(folder): logs_by_task(folder) for folder in folders}
    shared = set.intersection(*map(set, logs.values()))
    conditions = sorted(map(Condition, shared), key=lambda condition: condition.order)
    prompted = [condition for condition in conditions if not condition.is_zero_shot and condition.test_set in shared]
    if not prompted:
        raise FactgapError(
            "These runs share no task that was scored both zero-shot and with a prompt.",
            "Score each checkpoint on such a pair, as with --tasks eq_id,eq_id_fewshot --log_samples.",
        )
    for test_set in dict.fromkeys(condition.test_set for condition in prompted):
        plain, *others = asked = [Condition(test_set), *(c for c in prompted if c.test_set == test_set)]
        runs = {(condition, name): read_run(own[condition.task]) for condition in asked for name, own in logs.items()}
        scores = _paired_scores(runs)
        marks = {condition: _warn([runs[condition, name] for name in logs]) for condition in asked}
        ranks = ranking_table({c.prompt: scores[c] for c in asked}, f"The runs ranked on {test_set}")
        yield _marked(ranks, list(marks.values()))
        for condition in others:
            title = f"What {condition.prompt} does to each difference on {test_set} (points)"
            table = pairs_table(audit(scores[plain], scores[condition]), condition.prompt, title)
            yield _marked(table, [marks[plain], marks[condition]])


def _warn(runs: Sequence[Run]) -> str:
    """Log how these runs of one task differ besides their models, and give it in a few words."""
    mismatches = [mismatch for other in runs[1:] for mismatch in find_mismatches(runs[0], other)]
    for warning in dict.fromkeys(mismatch.warning for mismatch in mismatches):
        log.warning("%s", warning)
    return "; ".join(dict.fromkeys(f"{runs[0].task}: {mismatch.mark}" for mismatch in mismatches))


def _marked(table: Table, marks: Sequence[str]) -> Table:
    return replace(table, marks=["; ".join(filter(None, marks))] * len(table.rows))


def _paired_scores(runs: Mapping[tuple[Condition, str], Run]) -> dict[Condition, dict[str, Scores]]:
    first = next(iter(runs.values()))
    scores: dict[Condition, dict[str, Scores]] = {condition: {} for condition, _ in runs}
    for (condition, name), run in runs.items():
        check_same_questions(condition.test_set, first, run)
        if (condition.metric, "none") not in run.values:
            raise FactgapError(f"{run.path} has no {condition.metric}.", "The audit reads factgap's own tasks.")
        scores[condition][name] = run.scores((condition.metric, "none"), like=first)
    return scores
