"""`--tasks`: scores each model with lm-eval, all on one split, and keeps the logs so that none is scored twice."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from factgap.analysis.checks.records import Measure
from factgap.analysis.checks.tasks import task_measures
from factgap.checking.models import Checked
from factgap.job import JobSettings
from factgap_core.engines.specs import ModelSpec
from factgap_core.errors import FactgapError
from factgap_core.families import CUSTOM
from factgap_core.harness_logs import find_logs
from factgap_core.storage import digest, file_digest
from factgap_core.workspace import Workspace
from lm_eval_tasks import foreign
from lm_eval_tasks.catalogue import spec_of
from lm_eval_tasks.evaluate import Assignment, Job, run_job


@dataclass(frozen=True)
class Tasks:
    names: Sequence[str]
    limit: int | None
    settings: JobSettings
    out: Workspace
    splits: Sequence[Workspace]
    """A task of factgap's takes the first of these that serves it, or else the shipped split, for every model."""

    def check(self) -> None:
        """Before any slow work."""
        for task in self.names:
            if foreign.is_foreign(task):
                foreign.check_name(task, self.settings.evaluation.include_path)
                foreign.check_loads(task, self.settings.evaluation.include_path)
            elif spec_of(task).family == CUSTOM and not self._split_for(task):
                raise FactgapError(f"{task} asks the facts of a split.", "Name that split's folder with --labels.")

    def score(self, model: Checked, identity: str, chat_template: bool) -> dict[str, Path]:
        """The folder of each task's logs. `identity` is that of the model's engine."""
        folders = {task: self.out.root / "tasks" / digest(identity, self._definition(task)) for task in self.names}
        assignments = tuple(
            Assignment(task=task, metadata=self._metadata(task), limit=self.limit, folder=folder)
            for task, folder in folders.items()
            if not (folder.is_dir() and find_logs(folder))
        )
        if assignments:
            from factgap_core.engines.models.loading import gpus_for_one_copy

            job = Job(
                model=model.spec.model if isinstance(model.spec, ModelSpec) else model.name,
                server=None if isinstance(model.spec, ModelSpec) else model.spec.endpoint,
                backend="factgap",
                gpus=gpus_for_one_copy(model.spec.model, self.settings.precision)
                if isinstance(model.spec, ModelSpec)
                else 1,
                precision=self.settings.precision,
                chat_template=chat_template,
                batch_size=self.settings.evaluation.batch_size,
                workspace=self.out.root,
                include_path=self.settings.evaluation.include_path,
                assignments=assignments,
            )
            run_job(job)
        return folders

    def measures(self, model: str, base: dict[str, Path], tuned: dict[str, Path]) -> list[Measure]:
        return [row for task in self.names for row in task_measures(task, model, base[task], tuned[task])]

    def _split_for(self, task: str) -> Workspace | None:
        serving = (
            one for one in self.splits if one.split_file.is_file() and one.split().family == spec_of(task).family
        )
        return next(serving, None)

    def _metadata(self, task: str) -> dict[str, object]:
        if foreign.is_foreign(task):
            return {}
        split = self._split_for(task)
        return {"workspace": str(split.root.resolve()) if split else "", "carried_split": False}

    def _definition(self, task: str) -> list[object]:
        if foreign.is_foreign(task):
            return [task, self.limit, foreign.definition(task, self.settings.evaluation.include_path)]
        split = self._split_for(task)
        files = (
            [split.split_file, split.labels_file, split.demonstrations_file, split.pool_file("test")] if split else []
        )
        return [task, self.limit, spec_of(task), [file_digest(file) for file in files if file.is_file()]]
