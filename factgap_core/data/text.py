"""A user's text file that is small enough to hold: a study file, corrections, or a page of a knowledge source."""

from pathlib import Path

from factgap_core.files.textfile import TextFile


def read_text(path: Path, encoding: str | None = None, *, has_option: bool = False) -> str:
    """`has_option` says whether --encoding reaches this file, so that a refusal may offer it."""
    return "".join(TextFile(path, str(path), encoding, has_option=has_option).blocks())
