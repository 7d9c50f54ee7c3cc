"""A stage, and the ledger that says whether it is done. A stage is stale when any of its inputs has changed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from factgap_core import migrate
from factgap_core.engines.models.commits import has_other_weights, weights_of
from factgap_core.engines.server.witnesses import Witnesses
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.protocol import Endpoint
from factgap_core.storage import differences, duplicate, file_digest, write_json
from factgap_core.storage.ownership import RECORD_FOLDER, Owned
from factgap_core.workspace import Entry, Served, Workspace
from factscore_ext.cache import Cache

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
    models: Callable[[], Mapping[str, Endpoint | str]] = dict
    """Those that it asks, by their roles. `inputs` has their names, behind which the weights can change."""
    is_redone_on_doubt: bool = False
    """No training rests on it, so it need not be clear that a server has another model."""


@dataclass(frozen=True)
class Ledger:
    root: Path
    others: tuple[Path, ...] = ()
    """Workspaces whose finished stages may be taken over."""

    @classmethod
    def reusing(cls, root: Path, reuse: Path | None) -> "Ledger":
        """With every other workspace under the folder `reuse` that has been split."""
        markers = sorted(reuse.rglob("stages/split.json")) if reuse else []
        others = {marker.parents[1].resolve() for marker in markers} - {root.resolve()}
        return cls(root, tuple(sorted(others)))

    def entry(self, stage: Stage) -> Entry | None:
        return migrate.stage_entry(self.root, stage.name)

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
            for warning in self.warnings_about(stage):
                log.warning("%s To do it again, delete %s.", warning, self._file(stage))
            return False
        return not any(self._take_over(stage, Ledger(other)) for other in self.others)

    def test_servers(self, stages: Sequence[Stage]) -> None:
        """Finds out which finished stages are by a model that their server no longer has.

        A server that does not answer has no other model either. It is often stopped to make room for training.
        """
        for ledger in (self, *map(Ledger, self.others)):
            served = {
                (role, then.url, model)
                for stage in stages
                if (entry := ledger.entry(stage))
                for role, then in entry.served.items()
                if isinstance(model := stage.models().get(role), Endpoint)
            }
            for role, url, endpoint in served:
                witnesses = ledger._witnesses(role, url, endpoint.model)
                if witnesses.mark:
                    with suppress(FactgapError):
                        from factgap_core.engines.server.engine import asking  # slow to import

                        witnesses.test(asking(endpoint.model_copy(update={"retries": 0})))

    def check_outputs(self, stage: Stage) -> None:
        """Refuse a stage that would replace a file of the user's."""
        self._owned(stage).check(*stage.outputs)

    @contextmanager
    def running(self, stage: Stage) -> Iterator[None]:
        """What an unfinished run left is kept if the inputs are the same, so that the stage can go on from it."""
        inputs, earlier = to_jsonable_python(stage.inputs()), self.entry(stage)
        weights = self._weights(stage)
        changes = self._changes(stage, earlier) if earlier else []
        self.check_outputs(stage)
        if changes:
            log.info("Redoing %s, since its %s changed.", stage.name, ", ".join(changes))
        if earlier is None or earlier.finished or changes:
            if earlier:  # it must not stand as finished, nor as a run to go on from, while its outputs are deleted
                write_json(self._file(stage), Entry(inputs={}, finished=False))
            self._clear(stage)
            write_json(self._file(stage), Entry(inputs=inputs, finished=False, weights=weights))
        yield
        write_json(self._file(stage), Entry(inputs=inputs, finished=True, weights=weights, served=self._served(stage)))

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
        now = to_jsonable_python(stage.inputs())
        then = entry.inputs | {key: now[key] for key in entry.excused if key in now}
        changes = [key for key in differences(then, now) if not key.endswith(_HOW_A_SERVER_IS_CALLED)]
        for role, model in stage.models().items():
            if self._is_another(stage, entry, role, model):
                changes.append(role)
            elif role == "model" and role in changes and entry.weights.get(role) == weights_of(str(model)):
                changes.remove(role)  # another name for the same commit
        return list(dict.fromkeys(changes))

    def _is_another(self, stage: Stage, entry: Entry, role: str, model: Endpoint | str) -> bool:
        if isinstance(model, Endpoint):
            then = entry.served.get(role)
            if stage.is_redone_on_doubt:
                return then is None or self._witnesses(role, then.url, model.model).mark != then.mark
            return then is not None and self._witnesses(role, then.url, model.model).is_another_models(then.mark)
        return role in entry.weights and has_other_weights(model, entry.weights[role])

    def _weights(self, stage: Stage) -> dict[str, tuple[str, ...]]:
        found = {role: weights_of(model) for role, model in stage.models().items() if isinstance(model, str)}
        return {role: weights for role, weights in found.items() if weights}

    def _served(self, stage: Stage) -> dict[str, Served]:
        return {
            role: Served(url=model.url, mark=mark)
            for role, model in stage.models().items()
            if isinstance(model, Endpoint) and (mark := self._witnesses(role, model.url, model.model).mark)
        }

    def _witnesses(self, role: str, url: str, model: str) -> Witnesses:
        is_factscores = role in ("splitter", "judge")
        return Witnesses(Cache() if is_factscores else Store(Workspace(self.root).journal_folder), url, model)

    def warnings_about(self, stage: Stage) -> list[str]:
        """Of the inputs that it is excused from, and that matter to it."""
        excused = entry.excused if (entry := self.entry(stage)) else {}
        return [warning for key, warning in excused.items() if warning and key in stage.inputs()]

    def _take_over(self, stage: Stage, other: "Ledger") -> bool:
        sources = [other.root / output.relative_to(self.root) for output in stage.outputs]
        edited = stage.editable and any(output.exists() for output in stage.outputs)
        entry = other.entry(stage)
        if edited or entry is None or not entry.finished or not all(source.exists() for source in sources):
            return False
        if other._changes(stage, entry) or other.warnings_about(stage):
            return False
        log.info("Taking %s from %s.", stage.name, other.root)
        self.copy(stage, sources)
        for role, then in entry.served.items():
            if isinstance(model := stage.models().get(role), Endpoint):
                self._witnesses(role, then.url, model.model).take_from(other._witnesses(role, then.url, model.model))
        if taken := self.entry(stage):
            write_json(self._file(stage), taken.model_copy(update={"served": entry.served}))
        return True

    def _owned(self, stage: Stage) -> Owned:
        return Owned(stage.outputs[0] if stage.has_own_record else self.root)

    def _file(self, stage: Stage) -> Path:
        return Workspace(self.root).entry_file(stage.name)


def content(file: Path) -> str | None:
    """A digest of a file's bytes, or None if it is not there."""
    if not file.is_file():
        return None
    status = file.stat()
    return _content(file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _content(file: Path, *version: int) -> str:
    return file_digest(file)
