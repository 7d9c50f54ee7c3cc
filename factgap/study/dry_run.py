"""`--dry-run`: a study's stages with their rough cost, and whether they fit this machine.

It needs no weights, no data and no access to a gated model, and it writes nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Literal

from factgap.analysis.blocks import Line, Shown, Table
from factgap.study.capacity import Remaining, shortfall
from factgap.study.grid import Grid
from factgap.study.plan import Plan
from factgap.training.estimate import disk_bytes, memory_bytes, shape_of
from factgap_core.progress import size_in_words
from factgap_core.protocol import UNTUNED
from factgap_core.workspace import Scoring, Workspace
from lm_eval_tasks.catalogue import spec_of

State = Literal["done", "reused", "to do"]

_OOD_QUESTIONS = {"eq_ood": 3000, "pop_ood": 2858, "mmlu_ood": 2850}
"""The size of each out-of-distribution test set."""


@dataclass(frozen=True)
class Cost:
    stage: str
    state: State
    tokens: int
    memory: int | None
    """Bytes on one device, in bfloat16 unless the study says float32. None if the model's shape is not known."""
    disk: int | None


def stages_and_costs(grid: Grid, cell: int | None) -> Iterator[Shown]:
    everything, cells = [], []
    for number, (folder, study) in grid.chosen(cell).items():
        plan = Plan(study, Workspace(folder))
        cells.append(Remaining(plan, grid.reuse))
        own = list(costs(plan, grid.reuse))
        everything += own
        rows = [
            [one.stage, one.state, f"{one.tokens / 1e6:,.2f} M", *map(_size, (one.memory, one.disk))] for one in own
        ]
        title = f"Cell {number}: {study.model} on {study.data}, in {folder}"
        yield Table("stages", title, ["stage", "state", "tokens", "memory", "disk"], rows, labels=2)
    left = [cost for cost in everything if cost.state == "to do"]
    tokens, disk = sum(cost.tokens for cost in left), sum(cost.disk or 0 for cost in left)
    yield Line(
        f"To do: {len(left)} of {len(everything)} stages, about {tokens / 1e6:,.1f} M tokens "
        f"and {_size(disk) or '0 GB'} of checkpoints."
    )
    if any(cost.state == "reused" for cost in everything):
        yield Line(f"Reused stages will be taken over from {grid.reuse}.")
    if foreign := sorted({task for one in cells for task in one.plan.foreign_tasks}):
        yield Line(f"The tokens of tasks that are not factgap's are not counted: {', '.join(foreign)}.")
    yield Line("Memory is for a single device. FSDP divides training's among several.")
    if left:
        yield from map(Line, _verdict(cells, all_known=all(cost.memory for cost in left)).split("\n"))


def _verdict(cells: Sequence[Remaining], all_known: bool) -> str:
    """In the words with which the run itself would stop."""
    if fault := shortfall(cells):
        return f"\n{fault}"
    if all_known and all(cell.plan.study.resources.check_fit for cell in cells):
        return "By these estimates, the study fits this machine's memory and disk."
    return "Whether all of the study fits this machine has not been checked."


def _size(count: int | None) -> str:
    return "?" if count is None else size_in_words(count) if count else ""


def _training_rows(plan: Plan) -> int:
    """Near enough for an estimate: the rules stand in for the model that finds the rows about facts."""
    labelling = plan.study.labelling.model_copy(update={"skip_by": "rules"})
    study = plan.study.model_copy(update={"labelling": labelling})
    return len(Plan(study, plan.workspace).source.pools(study.data_options).train)


def costs(plan: Plan, reuse: Path | None = None) -> Iterator[Cost]:
    study, sizes, shape = plan.study, plan.study.sizes, shape_of(plan.study.model)
    remaining, length = Remaining(plan, reuse), plan.source.traits.example_tokens
    pool = plan.source.train_size or _training_rows(plan)
    train = min(pool, sizes.train or pool)
    weights = shape.weight_bytes(study.precision) if shape else None

    def state(*homes: Workspace | None) -> State:
        if None in homes:
            return "to do"
        return "done" if all(home == plan.workspace for home in homes) else "reused"

    def questions(task: str) -> int:
        spec = spec_of(task)
        own_test_pool = pool * 2 // 7  # a file is divided into 70% for training and 20% for the test
        whole = _OOD_QUESTIONS.get(spec.questions) or spec.traits.test_questions or own_test_pool
        return min(whole, sizes.test or whole) // (2 if spec.questions in ("known", "unknown") or spec.is_toy else 1)

    def task_tokens(task: str) -> int:
        if task in plan.foreign_tasks:  # its size is not known until its data is downloaded
            return 0
        spec = spec_of(task)
        reasoning = study.decoding.cot_tokens // 2 if spec.style in ("cot", "clean_first") else 0
        return questions(task) * (spec.traits.example_tokens + reasoning)

    def scoring_costs(scorings: list[Scoring]) -> Iterator[Cost]:
        for checkpoint, group in groupby(scorings, key=lambda scoring: scoring.checkpoint):
            own = list(group)
            name = checkpoint if checkpoint == UNTUNED else f"{own[0].arm}, seed {own[0].seed}, {checkpoint}"
            stage = f"score {name} ({len(own)} task{'s' * (len(own) > 1)})"
            tokens = sum(task_tokens(scoring.task) for scoring in own)
            yield Cost(stage, state(*map(remaining.scored_in, own)), tokens, weights, 0)

    probed = min(train, 3 * sizes.arm) if sizes.arm else train
    if plan.scope.train == "demonstrations":
        probed = min(train, 1000)
    asked = (probed + questions(f"{plan.source.family}_id")) * study.probe.sets
    yield Cost("split", state(remaining.done_in(attrgetter("split"))), asked * length, weights, 0)
    for stage_of in map(attrgetter, ("toy_pools", "analyses", "rephrasings", "similarity")):
        if stage := stage_of(plan):
            count = {"perturbed": min(train, 6000), "analyses": 900}.get(stage.name) or 3 * questions("eq_id")
            yield Cost(stage.name, state(remaining.done_in(stage_of)), count * length, weights, 0)
    for name, seed in plan.runs:
        arm = study.arms[name]
        usual = 2000 if arm.facts in ("clean", "perturbed") else train // 3
        facts = int(train * arm.fraction) if arm.facts in ("all", "file") else min(sizes.arm or usual, train // 2)
        facts = round(facts * (1 - arm.unknown_share)) if arm.drop_unknown else facts
        memory = disk = None
        if shape:
            memory = memory_bytes(
                shape, arm.training, study.resources, precision=study.precision, example_tokens=length
            )
            disk = disk_bytes(shape, arm.training, study.precision).kept if study.evaluation.keep_checkpoints else 0
        if arm.teach:  # at most
            facts = round(facts * (1 + arm.teach.rewordings) * (1 + arm.teach.anchors + arm.teach.abstentions))
        steps = arm.training.steps
        tokens = length * (steps * min(arm.training.batch_size, facts) if steps else facts * arm.training.epochs)
        yield Cost(f"train {name}, seed {seed}", state(remaining.trained_in(name, seed)), tokens, memory, disk)
        yield from scoring_costs(plan.scorings(name, seed))
    yield from scoring_costs(plan.scorings(UNTUNED))
