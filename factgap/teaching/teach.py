"""Writes a user's file again with rows added, so that a model learns its new facts and keeps the old ones."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError

from factgap.audit import cost
from factgap.audit.outputs import AS_IS, Outputs
from factgap.audit.split import split
from factgap.grid import anchored, merged, resolve
from factgap.splitting.teaching.additions import Additions
from factgap.study import Study
from factgap.teaching import display, summary
from factgap.teaching.labels import Labels, reusable_labels
from factgap.teaching.material import check_rows_can_be_added, in_the_kinds_of, known_among, material_of
from factgap.teaching.summary import Taught
from factgap_core import added
from factgap_core.added import Added
from factgap_core.data import SOURCES, file_options, rows_in_memory, source
from factgap_core.data.files import Copies, Data, FactFile, NewTurn
from factgap_core.engines.specs import open_engine, spec_of_choice, spec_of_probe
from factgap_core.engines.store import Store
from factgap_core.engines.workers import on_workers
from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions, as_flags
from factgap_core.model_names import trusting_remote_code
from factgap_core.protocol import Endpoint, Teaching
from factgap_core.workspace import Workspace

ABSTENTIONS = 0.25
"""What `abstain` makes of `Teaching.abstentions`."""
_NAME = "teach"
_ONE_TABLE = {"sheet": None, "split": None, "subset": None}


def teach(
    model: str | Path,
    data: Data,
    out: str | Path | None = None,
    *,
    labels: str | Path | None = None,
    anchors: Data | None = None,
    holdout: Data | None = None,
    anchor_ratio: float = Teaching().anchors,
    rewordings: int = Teaching().rewordings,
    abstain: bool = False,
    writer: str | None = None,
    writer_server: str | None = None,
    server: str | None = None,
    trust_remote_code: bool = False,
    workers: int | None = None,
    ray_address: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    **options: Any,
) -> Taught:
    """Write `teach.*` into `out`: every row of `data`, with anchors, rewordings and, if asked, abstentions mixed in.

    `data` and `options` are as for `load_facts`. Rows in memory need no `out`, and come back as the result's `teach`.
    The labels of a split in `labels` or in `out` are reused. `anchors` are true facts to prefer to the model's own, and
    no added row asks about a subject of `holdout`. The rest are the flags of `factgap teach`: see docs/teach.md.
    """
    settings = _settings(anchor_ratio, rewordings, abstain)
    named, reading = isinstance(data, str | os.PathLike), file_options(options)
    if named and out is None:
        raise FactgapError(f"The results for {data} need a folder.", "Name one in `out`.")
    if writer_server and not writer:
        raise FactgapError("--writer-server needs the name of its model.", "Give that as --writer.")
    served = {"probe": {"server": {"url": server, "model": str(model)}}} if server else {}
    overrides = merged(served, overrides or {})
    given = anchored({"model": str(model), "data": str(data) if named else "rows"}, Path())
    study = resolve(
        given, "factgap teach", merged({"data_options": reading.model_dump()}, overrides), rows_in_memory([])
    )

    with trusting_remote_code(trust_remote_code), on_workers(workers, ray_address), ExitStack() as stack:
        workspace = Workspace(Path(out if out is not None else stack.enter_context(TemporaryDirectory())))
        file = _read(data, reading)
        others = reading.model_copy(update=_ONE_TABLE)
        offered, held_out = (None if rows is None else _read(rows, others) for rows in (anchors, holdout))
        job = _Job(study, settings, workspace, file, offered, held_out, _writer(writer, writer_server, study))
        job.check()
        found = reusable_labels(file, study.model, Path(labels) if labels else None, workspace.root)
        if found is None:
            split(model, data, workspace.root, overrides=overrides, trust_remote_code=trust_remote_code, **options)
        with Workspace.create(workspace.root).locked():
            return job.run(found or Labels.read(workspace.root), is_kept=out is not None, is_named=named)


def _settings(anchor_ratio: float, rewordings: int, abstain: bool) -> Teaching:
    try:
        return Teaching(anchors=anchor_ratio, rewordings=rewordings, abstentions=ABSTENTIONS * abstain)
    except ValidationError as error:
        flag = {"anchors": "--anchor-ratio", "rewordings": "--rewordings"}[str(error.errors()[0]["loc"][0])]
        raise FactgapError(f"{flag} {error.errors()[0]['input']} cannot be.", "Give a number from 0 to 10.") from None


def _read(rows: Data, reading: FileOptions) -> FactFile:
    if isinstance(rows, str | os.PathLike):
        if str(rows) in SOURCES:
            raise FactgapError(f"{rows} is a data set, and `teach` is for files.", "In a study, give an arm `teach`.")
        source(str(rows))  # which says what there is, if there is no such file
    return FactFile(rows, reading)


def _writer(name: str | None, url: str | None, study: Study) -> Endpoint | str | None:
    if not (name and url):
        return name
    settings = {"probe": {"server": {"url": url, "model": name}}}
    return resolve({"model": name, "data": "rows"}, "--writer-server", settings, rows_in_memory([])).probe.server


def _new_turn(row: Added) -> NewTurn:
    return NewTurn(row.question, None if row.source == "file" else row.answer, row.subject)


@dataclass
class _Job:
    study: Study
    settings: Teaching
    workspace: Workspace
    file: FactFile
    anchors: FactFile | None
    holdout: FactFile | None
    writer: Endpoint | str | None

    @property
    def _path(self) -> Path:
        return self._outputs.path_of(_NAME)

    @property
    def _outputs(self) -> Outputs:
        return Outputs(self.file, self.workspace)

    @property
    def _records(self) -> list[Path]:
        """The summary comes first, since it says that the rest is whole."""
        return [self.workspace.root / name for name in (summary.FILE, added.FILE, display.PAGE)]

    def check(self) -> None:
        """Before any slow work. It writes nothing."""
        root = self.workspace.root
        if root.is_file():
            raise FactgapError(f"{root} is a file.", "Name a folder for --out.")
        if self.workspace.design_file.exists():
            raise FactgapError(f"{root} holds a study.", "Choose another --out.")
        check_rows_can_be_added(self.file)
        earlier = self._outputs.rows_written_before(_NAME)
        for file in filter(None, (self.file, self.anchors, self.holdout)):
            file.protect(self._path, *self._records, *earlier)
        self._outputs.check_are_ours(self._path, *self._records)

    def run(self, labels: Labels, is_kept: bool, is_named: bool) -> Taught:
        additions, warnings = self._additions(labels)
        rows, copies = self._placed(additions.rows())
        taught = self._summarised(labels, additions, rows, [*labels.summary.warnings, *warnings])
        taught = taught.model_copy(update={"teach": self.file.select(self.file.rows, copies=copies)})
        if not is_kept:
            return taught
        owned, root = self.workspace.owned, self.workspace.root
        owned.remove(*self._records, *self._outputs.rows_written_before(_NAME))
        with owned.replacing(self._path) as scratch:
            self.file.write(scratch, self.file.rows, copies=copies)
        owned.write_jsonl(root / added.FILE, rows)
        places = {"labels": labels.folder, "path": self._path, "page": root / display.PAGE}
        taught = taught.model_copy(update=places | self._commands(labels, bool(rows), is_named))
        owned.write_text(root / display.PAGE, display.page(taught))
        owned.write_json(root / summary.FILE, taught)
        return taught

    def _placed(self, added_rows: Sequence[Added]) -> tuple[list[Added], Copies]:
        """Those that the file's form can hold, in the order of the teaching file, and the copies that make them."""
        rows_of = {turn.fact.id: row for row in self.file.rows for turn in row.turns}
        wanted: dict[int, list[NewTurn]] = defaultdict(list)
        for row in added_rows:
            wanted[rows_of[row.like].index].append(_new_turn(row))
        copies = self.file.possible(wanted)
        placed = [
            row.model_copy(update={"line": rows_of[row.like].line})
            for row in sorted(added_rows, key=lambda row: rows_of[row.like].index)
            if _new_turn(row) in copies[rows_of[row.like].index]
        ]
        return placed, copies

    def _additions(self, labels: Labels) -> tuple[Additions, list[str]]:
        study, store = self.study, Store(self.workspace.journal_folder)
        material = material_of(self.file, labels.findings, self.holdout.facts if self.holdout else [])
        warnings = []
        if self.anchors:
            offered = in_the_kinds_of([*material.unknown, *material.known], self.anchors.facts)
            material = replace(material, offered=known_among(offered, material, study, store))
            if material.unknown and not material.offered:
                warnings.append(f"No row of {self.anchors.name} is both of a kind that the file teaches, and Known.")
        chat_template = None if study.chat_template == "auto" else study.chat_template
        spec = spec_of_probe(study.model, study.precision, chat_template, study.probe)
        writer = open_engine(spec_of_choice(self.writer, study.precision), store) if self.writer else None
        return Additions(material, self.settings, partial(open_engine, spec, store), writer), warnings

    def _summarised(self, labels: Labels, additions: Additions, rows: list[Added], warnings: Sequence[str]) -> Taught:
        kinds, roles = summary.kinds_of(additions, rows), Counter(row.role for row in rows)
        malformed = [f"Malformed rows, which are in no output: {len(self.file.malformed):,}."] * bool(
            self.file.malformed
        )
        return Taught(
            **labels.summary.model_dump(include={"model", "data", "rows", "known", "unknown", "skipped"}),
            settings=self.settings,
            added=len(rows),
            anchors=dict(Counter(row.source for row in rows if row.role == "anchor").most_common()),
            rewordings=roles["rewording"],
            abstentions=roles["abstention"],
            kinds=kinds,
            warnings=(*warnings, *malformed, *summary.shortfalls(additions, rows, kinds)),
            added_rows=rows,
        )

    def _commands(self, labels: Labels, has_added: bool, is_named: bool) -> dict[str, str | None]:
        """The check is given the teaching file, and tells the added rows from the user's by `added.jsonl`."""
        root, server = self.workspace.root, self.study.probe.server
        words = ["factgap", "check", "--base", self.study.model, "--model", "TUNED"]
        words += ["--server", server.url] if server else []
        reading = self.study.data_options.model_copy(update=_ONE_TABLE | ({} if self.file.path else {"encoding": None}))
        words += ["--data", str(self._path), *as_flags(reading)]
        words += ["--holdout", self.holdout.name] if self.holdout and self.holdout.path else []
        words += ["--labels", str(labels.folder), "--out", str(root / "check")]
        compare = None
        if has_added and labels.folder.resolve() == root.resolve():
            data = self.study.data if is_named else str(self._outputs.path_of(AS_IS).resolve())
            compare = cost.add_teaching_arm(self.workspace, self.study.model_copy(update={"data": data}), self._path)
        return {"check_command": shlex.join(words), "cost_command": compare}
