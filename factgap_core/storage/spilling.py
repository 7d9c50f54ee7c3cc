"""A list, a dictionary and a sort that move to temporary files as they grow, so that memory does not grow with a file.

Up to `FITS` items and about `_BYTES` they are plain Python objects. What is read back beyond that is a copy, so change
no item in place.
The files have no names, and so cannot outlive the process or be given to it by anyone else. `TMPDIR` places them.
"""

import heapq
import pickle
import sqlite3
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, pairwise
from operator import itemgetter
from tempfile import TemporaryFile
from typing import IO, Any, TypeVar, overload

from factgap_core.errors import FactgapError

T = TypeVar("T")
FITS = 4096
_BYTES = 8 << 20
_WEIGHED = 16
"""One item in so many is weighed, and stands for them."""
_BLOCK = 64
"""Items that are written, and read back, together."""
_RUN = 16384
"""Items that are sorted together, unless they are large. Merging holds a block of each run."""


class Spool(Sequence[T]):
    """A list that is only appended to. It is quick to read in order."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._file: IO[bytes] | None = None
        self._offsets = [0]
        """Where each block starts, and the last ends."""
        self._tail: list[T] = []
        self._bytes = 0
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        self._tail.append(item)
        self._bytes += 0 if self._file else _weight(item, len(self._tail))
        if len(self._tail) >= _BLOCK and (self._file or len(self._tail) > FITS or self._bytes > _BYTES):
            self._write_blocks()

    def __len__(self) -> int:
        return self._written + len(self._tail)

    def __iter__(self) -> Iterator[T]:
        return self.starting_at(0)

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> list[T]: ...

    def __getitem__(self, index: int | slice) -> T | list[T]:
        places = range(len(self))[index]
        if isinstance(places, int):
            return next(self.starting_at(places))
        if places.step != 1:
            return [self[place] for place in places]
        return list(islice(self.starting_at(places.start), len(places)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Spool) and list(self) == list(other)

    @property
    def _written(self) -> int:
        return _BLOCK * (len(self._offsets) - 1)

    def starting_at(self, start: int) -> Iterator[T]:
        if start >= self._written:
            return islice(self._tail, start - self._written, None)
        blocks = map(self._read, range(start // _BLOCK, len(self._offsets) - 1))
        return islice(chain(chain.from_iterable(blocks), self._tail), start % _BLOCK, None)

    def _read(self, block: int) -> list[T]:
        assert self._file
        self._file.seek(self._offsets[block])
        return pickle.loads(self._file.read(self._offsets[block + 1] - self._offsets[block]))

    def _write_blocks(self) -> None:
        if self._file is None:
            self._file = TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._file.seek(self._offsets[-1])
        while len(self._tail) >= _BLOCK:
            self._offsets.append(self._offsets[-1] + self._file.write(pickle.dumps(self._tail[:_BLOCK])))
            del self._tail[:_BLOCK]


class Shelf(Mapping[str, T]):
    """A dictionary from which nothing is deleted. Its keys keep the order in which they were first set."""

    def __init__(self, items: Iterable[tuple[str, T]] = ()) -> None:
        self._few: dict[str, T] = {}
        self._bytes = 0
        self._database: sqlite3.Connection | None = None
        self.update(items)

    def update(self, items: Iterable[tuple[str, T]]) -> None:
        for key, value in items:
            self[key] = value

    def __setitem__(self, key: str, value: T) -> None:
        if self._database:
            put = "INSERT INTO shelf VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
            self._run(put, key, pickle.dumps(value))
            return
        self._few[key] = value
        self._bytes += _weight(value, len(self._few))
        if len(self._few) > FITS or self._bytes > _BYTES:
            self._database = sqlite3.connect("")  # SQLite's name for a temporary file
            weakref.finalize(self, self._database.close)
            self._run("PRAGMA journal_mode = OFF")
            self._run("CREATE TABLE shelf (key TEXT UNIQUE, value BLOB)")
            few, self._few = self._few, {}
            self.update(few.items())

    def __getitem__(self, key: str) -> T:
        if not self._database:
            return self._few[key]
        for (value,) in self._run("SELECT value FROM shelf WHERE key = ?", key):
            return pickle.loads(value)
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        if not self._database:
            return key in self._few
        return self._run("SELECT 1 FROM shelf WHERE key = ?", key).fetchone() is not None

    def __iter__(self) -> Iterator[str]:
        if not self._database:
            return iter(self._few)
        return (key for (key,) in self._run("SELECT key FROM shelf ORDER BY rowid"))

    def __len__(self) -> int:
        return self._run("SELECT count(*) FROM shelf").fetchone()[0] if self._database else len(self._few)

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        assert self._database
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise FactgapError(
                f"A temporary file cannot be written: {error}.", "Free some space, or set TMPDIR to a larger disk."
            ) from error


def in_batches(items: Iterable[T], size: int = FITS) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def in_order(items: Iterable[T], key: Callable[[T], Any]) -> Iterator[T]:
    """As `sorted`: items with equal keys stay in their order."""
    spool, starts = Spool[tuple[Any, T]](), [0]
    for run in _runs((key(item), item) for item in items):
        for pair in sorted(run, key=itemgetter(0)):
            spool.append(pair)
        starts.append(len(spool))
    runs = [islice(spool.starting_at(start), end - start) for start, end in pairwise(starts)]
    return (item for _, item in heapq.merge(*runs, key=itemgetter(0)))


def _runs(items: Iterable[T]) -> Iterator[list[T]]:
    run: list[T] = []
    size = 0
    for item in items:
        run.append(item)
        size += _weight(item, len(run))
        if len(run) == _RUN or size > 2 * _BYTES:
            yield run
            run, size = [], 0
    yield run


def _weight(item: object, number: int) -> int:
    return 0 if number % _WEIGHED else _WEIGHED * len(pickle.dumps(item))


def smallest_of_each(items: Iterable[T], kind: Callable[[T], Hashable], key: Callable[[T], Any], most: int) -> list[T]:
    """Of each kind, the `most` items with the smallest keys. They come in the order of their keys."""
    kept: dict[Hashable, list[tuple[Any, T]]] = defaultdict(list)
    for item in items:
        own = kept[kind(item)]
        own.append((key(item), item))
        if len(own) > 2 * most:
            own[:] = heapq.nsmallest(most, own, itemgetter(0))
    smallest = (heapq.nsmallest(most, own, itemgetter(0)) for own in kept.values())
    return [item for _, item in heapq.merge(*smallest, key=itemgetter(0))]


def repeated(keys: Iterable[str]) -> set[str]:
    """Only these are held in memory."""
    return {key for key, following in pairwise(in_order(keys, str)) if key == following}
