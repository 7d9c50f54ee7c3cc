"""A study's stages: what each depends on, and what it writes. Nothing here does any work or loads a model."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from factgap.stages import Stage, content
from factgap.study import Study
from factgap_core.data import SOURCES, Source, source
from factgap_core.data.files import FactFile
from factgap_core.errors import FactgapError
from factgap_core.protocol import LEVELS, UNTUNED, Endpoint
from factgap_core.storage import digest, model_identity
from factgap_core.workspace import Design, Scoring, Workspace
from lm_eval_tasks.catalogue import spec_of
from splitting.scope import Scope
from training.settings import Job

POOLS = ("train", "validation", "test")


@dataclass(frozen=True)
class Plan:
    study: Study
    workspace: Workspace
    fixed_scope: Scope | None = None
    """For `factgap split`, which labels whole pools and has no arms to fill."""

    def __post_init__(self) -> None:
        if self.has_toy_arms and self.source.family != "eq":
            raise FactgapError("The clean and perturbed arms are made from EntityQuestions.", "Use `data: eq`.")

    @cached_property
    def source(self) -> Source:
        return source(self.study.data)

    @cached_property
    def scope(self) -> Scope:
        kinds = {arm.facts for arm in self.study.arms.values()}
        validation = self.study.evaluation.pool == "validation"
        if "matched" in kinds:
            return self.fixed_scope or Scope("matched", validation)
        return self.fixed_scope or Scope("balanced" if kinds & {"balanced", "random"} else "demonstrations", validation)

    @property
    def has_own_rows(self) -> bool:
        """Whether the data is a user's fine-tuning file, in which any kind of turn may be."""
        return self.study.data not in SOURCES and self.source.family == "custom"

    @property
    def has_toy_arms(self) -> bool:
        return any(arm.facts in ("clean", "perturbed") for arm in self.study.arms.values())

    @cached_property
    def runs(self) -> list[tuple[str, int]]:
        return [(arm, seed) for seed in self.study.seeds for arm in self.study.arms]

    def scorings(self, arm: str, seed: int | None = None) -> list[Scoring]:
        evaluation = self.study.evaluation
        if arm == UNTUNED:
            checkpoints, tasks = [UNTUNED] if evaluation.untuned else [], self.study.tasks
        else:
            checkpoints, tasks = list(self.study.arms[arm].checkpoints), list(self.study.arms[arm].tasks)
        shown = list(product(evaluation.demo_sources, evaluation.demo_sets))
        return [
            Scoring(arm=arm, seed=seed, checkpoint=checkpoint, task=task, demo_source=demo_source, demo_set=demo_set)
            for checkpoint, task in product(checkpoints, tasks)
            for demo_source, demo_set in (shown if spec_of(task).has_demonstrations else [(None, None)])
        ]

    @cached_property
    def design(self) -> Design:
        study = self.study
        return Design(
            model=study.model,
            data=self.source.name,
            protocol=study.protocol,
            pool=study.evaluation.pool,
            arms={name: arm.recipe for name, arm in study.arms.items()},
            comparisons=study.compare,
            margin=study.evaluation.margin,
            scorings=tuple(scoring for run in [(UNTUNED, None), *self.runs] for scoring in self.scorings(*run)),
        )

    def is_own(self, task: str) -> bool:
        """Whether the task reads this workspace. Another data set's task takes the shipped split."""
        return spec_of(task).family == self.source.family and spec_of(task).questions != "mmlu_ood"

    def training_job(self, arm: str, seed: int) -> Job:
        study, workspace = self.study, self.workspace
        return Job(
            model=study.model,
            train=workspace.arm_file(arm),
            validation=workspace.validation_file(arm),
            out=workspace.run_folder(arm, seed),
            seed=seed,
            precision=study.precision,
            prompting=workspace.split().prompting,
            training=study.arms[arm].training,
            resources=study.resources,
            workspace=workspace.root,
        )

    @cached_property
    def split(self) -> Stage:
        study, workspace = self.study, self.workspace

        def inputs() -> dict[str, Any]:
            named = study.data in SOURCES
            given = {
                "model": model_identity(study.model),
                "data": study.data if named else self._rows_digest(study.data),
            }
            keys = {"precision", "chat_template", "sizes", "templates", "decoding", "data_options"}
            keys |= {"factscore"} if self.source.family == "wikibios" else set()
            if self.has_own_rows:
                keys |= {"factscore", "labelling"}
                given["labels"] = study.labelling.file and content(Path(study.labelling.file))
            shown = study.demonstrations.model_dump(exclude={"writer"})
            extent = {"scope": self.scope, "copy": self.source.caveat(), "demonstrations": shown}
            return given | study.model_dump(include=keys | {"probe"}) | extent

        files = (workspace.split_file, workspace.labels_file, workspace.demonstrations_file)
        return Stage("split", inputs, (*files, *map(workspace.pool_file, POOLS)))

    def _rows_digest(self, data: str) -> str | None:
        """A file goes by its bytes. A folder or a Hub data set goes by its facts, which are read once."""
        if data not in self._read and not Path(data).is_file():
            facts = FactFile(data, self.study.data_options).facts
            self._read[data] = digest(sorted((fact.id, fact.relation or "") for fact in facts))
        return self._read.get(data) or content(Path(data))

    @cached_property
    def _read(self) -> dict[str, str]:
        return {}

    @cached_property
    def analyses(self) -> Stage | None:
        if not any(self.is_own(task) and spec_of(task).style == "cot" for task in self.study.tasks):
            return None
        return self._written("analyses", self.workspace.demonstrations_file, self.workspace.analyses_file)

    @cached_property
    def rephrasings(self) -> Stage | None:
        wanted = any(self.is_own(task) and spec_of(task).questions in LEVELS for task in self.study.tasks)
        if not wanted or self.study.evaluation.rephrase_with == "templates":
            return None
        return self._written("rephrasings", self.workspace.pool_file("test"), self.workspace.rephrasings_file)

    def _written(self, name: str, about: Path, output: Path) -> Stage:
        def inputs() -> dict[str, Any]:
            writer = self.study.demonstrations.writer or self.study.model
            return {"writer": writer.model if isinstance(writer, Endpoint) else writer, "facts": content(about)}

        return Stage(name, inputs, (output,), (self.split,), editable=True)

    @cached_property
    def distant_tasks(self) -> list[str]:
        return sorted({spec_of(task).questions for task in self.study.tasks if spec_of(task).is_ood})

    @cached_property
    def similarity(self) -> Stage | None:
        def inputs() -> dict[str, Any]:
            pools = {pool: content(self.workspace.pool_file(pool)) for pool in ("train", "test")}
            return pools | {"tasks": self.distant_tasks, "data_options": self.study.data_options}

        stage = Stage("similarity", inputs, (self.workspace.similarity_file,), (self.split,))
        return stage if self.distant_tasks else None

    @cached_property
    def toy_pools(self) -> Stage | None:
        outputs = tuple(self.workspace.pool_file(f"perturbed_{pool}") for pool in POOLS)
        return Stage("perturbed", self.split.inputs, outputs, (self.split,)) if self.has_toy_arms else None

    def arm(self, name: str) -> Stage:
        recipe, workspace = self.study.arms[name].recipe, self.workspace
        before = self.toy_pools if self.toy_pools and recipe.facts in ("clean", "perturbed") else self.split

        def inputs() -> dict[str, Any]:
            files = {file.name: content(file) for file in before.outputs}
            return files | {
                "arm": recipe,
                "file": recipe.file and self._rows_digest(recipe.file),
                "protocol": self.study.protocol,
            }

        return Stage(f"arms/{name}", inputs, (workspace.arm_file(name), workspace.validation_file(name)), (before,))

    def training(self, arm: str, seed: int) -> Stage:
        study, workspace = self.study, self.workspace

        def inputs() -> dict[str, Any]:
            prompting = workspace.split().prompting
            return {
                "model": model_identity(study.model),
                "facts": content(workspace.arm_file(arm)),
                "validation": content(workspace.validation_file(arm)),
                "prompt": [prompting.templates.zero_shot, prompting.chat_template, prompting.decoding.answer_tokens],
                "precision": study.precision,
                "training": study.arms[arm].training,
            }

        return Stage(f"checkpoints/{arm}/seed-{seed}", inputs, (workspace.run_folder(arm, seed),), (self.arm(arm),))

    def scoring(self, scoring: Scoring) -> Stage:
        study, workspace, spec = self.study, self.workspace, spec_of(scoring.task)
        read = [workspace.split_file, workspace.labels_file, workspace.demonstrations_file]
        read += [workspace.pool_file(study.evaluation.pool)]
        after: list[Stage | None] = [self.split]
        for needed, stage, file in (
            (spec.style == "cot", self.analyses, workspace.analyses_file),
            (spec.questions in LEVELS, self.rephrasings, workspace.rephrasings_file),
            (spec.is_toy, self.toy_pools, workspace.pool_file("perturbed_test")),
        ):
            if needed:
                read.append(file)
                after.append(stage)
        if scoring.seed is not None:
            after.append(self.training(scoring.arm, scoring.seed))

        def inputs() -> dict[str, Any]:
            files = {file.name: content(file) for file in read} if self.is_own(scoring.task) else {}
            if scoring.seed is None:
                model: object = model_identity(study.model)
            else:  # the log differs between any two runs, and outlives checkpoints that are deleted once scored
                model = content(workspace.run_folder(scoring.arm, scoring.seed) / "metrics.jsonl")
            engine = study.evaluation.model_dump(include={"backend", "batch_size", "pool"})
            asked = {"precision": study.precision, "chat_template": study.chat_template, "limit": study.sizes.test}
            return files | engine | asked | {"model": model, "factscore": spec.family == "wikibios" and study.factscore}

        folder = workspace.score_folder(scoring)
        name = folder.relative_to(workspace.root).as_posix()
        return Stage(name, inputs, (folder,), tuple(stage for stage in after if stage))
