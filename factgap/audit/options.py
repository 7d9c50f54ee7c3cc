"""What the user asks of `factgap split` besides a model and some rows, checked before any slow work."""

from dataclasses import dataclass
from pathlib import Path

from factgap.audit.where import ColumnValue
from factgap_core.errors import FactgapError


@dataclass(frozen=True)
class SplitOptions:
    """All of these are for a file of the user's own. `factgap.split` says what each does."""

    sample: int | None = None
    cap_unknown: float = 0
    abstain: bool = False
    keep_where: tuple[ColumnValue, ...] = ()
    skip_where: tuple[ColumnValue, ...] = ()
    group_by: str | None = None
    corrections: str | Path | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.cap_unknown <= 1:
            raise FactgapError(f"--cap-unknown {self.cap_unknown:g} is not a share.", "Write 10% as 0.1.")
        if self.sample is not None and self.sample < 1:
            raise FactgapError(f"A sample cannot have {self.sample} rows.", "Try --sample 100.")
        if self.sample and (self.cap_unknown or self.abstain):
            raise FactgapError("A sample gives no file to train on.", "Leave out --sample, to label every row.")
