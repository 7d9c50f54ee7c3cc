"""What `factgap export` found. `--json` prints an `Exported`. It quotes the user's rows, so no export holds it."""

from pathlib import Path
from typing import Literal

from pydantic import computed_field

from factgap.analysis.checks.records import Fitness
from factgap_core.storage import Record

Target = Literal["transformers", "ollama", "gguf"]


class Compared(Record):
    """One question, with the replies of the source and of one exported file."""

    question: str
    source: str
    export: str
    source_is_right: bool
    export_is_right: bool
    fault: str | None = None
    """Why the export gave no reply, or a defect of form that the source's reply does not have."""

    @property
    def is_lost(self) -> bool:
        return self.source_is_right and not (self.export_is_right and self.fault is None)


class Trial(Record):
    """One precision, in one runtime."""

    runtime: str
    precision: str
    size: int
    """Of the weights, in bytes."""
    misread: tuple[str, ...] = ()
    """The trained prompts for which the runtime gives the model other tokens."""
    replies: tuple[Compared, ...]
    max_lost: float

    @computed_field  # type: ignore[prop-decorator]
    @property
    def known(self) -> int:
        """How many the source has right."""
        return sum(reply.source_is_right for reply in self.replies)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def lost(self) -> int:
        return sum(reply.is_lost for reply in self.replies)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not self.misread and self.lost / max(self.known, 1) <= self.max_lost


class Exported(Record):
    folder: Path
    to: Target
    is_gguf: bool
    """False if the weights are safetensors."""
    verdict: Fitness | None = None
    """That of a check of the source."""
    questions: Literal["taught", "general"] | None = None
    trials: tuple[Trial, ...] = ()
    warnings: tuple[str, ...] = ()
    commands: tuple[tuple[str, str], ...] = ()
    """What to run next, each after what it is for, if that needs saying."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool | None:
        """Null if nothing was tried, or the source had no answer right."""
        if not all(trial.passed for trial in self.trials):
            return False
        return any(trial.known for trial in self.trials) or None
