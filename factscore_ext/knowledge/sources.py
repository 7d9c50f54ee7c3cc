"""From what a user types to a knowledge source."""

from pathlib import Path

from factgap_core.errors import FactgapError
from factscore_ext.cache import Cache
from factscore_ext.knowledge.database import Database
from factscore_ext.knowledge.pages import Knowledge
from factscore_ext.knowledge.texts import PageFile, PageFolder
from factscore_ext.knowledge.wikipedia import ENGLISH, Wikipedia
from factscore_ext.settings import WIKIPEDIA


def open_knowledge(source: str, cache: Cache, encoding: str | None = None) -> Knowledge:
    if source == WIKIPEDIA or source.startswith(("http://", "https://")):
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
