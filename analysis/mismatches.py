"""How two runs of a task differ besides their models: in prompts, version, decoding or judge.

Such runs can still be paired, since comparing two prompts is a fair use. But the difference is then not the models'.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from factgap.analysis.runs import Run, how_to_pin
from factgap.analysis.versions import flaw
from factgap_core.storage import differences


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
