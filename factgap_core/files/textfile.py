"""A user's text file, perhaps gzipped, that is read as a stream and written again in its own encoding.

No encoding is guessed. A file is UTF-8 unless its byte-order mark or the user names another, and a byte that does not
fit stops the reading, by the number of its line.
"""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from bs4.dammit import EncodingDetector

from factgap_core.errors import FactgapError
from factgap_core.files.limits import ROW_CHARACTERS, check_expansion, too_long
from factgap_core.files.table import UnchangedFile

BYTE_ORDER_MARK = "\ufeff"
_BLOCK = 1 << 20
_DAMAGE = "\udfff"
"""Stands for bytes that do not fit an encoding. Unlike U+FFFD, no file can hold it."""


class TextFile:
    def __init__(self, path: Path, name: str, encoding: str | None = None, *, has_option: bool = True) -> None:
        """`name` is what the user calls the file, and `has_option` says whether --encoding reaches it."""
        self.name, self._file = name, UnchangedFile(path, name)
        self._zipped = name.lower().endswith(".gz")
        if self._zipped:
            self._check_unpacking()
        with self._bytes() as data:
            _, marked = EncodingDetector.strip_byte_order_mark(data.read(4))
        self._marked = marked is not None
        self._may_be_named = has_option and not marked and not encoding
        self.encoding = marked or (encoding if encoding and not self._is_utf_8() else "utf-8")

    def _is_utf_8(self) -> bool:
        """One --encoding serves all the files of a command, and must not garble those in UTF-8, damaged or not."""
        beyond_ascii = damaged = 0
        with io.TextIOWrapper(self._bytes(), "utf-8", "factgap_damage") as text:
            for block in iter(partial(text.read, _BLOCK), ""):
                beyond_ascii += len(block) - len(block.encode("ascii", "ignore"))
                damaged += block.count(_DAMAGE)
        return beyond_ascii > 0 and damaged <= beyond_ascii / 2

    def lines(self) -> Iterator[str]:
        """Each with its own line break."""
        with self._text() as text:
            for number, line in enumerate(iter(partial(text.readline, ROW_CHARACTERS + 1), ""), 1):
                if len(line) > ROW_CHARACTERS:
                    raise too_long(f"{self.name}, line {number}")
                yield line

    def blocks(self, characters: int = _BLOCK) -> Iterator[str]:
        with self._text() as text:
            yield from iter(partial(text.read, characters), "")

    def write(self, path: Path, pieces: Iterable[str], errors: str = "strict", encoding: str | None = None) -> None:
        with path.open("wb") as file:
            # With no name or date in it, the same rows make the same bytes.
            stream = gzip.GzipFile("", "wb", 6, file, mtime=0) if self._zipped else file
            with io.TextIOWrapper(stream, encoding or self.encoding, errors, newline="") as text:
                text.write(BYTE_ORDER_MARK if self._marked and not encoding else "")
                text.writelines(pieces)

    def write_json(self, path: Path, pieces: Iterable[str]) -> None:
        """What the file's encoding cannot hold is written as JSON's escapes, which every reader undoes."""
        self.write(path, pieces, errors="factgap_json")

    def _bytes(self) -> Any:
        return gzip.open(self._file.path) if self._zipped else self._file.path.open("rb")

    @contextmanager
    def _text(self) -> Iterator[IO[str]]:
        try:
            with io.TextIOWrapper(self._bytes(), self.encoding, newline="") as text:
                text.read(1 if self._marked else 0)
                yield text
        except UnicodeDecodeError:
            raise self._refusal() from None
        except UnicodeError as error:  # UTF-16 without its byte-order mark
            raise FactgapError(f"{self.name}: {error}.", "Name the byte order too: --encoding utf-16-le.") from None

    def _refusal(self) -> FactgapError:
        number, piece = 1, ""
        with io.TextIOWrapper(self._bytes(), self.encoding, "factgap_damage") as text:
            for piece in iter(partial(text.readline, _BLOCK), ""):
                if _DAMAGE in piece:
                    break
                number += piece.endswith("\n")
        remedy = "Correct that line, or save the file as UTF-8."
        if self._may_be_named:
            remedy += " If all of it is in another encoding, name that, as in --encoding cp1252 for Western Windows."
        return FactgapError(
            f"{self.name} is read as {self.encoding.upper()}, but its line {number} is not: {_excerpt(piece)}", remedy
        )

    def _check_unpacking(self) -> None:
        packed, unpacked = self._file.path.stat().st_size, 0
        try:
            with self._bytes() as data:
                while block := data.read(_BLOCK):
                    unpacked += len(block)
                    check_expansion(self.name, min(packed, data.fileobj.tell()), unpacked)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise FactgapError(
                f"{self.name} cannot be unpacked: {error}.",
                "Copy it again, or take .gz off its name if it is plain text.",
            ) from None


def ended(line: str, like: str) -> str:
    """The line with a line break. A file's last line may lack one, and then gets that of `like`."""
    return line if line[-1] in "\r\n" else line + (like[len(like.rstrip("\r\n")) :] or "\n")


def _excerpt(line: str) -> str:
    """The part of a line around its first damage, with nothing that a terminal would obey."""
    start = max(0, line.find(_DAMAGE) - 60)
    shown = line[start : start + 120].replace(_DAMAGE, "\ufffd")
    return "".join(char if char.isprintable() else " " for char in shown).strip()


def _damage(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return _DAMAGE, error.end


def _json_escapes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error("factgap_damage", _damage)
codecs.register_error("factgap_json", _json_escapes)
