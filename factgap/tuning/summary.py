"""What `factgap train` did, as `train.json` holds it and as the terminal shows it."""

from collections.abc import Iterator
from pathlib import Path

from factgap.analysis.blocks import Line, Remark, Shown
from factgap.analysis.checks import display
from factgap.analysis.checks.records import Check, Fitness
from factgap_core.storage import Record


class Trained(Record):
    model: str
    data: str
    rows: int
    new: int
    """The distinct questions that the model did not answer."""
    skipped: int = 0
    """The turns that are no facts, or could not be judged."""
    adapter: Path | None = None
    """None if nothing was new."""
    prompt: str | None = None
    """For a model with no chat template: the one in which to ask the adapter."""
    wordings: int = 0
    guard_prompts: int = 0
    abstentions: int = 0
    steps: int = 0
    held_back_learned: float | None = None
    """The share of the wordings that were held back which it answers at the end, token for token."""
    drift: float | None = None
    """In nats a token, on the guard's prompts that were held back."""
    seconds: float = 0
    """Of the steps and their validation."""
    verdict: Fitness | None = None
    check: Check | None = None
    warnings: tuple[str, ...] = ()


def for_terminal(trained: Trained) -> Iterator[Shown]:
    yield from map(Remark, trained.warnings)
    if trained.check is None:
        yield Line(f"Nothing was trained: no fact of {trained.data} was found to be new to {trained.model}.", "bold")
        if trained.skipped:
            yield Line(
                f"Turns that are no facts, or could not be judged: {trained.skipped:,}. summary.html says why. "
                "To train on them all the same, use `training.finetune`."
            )
        return
    yield Line(
        f"{trained.adapter} was taught {trained.new:,} new facts in {trained.steps:,} steps, with "
        f"{trained.wordings:,} other wordings, under a guard of {trained.guard_prompts:,} prompts."
    )
    if trained.prompt:
        yield Line(f"The model has no chat template, so ask it in this prompt: {trained.prompt!r}")
    yield Line()
    yield from display.for_terminal(trained.check)
