"""Training steps against TRL's `SFTTrainer`: `python benchmarks/train.py --json`.

Both take the same AdamW steps on the same batches of EntityQuestions, from the same weights. TRL gets token ids that
are ready, no clipping, no checkpointing, the fused optimiser, and the fastest of some layouts: padded or padding-free,
and on a CPU in several micro-batches, which fit its caches better. The first step of each side is a warm-up,
and the ratio's interval is over the others.
"""

import tempfile
import time
from itertools import pairwise
from pathlib import Path

import torch
from accelerate import Accelerator
from datasets import Dataset
from measuring import Work, measured, options, show, speed_up
from transformers import PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from factgap.training.batches import Example, Examples
from factgap.training.learner import Learner
from factgap.training.settings import Job, Training
from factgap_core.data import entity_questions
from factgap_core.engines.allocator import release_memory
from factgap_core.engines.models.loading import best_device, load_model, load_tokenizer, resolve_dtype
from factgap_core.engines.models.tokens import Tokens
from factgap_core.protocol import DataOptions, Prompting

RATE = Training().learning_rate


class Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_begin(self, *_: object, **__: object) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_: object, **__: object) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())


def by_trl(name: str, dtype: torch.dtype, batches: list[list[Example]], padding_free: bool, parts: int) -> dict:
    rows = [
        {"input_ids": [*one.prompt, *one.answer], "labels": [-100] * len(one.prompt) + list(one.answer)}
        for batch in batches
        for one in batch
    ]
    model, stopwatch = load_model(name, "float32"), Stopwatch()
    with tempfile.TemporaryDirectory() as folder, measured(model) as work:
        config = SFTConfig(
            folder,
            padding_free=padding_free,
            per_device_train_batch_size=len(batches[0]) // parts,
            gradient_accumulation_steps=parts,
            train_sampling_strategy="sequential",
            num_train_epochs=1,
            learning_rate=RATE,
            lr_scheduler_type="constant",
            optim="adamw_torch_fused",
            max_grad_norm=0,
            gradient_checkpointing=False,
            bf16=dtype == torch.bfloat16,
            use_cpu=model.device.type == "cpu",
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = SFTTrainer(model, config, None, Dataset.from_list(rows), processing_class=load_tokenizer(name))
        trainer.add_callback(stopwatch)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    losses = [round(row["loss"], 4) for row in trainer.state.log_history if "loss" in row]
    seconds = [round(end - start, 2) for start, end in pairwise([stopwatch.start, *stopwatch.ends])]
    return {"seconds": seconds, "tokens": work.tokens, "losses": losses}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=Training().batch_size)
    arguments = parser.parse_args()
    dtype, training = resolve_dtype(arguments.precision, best_device()), Training(batch_size=arguments.batch_size)
    facts = entity_questions.pools(DataOptions()).train[: (arguments.steps + 1) * training.batch_size]
    examples = Examples.encode(facts, Tokens(load_tokenizer(arguments.model), False), Prompting(), training.max_length)
    batches = examples.batches(training.batch_size, seed=0, epoch=0)

    mixed = "bf16" if dtype == torch.bfloat16 else "no"
    job = Job(model=arguments.model, train=Path(), validation=Path(), out=Path(), training=training)
    longest = max(len(example.inputs) for example in examples.kept)
    accelerator = Accelerator(mixed_precision=mixed, cpu=best_device().type == "cpu")
    learner = Learner(job, str(dtype).removeprefix("torch."), longest, accelerator)
    with measured(learner.model) as warm_up:
        sums = [learner.step(batches[0], RATE)]
    ours, ends = Work(), [0.0]
    for batch in batches[1:]:
        with measured(learner.model, ours):
            sums.append(learner.step(batch, RATE))
        ends.append(ours.seconds)
    losses = [round(loss / sum(len(e.answer) for e in batch), 4) for loss, batch in zip(sums, batches, strict=True)]
    learner = accelerator.free_memory()
    release_memory()

    on_gpu = best_device().type == "cuda"  # where the first step is mostly start-up, so a trial takes two
    layouts = [(False, 1), (True, 1)] if on_gpu else [(False, 4), (True, 4), (True, 8)]
    tried = {one: by_trl(arguments.model, dtype, batches[: 1 + on_gpu], *one)["seconds"][-1] for one in layouts}
    theirs = by_trl(arguments.model, dtype, batches, *min(tried, key=tried.__getitem__))
    steps = zip(theirs["seconds"][1:], pairwise(ends), strict=True)
    result = speed_up([seconds / (end - start) for seconds, (start, end) in steps]) | {
        "factgap": {"seconds": round(ours.seconds, 2), "tokens": warm_up.tokens + ours.tokens, "losses": losses},
        "trl": theirs,
        "trial_seconds_by_padding_free_and_parts": {str(layout): seconds for layout, seconds in tried.items()},
    }
    show(arguments, result, ours, dtype, best_device(), products=3)


if __name__ == "__main__":
    main()
