"""A user's own pages: JSON Lines of `title` and `text`, or a folder with a text file for each topic."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from factgap_core.data.text import read_text
from factscore_ext.knowledge.pages import Missing, Page, page_of, title_key
from factscore_ext.rows import read_rows


class PageFile:
    """Rows that share a title are parts of one page."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.name = str(path)
        self._path = path
        self._encoding = encoding

    def pages(self, topics: Sequence[str]) -> dict[str, Page | Missing]:
        parts: dict[str, list[str]] = {title_key(topic): [] for topic in topics}
        for row in read_rows(self._path, self._encoding):
            title, text = title_key(row.text("title")), row.texts("text")
            if title in parts:
                parts[title] += text or [""]
        return {topic: _joined(topic, parts[title_key(topic)]) for topic in topics}


class PageFolder:
    """`Ada Lovelace.txt` or `Ada_Lovelace.md`. What a file name cannot hold is percent-encoded: `AC%2FDC`."""

    def __init__(self, folder: Path, encoding: str | None = None) -> None:
        self.name = str(folder)
        self._folder = folder
        self._encoding = encoding

    def pages(self, topics: Sequence[str]) -> dict[str, Page | Missing]:
        files = defaultdict(list)  # topics are looked up in a listing, so none is ever used as a path
        for path in sorted(self._folder.rglob("*")):
            if path.suffix.lower() in (".txt", ".md") and path.is_file():
                files[title_key(unquote(path.stem))].append(path)
        return {
            topic: _joined(topic, [read_text(path, self._encoding) for path in files[title_key(topic)]])
            for topic in topics
        }


def _joined(topic: str, parts: list[str]) -> Page | Missing:
    return page_of(title_key(topic), "\n".join(parts)) if parts else Missing()
