"""Writes a user's file again with rows added, so that a model learns its new facts and keeps the old ones."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from factgap.audit.chosen_rows import is_known_by_luck
from factgap.audit.outputs import Outputs
from factgap.audit.split import Labels
from factgap.audit.stored_labels import StoredLabels
from factgap.job import Job
from factgap.settings import validated
from factgap.splitting.default_writer import SMALLEST_WRITER, is_able_to_write
from factgap.splitting.documents.making import held_back_in
from factgap.splitting.documents.prose import ProseWriter
from factgap.splitting.teaching.additions import Additions
from factgap.teaching import display, struck, summary
from factgap.teaching.material import check_rows_can_be_added, in_the_kinds_of, known_among, material_of
from factgap.teaching.summary import Taught
from factgap_core import added
from factgap_core.added import Added
from factgap_core.data import SOURCES, source
from factgap_core.engines.interface import Engine
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import spec_of_choice, spec_of_probe
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.file_options import FileOptions, as_flags
from factgap_core.files import Copies, Data, FactFile, NewTurn, Row
from factgap_core.grader import Grader
from factgap_core.protocol import Endpoint, Teaching
from factgap_core.workspace import Workspace
from factscore_ext.cache import Cache

ABSTENTIONS = 0.25
"""What `abstain` makes of `Teaching.abstentions`."""
_NAME = "teach"
_ONE_TABLE = {"sheet": None, "split": None, "subset": None}

AddToCostStudy = Callable[[Job, Path], str]
"""Given the teaching file, it returns the command that runs the study."""


@dataclass(frozen=True)
class Lesson:
    """What the user asks of `factgap teach` besides a model and some rows."""

    amounts: Teaching
    anchors: FactFile | None
    holdout: FactFile | None
    writer: Endpoint | str | None
    questions: FactFile | None = None

    @property
    def held_out(self) -> list[Fact]:
        return self.holdout.facts if self.holdout else []


def amounts(anchor_ratio: float, rewordings: int, abstain: bool) -> Teaching:
    try:
        return Teaching(anchors=anchor_ratio, rewordings=rewordings, abstentions=ABSTENTIONS * abstain)
    except ValidationError as error:
        flag = {"anchors": "--anchor-ratio", "rewordings": "--rewordings"}[str(error.errors()[0]["loc"][0])]
        raise FactgapError(f"{flag} {error.errors()[0]['input']} cannot be.", "Give a number from 0 to 10.") from None


def writer_of(name: str | None, url: str | None) -> Endpoint | str | None:
    if url and not name:
        raise FactgapError("--writer-server needs the name of its model.", "Give that as --writer.")
    return validated(Endpoint, {"url": url, "model": name}, "--writer-server") if url else name


def refuse_a_data_set(rows: Data) -> None:
    if isinstance(rows, str | os.PathLike) and str(rows) in SOURCES:
        raise FactgapError(f"{rows} is a data set, and this command is for files.", "In a study, give an arm `teach`.")


def read_other(rows: Data | None, reading: FileOptions) -> FactFile | None:
    """The anchors or the holdout, in the columns of the file that is taught."""
    if rows is None:
        return None
    refuse_a_data_set(rows)
    if isinstance(rows, str | os.PathLike):
        source(str(rows))  # which says what there is, if there is no such file
    return FactFile(rows, reading.model_copy(update=_ONE_TABLE))


def check_can_teach(job: Job, lesson: Lesson) -> None:
    """Before any slow work. It writes nothing."""
    root, outputs = job.workspace.root, Outputs(job.file, job.workspace)
    if root.is_file():
        raise FactgapError(f"{root} is a file.", "Name a folder for --out.")
    if job.workspace.design_file.exists():
        raise FactgapError(f"{root} holds a study.", "Choose another --out.")
    job.workspace.check_unlocked()
    check_rows_can_be_added(job.file)
    written = [outputs.path_of(_NAME), *_records(root), root / added.FILE, root / struck.FILE]
    for file in filter(None, (job.file, lesson.anchors, lesson.holdout)):
        file.protect(*written, *outputs.rows_written_before(_NAME))
    outputs.check_are_ours(*written)


def reusable_labels(job: Job, named: Path | None) -> Labels | None:
    """Those in the `named` folder, or else in the job's. None means that a plain split may make them there.

    A split of the user's own is never changed.
    """
    file, folder = job.file, named or job.workspace.root
    stored = StoredLabels.in_folder(folder)
    if not (stored and stored.are_of_a_file):
        if named:
            raise FactgapError(f"--labels {named} holds no labels of a file.", "Name the --out of a `factgap split`.")
        return None
    stale = next(stored.why_stale(job.settings.model, job.settings.probe.server, file), None)
    if stale is None:
        return Labels(folder, stored.summary, stored.findings())
    is_of_this_file = stored.summary.data == (file.path.name if file.path else file.name)
    if named or stale.part == "model" or not is_of_this_file or stored.hold_the_users_choices:
        mend = "Name that model" if stale.part == "model" else "Run `factgap split` into it again"
        avoid = "leave out --labels" if named else "choose another --out"
        raise FactgapError(f"The labels in {folder} {stale.why}.", f"{mend}, or {avoid}.")
    return None


def teach_file(job: Job, labels: Labels, lesson: Lesson, add_to_cost_study: AddToCostStudy | None = None) -> Taught:
    file, root, owned = job.file, job.workspace.root, job.workspace.owned
    with Workspace.create(root).locked():
        additions, warnings = additions_for(job, labels, lesson, are_for_the_guard=False)
        rows, copies = _placed(file, additions.rows())
        taught = _summarised(file, labels, lesson, additions, rows, [*labels.summary.warnings, *warnings])
        taught = taught.model_copy(update={"teach": file.select(file.rows, copies=copies)})
        if not job.is_kept:
            return taught

        outputs = Outputs(file, job.workspace)
        path = outputs.path_of(_NAME)
        owned.remove(*_records(root), *outputs.rows_written_before(_NAME))
        with owned.replacing(path) as scratch:
            file.write(scratch, file.rows, copies=copies)
        struck.write_added(owned, root, rows, additions.struck)
        can_compare = rows and labels.folder.resolve() == root.resolve()
        written = {
            "labels": labels.folder,
            "path": path,
            "page": root / display.PAGE,
            "check_command": _check_command(job, labels, lesson, path),
            "cost_command": add_to_cost_study(job, path) if add_to_cost_study and can_compare else None,
        }
        taught = taught.model_copy(update=written)
        owned.write_text(root / display.PAGE, display.page(taught))
        owned.write_json(root / summary.FILE, taught)
    return taught


def _records(root: Path) -> list[Path]:
    """The summary comes first, since it says that the rest is whole."""
    return [root / name for name in (summary.FILE, display.PAGE)]


def additions_for(job: Job, labels: Labels, lesson: Lesson, are_for_the_guard: bool) -> tuple[Additions, list[str]]:
    """With warnings. The rows keep clear of the holdout, and of what `factgap check` will ask."""
    asking, store = job.settings, job.store
    material = material_of(job.file, labels.findings, lesson.held_out, must_be_copied=not are_for_the_guard)
    tests = [*(lesson.questions.facts if lesson.questions else ()), *held_back_in(job.workspace.root)]
    material, warnings = replace(material, tests=tests), []
    if lesson.anchors:
        offered = in_the_kinds_of([*material.unknown, *material.known], lesson.anchors.facts)
        material = replace(material, offered=known_among(offered, material, asking, store))
        if material.unknown and not material.offered:
            warnings.append(f"No row of {lesson.anchors.name} is both of a kind that the file teaches, and Known.")
    spec = spec_of_probe(asking.model, asking.precision, asking.given_chat_template, asking.probe)
    writer = lesson.writer or (SMALLEST_WRITER if job.has_prose and not is_able_to_write(asking) else None)
    additions = Additions(
        material,
        lesson.amounts,
        open_model=partial(open_engine, spec, store),
        open_writer=partial(open_engine, spec_of_choice(writer, asking.precision), store) if writer else None,
        grader=Grader(asking.factscore.judge, store),
        are_for_the_guard=are_for_the_guard,
        prose_writer=partial(_prose_writer, job) if writer or is_able_to_write(asking) else None,
        struck=struck.struck_out(job.workspace.root),
    )
    return additions, warnings


def _prose_writer(job: Job, writer: Engine) -> ProseWriter:
    judge = job.settings.factscore.judge
    return ProseWriter(lambda: writer, True, judge, Cache(job.workspace.journal_folder))


def _placed(file: FactFile, added_rows: Sequence[Added]) -> tuple[list[Added], Copies]:
    """Those that the file's form can hold, in the order of the teaching file, and the copies that make them."""
    rows_of: dict[str | None, Row] = {turn.fact.id: row for row in file.rows for turn in row.turns}
    wanted: dict[int, list[NewTurn]] = defaultdict(list)
    for row in added_rows:
        wanted[rows_of[row.like].index].append(_new_turn(row))
    copies = file.possible(wanted)
    placed = [
        row.model_copy(update={"line": rows_of[row.like].line})
        for row in sorted(added_rows, key=lambda row: rows_of[row.like].index)
        if _new_turn(row) in copies[rows_of[row.like].index]
    ]
    return placed, copies


def _new_turn(row: Added) -> NewTurn:
    return NewTurn(row.question, None if row.role == "rewording" else row.answer, row.subject)


def _summarised(
    file: FactFile, labels: Labels, lesson: Lesson, additions: Additions, rows: list[Added], warnings: Sequence[str]
) -> Taught:
    kinds, roles = summary.kinds_of(additions, rows), Counter(row.role for row in rows)
    malformed = [f"Malformed rows, which are in no output: {len(file.malformed):,}."] if file.malformed else []
    return Taught(
        **labels.summary.model_dump(include={"model", "data", "rows", "known", "unknown", "skipped"}),
        lucky=sum(is_known_by_luck([labels.findings[turn.fact.id] for turn in row.turns]) for row in file.rows),
        settings=lesson.amounts,
        added=len(rows),
        anchors=dict(Counter(row.source for row in rows if row.role == "anchor").most_common()),
        rewordings=sum(roles[role] for role in added.TEACHING),
        abstentions=roles["abstention"],
        kinds=kinds,
        warnings=(*warnings, *malformed, *summary.shortfalls(additions, rows)),
        added_rows=rows,
    )


def _check_command(job: Job, labels: Labels, lesson: Lesson, teaching: Path) -> str:
    """The check is given the teaching file, and tells the added rows from the user's by `added.jsonl`."""
    server, holdout = job.settings.probe.server, lesson.holdout
    words = ["factgap", "check", "--base", job.settings.model, "--model", "TUNED"]
    words += ["--server", server.url] if server else []
    reading = job.settings.data_options.model_copy(update=_ONE_TABLE | ({} if job.file.path else {"encoding": None}))
    words += ["--data", str(teaching), *as_flags(reading)]
    words += ["--holdout", holdout.name] if holdout and holdout.path else []
    return shlex.join([*words, "--labels", str(labels.folder), "--out", str(job.workspace.root / "check")])
