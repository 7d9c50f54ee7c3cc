"""A user's text file, as text."""

from pathlib import Path

import charset_normalizer

from factgap_core.errors import FactgapError


def read_text(path: Path) -> str:
    if not path.is_file():
        raise FactgapError(f"There is no file {path}.", "Check the path.")
    return str(_decoded(path.read_bytes(), str(path)))


def encoding_of(data: bytes, name: str) -> str:
    return _decoded(data, name).encoding


def _decoded(data: bytes, name: str) -> charset_normalizer.CharsetMatch:
    match = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None:
        raise FactgapError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252.", "Save it as UTF-8.")
    return match
