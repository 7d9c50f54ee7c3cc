"""The devices at hand, and how much of each one's memory a model would take. torch is imported only to ask for them."""

import os
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from factgap.training.estimate import RUNTIME_BYTES, Shape, memory_bytes
from factgap.training.settings import Resources, Training
from factgap_core.errors import FactgapError

USABLE_SHARE = 0.9
"""Of a GPU's memory. The rest goes to the driver, and to gaps between allocations."""
_DATA_PARALLEL_SHARE = 0.85


@dataclass(frozen=True)
class Devices:
    gpus: int
    """On each node. With none, the CPU is the device."""
    memory: int
    """Bytes of the smallest GPU, or of main memory and swap."""
    bfloat16: bool = True
    nodes: int = 1

    @classmethod
    def here(cls) -> "Devices":
        import torch

        from factgap_core.engines.private_apis import cpu_has_fast_bfloat16

        nodes = int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
        if not torch.cuda.is_available():
            memory = psutil.virtual_memory().total + psutil.swap_memory().total
            return cls(0, memory, cpu_has_fast_bfloat16(), nodes)
        gpus = torch.cuda.device_count()
        memory = min(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(gpus))
        return cls(gpus, int(memory), torch.cuda.is_bf16_supported(including_emulation=False), nodes)

    @property
    def count(self) -> int:
        return self.nodes * max(self.gpus, 1)

    @property
    def usable(self) -> float:
        return self.memory * (USABLE_SHARE if self.gpus else 1)

    def precision(self, setting: str) -> str:
        """What `resolve_dtype` would choose on these devices, which need not be this machine's."""
        if setting not in ("auto", "fastest"):
            return setting
        return "bfloat16" if self.bfloat16 and (self.gpus or setting == "fastest") else "float32"

    def inference_bytes(self, shape: Shape, precision: str) -> int:
        """The least on each device, for the probe and the scoring, which can spread a model over one node's GPUs."""
        weights = shape.parameters * (4 if self.precision(precision) == "float32" else 2)
        return weights // self.gpus + RUNTIME_BYTES if self.gpus else weights

    def training_bytes(
        self, shape: Shape, training: Training, resources: Resources, precision: str, example_tokens: int
    ) -> int:
        """The peak on each device, with the run laid out as `launch.py` would start it."""

        def peak(processes: int, sharded: bool) -> int:
            how = {"sharded": sharded, "precision": self.precision(precision), "example_tokens": example_tokens}
            return memory_bytes(shape, training, resources, processes, **how)  # type: ignore[arg-type]

        named = resources.accelerate_config
        if not self.gpus:
            return peak(self.count, sharded=False) - RUNTIME_BYTES
        if named is None:
            whole = peak(self.count, sharded=False)
            return whole if self.count == 1 or suits_data_parallel(whole, self.memory) else peak(self.count, True)
        if named in ("data_parallel", "fsdp"):
            return peak(self.count, sharded=named == "fsdp" and self.count > 1)
        config = read_accelerate_config(named)
        processes = self.count if self.nodes > 1 else max(int(config.get("num_processes") or self.count), 1)
        if (config.get("fsdp_config") or {}).get("fsdp_offload_params"):  # the weights then lie in main memory
            return RUNTIME_BYTES
        return peak(processes, sharded=config.get("distributed_type") == "FSDP")


def suits_data_parallel(needed: int, memory: int) -> bool:
    """Whether each GPU can hold the whole model with room to spare. Otherwise it is sharded."""
    return needed < _DATA_PARALLEL_SHARE * memory


def read_accelerate_config(file: str) -> dict:
    try:
        config = yaml.safe_load(Path(file).read_bytes())
    except (OSError, yaml.YAMLError):
        config = None
    if not isinstance(config, dict):
        raise FactgapError(
            f"The accelerate config {file} is not a file of settings.",
            "Name one written by `accelerate config`, or one of ours: data_parallel, fsdp.",
        )
    return config
