"""Work that is done once: each result is stored as it arrives, under a hash of everything that decides it.

A workspace keeps its replies and findings in one such store, and FActScore its facts and verdicts in another folder.
"""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import diskcache

from factgap_core.errors import FactgapError
from factgap_core.progress import progress_bar
from factgap_core.storage import to_json

VERSION = 1
"""Part of every key. Raise it when a stored value changes its form or its meaning."""

K = TypeVar("K", bound=Hashable)


class _TextOnly(diskcache.Disk):
    """A workspace may come from someone else, so nothing in its store is ever unpickled."""

    def fetch(self, mode: int, filename: str, value: Any, read: bool) -> Any:
        return None if mode == diskcache.core.MODE_PICKLE else super().fetch(mode, filename, value, read)


class Store:
    """JSON values on disk, safe to share between processes. The folder is made when the first value is put in."""

    remedy = "Check its permissions, or delete it: it holds only work that can be done again."

    def __init__(self, folder: Path | str, others: Sequence[Path] = ()) -> None:
        """A value that this store lacks is also looked for in the stores in the folders `others`."""
        self.folder = Path(folder)
        self.others = [Store(other) for other in others]
        self._values: diskcache.Cache | None = None

    def open(self) -> diskcache.Cache:
        if self._values is None:
            try:
                self._values = diskcache.Cache(str(self.folder), disk=_TextOnly, eviction_policy="none")
            except (OSError, sqlite3.Error) as error:
                raise FactgapError(f"The cache in {self.folder} cannot be opened: {error}.", self.remedy) from error
        return self._values

    @property
    def _exists(self) -> bool:
        return (self.folder / diskcache.core.DBNAME).exists()

    @property
    def begun(self) -> float | None:
        """When it got its first value."""
        if not self._exists:
            return None
        self.open()  # which explains a damaged one
        with closing(sqlite3.connect(self.folder / diskcache.core.DBNAME)) as database:
            return database.execute("SELECT MIN(store_time) FROM Cache").fetchone()[0]

    def get(self, context: Sequence[Any], items: Iterable[K]) -> dict[K, Any]:
        """The values of those items that are stored. `context` holds whatever else the values depend on."""
        found: dict[K, Any] = {}
        wanted = list(dict.fromkeys(items))
        if self._exists:
            values, key_of = self.open(), _keys_in(context)
            texts = ((item, values.get(key_of(item))) for item in wanted)
            found = {item: json.loads(text) for item, text in texts if text is not None}
        for other in self.others:
            theirs = other.get(context, (item for item in wanted if item not in found))
            self.put_all(context, theirs)
            found |= theirs
        return found

    def put(self, context: Sequence[Any], item: Hashable, value: Any) -> None:
        self.put_all(context, {item: value})

    def put_all(self, context: Sequence[Any], values: Mapping[K, Any]) -> None:
        """In one transaction, which costs several times what a value does."""
        if not values:
            return
        key_of = _keys_in(context)
        try:
            with (stored := self.open()).transact(retry=True):
                for item, value in values.items():
                    stored[key_of(item)] = json.dumps(value)
        except sqlite3.Error as error:
            raise FactgapError(
                f"The cache in {self.folder} cannot be written: {error}.",
                "If the disk is full, free some space. Then run the command again: finished work is kept.",
            ) from error

    def through(
        self,
        context: Sequence[Any],
        items: Iterable[K],
        compute: Callable[[list[K]], Iterable[tuple[K, Any]]],
        description: str | None = None,
    ) -> dict[K, Any]:
        """Each distinct item's value.

        `compute` is called only if some are not stored, and yields those with their values, in any order.
        An item that it leaves out is absent from the result, and is tried again next time.
        """
        distinct = list(dict.fromkeys(items))
        values = self.get(context, distinct)
        wanted = [item for item in distinct if item not in values]
        if wanted:
            with progress_bar(description or "", len(wanted), "text", hidden=not description) as bar:
                for item, value in compute(wanted):
                    self.put(context, item, value)
                    values[item] = value
                    bar.update()
        return values


def _keys_in(context: Sequence[Any]) -> Callable[[Hashable], str]:
    """A key is the hash of a JSON list: the context's own JSON, and the item."""
    start = f"[{json.dumps(to_json([VERSION, context]))}, "
    return lambda item: hashlib.sha256(f"{start}{json.dumps(item)}]".encode()).hexdigest()
