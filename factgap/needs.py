"""The memory and the disk that what is left of a study needs, by the estimates of `training/estimate.py`.

It reads only models' shapes and the sizes of files. `capacity.py` sets the figures against a machine.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import stat_result
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants

from factgap.remaining import Remaining
from factgap.study import Study
from factgap.training.devices import Devices
from factgap.training.disk import nearest_existing
from factgap.training.estimate import Shape, disk_bytes, shape_of
from factgap.training.folder import RunFolder
from factgap_core.engines.model_source import is_downloaded
from factgap_core.model_names import base_of_adapter_folder
from factgap_core.protocol import CHECKPOINTS


class PendingRun(NamedTuple):
    """A training run that is still to do."""

    arm: str
    folder: RunFolder
    replaced: int
    """Bytes of stale checkpoints in the folder, which are deleted first."""


@dataclass(frozen=True)
class Workload:
    """What is left of one cell. Remedies are tried out on copies of it that have another `study`."""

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


def disk_need(workloads: Sequence[Workload]) -> int:
    """The most that the study adds to its disk at any moment, as its runs follow each other."""
    added, peak, downloaded = 0, 0, set()
    for workload in workloads:
        study, keeps = workload.study, workload.study.evaluation.keep_checkpoints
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
            peak = max(peak, added + run.folder.room_needed(workload.shape, training))
            added += (disk_bytes(workload.shape, training).kept if keeps else 0) - run.folder.held_bytes()
    return peak


def same_disk(one: Path, other: Path) -> bool:
    return nearest_existing(one).stat().st_dev == nearest_existing(other).stat().st_dev


def _weights(run_folder: Path) -> list[stat_result]:
    return [file.stat() for name in CHECKPOINTS for file in (run_folder / name).glob("*.safetensors")]


def _is_here(model: str) -> bool:
    """Whether it is a folder, or its weights are in the Hub's cache."""
    whole_model = base_of_adapter_folder(Path(model)) or model
    return Path(whole_model).is_dir() or is_downloaded(whole_model)
