"""Data sets of the `datasets` library: in memory, saved to a folder, or on the Hub. None of them can run code."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import datasets

from factgap_core.data.files.arrow import Arrow
from factgap_core.data.files.objects import Dicts
from factgap_core.data.files.table import Chosen, Fault, Fields, Table, choose_split
from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions


class InMemory(Arrow):
    """Of a DatasetDict, one split is read, and it comes back as a DatasetDict of that one."""

    def __init__(self, data: Any, options: FileOptions, name: str) -> None:
        self._split = choose_split(list(data), options.split, name) if isinstance(data, dict) else None
        self._dataset = data[self._split] if self._split else data
        if not isinstance(self._dataset, datasets.Dataset):
            raise FactgapError(f"{name} is a stream, which cannot be read twice.", "Load it without `streaming`.")
        super().__init__(self._dataset.with_format("arrow")[:], options.columns, name)

    def select(self, chosen: Chosen) -> Any:
        table, info = self.chosen(chosen), self._dataset.info.copy()
        info.splits = None
        if not table.schema.equals(self._table.schema):
            info.features = None
        # Left to itself, it would make a fingerprint by hashing a copy of every row.
        dataset = datasets.Dataset(table, info, self._dataset.split, fingerprint=uuid4().hex[:16])
        return datasets.DatasetDict({self._split: dataset}) if self._split else dataset


class Saved(InMemory):
    suffix = ""

    def __init__(self, folder: Path, options: FileOptions) -> None:
        with _reading(f"{folder} cannot be read as a saved data set", "Save it again with `save_to_disk`."):
            saved = datasets.load_from_disk(str(folder))
        super().__init__(saved, options, str(folder))

    def write(self, path: Path, chosen: Chosen) -> None:
        # With no rows it would write no shard, and `load_from_disk` could not open the folder.
        shards = None if chosen else {self._split: 1} if self._split else 1
        with _without_bars():
            self.select(chosen).save_to_disk(str(path), num_shards=shards)


def repository(name: str, options: FileOptions, open_file: Callable[[Path, str], Table]) -> Table:
    """A data set on the Hub, or a folder laid out like one. `open_file` takes a file and the name that it goes by."""
    local = Path(name).is_dir()
    cause = f"{name} cannot be read as a data set" if local else f"{name} is no file, and the Hub does not give it"
    remedy = "Name one of its files." if local else "Check the name and the network. A private one needs HF_TOKEN."
    with _reading(cause, remedy):
        # A bare name such as `pandas` would be taken for the library's own loader of that name.
        builder = datasets.load_dataset_builder(str(Path(name).resolve()) if local else name, options.subset)
        kind = type(builder).__module__.rpartition(".")[2]
        if kind not in ("csv", "json", "text", "parquet", "arrow", "cache"):
            raise FactgapError(f"{name} is stored as {kind}.", "Save its rows as Parquet, JSON Lines or CSV.")
        split = choose_split([str(s) for s in builder.config.data_files or builder.info.splits], options.split, name)
        if kind in ("parquet", "arrow", "cache"):
            builder.download_and_prepare()
            return Arrow(builder.as_dataset(split).with_format("arrow")[:], options.columns, name)
        # The library's own readers of text would make 7 of 007, and nothing of NA.
        names = list(builder.config.data_files[split])
        paths = datasets.DownloadManager().download(names)
    tables = [(Path(own).name, open_file(Path(path), own)) for path, own in zip(paths, names, strict=True)]
    return tables[0][1] if len(tables) == 1 else Shards(tables)


class Shards(Dicts):
    """Several text files as one table, which is written as JSON Lines."""

    def __init__(self, tables: list[tuple[str, Table]]) -> None:
        self._tables = tables

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        rows = ((name, table, *row) for name, table in self._tables for row in table.rows())
        for number, (name, table, line, fields) in enumerate(rows, 1):
            if isinstance(fields, Fault):
                fields = Fault(f"({name}, {table.unit} {line}) {fields.cause}", fields.remedy)
            yield number, fields


@contextmanager
def _reading(cause: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except FactgapError:
        raise
    except (
        Exception
    ) as error:  # the library passes on those of the network, of Arrow and of its own, with no common base
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        reason = " ".join(
            str(error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else error).split()
        )
        reason = reason.partition("Example of usage")[0].rstrip(". ")
        if "Config" in reason.partition(" ")[0]:
            remedy = "Choose one with --subset."
        raise FactgapError(f"{cause}: {reason[:600]}.", remedy) from None


@contextmanager
def _without_bars() -> Iterator[None]:
    were_off = datasets.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        if not were_off:
            datasets.enable_progress_bars()
