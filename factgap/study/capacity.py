"""What is left of a study, and whether it fits this machine's memory and disk by `training/estimate.py`.

It reads only models' shapes and the sizes of files. A study is refused only if it would not fit even with one example
at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import stat_result
from os.path import commonpath
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants

from factgap.study.plan import Plan
from factgap.study.schema import Study
from factgap.study.stages import Ledger, Stage
from factgap.training.disk import free_bytes, nearest_existing
from factgap.training.estimate import Devices, Shape, disk_bytes, shape_of
from factgap.training.folder import RunFolder
from factgap_core.engines.allocator import USABLE_SHARE
from factgap_core.engines.models.model_source import is_downloaded
from factgap_core.errors import FactgapError
from factgap_core.model_names import base_of_adapter_folder
from factgap_core.progress import log, size_in_words
from factgap_core.protocol import CHECKPOINTS
from factgap_core.workspace import Scoring, Workspace

StageOf = Callable[[Plan], Stage | None]
"""Picks one stage out of a plan, whichever workspace the plan is for."""


@dataclass(frozen=True)
class Remaining:
    """What a study has left to do, once its own finished stages and those that `reuse` will take over are counted out.

    The runner learns what it can take over only as it goes. This foresees it, and writes nothing: a stage will be taken
    over if another workspace has finished it, and every stage before it, as this study would. A stage whose inputs turn
    out the same after a different split is taken over too, but cannot be foreseen, and counts as still to do.
    """

    plan: Plan
    reuse: Path | None = None

    def done_in(self, stage_of: StageOf) -> Workspace | None:
        """The workspace that has the stage's result: this study's own, or else the one that it will come from."""
        own = stage_of(self.plan)
        if own is None or Ledger(self.plan.workspace.root).is_settled(own):
            return self.plan.workspace
        for other in self._others:
            if self._will_give(Ledger(other.workspace.root), own, stage_of(other) or own):
                return other.workspace
        return None

    def scored_in(self, scoring: Scoring) -> Workspace | None:
        return self.done_in(partial(Plan.scoring, scoring=scoring))

    def trained_in(self, arm: str, seed: int) -> Workspace | None:
        """None also for a finished run that must be repeated, since a checkpoint still to be scored was deleted."""
        home = self.done_in(partial(Plan.training, arm=arm, seed=seed))
        if home is None:
            return None
        folder = home.run_folder(arm, seed)
        kept = {weights.parent.name for weights in folder.glob("*/*.safetensors")}
        deleted = [scoring for scoring in self.plan.scorings(arm, seed) if scoring.checkpoint not in kept]
        return home if all(map(self.scored_in, deleted)) else None

    def _will_give(self, other: Ledger, own: Stage, theirs: Stage) -> bool:
        """`theirs` is the same stage as `own`, with its files in the other workspace."""
        if all(map(Ledger(self.plan.workspace.root).is_settled, own.after)):  # so its inputs are known already
            theirs = replace(theirs, inputs=own.inputs)
        elif not all(self._will_give(other, *pair) for pair in zip(own.after, theirs.after, strict=True)):
            return False
        return other.is_done(theirs) and not other.warnings_about(theirs)

    @cached_property
    def _others(self) -> list[Plan]:
        """This study's plan, as it would be in each workspace that may serve it."""
        others = map(Workspace, Ledger.reusing(self.plan.workspace.root, self.reuse).others)
        return [
            replace(self.plan, workspace=other)
            for other in others
            if other.split_file.exists() and other.split().family == self.plan.source.family
        ]


class PendingRun(NamedTuple):
    """A training run that is still to do."""

    arm: str
    folder: RunFolder
    replaced: int
    """Bytes of stale checkpoints in the folder, which are deleted first."""


@dataclass(frozen=True)
class Workload:
    """What is left of one cell."""

    study: Study
    shape: Shape
    example_tokens: int
    runs: tuple[PendingRun, ...]
    scores: bool
    """Whether anything is left to score."""
    copied: tuple[int, ...]
    """Bytes of each run that is taken over from another disk, where its weights cannot be linked."""
    download: int
    """Bytes of the model that will be downloaded onto the workspace's disk."""

    @classmethod
    def of(cls, remaining: Remaining) -> "Workload | None":
        """None if the model's shape is not known."""
        plan, root = remaining.plan, remaining.plan.workspace.root
        shape = shape_of(plan.study.model)
        if shape is None:
            return None
        runs, copied = [], []
        for arm, seed in plan.runs:
            home, folder = remaining.trained_in(arm, seed), plan.workspace.run_folder(arm, seed)
            if home is None:
                stale = sum(file.st_size // file.st_nlink for file in _weights(folder))
                runs.append(PendingRun(arm, RunFolder(folder), stale))
            elif not same_disk(home.root, root):
                copied.append(sum(file.st_size for file in _weights(home.run_folder(arm, seed))))
        scores = not all(map(remaining.scored_in, plan.design.scorings))
        download = 0
        if (runs or scores) and not _is_here(plan.study.model) and same_disk(Path(constants.HF_HUB_CACHE), root):
            download = shape.parameters * shape.stored_bytes
        return cls(plan.study, shape, plan.source.traits.example_tokens, tuple(runs), scores, tuple(copied), download)


class MemoryNeed(NamedTuple):
    """On each device."""

    least: int
    """With one example at a time, to which training falls back by itself."""
    usual: int
    """With the study's micro-batch."""
    work: str


def shortfall(cells: Sequence[Remaining]) -> FactgapError | None:
    """Why the study cannot run here, with the remedies. None if it can, as far as its models' shapes are known."""
    workloads = []
    for cell in cells:
        if not cell.plan.study.resources.check_fit:
            continue
        if workload := Workload.of(cell):
            workloads.append(workload)
        else:
            log.warning("The size of %s is not known, so its memory and disk are not checked.", cell.plan.study.model)
    if not workloads:
        return None
    root, devices = Path(commonpath([cell.plan.workspace.root for cell in cells])), Devices.here()
    causes: list[str] = []
    remedies: list[str] = []
    if too_large := [need for need in memory_needs(workloads, devices) if need.least > devices.usable]:
        causes.append(_lacks_memory(max(too_large, key=lambda need: need.usual), devices))
        remedies += _memory_remedies(workloads, devices)
    disk, free = disk_need(workloads, devices), free_bytes(root)
    if disk > free:
        downloads = ", with the models to download" if any(workload.download for workload in workloads) else ""
        causes.append(
            f"The checkpoints need up to {size_in_words(disk)}{downloads}, "
            f"and the disk of {root} has {size_in_words(free)} free."
        )
        remedies.append("more free disk, or an --out on a larger one")
        if any(workload.study.evaluation.keep_checkpoints for workload in workloads):
            remedies.append("--set evaluation.keep_checkpoints=false (deletes each checkpoint once it is scored)")
    if not causes:
        return None
    if any(one.study.arms[run.arm].training.lora is None for one in workloads for run in one.runs):
        remedies.append("--set training.lora.rank=16 (trains adapters, which is another experiment)")
    lines = [
        "Each of these helps, and --dry-run says whether a change is enough:",
        *(f"  - {remedy}" for remedy in (*remedies, "a smaller model")),
        "If you know the estimate to be too high, --set resources.check_fit=false skips this check.",
    ]
    return FactgapError("\n".join(["The study does not fit this machine.", *causes]), "\n".join(lines))


def _lacks_memory(need: MemoryNeed, devices: Devices) -> str:
    usual, least, memory = map(size_in_words, (need.usual, need.least, devices.memory))
    needs = f"{need.work} needs about {usual}"
    one_at_a_time = f" ({least} with one example at a time)" if least != usual else ""
    if not devices.gpus:
        return f"{needs}{one_at_a_time}. There is no GPU, and {memory} of main memory."
    nodes = f" on {devices.nodes} Slurm nodes" if devices.nodes > 1 else ""
    gpus = f"{devices.count} GPU{'s' * (devices.count > 1)} of {memory}{nodes}"
    return f"{needs} on each GPU{one_at_a_time}, and can count on {USABLE_SHARE:.0%} of {gpus}."


def _memory_remedies(workloads: Sequence[Workload], devices: Devices) -> Iterator[str]:
    """Those that the study does not use already, and that this machine allows."""
    yield "more GPUs, or larger ones" if devices.gpus else "a machine with GPUs, or with more memory"
    resources = [workload.study.resources for workload in workloads if workload.runs]
    if devices.gpus and devices.count > 1 and any(one.accelerate_config not in (None, "fsdp") for one in resources):
        yield "--set resources.accelerate_config=fsdp"
    if not all(one.gradient_checkpointing for one in resources):
        yield "--set resources.gradient_checkpointing=true"
    if devices.gpus and devices.bfloat16 and any(one.study.precision == "float32" for one in workloads):
        yield "--set precision=bfloat16 (changes the arithmetic)"


def memory_needs(workloads: Sequence[Workload], devices: Devices) -> Iterator[MemoryNeed]:
    for workload in workloads:
        study, shape = workload.study, workload.shape
        one_at_a_time = study.resources.model_copy(update={"micro_batch_size": 1})
        for training in dict.fromkeys(study.arms[run.arm].training for run in workload.runs):
            least, usual = (
                devices.training_bytes(shape, training, resources, study.precision, workload.example_tokens)
                for resources in (one_at_a_time, study.resources)
            )
            yield MemoryNeed(least, usual, f"Training {study.model}")
        if workload.scores:
            weights = devices.inference_bytes(shape, study.precision)
            yield MemoryNeed(weights, weights, f"Loading {study.model}")


def disk_need(workloads: Sequence[Workload], devices: Devices) -> int:
    """The most that the study adds to its disk at any moment, as its runs follow each other."""
    added, peak, downloaded = 0, 0, set()
    for workload in workloads:
        study, keeps = workload.study, workload.study.evaluation.keep_checkpoints
        precision = devices.precision(study.precision)
        if workload.download and study.model not in downloaded:
            added += workload.download
            downloaded.add(study.model)
        peak = max(peak, added)
        for size in workload.copied:
            peak = max(peak, added + size)
            added += size if keeps else 0
        for run in workload.runs:
            training = study.arms[run.arm].training
            added -= run.replaced
            peak = max(peak, added + run.folder.room_needed(workload.shape, training, precision))
            added += (disk_bytes(workload.shape, training, precision).kept if keeps else 0) - run.folder.held_bytes()
    return peak


def same_disk(one: Path, other: Path) -> bool:
    return nearest_existing(one).stat().st_dev == nearest_existing(other).stat().st_dev


def _weights(run_folder: Path) -> list[stat_result]:
    return [file.stat() for name in CHECKPOINTS for file in (run_folder / name).glob("*.safetensors")]


def _is_here(model: str) -> bool:
    """Whether it is a folder, or its weights are in the Hub's cache."""
    whole_model = base_of_adapter_folder(Path(model)) or model
    return Path(whole_model).is_dir() or is_downloaded(whole_model)
