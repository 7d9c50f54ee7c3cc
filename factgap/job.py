"""What every command on a user's file starts from: the model, the rows and the folder."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import Field, NonNegativeInt

from factgap.settings import Evaluation, anchored, full_task_name, validated
from factgap.splitting.documents.making import ROWS, Made, made_before, make_rows
from factgap.splitting.settings import Asking
from factgap.training.settings import Resources, Training
from factgap_core import migrate
from factgap_core.data import source
from factgap_core.engines.ray.workers import on_workers
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.families import CUSTOM
from factgap_core.files import Data, FactFile
from factgap_core.files.documents import documents_in
from factgap_core.files.formats import names_in
from factgap_core.model_names import trusting_remote_code
from factgap_core.progress import log
from factgap_core.protocol import Demonstrations, Endpoint
from factgap_core.workspace import Workspace

AS_IS = "as_is"
"""Names the copy of rows that came from memory, or from a list of files."""
_FOR_A_STUDY = ("data", "splits", "protocol", "arms", "compare")


class JobSettings(Asking):
    """What `--set` may change: how the model is asked, how it is scored, and the recipe that trains it."""

    demonstrations: Demonstrations = Demonstrations()
    evaluation: Evaluation = Evaluation()
    training: Training = Training()
    resources: Resources = Resources()
    seeds: tuple[NonNegativeInt, ...] = Field((0,), min_length=1)

    @classmethod
    def of(cls, model: str, overrides: Mapping[str, Any], where: str) -> "JobSettings":
        """`where` names the command, for a message. `model` is empty only in a dry run."""
        for key in _FOR_A_STUDY:
            if key in overrides:
                log.warning("`%s` is for a study, and changes nothing in `%s`.", key, where)
        given = {key: value for key, value in overrides.items() if key not in _FOR_A_STUDY}
        settings = validated(cls, {"model": model} | given, where)
        if "tasks" in settings.evaluation.model_fields_set:
            for task in settings.evaluation.tasks:
                full_task_name(task, CUSTOM, settings.evaluation.include_path, where)
        return settings


@dataclass(frozen=True)
class Job:
    settings: JobSettings
    file: FactFile
    name: str | None
    """The full path of the rows, or their name on the Hub. None for rows in memory, and for a list of files."""
    workspace: Workspace
    is_kept: bool
    """False if the folder is deleted afterwards."""
    documents: Sequence[str] = ()
    """As in `Rows`."""
    has_prose: bool = False
    """Whether a writer has made rows of those."""

    @classmethod
    def of(cls, settings: JobSettings, rows: "Rows", workspace: Workspace, is_kept: bool) -> "Job":
        has_prose = bool(rows.made and rows.made.claims)
        return cls(settings, rows.file, rows.name, workspace, is_kept, rows.documents, has_prose)

    @property
    def data(self) -> str:
        """What a later command is to read: the rows themselves, or else the copy that their split leaves."""
        return self.name or str((self.workspace.root / f"{AS_IS}{self.file.suffix}").resolve())

    @property
    def store(self) -> Store:
        return Store(self.workspace.journal_folder)


def full_name(name: str | os.PathLike[str], key: str) -> str:
    """Of a `model` or of `data`: the full path, if it is here. Labels are known by it, from any working directory."""
    return str(anchored({key: os.fspath(name)}, Path())[key])


def name_of(data: Data) -> str | None:
    """For `Job.name`."""
    return full_name(data, "data") if isinstance(data, str | os.PathLike) else None


@dataclass(frozen=True)
class Rows:
    """What a command goes on with."""

    file: FactFile
    name: str | None
    """For `Job.name`."""
    made: Made | None = None
    """Of documents: what came of them."""
    documents: Sequence[str] = ()
    """What `--data` was, if it was documents."""


def read_rows(
    data: Data, settings: Asking, workspace: Workspace, writer: Endpoint | str | None = None, dry_run: bool = False
) -> Rows:
    """Documents first become a file of rows in the workspace, which must not be locked. A dry run opens no writer."""
    documents = documents_in(data, settings.data_options)
    if documents is None:
        name = name_of(data)
        if name is not None:
            source(name)  # which says what there is, if there is no such file
        return Rows(FactFile(name if name and not Path(str(data)).exists() else data, settings.data_options), name)
    if workspace.root.is_file():
        raise FactgapError(f"{workspace.root} is a file.", "Name a folder for --out.")
    return _rows_in(workspace.root, make_rows(documents, workspace, settings, writer, dry_run), data)


def rows_made_before(data: Data, settings: Asking, folders: Sequence[Path]) -> Rows | None:
    """Those of these documents in the first folder that has them, as they stand: a model was trained on those."""
    documents = documents_in(data, settings.data_options)
    for folder in folders:
        if documents and (made := made_before(documents, folder)):
            return _rows_in(folder, made, data)
    return None


def _rows_in(folder: Path, made: Made, data: Data) -> Rows:
    documents = [full_name(name, "data") for name in names_in(data)]
    return Rows(FactFile(folder / ROWS), name_of(folder / ROWS), made, documents)


@contextmanager
def working_in(
    out: str | os.PathLike[str] | None, trust_remote_code: bool, workers: int | None, ray_address: str | None
) -> Iterator[Workspace]:
    """Within the block, models run as the user has asked. Without `out`, the folder is deleted at its end."""
    with trusting_remote_code(trust_remote_code), on_workers(workers, ray_address), ExitStack() as stack:
        root = Path(out if out is not None else stack.enter_context(TemporaryDirectory()))
        migrate.folder(root)
        yield Workspace(root)
