"""Progress and warnings, and the sizes and times in them. They go to standard error, and leave the other to results."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import humanize
from tqdm import tqdm

from factgap_core.inert import printable


def _without_controls(record: logging.LogRecord) -> bool:
    """A message may quote a model, a server or a file."""
    record.msg, record.args = printable(record.getMessage()), ()
    return True


log = logging.getLogger("factgap")
log.addFilter(_without_controls)
_bars_are_hidden = ContextVar("bars are hidden", default=False)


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
        disable=hidden or _bars_are_hidden.get(),
        mininterval=interval,
        maxinterval=60,
        smoothing=0.05,
    )


@contextmanager
def without_bars() -> Iterator[None]:
    token = _bars_are_hidden.set(True)
    try:
        yield
    finally:
        _bars_are_hidden.reset(token)


def size_in_words(size: float) -> str:
    """Of bytes, to three digits: "16.1 GB"."""
    return humanize.naturalsize(size, format="%.3g")


def time_in_words(seconds: float) -> str:
    return "less than a minute" if seconds < 60 else f"about {humanize.naturaldelta(seconds)}"
