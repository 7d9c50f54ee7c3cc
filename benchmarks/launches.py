"""What the host does for a GPU in one LoRA step, counted on a CPU: `python benchmarks/launches.py`.

The model has the 32 layers of Llama-3.1-8B and next to no width, which changes no count. An *operation* is a call of
torch's that is no view, and so about one kernel launch. A *wait* is a value that the host reads back.
A CPU's attention takes its examples in several calls where a GPU's takes one, so all examples here have one length.
A CPU also takes some twenty operations for each norm and its gradient, for which CUDA has fused kernels.
"""

import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import torch
from accelerate import Accelerator
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import LlamaConfig, LlamaForCausalLM

from factgap.training.batches import Example
from factgap.training.guard import Guarding
from factgap.training.learner import Learner
from factgap.training.settings import Job, Training
from factgap.tuning.recipe import RECIPE

RECIPES = {"all linear layers": {"batch_size": 16, "lora": {}}, "factgap train": RECIPE}
WAITS = ("_local_scalar_dense", "is_nonzero", "nonzero")


class Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: Counter[str] = Counter()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.overloadpacket.__name__
        self.calls[name] += not (function.is_view or name == "_unsafe_view")
        return function(*arguments, **options or {})


def counted(model: str, training: Training) -> dict[str, int]:
    draw = random.Random(0)
    examples = [Example(tuple(draw.choices(range(64), k=6)), tuple(draw.choices(range(64), k=2))) for _ in range(48)]
    job = Job(model=model, train=Path(), validation=Path(), out=Path(), training=training)
    learner, batch = Learner(job, "bfloat16", 8, Accelerator(mixed_precision="bf16", cpu=True)), examples[:16]
    if training.guard:
        learner.begin_guarding(Guarding.of(training.guard, examples[16:]))
        batch = learner.guarding.with_guard(batch[: training.batch_size], 1.0, 0, 0)
    learner.step(batch, 1e-4, 1.0)
    with Counting() as counting:
        learner.step(batch, 1e-4, 1.0)
    return {"operations": counting.calls.total(), "waits": sum(counting.calls[name] for name in WAITS)}


def main() -> None:
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        LlamaForCausalLM(LlamaConfig(vocab_size=64, num_hidden_layers=32, **shape)).save_pretrained(folder)
        print(json.dumps({name: counted(folder, Training(**recipe)) for name, recipe in RECIPES.items()}))


if __name__ == "__main__":
    main()
