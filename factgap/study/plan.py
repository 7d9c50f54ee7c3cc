"""A study's stages: what each depends on, and what it writes. Nothing here does any work or loads a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from factgap.splitting.local_parts import local_parts
from factgap.splitting.settings import Scope
from factgap.splitting.turns import labeller, skipping
from factgap.study.own_files import StudyData
from factgap.study.schema import Splits, Study
from factgap.study.stages import Stage, content
from factgap.training.settings import Job
from factgap_core.data import SOURCES, Source, source
from factgap_core.errors import FactgapError
from factgap_core.families import CUSTOM
from factgap_core.protocol import LEVELS, POOLS, TEMPLATE_METHOD, UNTUNED, Endpoint
from factgap_core.storage import model_identity
from factgap_core.workspace import Design, Scoring, Workspace
from factscore_ext.settings import DEFAULT_JUDGE, METHOD_VERSION
from lm_eval_tasks import foreign
from lm_eval_tasks.catalogue import spec_of


@dataclass(frozen=True)
class Plan:
    study: Study
    workspace: Workspace
    fixed_scope: Scope | None = None
    """For `factgap split`, which labels whole pools and has no arms to fill."""

    def __post_init__(self) -> None:
        if self.has_toy_arms and not self.source.traits.has_perturbed_arms:
            raise FactgapError("The clean and perturbed arms are made from EntityQuestions.", "Use `data: eq`.")

    @cached_property
    def source(self) -> Source:
        named = source(self.study.data)
        return named if self.study.splits == Splits() else replace(named, pools=lambda options: self.data.pools())

    @cached_property
    def data(self) -> StudyData:
        return StudyData(self.study)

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
        return self.study.data not in SOURCES and self.source.family == CUSTOM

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
            for demo_source, demo_set in (shown if self._has_demonstrations(task) else [(None, None)])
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

    @property
    def factgap_tasks(self) -> list[str]:
        """The study's tasks that `spec_of` describes."""
        return [task for task in self.study.tasks if not foreign.is_foreign(task)]

    @property
    def foreign_tasks(self) -> list[str]:
        """The others: lm-eval's own, and those of `evaluation.include_path`."""
        return [task for task in self.study.tasks if foreign.is_foreign(task)]

    def is_own(self, task: str) -> bool:
        """Whether the task reads this workspace. Another data set's task takes the shipped split."""
        if foreign.is_foreign(task):
            return False
        spec = spec_of(task)
        return spec.family == self.source.family and not spec.asks_training_pool

    def _has_demonstrations(self, task: str) -> bool:
        return not foreign.is_foreign(task) and spec_of(task).has_demonstrations

    @cached_property
    def stages(self) -> list[Stage]:
        """All of them, each after those that it needs."""
        prepared = [self.split, self.toy_pools, self.analyses, self.rephrasings, self.similarity]
        return [
            *(stage for stage in prepared if stage),
            *map(self.arm, self.study.arms),
            *(self.training(arm, seed) for arm, seed in self.runs),
            *map(self.scoring, self.design.scorings),
        ]

    def training_job(self, arm: str, seed: int) -> Job:
        study, workspace = self.study, self.workspace
        return Job(
            model=study.model,
            train=workspace.arm_file(arm),
            validation=workspace.validation_file(arm),
            guard=workspace.guard_file(arm) if study.arms[arm].training.guard else None,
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
            given: dict[str, Any] = {
                "model": model_identity(study.model),
                "data": study.data if named else self.data.digest_of(study.data),
            }
            keys = {"precision", "chat_template", "sizes", "templates", "decoding", "data_options"}
            keys |= {"factscore"} if self.source.traits.uses_factscore else set()
            if self.has_own_rows:
                keys |= {"factscore", "labelling"}
                given["labels"] = study.labelling.file and content(Path(study.labelling.file))
                given["facts"] = self.data.facts_digest
                given["skipping_method"] = skipping.METHOD_VERSION
                given["turn_method"] = labeller.METHOD_VERSION
            if study.probe.server:
                given["server_method"] = 2
            if self.labels_by_factscore:
                given["factscore_method"] = METHOD_VERSION
            given |= self.factscore_files(self.labels_with_a_judge)
            shown = study.demonstrations.model_dump(exclude={"writer"})
            extent = {"scope": self.scope, "copy": self.source.caveat(), "demonstrations": shown}
            return given | study.model_dump(include=keys | {"probe"}) | extent | self.template_method

        files = (workspace.split_file, workspace.labels_file, workspace.demonstrations_file)
        return Stage(
            "split",
            inputs,
            (*files, *map(workspace.pool_file, POOLS)),
            derived=tuple(workspace.root / name for name in ("known.jsonl", "unknown.jsonl", "embeddings.npz")),
            models=self._labelling_models,
            is_redone_on_doubt=self.fixed_scope is not None,
        )

    def _labelling_models(self) -> dict[str, Endpoint | str]:
        study = self.study
        served = {"served model": study.probe.server} if study.probe.server else {}
        judging = study.factscore.models if self.labels_with_a_judge else {}
        is_only_served = served and self.fixed_scope  # its name is then nothing to look up on the Hub
        return {**({} if is_only_served else {"model": study.model}), **served, **judging}

    @property
    def template_method(self) -> dict[str, Any]:
        return {"template_method": TEMPLATE_METHOD} if self.study.chat_template else {}

    @property
    def labels_by_factscore(self) -> bool:
        return self.source.traits.uses_factscore or (self.has_own_rows and self.data.has_long_answers)

    @property
    def labels_with_a_judge(self) -> bool:
        """The grader's default judge is not counted: it is loaded only for a reply that needs it."""
        is_chosen = self.study.labelling.lenient or self.study.factscore.judge != DEFAULT_JUDGE
        return self.labels_by_factscore or (self.has_own_rows and is_chosen)

    def factscore_files(self, are_used: bool) -> dict[str, Any]:
        parts = local_parts(self.study.factscore) if are_used else {}
        return {"factscore_files": parts} if parts else {}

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
        named = self.study.demonstrations.writer
        writer = named or self.study.model

        def inputs() -> dict[str, Any]:
            given = {"writer": writer.model if isinstance(writer, Endpoint) else writer, "facts": content(about)}
            weights = () if named or not self.workspace.split_file.exists() else self.workspace.split().weights
            return given | ({"writer's weights": weights} if weights else {})

        return Stage(
            name, inputs, (output,), (self.split,), editable=True, models=lambda: {"writer": named} if named else {}
        )

    @cached_property
    def distant_tasks(self) -> list[str]:
        return sorted({spec_of(task).questions for task in self.factgap_tasks if spec_of(task).is_ood})

    @cached_property
    def similarity(self) -> Stage | None:
        def inputs() -> dict[str, Any]:
            pools = {pool: content(self.workspace.pool_file(pool)) for pool in ("train", "test")}
            return pools | {"tasks": self.distant_tasks, "data_options": self.study.data_options}

        stage = Stage("similarity", inputs, (self.workspace.similarity_file,), (self.split,))
        return stage if self.distant_tasks else None

    @cached_property
    def toy_pools(self) -> Stage | None:
        if not self.has_toy_arms:
            return None
        return Stage("perturbed", self.split.inputs, self.toy_files, (self.split,), models=self.split.models)

    @property
    def toy_files(self) -> tuple[Path, ...]:
        return tuple(self.workspace.pool_file(f"perturbed_{pool}") for pool in POOLS)

    def left_over(self) -> list[Path]:
        """What a stage wrote that the study no longer has, and that the tasks would read all the same."""
        files = [] if self.has_toy_arms else list(self.toy_files)
        if self.study.evaluation.rephrase_with == "templates":
            files.append(self.workspace.rephrasings_file)
        return [file for file in files if file.exists() and self.workspace.owned.files(file)]

    def arm(self, name: str) -> Stage:
        recipe, workspace = self.study.arms[name].recipe, self.workspace
        before = self.toy_pools if self.toy_pools and recipe.facts in ("clean", "perturbed") else self.split

        def inputs() -> dict[str, Any]:
            files = {file.name: content(file) for file in before.outputs}
            return (
                files
                | {
                    "arm": recipe,
                    "file": recipe.file and self.data.digest_of(recipe.file),
                    "protocol": self.study.protocol,
                }
                | ({"facts": self.data.facts_digest_of(recipe.file)} if recipe.file else {})
                | ({"guarded": True} if guard else {})
            )

        guard = [workspace.guard_file(name)] if self.study.arms[name].training.guard else []
        outputs = (workspace.arm_file(name), workspace.validation_file(name), *guard)
        return Stage(f"arms/{name}", inputs, outputs, (before,))

    def training(self, arm: str, seed: int) -> Stage:
        study, workspace = self.study, self.workspace

        def inputs() -> dict[str, Any]:
            prompting = workspace.split().prompting
            return (
                {
                    "model": model_identity(study.model),
                    "facts": content(workspace.arm_file(arm)),
                    "validation": content(workspace.validation_file(arm)),
                    "prompt": [
                        prompting.templates.zero_shot,
                        prompting.chat_template,
                        prompting.decoding.answer_tokens,
                    ],
                    "separator": prompting.templates.separator,  # it follows a system prompt and each earlier turn
                    "precision": study.precision,
                    "training": study.arms[arm].training.as_recorded(),
                }
                | any_length
                | ({"guard": content(workspace.guard_file(arm))} if study.arms[arm].training.guard else {})
                | ({"early_stop_method": 2} if stops_by_choice else {})
                | self.template_method
            )

        any_length = {} if study.arms[arm].training.max_length else {"any_length": True}
        stops_by_choice = self.source.traits.is_multiple_choice and study.arms[arm].training.early_stop == "exact_match"
        return Stage(
            f"checkpoints/{arm}/seed-{seed}",
            inputs,
            (workspace.run_folder(arm, seed),),
            (self.arm(arm),),
            has_own_record=True,
            models=lambda: {"model": study.model},
        )

    def scoring(self, scoring: Scoring) -> Stage:
        study, workspace = self.study, self.workspace
        read, after = self._read_by(scoring.task)
        if scoring.seed is not None:
            after.append(self.training(scoring.arm, scoring.seed))

        # A checkpoint is scored again whenever it is trained again. The harness applies the template for its own tasks.
        template = self.template_method if scoring.seed is None and not foreign.is_foreign(scoring.task) else {}

        def inputs() -> dict[str, Any]:
            unused = self.left_over()
            files = {file.name: None if file in unused else content(file) for file in read}
            if scoring.seed is None:
                model: object = model_identity(study.model)
            else:  # the log differs between any two runs, and outlives checkpoints that are deleted once scored
                model = content(workspace.run_folder(scoring.arm, scoring.seed) / "metrics.jsonl")
            engine = study.evaluation.model_dump(include={"backend", "batch_size", "pool"})
            asked = {"precision": study.precision, "chat_template": study.chat_template, "limit": study.sizes.test}
            return files | engine | asked | {"model": model} | self._task_inputs(scoring.task) | template

        def models() -> dict[str, Endpoint | str]:
            judging = study.factscore.models if self._uses_factscore(scoring.task) else {}
            return {"model": study.model, **judging} if scoring.seed is None else judging

        folder = workspace.score_folder(scoring)
        name = folder.relative_to(workspace.root).as_posix()
        return Stage(name, inputs, (folder,), tuple(after), models=models)

    def _read_by(self, task: str) -> tuple[list[Path], list[Stage]]:
        """The workspace's files that a task reads, and the stages that come before it."""
        workspace, after = self.workspace, [self.split]
        if not self.is_own(task):
            return [], after
        spec = spec_of(task)
        read = [workspace.split_file, workspace.labels_file, workspace.demonstrations_file]
        read += [workspace.pool_file(self.study.evaluation.pool)]
        for needed, stage, file in (
            (spec.style == "cot", self.analyses, workspace.analyses_file),
            (spec.questions in LEVELS, self.rephrasings, workspace.rephrasings_file),
            (spec.is_toy, self.toy_pools, workspace.pool_file("perturbed_test")),
        ):
            if needed:
                read.append(file)
                after += [stage] if stage else []
        return read, after

    def _uses_factscore(self, task: str) -> bool:
        if foreign.is_foreign(task):
            return False
        return spec_of(task).traits.uses_factscore or (self.is_own(task) and self.labels_by_factscore)

    def _task_inputs(self, task: str) -> dict[str, Any]:
        """What decides how a task asks and judges. A minor version mends too little to call for scoring again."""
        if foreign.is_foreign(task):
            return {"definition": self.foreign_definitions[task]}
        spec = spec_of(task)
        inputs: dict[str, Any] = {"factscore": spec.traits.uses_factscore and self.study.factscore}
        if spec.version >= 2:
            inputs["task_version"] = int(spec.version)
        if self._uses_factscore(task):
            inputs |= {"factscore_method": METHOD_VERSION} | self.factscore_files(are_used=True)
        return inputs

    @cached_property
    def foreign_definitions(self) -> dict[str, str]:
        return {task: foreign.definition(task, self.study.evaluation.include_path) for task in self.foreign_tasks}
