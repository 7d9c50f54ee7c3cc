"""A user's text file, perhaps gzipped, that is read as a stream and written again in its own encoding.

Beautiful Soup names the encoding. It is shown the file's first line that is not ASCII, since a file may be larger
than memory. A later line that does not fit that encoding stops the reading, by its number.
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

from bs4.dammit import EncodingDetector, UnicodeDammit

from factgap_core.data.files.limits import ROW_CHARACTERS, check_expansion, too_long
from factgap_core.data.files.table import UnchangedFile
from factgap_core.errors import FactgapError
from factgap_core.progress import log

BYTE_ORDER_MARK = "\ufeff"
_BLOCK = 1 << 20
_NAME_THE_ENCODING = "name its encoding, as in --encoding cp1250, or save it as UTF-8."


class TextFile:
    def __init__(self, path: Path, name: str, encoding: str | None = None) -> None:
        """`name` is what the user calls the file. A byte-order mark wins over `encoding`, and so does valid UTF-8."""
        self.name, self._file = name, UnchangedFile(path, name)
        self._zipped = name.lower().endswith(".gz")
        if self._zipped:
            self._check_unpacking()
        with self._bytes() as data:
            _, marked = EncodingDetector.strip_byte_order_mark(data.read(4))
        self._marked = marked is not None
        self.encoding = marked or (self._unless_utf_8(encoding) if encoding else self._guess_encoding())

    def _unless_utf_8(self, named: str) -> str:
        """One --encoding serves all the files of a command or a study, among them those that factgap wrote."""
        try:
            with io.TextIOWrapper(self._bytes(), "utf-8") as text:
                blocks_beyond_ascii = sum(not block.isascii() for block in iter(partial(text.read, _BLOCK), ""))
        except UnicodeDecodeError:
            return named
        return "utf-8" if blocks_beyond_ascii else named

    def _guess_encoding(self) -> str:
        with io.TextIOWrapper(self._bytes(), "utf-8", "surrogateescape") as text:
            _, line = _first_line_beyond_ascii(text)
        sample = line.encode("utf-8", "surrogateescape")
        return UnicodeDammit(sample or b" ", user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"

    def show_how_it_reads(self) -> None:
        """Only a person can tell whether an encoding other than UTF-8 is the right one."""
        if codecs.lookup(self.encoding).name.startswith("utf-8"):
            return
        with self._text() as text:
            number, line = _first_line_beyond_ascii(text)
        if line:
            log.warning(
                "%s is read as %s, not UTF-8. Its line %d then reads: %s\nIf that is wrong, %s",
                *(self.name, self.encoding, number, _excerpt(line), _NAME_THE_ENCODING),
            )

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
            with io.TextIOWrapper(self._bytes(), self.encoding, "replace") as text:
                lines = enumerate(iter(partial(text.readline, ROW_CHARACTERS), ""), 1)
                number, line = next((found for found in lines if "\ufffd" in found[1]), (1, ""))
            raise FactgapError(
                f"{self.name} is read as {self.encoding.upper()}, but its line {number} is not: {_excerpt(line)}",
                f"Correct that line. If the whole file is in another encoding, {_NAME_THE_ENCODING}",
            ) from None
        except UnicodeError as error:  # UTF-16 without its byte-order mark
            raise FactgapError(f"{self.name}: {error}.", "Name the byte order too: --encoding utf-16-le.") from None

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


def _first_line_beyond_ascii(text: IO[str]) -> tuple[int, str]:
    lines = enumerate(iter(partial(text.readline, ROW_CHARACTERS), ""), 1)
    return next(((number, line) for number, line in lines if not line.isascii()), (0, ""))


def _excerpt(line: str) -> str:
    """The part of a line around its first character beyond ASCII, with nothing that a terminal would obey."""
    start = max(0, next((place for place, char in enumerate(line) if not char.isascii()), 0) - 60)
    return "".join(char if char.isprintable() else " " for char in line[start : start + 120]).strip()


def _json_escapes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error("factgap_json", _json_escapes)
