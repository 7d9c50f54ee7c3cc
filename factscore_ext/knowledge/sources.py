"""From what a user types to a knowledge source, and those sources that are files. None is ever written to.

The original FActScore's is SQLite, such as `enwiki-20230401.db`. A user's own pages are JSON Lines of `title` and
`text`, or a folder with a text file for each topic.
"""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from factgap_core.data.text import read_text
from factgap_core.errors import FactgapError
from factgap_core.urls import is_url
from factscore_ext.cache import Cache
from factscore_ext.knowledge.pages import Knowledge, Missing, Page, page_of, title_key
from factscore_ext.knowledge.wikipedia import ENGLISH, Wikipedia
from factscore_ext.rows import read_rows
from factscore_ext.settings import WIKIPEDIA

_SEPARATOR = "####SPECIAL####SEPARATOR####"


def open_knowledge(source: str, cache: Cache, encoding: str | None = None) -> Knowledge:
    if source == WIKIPEDIA or is_url(source):
        return Wikipedia(ENGLISH if source == WIKIPEDIA else source, cache)
    path = Path(source).expanduser()
    if path.is_dir():
        return PageFolder(path, encoding)
    if not path.is_file():
        raise FactgapError(
            f"The knowledge source {source} does not exist.",
            "Name a FActScore .db file, JSON Lines of `title` and `text`, a folder of text files, or `wikipedia`.",
        )
    return Database(path) if path.suffix.lower() in (".db", ".sqlite", ".sqlite3") else PageFile(path, encoding)


class Database:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path

    def pages(self, topics: Sequence[str]) -> dict[str, Page | Missing]:
        try:
            with closing(sqlite3.connect(f"{self._path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
                return {topic: _page(connection, topic) for topic in topics}
        except sqlite3.Error as error:
            raise FactgapError(
                f"{self._path} cannot be read as a FActScore database: {error}.",
                "It needs a table `documents(title, text)`. If it is a download, check that it is complete.",
            ) from error


def _page(connection: sqlite3.Connection, topic: str) -> Page | Missing:
    for title in (topic, title_key(topic)):
        if row := connection.execute("SELECT text FROM documents WHERE title = ?", (title,)).fetchone():
            stored = re.sub(r"</?s>", " ", row[0] or "").split(_SEPARATOR)
            passages = tuple(" ".join(passage.split()) for passage in stored if passage.strip())
            return Page(title, passages) if passages else Missing("the page is empty")
    return Missing()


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
            topic: _joined(
                topic, [read_text(path, self._encoding, has_option=True) for path in files[title_key(topic)]]
            )
            for topic in topics
        }


def _joined(topic: str, parts: list[str]) -> Page | Missing:
    return page_of(title_key(topic), "\n".join(parts)) if parts else Missing()
