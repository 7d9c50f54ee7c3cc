"""A user's text file that is small enough to hold: a study file, or a page of a knowledge source."""

from pathlib import Path

from factgap_core.data.files.textfile import TextFile


def read_text(path: Path, encoding: str | None = None) -> str:
    file = TextFile(path, str(path), encoding)
    file.show_how_it_reads()
    return "".join(file.blocks())
