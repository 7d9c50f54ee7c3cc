"""A text file, perhaps gzipped, that is read line by line and written again in its own encoding."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from factgap_core.data.files.limits import ROW_CHARACTERS, check_expansion, too_long
from factgap_core.data.text import encoding_of
from factgap_core.errors import FactgapError
from factgap_core.progress import log

_MARKS = {codecs.BOM_UTF8: "utf_8", codecs.BOM_UTF16_LE: "utf_16_le", codecs.BOM_UTF16_BE: "utf_16_be"}


class TextFile:
    """Holds the bytes, which take a fraction of the room of the rows parsed from them."""

    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self._zipped = name.lower().endswith(".gz")
        self._data = _unzipped(path) if self._zipped else path.read_bytes()
        encoding = encoding_of(self._data, name)
        # Python's utf_16 would write the mark in this machine's byte order, and not the file's.
        self._mark = next((mark for mark in _MARKS if self._data.startswith(mark)), b"")
        self._encoding = _MARKS.get(self._mark, encoding)
        if not self._encoding.startswith(encoding):
            raise FactgapError(f"{name} begins as Unicode text, but does not go on so.", "Save it again as UTF-8.")
        if encoding == "cp1252" and not self._data.isascii():  # as is UTF-8 with a single damaged character
            log.info("%s is not UTF-8, so it is read as Windows-1252.", name)

    def open(self) -> io.TextIOWrapper:
        data = io.BytesIO(self._data)
        data.seek(len(self._mark))
        return io.TextIOWrapper(data, self._encoding, newline="")

    def lines(self) -> Iterator[str]:
        file, number = self.open(), 0
        while line := file.readline(ROW_CHARACTERS + 1):
            number += 1
            if len(line) > ROW_CHARACTERS:
                raise too_long(f"{self.name}, line {number}")
            yield line

    def write(self, path: Path, pieces: Iterable[str]) -> None:
        with path.open("wb") as file:
            # With no name or date in it, the same rows make the same bytes.
            stream = gzip.GzipFile("", "wb", 6, file, mtime=0) if self._zipped else file
            stream.write(self._mark)
            # Only an edited JSON row can hold what the encoding cannot, and there \u0100 is the way to write it.
            with io.TextIOWrapper(stream, self._encoding, "factgap_json", newline="") as text:
                text.writelines(pieces)


def ended(line: str, like: str) -> str:
    """A file's last line may lack its line break."""
    return line if line[-1] in "\r\n" else line + (like[len(like.rstrip("\r\n")) :] or "\n")


def _escaped(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error("factgap_json", _escaped)


def _unzipped(path: Path) -> bytes:
    data = io.BytesIO()
    try:
        with path.open("rb") as packed, gzip.open(packed) as file:
            while chunk := file.read(1 << 22):
                data.write(chunk)
                check_expansion(str(path), packed.tell(), data.tell())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FactgapError(
            f"{path} cannot be unpacked: {error}.", "Copy it again, or take .gz off its name if it is plain text."
        ) from None
    return data.getvalue()
