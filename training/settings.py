"""What a training run is asked to do. Importing this does not import torch."""

from operator import not_
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from factgap_core.file_options import FileOptions
from factgap_core.protocol import Precision, Prompting
from factgap_core.storage import Record


class Lora(Record):
    """Low-rank adapters on every linear layer but the output."""

    rank: PositiveInt = 16
    """The adapters' rank."""
    alpha: PositiveFloat = 32
    """Their scale, times the rank."""
    whitened: bool = Field(False, exclude_if=not_)
    """Adapt only each feed-forward block's last layer, along what is unusual on the guard's prompts. Needs a guard."""


class Guard(Record):
    """A second loss: the KL divergence from the model as it was, on its own replies to other prompts."""

    weight: PositiveFloat = 5.0
    """Of that loss, or with `until_learned` its least."""
    replies: PositiveInt = 4
    """Whole replies in a step."""
    openings: NonNegativeInt = 10
    """Further prompts in a step, of whose replies only the first token is held."""
    penalty: NonNegativeFloat = 4000.0
    """On the size of whitened adapters: this, times the weight, over the number of examples."""
    drift: PositiveFloat = 0.01
    """With `until_learned`: the nats a token, on prompts that are held back, above which the weight is raised."""


class Training(Record):
    """Settings that decide the result. The defaults are the paper's for EntityQuestions (appendix B.1)."""

    epochs: PositiveInt = 20
    """Passes over the arm."""
    steps: PositiveInt | None = Field(None, exclude_if=not_)
    """Take so many steps instead of `epochs`, so that arms of different sizes train equally long."""
    batch_size: PositiveInt = 128
    """Examples in a step, over all devices."""
    learning_rate: PositiveFloat = 1e-5
    """AdamW's rate, or its peak."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's decay."""
    schedule: Literal["constant", "cosine"] = "constant"
    """How the rate changes after the warm-up."""
    warmup_steps: NonNegativeInt = 0
    """Steps over which the rate rises from zero."""
    early_stop: Literal["exact_match", "loss"] = "exact_match"
    """The validation figure that chooses the `early_stop` checkpoint. Where most answers are long, it is the loss."""
    target_loss: PositiveFloat | None = None
    """Stop before `epochs` once an epoch's loss is below this."""
    max_length: PositiveInt | None = None
    """Leave out and count each example of more tokens. By default, the limit is the model's context."""
    lora: Lora | None = None
    """Train adapters instead of every weight."""
    guard: Guard | None = Field(None, exclude_if=not_)
    """Hold the model to what it was. In a study, the arm needs `teach`, whose anchors are then the guard's."""
    until_learned: float | None = Field(None, gt=0, le=1, exclude_if=not_)
    """Wind down once this share of the validation answers is learned. `epochs` or `steps` is then the most."""
    round_steps: PositiveInt | None = Field(None, exclude_if=not_)
    """Validate after so many steps, and not after each epoch."""

    @model_validator(mode="after")
    def _has_what_it_needs(self) -> "Training":
        if self.lora and self.lora.whitened and not self.guard:
            raise ValueError("whitened adapters need a guard")
        return self

    def as_recorded(self, longest: int = 0) -> "Training":
        """No limit is recorded as one that leaves nothing out, so that it matches a run whose limit did the same."""
        return self.model_copy(update={"max_length": self.max_length or max(longest, 2048)})


class Resources(Record):
    """Settings that decide only how the work is done, and may change between a run and its resumption."""

    micro_batch_size: PositiveInt | None = None
    """Examples on a device at once. By default as many as fit."""
    gradient_checkpointing: bool = False
    """Spend time to save memory."""
    accelerate_config: str | None = None
    """`data_parallel`, `fsdp`, or an accelerate config file. By default, data parallel if the model fits each GPU."""
    save_minutes: NonNegativeFloat = 10
    """Time between saves of the state from which a killed run goes on. With 0, it is saved after every step."""
    trackers: tuple[Literal["tensorboard", "wandb"], ...] = ()
    """Where to log the loss and the validation figure, besides `metrics.jsonl`."""
    check_fit: bool = True
    """Refuse, before the probe, a study whose estimated memory or disk is more than the machine has."""


class Job(Record):
    """One fine-tuning run."""

    model: str
    train: Path
    """A file of facts."""
    validation: Path
    guard: Path | None = None
    """For `training.guard`: other prompts, with the model's own replies as their answers."""
    out: Path
    writes: Literal["checkpoints", "adapter"] = "checkpoints"
    """Two whole models, or the last state of LoRA as a peft adapter."""
    reading: FileOptions = FileOptions()
    """How both files are read."""
    seed: NonNegativeInt = 0
    precision: Precision = "auto"
    prompting: Prompting = Prompting()
    training: Training = Training()
    resources: Resources = Resources()
    workspace: Path | None = None
    """The workspace whose split the checkpoints carry."""
