"""Progress and warnings. Both go to standard error, which leaves standard output to results."""

import logging
import sys

from tqdm import tqdm

log = logging.getLogger("factgap")


def log_to_standard_error() -> None:
    """For a process of factgap's own. A program that imports factgap sets up its logging itself."""
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)


def progress_bar(description: str, total: int, unit: str, *, done: int = 0, hidden: bool = False) -> tqdm:
    """A bar with the time left. It redraws seldom when it is written to a log file."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        disable=hidden,
        mininterval=interval,
        maxinterval=60,
        smoothing=0.05,
    )
