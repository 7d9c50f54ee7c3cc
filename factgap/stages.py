"""A stage, and the ledger that says whether it is done. A stage is stale when any of its inputs has changed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from factgap_core.ownership import RECORD_FOLDER, Owned
from factgap_core.progress import log
from factgap_core.storage import Record, differences, duplicate, file_digest, read_json, write_json

_HOW_A_SERVER_IS_CALLED = (".concurrency", ".retries", ".key_variable", ".timeout")
"""These settings of a server change none of its replies."""


@dataclass(frozen=True)
class Stage:
    name: str
    inputs: Callable[[], dict[str, Any]]
    """The settings and files' digests that decide the result. Asked for only once earlier stages have run."""
    outputs: tuple[Path, ...]
    after: tuple["Stage", ...] = field(default=(), repr=False)
    editable: bool = False
    """Users may have changed the outputs, so they are kept when the stage runs again."""
    has_own_record: bool = False
    """The one output is a folder that keeps its own record of factgap's files, as a training run does."""
    derived: tuple[Path, ...] = ()
    """What other commands make from the outputs. It is deleted with them."""
    unrecorded: Callable[[Path], dict[str, Any]] = lambda workspace: {}
    """The inputs that release 0.1 did not record, as far as its workspace shows what they were."""
    older_methods: Mapping[str, str] = field(default_factory=dict)
    """Inputs that name a method's version, each with what to say of a result from before it was recorded."""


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
        entry = self.entry(stage)
        if entry is None or not entry.finished or not all(output.exists() for output in stage.outputs):
            return False
        return set(self._changes(stage, entry)) <= set(ignored)

    def is_settled(self, stage: Stage) -> bool:
        """Whether it is done, and no earlier stage has yet to change its inputs."""
        return all(map(self.is_settled, stage.after)) and self.is_done(stage)

    def is_needed(self, stage: Stage) -> bool:
        """False if it is done here, or was done elsewhere and has now been taken over."""
        if self.is_done(stage):
            for key in self.by_older_methods(stage):
                log.warning("%s To do it again, delete %s.", stage.older_methods[key], self._file(stage))
            return False
        return not any(self._take_over(stage, Ledger(other)) for other in self.others)

    def check_outputs(self, stage: Stage) -> None:
        """Refuse a stage that would replace a file of the user's."""
        self._owned(stage).check(*stage.outputs)

    @contextmanager
    def running(self, stage: Stage) -> Iterator[None]:
        """What an unfinished run left is kept if the inputs are the same, so that the stage can go on from it."""
        inputs, earlier = to_jsonable_python(stage.inputs()), self.entry(stage)
        changes = self._changes(stage, earlier) if earlier else []
        self.check_outputs(stage)
        if changes:
            log.info("Redoing %s, since its %s changed.", stage.name, ", ".join(changes))
        if earlier is None or earlier.finished or changes:
            if earlier:  # it must not stand as finished, nor as a run to go on from, while its outputs are deleted
                write_json(self._file(stage), Entry(inputs={}, finished=False))
            self._clear(stage)
            write_json(self._file(stage), Entry(inputs=inputs, finished=False))
        yield
        write_json(self._file(stage), Entry(inputs=inputs, finished=True))

    def copy(self, stage: Stage, sources: Sequence[Path]) -> None:
        """Finish a stage with another's outputs."""
        copies = dict(zip(sources, stage.outputs, strict=True))
        if stage.has_own_record:  # a training run's summary says that it is whole, so it comes last
            parts = sorted(sources[0].iterdir(), key=lambda part: part.name == "summary.json")
            copies = {part: stage.outputs[0] / part.name for part in parts if part.name != RECORD_FOLDER}
        with self.running(stage):
            for source, output in copies.items():
                with self._owned(stage).replacing(output) as scratch:
                    duplicate(source, scratch)

    def _clear(self, stage: Stage) -> None:
        if stage.editable:
            self._owned(stage).claim(*stage.outputs)
        elif stage.has_own_record:
            self._owned(stage).remove_all()
        else:
            self._owned(stage).remove(*stage.outputs, *stage.derived)

    def _changes(self, stage: Stage, entry: Entry) -> list[str]:
        now, then = to_jsonable_python(stage.inputs()), entry.inputs
        if now.keys() - then.keys() and then:
            kept = {key: now[key] for key in stage.older_methods if key in now and entry.finished}
            then = kept | to_jsonable_python(stage.unrecorded(self.root)) | then
        return [key for key in differences(then, now) if not key.endswith(_HOW_A_SERVER_IS_CALLED)]

    def by_older_methods(self, stage: Stage) -> list[str]:
        """The methods that have changed since the stage ran, in a way that matters to it."""
        entry = self.entry(stage)
        keys = [key for key in stage.older_methods if entry and key not in entry.inputs and key in stage.inputs()]
        return [key for key in keys if key not in stage.unrecorded(self.root)]

    def _take_over(self, stage: Stage, other: "Ledger") -> bool:
        sources = [other.root / output.relative_to(self.root) for output in stage.outputs]
        edited = stage.editable and any(output.exists() for output in stage.outputs)
        entry = other.entry(stage)
        if edited or entry is None or not entry.finished or not all(source.exists() for source in sources):
            return False
        if other._changes(stage, entry) or other.by_older_methods(stage):
            return False
        log.info("Taking %s from %s.", stage.name, other.root)
        self.copy(stage, sources)
        return True

    def _owned(self, stage: Stage) -> Owned:
        return Owned(stage.outputs[0] if stage.has_own_record else self.root)

    def _file(self, stage: Stage) -> Path:
        return self.root / "stages" / f"{stage.name}.json"


def as_today(inputs: dict[str, Any], key: str) -> dict[str, Any]:
    """For `Stage.unrecorded`: this input, if the stage has it, is taken to have been what it is now."""
    return {key: inputs[key]} if key in inputs else {}


def content(file: Path) -> str | None:
    """A digest of a file's bytes, or None if it is not there."""
    if not file.is_file():
        return None
    status = file.stat()
    return _content(file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _content(file: Path, *version: int) -> str:
    return file_digest(file)
