"""What a task's version says about its scores.

A major version changes what the deciding metric measures, and a minor one mends how single answers are judged. The
version that scored a run is in lm-eval's results file. Where that is missing, the version is None.
"""

from collections.abc import Iterable, Mapping

from factgap.analysis.conditions import CLEAN_TASK, PERTURBED_TASK, Condition

RESCORE = "`factgap eval` scores the checkpoints again."
_FLAWS_OF_VERSION_1 = {
    "mmlu_": "needs a choice's whole text within ten tokens for an exact match, which many right answers exceed",
    "wikibios_": "judges a sentence that was not split as one fact, which is too strict",
}
"""By how the names of the tasks begin."""


def major(version: str) -> str:
    return version.partition(".")[0]


def listed(versions: Iterable[str]) -> str:
    return " and ".join(sorted(versions))


def scored_by_note(versions: Mapping[str, Iterable[str | None]]) -> str:
    """Which versions scored these tasks, as a sentence. It is empty if no log says."""
    tasks_by_version: dict[str, list[str]] = {}
    for task, own in versions.items():
        for version in filter(None, own):
            tasks_by_version.setdefault(version, []).append(task)
    if len(tasks_by_version) == 1 and len(*tasks_by_version.values()) == len(versions):
        return f"Task version: {listed(tasks_by_version)}."
    parts = [f"{version} for {', '.join(tasks)}" for version, tasks in sorted(tasks_by_version.items())]
    return f"Task versions: {'; '.join(parts)}." if parts else ""


def measures_format(task: str, version: str) -> bool:
    """Whether this is version 1 of a task with worked examples, whose score is mostly whether an answer line came."""
    condition = Condition(task)
    return major(version) == "1" and condition.style == "cot" and condition.test_set not in (CLEAN_TASK, PERTURBED_TASK)


def flaw(task: str, version: str) -> str | None:
    """What is wrong with this version of one of factgap's tasks, if a later one measures something else."""
    if measures_format(task, version):
        return "counts a chain of thought that ends before its answer line as wrong, so it measures format"
    if major(version) != "1" or Condition(task).style == "fair":  # those tasks are younger than the flaws
        return None
    return next((fault for prefix, fault in _FLAWS_OF_VERSION_1.items() if task.startswith(prefix)), None)
