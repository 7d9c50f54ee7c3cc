"""How two runs of a task differ besides their models: in version, prompts, decoding or judge.

Such runs can still be paired, since comparing two prompts is a fair use. But the difference is then not the models'.

A major version changes what the deciding metric measures, and a minor one mends how single answers are judged. The
version that scored a run is in lm-eval's results file. Where that is missing, the version is None.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from factgap.analysis.conditions import CLEAN_TASK, PERTURBED_TASK, Condition
from factgap.analysis.runs import Run, how_to_pin
from factgap_core.storage import differences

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


@dataclass(frozen=True)
class Mismatch:
    mark: str
    """A few words, to stand in a table's row."""
    warning: str
    """With the cause and the remedy."""


def find_mismatches(a: Run, b: Run) -> Iterator[Mismatch]:
    """The two runs must have seen the same documents."""
    task, runs = a.task, (a, b)
    versions = [run.results.version(task) for run in runs]
    if versions[0] != versions[1]:
        both = " and ".join(version or "unknown" for version in versions)
        warning = f"{task} was scored by versions {both} of the task. Score both with one release of it."
        yield Mismatch(f"task versions differ: {both}", warning)
    if any("factgap" in run.results.metadata(task) for run in runs):
        for version in dict.fromkeys(filter(None, versions)):
            if fault := flaw(task, version):
                yield Mismatch(
                    f"version {version} is outdated", f"Version {version} of {task} {fault}. Score it again."
                )

    if changed := sum(b.prompts.get(document, prompt) != prompt for document, prompt in a.prompts.items()):
        first, second = map(_what_shapes_prompts, runs)
        causes = "; ".join(f"{name}: {first[name]} against {second[name]}" for name in differences(first, second))
        extent = f"{changed:,} of {len(a.prompts):,} questions" + (f" ({causes})" if causes else "")
        warning = (
            f"The two runs of {task} saw different prompts for {extent}, so the difference is not the models' alone."
        )
        yield Mismatch("prompts differ", f"{warning} {how_to_pin(a, b)}")

    first, second = map(_what_shapes_scores, runs)
    if first and second and (settings := differences(first, second)):
        warning = f"The two runs of {task} differ in {', '.join(settings)}. Score both with the same settings."
        yield Mismatch("settings differ", warning)


def _what_shapes_prompts(run: Run) -> dict[str, Any]:
    results, metadata = run.results, run.results.metadata(run.task)
    return {
        "split": metadata.get("split_from"),
        "reference model": metadata.get("reference_model"),
        "source of demonstrations": metadata.get("demo_source"),
        "set of demonstrations": metadata.get("demo_set"),
        "demonstrations": results.configs.get(run.task, {}).get("num_fewshot"),
        "few-shot seed": results.config.get("fewshot_seed"),
        "chat template": (results.chat_template_sha or "none")[:8],
        "system prompt": (results.system_instruction_sha or "none")[:8],
    }


def _what_shapes_scores(run: Run) -> dict[str, Any]:
    if run.task not in run.results.configs:
        return {}
    return {
        "generation_kwargs": run.results.configs[run.task].get("generation_kwargs"),
        "factscore_method": run.results.metadata(run.task).get("factscore_method"),
    }
