"""The record of what factgap has written in a folder, so that it deletes or replaces nothing else.

A file is factgap's own if the record has its path and the digest of its present content. Any other file is the user's:
it is left where it is, and a write that needs its name is refused. A file that users are invited to edit is claimed
by its name alone.

Each change is recorded before it is made, so a kill at any moment leaves no file of ours unrecorded. Several processes
may share a record.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock
from pydantic import BaseModel, field_serializer

from factgap_core import storage
from factgap_core.errors import FactgapError

RECORD_FOLDER = ".factgap-record"
_SAMPLES, _SAMPLE_BYTES = 512, 4096


class _Record(BaseModel):
    """Paths are relative to the folder."""

    files: dict[str, list[str]] = {}
    """Each file's fingerprint. While it is being replaced, both the old one and the new."""
    claimed: set[str] = set()
    """Files and folders that are ours whatever they hold."""
    scratch: set[str] = set()
    """Folders in which a write is under way, or was killed."""

    @field_serializer("claimed", "scratch")
    def _in_order(self, names: set[str]) -> list[str]:
        """A set's own order depends on the process, and on how the set was built."""
        return sorted(names)


@dataclass(frozen=True)
class Owned:
    """factgap's own files in `folder`, at any depth. Each method takes paths that begin with `folder`."""

    folder: Path

    def check(self, *paths: Path) -> None:
        """Refuse, before any slow work, what `replacing` would refuse afterwards. It writes nothing."""
        record = self._read()
        for path in paths:
            files = [self.folder / name for name in self._recorded_under(record, path)] if path.is_dir() else [path]
            self._refuse_strangers(record, files)

    def files(self, path: Path) -> list[Path]:
        """Our files at or under `path`."""
        record = self._read()
        return [file for file in _files_under(path) if self._is_ours(record, file)]

    @contextmanager
    def replacing(self, path: Path) -> Iterator[Path]:
        """Yield a scratch path to make a file or a folder at. If the block succeeds, it replaces ours at `path`.

        The user's files in a folder stay in it.
        """
        self.check(path)
        holder = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
        with self._changing() as record:
            record.scratch.add(self._name(holder))
        try:
            holder.mkdir(parents=True)
            yield holder / path.name
            self._move_in(holder / path.name, path)
        finally:
            storage.remove(holder)
            with self._changing() as record:
                record.scratch.discard(self._name(holder))

    def write_text(self, path: Path, text: str) -> None:
        with self.replacing(path) as scratch:
            storage.write_text(scratch, text)

    def write_json(self, path: Path, value: Any) -> None:
        with self.replacing(path) as scratch:
            storage.write_json(scratch, value)

    def write_jsonl(self, path: Path, rows: Iterable[Any]) -> None:
        with self.replacing(path) as scratch:
            storage.write_jsonl(scratch, rows)

    def claim(self, *paths: Path) -> None:
        """Take names for good: for a file that users may edit, or a working folder that other code writes into."""
        with self._changing() as record:
            self._refuse_strangers(record, [file for path in paths for file in _files_under(path)])
            record.claimed.update(map(self._name, paths))

    def adopt(self, files: Iterable[Path], claimed: Iterable[Path]) -> None:
        """Record files that are there as ours, as they now stand, and claim others."""
        with self._changing() as record:
            record.files.update({self._name(file): [_fingerprint(file)] for file in files})
            record.claimed.update(map(self._name, claimed))

    def remove(self, *paths: Path) -> None:
        """Delete our files at or under each path, and the folders that this leaves empty. Others' files stay."""
        with self._changing() as record:
            for path in paths:
                self._remove(record, path)

    def remove_all(self) -> None:
        """Delete all that is ours, the record too."""
        if self.folder.is_dir():
            self.remove_leftovers()
            self.remove(self.folder)
            storage.remove(self.folder / RECORD_FOLDER)

    def remove_leftovers(self) -> None:
        """Delete what killed writes have left. The caller must be the only writer in the folder."""
        with self._changing() as record:
            for name in record.scratch:
                storage.remove(self.folder / name)
            record.scratch.clear()

    def begin(self) -> None:
        """Make the record, if there is none."""
        with self._changing():
            pass

    def _move_in(self, new: Path, path: Path) -> None:
        sources = {path / file.relative_to(new): file for file in _files_under(new)}
        fingerprints = {self._name(target): _fingerprint(source) for target, source in sources.items()}
        with self._changing() as record:
            self._refuse_strangers(record, [*sources] if path.is_dir() else [path])
            for name, fingerprint in fingerprints.items():
                record.files.setdefault(name, []).append(fingerprint)
            self._save(record)
            if path.is_dir():
                self._remove(record, path, still_recorded=fingerprints)
            if path.is_dir():  # the user has files in it
                for target, source in sources.items():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(source, target)
            else:
                new.replace(path)
            record.files.update({name: [fingerprint] for name, fingerprint in fingerprints.items()})

    def _remove(self, record: _Record, path: Path, still_recorded: Iterable[str] = ()) -> None:
        for name in record.claimed:
            if (self.folder / name).is_relative_to(path):
                storage.remove(self.folder / name)
        for file in _files_under(path):
            if self._is_ours(record, file):
                file.unlink()
        for name in self._recorded_under(record, path):
            for parent in (self.folder / name).parents:
                if parent.is_relative_to(path):
                    with suppress(OSError):  # it is gone, or not empty
                        parent.rmdir()
            if name not in still_recorded and not (self.folder / name).exists():
                del record.files[name]

    def _refuse_strangers(self, record: _Record, files: Iterable[Path]) -> None:
        for file in files:
            if os.path.lexists(file) and not self._is_ours(record, file):
                changed = self._name(file) in record.files
                why = "has been changed since factgap wrote it" if changed else "was not written by factgap"
                raise FactgapError(
                    f"{file} {why}, and this command would replace it.",
                    "Move, rename or delete it, or write to another folder. Then run the command again.",
                )

    def _is_ours(self, record: _Record, file: Path) -> bool:
        if any(file.is_relative_to(self.folder / name) for name in record.claimed):
            return True
        fingerprints = record.files.get(self._name(file))
        if fingerprints is None or not file.is_file():
            return False
        return _fingerprint(file) in fingerprints

    def _recorded_under(self, record: _Record, path: Path) -> list[str]:
        prefix = "" if path == self.folder else f"{self._name(path)}/"
        return [name for name in record.files if f"{name}/".startswith(prefix)]

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    @property
    def record_file(self) -> Path:
        return self.folder / RECORD_FOLDER / "files.json"

    def _read(self) -> _Record:
        return storage.read_json(self.record_file, _Record) if self.record_file.exists() else _Record()

    def _save(self, record: _Record) -> None:
        storage.write_json(self.record_file, record)

    @contextmanager
    def _changing(self) -> Iterator[_Record]:
        self.record_file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.record_file.with_name("files.lock")):
            record = self._read()
            yield record
            self._save(record)


def _files_under(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if not file.is_dir())
    return [path] if os.path.lexists(path) else []


def _fingerprint(file: Path) -> str:
    """Weights are too large to read at every check, and keep their size when trained, so samples of them count."""
    if file.suffix != ".safetensors":
        return storage.file_digest(file)
    size, sampled = file.stat().st_size, hashlib.sha256()
    with file.open("rb") as weights:
        for start in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
            weights.seek(start)
            sampled.update(weights.read(_SAMPLE_BYTES))
    return f"{size} bytes, {sampled.hexdigest()[:16]}"
