"""A stage, and the ledger that says whether it is done. A stage is stale when any of its inputs has changed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from factgap_core.progress import log
from factgap_core.storage import Record, differences, duplicate, file_digest, read_json, remove, replacing, write_json


@dataclass(frozen=True)
class Stage:
    name: str
    inputs: Callable[[], dict[str, Any]]
    """The settings and files' digests that decide the result. Asked for only once earlier stages have run."""
    outputs: tuple[Path, ...]
    after: tuple["Stage", ...] = field(default=(), repr=False)
    editable: bool = False
    """Users may have changed the outputs, so they are kept when the stage runs again."""


class Entry(Record):
    """`stages/<name>.json`."""

    inputs: dict[str, Any]
    finished: bool


@dataclass(frozen=True)
class Ledger:
    root: Path
    others: tuple[Path, ...] = ()
    """Workspaces whose finished stages may be taken over."""

    def entry(self, stage: Stage) -> Entry | None:
        return read_json(self._file(stage), Entry) if self._file(stage).exists() else None

    def is_done(self, stage: Stage, *ignored: str) -> bool:
        """Whether it finished on the inputs that it would be given now, apart from those `ignored`."""
        return self._matches(stage, self.entry(stage), *ignored) and all(output.exists() for output in stage.outputs)

    def is_settled(self, stage: Stage) -> bool:
        """Whether it is done, and no earlier stage has yet to change its inputs."""
        return all(map(self.is_settled, stage.after)) and self.is_done(stage)

    def is_needed(self, stage: Stage) -> bool:
        """False if it is done here, or was done elsewhere and has now been taken over."""
        return not (self.is_done(stage) or any(self._take_over(stage, Ledger(other)) for other in self.others))

    @contextmanager
    def running(self, stage: Stage) -> Iterator[None]:
        """What an unfinished run left is kept if the inputs are the same, so that the stage can go on from it."""
        inputs, earlier = to_jsonable_python(stage.inputs()), self.entry(stage)
        if earlier and earlier.inputs != inputs:
            log.info("Redoing %s, since its %s changed.", stage.name, ", ".join(differences(earlier.inputs, inputs)))
        if earlier != Entry(inputs=inputs, finished=False):
            remove(self._file(stage))
            for output in () if stage.editable else stage.outputs:
                remove(output)
            write_json(self._file(stage), Entry(inputs=inputs, finished=False))
        yield
        write_json(self._file(stage), Entry(inputs=inputs, finished=True))

    def copy(self, stage: Stage, sources: Sequence[Path]) -> None:
        """Finish a stage with another's outputs."""
        with self.running(stage):
            for source, output in zip(sources, stage.outputs, strict=True):
                with replacing(output) as scratch:
                    duplicate(source, scratch)

    def _matches(self, stage: Stage, entry: Entry | None, *ignored: str) -> bool:
        if entry is None or not entry.finished:
            return False
        return set(differences(entry.inputs, to_jsonable_python(stage.inputs()))) <= set(ignored)

    def _take_over(self, stage: Stage, other: "Ledger") -> bool:
        sources = [other.root / output.relative_to(self.root) for output in stage.outputs]
        edited = stage.editable and any(output.exists() for output in stage.outputs)
        if edited or not (self._matches(stage, other.entry(stage)) and all(source.exists() for source in sources)):
            return False
        log.info("Taking %s from %s.", stage.name, other.root)
        self.copy(stage, sources)
        return True

    def _file(self, stage: Stage) -> Path:
        return self.root / "stages" / f"{stage.name}.json"


def content(file: Path) -> str | None:
    """A digest of a file's bytes, or None if it is not there."""
    if not file.is_file():
        return None
    status = file.stat()
    return _content(file, status.st_ino, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=1024)
def _content(file: Path, *version: int) -> str:
    return file_digest(file)
