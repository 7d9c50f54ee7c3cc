"""Whether a study fits this machine's memory and disk, and if it does not, which changes would make it fit.

A study is refused only if it would not fit even with one example at a time. A remedy is offered only if, with it, every
cell of the study fits at its full micro-batch, and on the disk.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import ceil
from os.path import commonpath
from pathlib import Path

from factgap.needs import MemoryNeed, Workload, disk_need, memory_needs
from factgap.remaining import Remaining
from factgap.study import Study
from factgap.training.devices import USABLE_SHARE, Devices
from factgap.training.disk import free_bytes
from factgap.training.settings import Lora
from factgap_core.errors import FactgapError
from factgap_core.progress import log

Settings = tuple[str, ...]
"""Assignments for `--set`."""

_FSDP = "resources.accelerate_config=fsdp"
_CHECKPOINTING = "resources.gradient_checkpointing=true"
_MICRO_BATCHES = {f"resources.micro_batch_size={size}": size for size in (8, 1)}
_BFLOAT16 = "precision=bfloat16"
_LORA = "training.lora.rank=16"
_DELETE_CHECKPOINTS = "evaluation.keep_checkpoints=false"
_PRICES = {
    _LORA: "trains adapters, which is another experiment",
    _BFLOAT16: "changes the arithmetic",
    _DELETE_CHECKPOINTS: "deletes each checkpoint once it is scored",
}
_COMMON_GPU = Devices(gpus=1, memory=80 * 10**9)
_GPU_COUNTS = (1, 2, 4, 8, 16, 32, 64)
_GPUS_OF_A_NODE = 8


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
    root = Path(commonpath([cell.plan.workspace.root for cell in cells]))
    return _Fit(workloads, Devices.here(), free_bytes(root)).fault(root)


@dataclass(frozen=True)
class _Fit:
    workloads: Sequence[Workload]
    devices: Devices
    free: int

    def fault(self, root: Path) -> FactgapError | None:
        too_large = [need for need in memory_needs(self.workloads, self.devices) if need.least > self.devices.usable]
        disk = disk_need(self.workloads)
        causes = [self._lacks_memory(max(too_large, key=lambda need: need.usual))] if too_large else []
        if disk > self.free:
            downloads = any(workload.download for workload in self.workloads)
            causes.append(
                f"The checkpoints need up to {_gb(disk)}{', with the models to download' if downloads else ''}, "
                f"and the disk of {root} has {_gb(self.free)} free."
            )
        if not causes:
            return None
        remedies = list(dict.fromkeys(self._memory_remedies() if too_large else self._disk_remedies()))
        lines = ["By the same estimate, each of these would fit:", *(f"  - {remedy}" for remedy in remedies)]
        if not remedies:
            lines = [f"No setting and no {max(_GPU_COUNTS)} GPUs would hold it. Choose a smaller model."]
        lines.append("If you know the estimate to be too high, --set resources.check_fit=false skips this check.")
        return FactgapError("\n".join(["The study does not fit this machine.", *causes]), "\n".join(lines))

    def _lacks_memory(self, need: MemoryNeed) -> str:
        least = f" ({_gb(need.least)} with one example at a time)" if _gb(need.least) != _gb(need.usual) else ""
        needs = f"{need.work} needs about {_gb(need.usual)}"
        if not self.devices.gpus:
            return f"{needs}{least}. There is no GPU, and {_gb(self.devices.memory)} of main memory."
        return f"{needs} on each GPU{least}, and can count on {USABLE_SHARE:.0%} of {_named(self.devices)}."

    def _memory_remedies(self) -> Iterator[str]:
        """The same experiment here, the same on more GPUs, and LoRA here."""
        settings = self._settings_that_fit(self.devices)
        if settings is not None:
            yield self._with_its_disk(settings)
        for devices in _larger(self.devices):
            settings = self._settings_that_fit(devices)
            if settings is not None:
                yield self._with_its_disk(settings, devices)
                break
        full_runs = any(w.study.arms[run.arm].training.lora is None for w in self.workloads for run in w.runs)
        settings = self._settings_that_fit(self.devices, _LORA)
        if settings is not None and full_runs:
            yield self._with_its_disk(settings)

    def _disk_remedies(self) -> Iterator[str]:
        yield _describe((), more_disk=disk_need(self.workloads) - self.free)
        if disk_need(self._changed((_DELETE_CHECKPOINTS,))) <= self.free:
            yield _describe((_DELETE_CHECKPOINTS,))
            return
        yield self._with_its_disk(())
        settings = self._settings_that_fit(self.devices, _LORA)
        if settings is not None and disk_need(self._changed((*settings, _DELETE_CHECKPOINTS))) <= self.free:
            yield self._with_its_disk(settings)

    def _settings_that_fit(self, devices: Devices, *given: str) -> Settings | None:
        """The fewest settings, besides those given, with which the memory is enough. Precision is changed last."""
        free_of_cost = [_FSDP, _CHECKPOINTING, *_MICRO_BATCHES]
        for precision in [(), (_BFLOAT16,)] if devices.gpus and devices.bfloat16 else [()]:
            for count in range(len(free_of_cost)):
                for chosen in combinations(free_of_cost, count):
                    settings = (*given, *precision, *chosen)
                    if all(need.usual <= devices.usable for need in memory_needs(self._changed(settings), devices)):
                        return settings
        return None

    def _with_its_disk(self, settings: Settings, devices: Devices | None = None) -> str:
        """A remedy in words, with whatever else it takes for the checkpoints to fit."""
        kept, deleted = (disk_need(self._changed(each)) for each in (settings, (*settings, _DELETE_CHECKPOINTS)))
        if kept > self.free and deleted < kept:
            settings = (*settings, _DELETE_CHECKPOINTS)
        return _describe(settings, devices, more_disk=min(kept, deleted) - self.free)

    def _changed(self, settings: Settings) -> list[Workload]:
        return [replace(workload, study=_with_settings(workload.study, settings)) for workload in self.workloads]


def _with_settings(study: Study, settings: Settings) -> Study:
    """The study as `--set` would make it."""
    resources: dict[str, object] = {}
    changes: dict[str, object] = {}
    for setting in settings:
        if setting == _FSDP:
            resources["accelerate_config"] = "fsdp"
        elif setting == _CHECKPOINTING:
            resources["gradient_checkpointing"] = True
        elif setting in _MICRO_BATCHES:
            resources["micro_batch_size"] = _MICRO_BATCHES[setting]
        elif setting == _BFLOAT16:
            changes["precision"] = "bfloat16"
        elif setting == _DELETE_CHECKPOINTS:
            changes["evaluation"] = study.evaluation.model_copy(update={"keep_checkpoints": False})
        elif setting == _LORA:
            changes["arms"] = {
                name: arm.model_copy(update={"training": arm.training.model_copy(update={"lora": Lora(rank=16)})})
                for name, arm in study.arms.items()
            }
    return study.model_copy(update=changes | {"resources": study.resources.model_copy(update=resources)})


def _larger(devices: Devices) -> Iterator[Devices]:
    """More GPUs of the kind that is here, and then of a common large kind."""
    choices = [(devices, count) for count in _GPU_COUNTS if devices.gpus and count > devices.count]
    for kind, count in [*choices, *((_COMMON_GPU, count) for count in _GPU_COUNTS)]:
        gpus = min(count, _GPUS_OF_A_NODE)
        yield replace(kind, gpus=gpus, nodes=count // gpus)


def _describe(settings: Settings, devices: Devices | None = None, more_disk: int = 0) -> str:
    parts = [_named(devices)] if devices else []
    if more_disk > 0:
        parts.append(f"{_gb(more_disk, up=True)} more free disk")
    if settings:
        prices = "; ".join(_PRICES[setting] for setting in settings if setting in _PRICES)
        parts.append(" ".join(f"--set {setting}" for setting in settings) + (f" ({prices})" if prices else ""))
    return ", and ".join(parts)


def _named(devices: Devices) -> str:
    nodes = f" on {devices.nodes} Slurm nodes" if devices.nodes > 1 else ""
    return f"{devices.count} GPU{'s' * (devices.count > 1)} of {_gb(devices.memory)}{nodes}"


def _gb(size: float, up: bool = False) -> str:
    digits = 0 if size >= 10e9 else 1
    rounded = ceil(size / 10 ** (9 - digits)) / 10**digits if up else size / 1e9
    return f"{rounded:,.{digits}f} GB"
