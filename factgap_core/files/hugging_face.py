"""Data sets of the `datasets` library: in memory, saved to a folder, or on the Hub. None of them can run code."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import datasets
import pyarrow as pa

from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions
from factgap_core.files.arrow import Arrow, batches_of
from factgap_core.files.table import Chosen, choose_split


class InMemory(Arrow):
    """Of a DatasetDict, one split is read, and it comes back as a DatasetDict of that one."""

    def __init__(self, data: Any, options: FileOptions, name: str) -> None:
        self._split = choose_split(list(data), options.split, name) if isinstance(data, dict) else None
        self._dataset = data[self._split] if self._split else data
        if not isinstance(self._dataset, datasets.Dataset):
            raise FactgapError(f"{name} is a stream, which cannot be read twice.", "Load it without `streaming`.")
        table = self._dataset.with_format("arrow")[:]
        super().__init__(table.schema, batches_of(table), options.columns, name)

    def select(self, chosen: Chosen) -> Any:
        schema, batches = self.chosen(chosen)
        table, info = pa.Table.from_batches(batches, schema), self._dataset.info.copy()
        info.splits = None
        if not table.schema.equals(self._schema):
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


class Repository:
    """A data set on the Hub, or a folder laid out like one. The library says which files make up each split."""

    def __init__(self, name: str, options: FileOptions) -> None:
        self._name, self._options = name, options
        card = Path(name) / "README.md"
        self.has_a_card_of_splits = card.is_file() and b"data_files:" in card.read_bytes()
        if Path(name).is_dir():
            self._failure = f"{name} cannot be read as a data set", "Name its files, or give a glob."
            # A bare name such as `pandas` would be taken for the library's own loader of that name.
            name = str(Path(name).resolve())
        else:
            remedy = "Check the name and the network. A private one needs HF_TOKEN."
            self._failure = f"{name} is no file, and the Hub does not give it", remedy
        with _reading(*self._failure):
            self._builder = datasets.load_dataset_builder(name, options.subset)
            files = self._builder.config.data_files or dict.fromkeys(self._builder.info.splits, ())
        self.splits = {str(split): list(own) for split, own in files.items()}
        kind = type(self._builder).__module__.rpartition(".")[2]
        if kind not in ("csv", "json", "text", "parquet", "arrow", "cache"):
            raise FactgapError(f"{self._name} is stored as {kind}.", "Save its rows as Parquet, JSON Lines or CSV.")
        self.is_typed = kind in ("parquet", "arrow", "cache")

    def chosen_split(self) -> str:
        return choose_split(list(self.splits), self._options.split, self._name)

    def typed_table(self, split: str) -> Arrow:
        with _reading(*self._failure):
            self._builder.download_and_prepare()
            table = self._builder.as_dataset(split).with_format("arrow")[:]  # mapped from the disk, and not loaded
        return Arrow(table.schema, batches_of(table), self._options.columns, self._name)

    def text_files(self, split: str) -> list[tuple[Path, str]]:
        """Each file's path and name. The library's own readers of text would make 7 of 007, and nothing of NA."""
        with _reading(*self._failure):
            paths = datasets.DownloadManager().download(self.splits[split])
        return list(zip(map(Path, paths), self.splits[split], strict=True))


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
