"""All that a check is given, read and tried. What can be refused is refused here, before any model answers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from factgap.checking.files import QuestionFile, earlier_findings, read_questions
from factgap.checking.general import COMMON, general_facts
from factgap.checking.models import LOCAL, Checked, base_of, differences, located
from factgap.checking.tasks import Tasks
from factgap.job import JobSettings, read_rows, rows_made_before
from factgap.settings import anchored, merged
from factgap.splitting.documents.making import held_back_in
from factgap_core.added import added_in, is_by_train
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding
from factgap_core.file_options import FileOptions
from factgap_core.files import Data, FactFile
from factgap_core.files.documents import documents_in
from factgap_core.protocol import Endpoint
from factgap_core.storage import digest
from factgap_core.workspace import Workspace

FILE, PAGE, REPLIES = "check.json", "check.html", "replies.jsonl"


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """The arguments of `factgap.check`."""

    models: Sequence[str]
    base: str | None
    data: Data | None
    questions: Data | None
    holdout: Data | None
    holdout_split: str | None
    reading: FileOptions
    labels: Path | None
    general: Sequence[str]
    sample: int
    prompt: str | None
    writer: str | None
    writer_server: str | None
    judge: Endpoint | str | None
    server: str | None
    base_server: str | None
    tasks: Sequence[str]
    limit: int | None
    max_forgotten: float | None
    min_learned: float | None
    overrides: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not self.models or not all(self.models):
            raise FactgapError("No model is named.", "Name the tuned model with --model.")
        for flag, share in (("--max-forgotten", self.max_forgotten), ("--min-learned", self.min_learned)):
            if share is not None and not 0 <= share <= 1:
                raise FactgapError(f"{flag} {share:g} is not a share.", "Write 10% as 0.1.")
        for flag, count in (("--sample", self.sample), ("--limit", self.limit)):
            if count is not None and count < 1:
                raise FactgapError(f"{flag} {count} leaves no question to ask.", f"Try {flag} 100.")
        if self.min_learned is not None and self.data is None and self.questions is None:
            raise FactgapError("--min-learned needs the facts that were to be learned.", "Name their file with --data.")
        if self.limit and not self.tasks:
            raise FactgapError("--limit is for --tasks.", "To ask fewer of the other questions, use --sample.")
        if self.prompt is not None and "{question}" not in self.prompt:
            raise FactgapError("--prompt does not say where the question goes.", "Put {question} there.")
        if self.writer_server and not self.writer:
            raise FactgapError("--writer-server needs the name of its model.", "Give that as --writer.")

    def settings_of(self, model: str, url: str | None) -> JobSettings:
        """The settings with which `factgap split` would ask this model. Those of `probe.server` suit every server."""
        prompt = {"templates": {"zero_shot": self.prompt}} if self.prompt else {}
        given = merged(anchored(dict(self.overrides), Path(), ("include_path",)), prompt)
        probe = dict(given.get("probe") or {})
        server = probe.pop("server", None) or {}
        given["probe"] = probe | ({"server": server | {"url": url, "model": model}} if url else {})
        return JobSettings.of(model if url else located(model), given, "factgap check")

    def endpoint_of(self, model: str, url: str | None) -> Endpoint | None:
        return self.settings_of(model, url).probe.server if url else None


@dataclass(frozen=True, kw_only=True)
class Inputs:
    settings: JobSettings
    """The base model's."""
    base: Checked
    models: list[Checked]
    writer: Endpoint | str | None
    file: QuestionFile | None
    test: QuestionFile | None
    """The user's own questions about the new facts."""
    held_back: list[Fact]
    """Written questions about rows that come of documents. Some are unsound, so they decide nothing."""
    holdout: QuestionFile | None
    earlier: dict[str, Finding]
    """The base model's labels, from an earlier command."""
    general: list[Fact]
    general_sources: list[str]
    tasks: Tasks
    warnings: list[str]

    @property
    def own_facts(self) -> list[Fact]:
        """Those of the training file and of the holdout."""
        return [fact for file in (self.file, self.holdout) if file for fact in file.facts]

    def origin_of(self, fact: Fact) -> str | None:
        """The document and the place of a fact of `data` or of `questions`."""
        return next(filter(None, (file.origin_of(fact) for file in (self.test, self.file) if file)), None)


def read_inputs(wanted: CheckOptions, out: Workspace) -> Inputs:
    outputs = [out.root / name for name in (FILE, PAGE, REPLIES)]
    if out.root.is_file():
        raise FactgapError(f"{out.root} is a file.", "Name a folder for --out.")
    out.check_unlocked()
    out.owned.check(*outputs)

    base_name = wanted.base or base_of(wanted.models, wanted.server is not None)
    settings = wanted.settings_of(
        base_name, None if wanted.base_server == LOCAL else wanted.base_server or wanted.server
    )
    prompt = settings.templates.zero_shot if "zero_shot" in settings.templates.model_fields_set else None
    own_prompt = wanted.prompt if settings.chat_template == "auto" else None
    prompt = None if own_prompt else prompt
    base = replace(Checked.of(base_name, settings.probe.server, settings, prompt), own_prompt=own_prompt)
    local_base = None if base.is_served else wanted.base
    models = [
        Checked.of(name, wanted.endpoint_of(name, wanted.server), settings, prompt, local_base)
        for name in wanted.models
    ]
    if own_prompt:
        models = [model.tuned_on(own_prompt) for model in models]

    labels = wanted.labels.parent if wanted.labels and wanted.labels.is_file() else wanted.labels
    writer = wanted.writer and (wanted.endpoint_of(wanted.writer, wanted.writer_server) or located(wanted.writer))
    if documents_in(wanted.data, wanted.reading):
        wanted = _with_their_rows(wanted, settings, writer, labels, out)
    path = wanted.data.path if isinstance(wanted.data, FactFile) else wanted.data
    beside_data = [Path(path).parent] if isinstance(path, str | os.PathLike) else []
    earlier = earlier_findings(settings, labels, [] if wanted.data is None else [out.root, *beside_data])
    file = test = holdout = None
    if wanted.data is not None:
        trained_in = [Path(model).parent for model in map(located, wanted.models) if is_by_train(model)]
        added = added_in([*beside_data, *filter(None, [labels]), out.root])
        added += sorted({row for folder in trained_in for row in added_in([folder])} - set(added), key=digest)
        file = read_questions(wanted.data, wanted.reading, settings.labelling, outputs, earlier, added)
    if wanted.questions is not None:
        reading = wanted.reading.model_copy(update={"split": None})
        test = read_questions(wanted.questions, reading, settings.labelling, outputs, all_are_facts=True)
    if wanted.holdout is not None:
        reading = wanted.reading.model_copy(update={"split": wanted.holdout_split})
        holdout = read_questions(wanted.holdout, reading, settings.labelling, outputs)
    files = [one for one in (file, test, holdout) if one]
    general, general_sources = general_facts(
        wanted.general or [COMMON],
        taken=[fact for one in files for fact in one.everything],
        kinds=file.facts if file else [],
        read_file=lambda name: read_questions(name, FileOptions(), settings.labelling, outputs).facts,
    )
    warnings = [f"{one.malformed:,} malformed rows of {one.name} are left out." for one in files if one.malformed]
    warnings += [difference for model in models for difference in differences(base, model)]

    carried = (Workspace.carried_by(Path(located(model.name))) for model in models if not model.is_served)
    splits = [*([Workspace(labels)] if labels else []), *filter(None, carried)]
    tasks = Tasks(wanted.tasks, wanted.limit, settings, out, splits)
    tasks.check()
    return Inputs(
        settings=settings,
        base=base,
        models=models,
        writer=writer,
        file=file,
        test=test,
        held_back=[fact for folder in beside_data for fact in held_back_in(folder)],
        holdout=holdout,
        earlier=earlier,
        general=general,
        general_sources=general_sources,
        tasks=tasks,
        warnings=warnings,
    )


def _with_their_rows(
    wanted: CheckOptions, settings: JobSettings, writer: Endpoint | str | None, labels: Path | None, out: Workspace
) -> CheckOptions:
    """In place of documents: the rows that an earlier command made of them, or else new ones."""
    judged = settings.factscore.model_copy(update={"judge": wanted.judge or settings.factscore.judge})
    settings = settings.model_copy(update={"data_options": wanted.reading, "factscore": judged})
    folders = [*filter(None, [labels]), *(Path(name).parent for name in wanted.models), out.root.parent]
    rows = rows_made_before(wanted.data, settings, folders) or read_rows(wanted.data, settings, out, writer)
    return replace(wanted, data=rows.name)
