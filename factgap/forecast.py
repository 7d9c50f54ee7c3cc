"""`--dry-run`: a study's stages with their rough cost. It needs no weights, no data and no access to a gated model."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from analysis.blocks import Table
from analysis.terminal import print_table
from factgap.grid import Grid
from factgap.plan import Plan
from factgap.stages import Ledger
from factgap_core.protocol import UNTUNED
from factgap_core.workspace import Scoring, Workspace
from lm_eval_tasks.catalogue import spec_of
from training.estimate import disk_bytes, memory_bytes, shape_of

# Tokens in a question with its answer, and questions in the test pool.
_TOKENS = {"eq": 20, "popqa": 20, "mmlu_qa": 130, "wikibios": 45, "custom": 20}
_QUESTIONS = {
    "eq": 2000,
    "popqa": 2858,
    "mmlu_qa": 1531,
    "wikibios": 500,
    "eq_ood": 3000,
    "pop_ood": 2858,
    "mmlu_ood": 2850,
}


@dataclass(frozen=True)
class Cost:
    stage: str
    done: bool
    tokens: int
    memory: int | None
    """Bytes on one device, in bfloat16 unless the study says float32. None if the model's shape is not known."""
    disk: int | None


def show(grid: Grid, cell: int | None) -> None:
    everything = []
    for number, (folder, study) in grid.chosen(cell).items():
        own = list(costs(Plan(study, Workspace(folder))))
        everything += own
        rows = [
            [
                one.stage,
                "done" if one.done else "to do",
                f"{one.tokens / 1e6:,.2f} M",
                *map(_size, (one.memory, one.disk)),
            ]
            for one in own
        ]
        title = f"Cell {number}: {study.model} on {study.data}, in {folder}"
        print_table(Table("stages", title, ["stage", "state", "tokens", "memory", "disk"], rows, labels=2))
    left = [cost for cost in everything if not cost.done]
    tokens, disk = sum(cost.tokens for cost in left), sum(cost.disk or 0 for cost in left)
    print(
        f"To do: {len(left)} of {len(everything)} stages, about {tokens / 1e6:,.1f} M tokens "
        f"and {_size(disk) or '0 GB'} of checkpoints."
    )
    print("Memory is for a single device. FSDP divides training's among several.")
    if left and grid.reuse:
        print(f"Stages that a study in {grid.reuse} has finished are counted here, but will be taken over.")


def _size(count: int | None) -> str:
    return "?" if count is None else f"{count / 1e9:,.1f} GB" if count else ""


def costs(plan: Plan) -> Iterator[Cost]:
    study, sizes, ledger, shape = plan.study, plan.study.sizes, Ledger(plan.workspace.root), shape_of(plan.study.model)
    length = _TOKENS[plan.source.family]
    pool = plan.source.train_size or len(plan.source.pools(study.data_options).train)
    train = min(pool, sizes.train or pool)
    weights = shape.parameters * (4 if study.precision == "float32" else 2) if shape else None

    def questions(task: str) -> int:
        spec = spec_of(task)
        whole = _QUESTIONS.get(spec.questions) or _QUESTIONS.get(spec.family) or pool * 2 // 7
        return min(whole, sizes.test or whole) // (2 if spec.questions in ("known", "unknown") or spec.is_toy else 1)

    def scoring_costs(scorings: list[Scoring]) -> Iterator[Cost]:
        for checkpoint, group in groupby(scorings, key=lambda scoring: scoring.checkpoint):
            own = list(group)
            specs = [spec_of(scoring.task) for scoring in own]
            reasoning = [study.decoding.cot_tokens // 2 * (spec.style in ("cot", "clean_first")) for spec in specs]
            tokens = sum(
                questions(s.task) * (_TOKENS[p.family] + r) for s, p, r in zip(own, specs, reasoning, strict=True)
            )
            name = checkpoint if checkpoint == UNTUNED else f"{own[0].arm}, seed {own[0].seed}, {checkpoint}"
            done = all(ledger.is_settled(plan.scoring(scoring)) for scoring in own)
            yield Cost(f"score {name} ({len(own)} task{'s' * (len(own) > 1)})", done, tokens, weights, 0)

    probed = min(train, 3 * sizes.arm) if sizes.arm else train
    if plan.scope.train == "demonstrations":
        probed = min(train, 1000)
    asked = (probed + questions(f"{plan.source.family}_id")) * study.probe.sets
    yield Cost("split", ledger.is_settled(plan.split), asked * length, weights, 0)
    for stage in filter(None, (plan.toy_pools, plan.analyses, plan.rephrasings, plan.similarity)):
        count = {"perturbed": min(train, 6000), "analyses": 900}.get(stage.name) or 3 * questions("eq_id")
        yield Cost(stage.name, ledger.is_settled(stage), count * length, weights, 0)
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
            disk = disk_bytes(shape, arm.training).kept if study.evaluation.keep_checkpoints else 0
        done = ledger.is_settled(plan.training(name, seed))
        yield Cost(f"train {name}, seed {seed}", done, facts * length * arm.training.epochs, memory, disk)
        yield from scoring_costs(plan.scorings(name, seed))
    yield from scoring_costs(plan.scorings(UNTUNED))
