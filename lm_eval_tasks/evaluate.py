"""Scores one checkpoint with lm-eval's own evaluator, and keeps its logs, a folder for each task.

`python -m lm_eval_tasks.evaluate` does the same for a job given as JSON on standard input.
"""

import errno
import logging
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal

from factgap_core.engines.allocator import keep_freed_memory, release_memory
from factgap_core.errors import FactgapError
from factgap_core.protocol import Endpoint, Precision
from factgap_core.storage import Record, to_json
from factgap_core.storage.ownership import Owned
from lm_eval_tasks import TASKS, foreign

Backend = Literal["factgap", "hf", "vllm"]

# A study takes its chat template from the model, where the harness guesses from "inst" in a path. Our tasks form no
# groups, which alone suffer when only the long answers have some metric.
_BESIDE_THE_POINT = re.compile(r"Recommend\s+setting\s+`apply_chat_template`|Metrics were not scored on the same")


class Assignment(Record):
    task: str
    metadata: dict[str, Any]
    limit: int | None
    folder: Path


class Job(Record):
    model: str
    backend: Backend
    precision: Precision
    chat_template: bool
    batch_size: int
    gpus: int = 1
    """How many the model is spread over."""
    assignments: tuple[Assignment, ...]
    workspace: Path | None = None
    """The folder whose record lists the logs. By default, the one that holds each assignment's."""
    include_path: tuple[str, ...] = ()
    """Folders of tasks that are not factgap's."""
    server: Endpoint | None = None
    """Ask this server, and load nothing."""


def run_job(job: Job) -> None:
    """vLLM gives its memory back only when its process ends."""
    import torch

    if job.backend == "vllm" or (torch.cuda.device_count() > 1 and not job.server):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(torch.cuda.device_count()))))
        score_in_processes(job, visible.split(",") if job.gpus == 1 else [visible])
    else:
        evaluate(job)
        release_memory()


def score_in_processes(job: Job, devices: Sequence[str]) -> None:
    """Deal the tasks out to one process for each value of CUDA_VISIBLE_DEVICES."""

    def run(place: int) -> int:
        share = job.model_copy(update={"assignments": job.assignments[place :: len(devices)]})
        return subprocess.run(
            [sys.executable, "-m", "lm_eval_tasks.evaluate"],
            input=share.model_dump_json().encode(),
            stdout=2,  # the engines print, and standard output is for results
            env=os.environ | {"PYTHONSAFEPATH": "1", "CUDA_VISIBLE_DEVICES": devices[place]},
        ).returncode

    with ThreadPoolExecutor(len(devices)) as threads:
        if any(list(threads.map(run, range(min(len(devices), len(job.assignments)))))):
            raise FactgapError(f"lm-eval failed on {job.model}; its message is above.", "Mend that, and run again.")


@contextmanager
def _relevant_warnings() -> Iterator[None]:
    def is_relevant(record: logging.LogRecord) -> bool:
        return not _BESIDE_THE_POINT.search(record.getMessage())

    loggers = [logging.getLogger(f"lm_eval.{name}") for name in ("evaluator", "evaluator_utils")]
    for logger in loggers:
        logger.addFilter(is_relevant)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_relevant)


@_relevant_warnings()
def evaluate(job: Job) -> None:
    from lm_eval import evaluator
    from lm_eval.loggers import EvaluationTracker
    from lm_eval.tasks import TaskManager

    from factgap_core.engines.private_apis import replacing_names

    arguments = _model_arguments(job)
    model = _open_back_end(job, arguments)
    back_end = "factgap-server" if job.server else job.backend
    together: dict[str, list[Assignment]] = defaultdict(list)
    for assignment in job.assignments:
        alone = foreign.is_foreign(assignment.task) and assignment.task  # two groups may share a member
        together[to_json([assignment.metadata, assignment.limit, alone])].append(assignment)
    for assignments in together.values():
        metadata = arguments | assignments[0].metadata
        tracker = EvaluationTracker()
        if foreign.is_foreign(assignments[0].task):
            manager = foreign.manager(job.include_path, metadata)
        else:  # the job, and not the split, says whether the chat template is used
            manager = TaskManager(include_path=TASKS, include_defaults=False, metadata=metadata | {"as_trained": False})
        # The harness would record the working directory's commit, for which git prints "fatal" outside a repository.
        with replacing_names(evaluator, get_git_commit_hash=lambda: None, add_env_info=_add_environment):
            results = evaluator.simple_evaluate(
                model=model,
                model_args=arguments,
                tasks=[assignment.task for assignment in assignments],
                task_manager=manager,
                limit=assignments[0].limit,
                apply_chat_template=job.chat_template,
                evaluation_tracker=tracker,
            )
        results["config"]["model"] = tracker.general_config_tracker.model_source = back_end
        for assignment in assignments:
            _save(tracker, results, assignment, Owned(job.workspace or assignment.folder.parent))


def _add_environment(results: dict[str, Any]) -> None:
    results.update(_environment())


@cache
def _environment() -> dict[str, Any]:
    """The harness takes seconds to list the installed packages, so a study asks it once."""
    from lm_eval.loggers.utils import add_env_info

    environment: dict[str, Any] = {}
    add_env_info(environment)
    return environment


def _model_arguments(job: Job) -> dict[str, Any]:
    from factgap_core.engines.local.vllm_engine import vllm_arguments
    from factgap_core.engines.models.loading import (
        best_device,
        context_length,
        find_model,
        load_config,
        settled_precision,
    )

    if job.server:
        return job.server.model_dump(exclude_defaults=True)
    if job.backend == "vllm":
        longest = min(context_length(load_config(job.model)) or 4096, 4096)
        source = find_model(job.model)
        named = {"pretrained": source.weights} | ({"lora_local_path": str(source.adapter)} if source.adapter else {})
        return named | {"max_model_len": longest} | vllm_arguments(job.model, job.precision, job.gpus)
    dtype = settled_precision(job.precision)
    placement = {"parallelize": True} if job.gpus > 1 else {"device": best_device().type}
    return {"pretrained": job.model, "dtype": dtype} | placement


def _open_back_end(job: Job, arguments: dict[str, Any]) -> Any:
    from lm_eval.api.registry import get_model

    from factgap_core.engines.local.vllm_engine import check_adapter_acts
    from factgap_core.engines.models.loading import load_tokenizer
    from lm_eval_tasks.backend import FactgapLM, TrainedHFLM
    from lm_eval_tasks.server_backend import ServerLM

    if job.server:
        return ServerLM(**arguments)
    if job.backend == "vllm":
        model = get_model("vllm")(**arguments, batch_size="auto")
        if model.lora_request:
            check_adapter_acts(job.model, model.model, model.lora_request)
            model.tokenizer = load_tokenizer(job.model)  # the back end has read it without its base's config
        return model
    return (FactgapLM if job.backend == "factgap" else TrainedHFLM)(**arguments, batch_size=job.batch_size)


def _save(tracker: Any, results: dict[str, Any], assignment: Assignment, owned: Owned) -> None:
    """The harness's own files, as a run of this task or group alone would have written them."""
    task, own = assignment.task, dict(results)
    if not foreign.is_foreign(task):  # it was run together with others
        own |= {key: {task: part[task]} for key, part in results.items() if isinstance(part, dict) and task in part}
    samples = own.pop("samples")
    with owned.replacing(assignment.folder) as folder:
        tracker.output_path = str(folder / "results.json")
        tracker.save_results_aggregated(results=own, samples=samples)
        for name, rows in samples.items():
            tracker.save_results_samples(task_name=name, samples=rows)
        # The harness only logs a failure to write.
        has_results = any(file.read_bytes().endswith(b"\n}") for file in folder.glob("*.json"))
        lines = sum(file.read_bytes().count(b"\n") for file in folder.glob("*.jsonl"))
        if not has_results or lines < sum(map(len, samples.values())):
            raise OSError(errno.ENOSPC, "lm-eval could not write its logs", str(assignment.folder))


if __name__ == "__main__":
    keep_freed_memory()
    try:
        evaluate(Job.model_validate_json(sys.stdin.read()))
    except FactgapError as error:
        sys.exit(str(error))
