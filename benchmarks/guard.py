"""A guarded step against the same loss in TRL's `SFTTrainer`: `python benchmarks/guard.py runs/harbour --json`.

The folder is the `--out` of `factgap train`, whose rows both sides take in the same batches. Both have adapters of one
rank on each `down_proj`. TRL gets token ids that are ready, in two passes of like length. It takes the model as it was
from a further pass with the adapter off. The first step of each side is a warm-up.
"""

import tempfile
from itertools import pairwise
from pathlib import Path

import torch
from accelerate import Accelerator
from datasets import Dataset
from measuring import Work, measured, options, show, speed_up
from peft import LoraConfig
from torch.nn.functional import cross_entropy, kl_div
from train import Stopwatch
from transformers import PrinterCallback
from trl import SFTConfig, SFTTrainer

import factgap
from factgap.training.batches import Example, Examples, pad
from factgap.training.guard import _GOOD_ENOUGH, Guarding
from factgap.training.learner import Learner
from factgap.training.settings import Job, Training
from factgap.tuning.recipe import RECIPE
from factgap_core.engines.models.loading import best_device, load_model, load_tokenizer, resolve_dtype
from factgap_core.engines.models.tokens import Tokens
from factgap_core.protocol import Prompting, Templates

TRAINING = Training(**RECIPE)


class Guarded(SFTTrainer):
    """Each row of its data is the number of a part of a step."""

    parts: list[list[Example]]
    taught_losses: list[float]

    def compute_loss(self, model, inputs, **_):
        examples, device = self.parts[int(inputs["input_ids"][0, 0])], model.device
        guarded = [one for one in examples if one.reference >= 0]

        def logits_of(some: list[Example]) -> torch.Tensor:
            layout = pad(some, device)
            return model(**layout.inputs, use_cache=False).logits.flatten(0, 1)[layout.answer_places].float()

        tokens = [(token, one.weight, one.reference >= 0) for one in examples for token in one.answer]
        targets, weights, is_guarded = (torch.tensor(column, device=device) for column in zip(*tokens, strict=True))
        logits = logits_of(examples)
        surprise = cross_entropy(logits[~is_guarded], targets[~is_guarded], reduction="none")
        self.taught_losses.append(float(surprise.detach().sum()))
        loss = (weights[~is_guarded] * (surprise - _GOOD_ENOUGH).relu()).sum()
        if guarded:
            with torch.no_grad(), self.model.disable_adapter():
                then = logits_of(guarded).log_softmax(-1)
            divergences = kl_div(logits[is_guarded].log_softmax(-1), then, reduction="none", log_target=True)
            loss = loss + (weights[is_guarded] * divergences.sum(-1)).sum()
        return loss


def by_trl(name: str, dtype: torch.dtype, batches: list[list[Example]]) -> tuple[list[float], float]:
    """The seconds of each step, and the first one's loss on the taught tokens."""
    stopwatch, lora = Stopwatch(), LoraConfig(r=TRAINING.lora.rank, target_modules=["down_proj"])
    parts = []
    for batch in batches:
        ordered = sorted(batch, key=lambda one: len(one.inputs))
        parts += [ordered[: -TRAINING.guard.replies], ordered[-TRAINING.guard.replies :]]
    with tempfile.TemporaryDirectory() as folder:
        config = SFTConfig(
            folder,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=2,
            train_sampling_strategy="sequential",
            num_train_epochs=1,
            learning_rate=TRAINING.learning_rate,
            loss_type="nll",
            gradient_checkpointing=False,
            bf16=dtype == torch.bfloat16,
            use_cpu=best_device().type == "cpu",
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
            logging_strategy="no",
            save_strategy="no",
            disable_tqdm=True,
        )
        rows = Dataset.from_list([{"input_ids": [number], "labels": [number]} for number in range(len(parts))])
        model = load_model(name, str(dtype).removeprefix("torch."))
        trainer = Guarded(model, config, None, rows, processing_class=load_tokenizer(name), peft_config=lora)
        trainer.parts, trainer.taught_losses = parts, []
        trainer.add_callback(stopwatch)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return [end - start for start, end in pairwise([stopwatch.start, *stopwatch.ends])], sum(trainer.taught_losses[:2])


def main() -> None:
    parser = options(__doc__, "HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=6)
    arguments = parser.parse_args()
    dtype, tokens = resolve_dtype(arguments.precision, best_device()), Tokens(load_tokenizer(arguments.model), True)
    prompting = Prompting(chat_template=True, templates=Templates(zero_shot="{question}"))
    taught, guard = (
        Examples.encode(factgap.load_facts(arguments.folder / "training" / name), tokens, prompting, None)
        for name in ("train.jsonl", "guard.jsonl")
    )
    guarding = Guarding.of(TRAINING.guard, guard.kept[:120])
    rows = taught.batches(TRAINING.batch_size, seed=0, epoch=0)[: arguments.steps + 1]
    batches = [guarding.with_guard(batch, TRAINING.guard.weight, 0, step) for step, batch in enumerate(rows)]

    job = Job(model=arguments.model, train=Path(), validation=Path(), guard=Path(), out=Path(), training=TRAINING)
    accelerator = Accelerator(
        mixed_precision="bf16" if dtype == torch.bfloat16 else "no", cpu=best_device().type == "cpu"
    )
    longest = max(len(example.inputs) for example in (*taught.kept, *guard.kept))
    learner = Learner(job, str(dtype).removeprefix("torch."), longest, accelerator)
    learner.begin_guarding(guarding)
    first_loss, ours, ends = learner.step(batches[0], TRAINING.learning_rate, 1.0), Work(), [0.0]
    for batch in batches[1:]:
        with measured(learner.model, ours):
            learner.step(batch, TRAINING.learning_rate, 1.0)
        ends.append(ours.seconds)

    seconds, their_loss = by_trl(arguments.model, dtype, batches)
    result = speed_up([own / (end - start) for own, (start, end) in zip(seconds[1:], pairwise(ends), strict=True)])
    result["seconds"] = {"factgap": round(ours.seconds, 2), "trl": round(sum(seconds[1:]), 2)}
    result["first_loss"] = {"factgap": round(first_loss, 2), "trl": round(their_loss, 2)}
    show(arguments, result, ours, dtype, best_device(), products=2)


if __name__ == "__main__":
    main()
