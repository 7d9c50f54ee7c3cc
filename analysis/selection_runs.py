"""The audit of section 6.2 for checkpoints that were trained elsewhere, from their lm-eval folders."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from factgap.analysis.blocks import Table
from factgap.analysis.conditions import Condition
from factgap.analysis.mismatches import find_mismatches
from factgap.analysis.runs import Run, check_same_questions, logs_by_task, read_run
from factgap.analysis.scores import Scores
from factgap.analysis.selection import audit, pairs_table, ranking_table
from factgap_core.errors import FactgapError
from factgap_core.progress import log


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
    documents = list(first.targets)
    clusters = np.unique([first.subjects.get(one, str(one)) for one in documents], return_inverse=True)[1]
    scores: dict[Condition, dict[str, Scores]] = {condition: {} for condition, _ in runs}
    for (condition, name), run in runs.items():
        check_same_questions(condition.test_set, first, run)
        if (values := run.values.get((condition.metric, "none"))) is None:
            raise FactgapError(f"{run.path} has no {condition.metric}.", "The audit reads factgap's own tasks.")
        scores[condition][name] = Scores({None: np.array([values.get(one) for one in documents], float)}, clusters)
    return scores
