"""Which facts of a data set, or rows of a user's own, does a model know?"""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from factgap.audit import cost, duration, rows
from factgap.audit.display import PAGE, write_page
from factgap.audit.for_tasks import write_task_files
from factgap.audit.summary import FILE, BetterFile, Summary, as_estimate, holds_split_of_a_file, tally, with_details
from factgap.describing import describe_file_split
from factgap.grid import anchored, merged, resolve
from factgap.plan import Plan
from factgap.runner import Runner
from factgap.splitting.labelling import Labeller
from factgap.splitting.remedies import Remedied, remedy_unknown
from factgap.splitting.scope import Scope
from factgap.splitting.turns.labeller import in_groups
from factgap.splitting.turns.skipping import skipped
from factgap.study import Splits, Study
from factgap_core.data import file_options, rows_in_memory, source
from factgap_core.data.files import Data, FactFile, Row
from factgap_core.data.files.several import matching_files
from factgap_core.data.source import Pools
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding, Label
from factgap_core.workspace import Split, Workspace

_EXAMPLE_ROWS = 5000
"""A sample's groups and examples come from so many rows. Up to this size, it gets the labels of a whole run."""


@dataclass(frozen=True)
class Audit(Sequence[Finding]):
    """The finding of each turn, in order. Rows that came as a Python object are handed back as one of its kind."""

    findings: list[Finding] = field(repr=False)
    summary: Summary
    known: Any = field(default=None, repr=False)
    unknown: Any = field(default=None, repr=False)
    skipped: Any = field(default=None, repr=False)
    better: Any = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.findings)

    def __getitem__(self, index: Any) -> Any:
        return self.findings[index]


@dataclass(frozen=True)
class SplitOptions:
    sample: int | None
    cap_unknown: float
    abstain: bool

    def __post_init__(self) -> None:
        if not 0 <= self.cap_unknown <= 1:
            raise FactgapError(f"--cap-unknown {self.cap_unknown:g} is not a share.", "Write 10% as 0.1.")
        if self.sample is not None and self.sample < 1:
            raise FactgapError(f"A sample cannot have {self.sample} rows.", "Try --sample 100.")
        if self.sample and (self.cap_unknown or self.abstain):
            raise FactgapError("A sample gives no file to train on.", "Leave out --sample, to label every row.")


def split(
    model: str | Path,
    data: Data,
    out: str | Path | None = None,
    *,
    sample: int | None = None,
    cap_unknown: float = 0,
    abstain: bool = False,
    lenient: bool = False,
    pool: Literal["all", "test"] = "all",
    overrides: Mapping[str, Any] | None = None,
    **options: Any,
) -> Audit:
    """Label every row, and write the labels, the rows by label, a better file and a summary into `out`.

    `data` and `options` are as for `load_facts`. Rows in memory need no `out`, and come back in the result. The better
    file keeps Unknown rows up to the share `cap_unknown`, and drops the rest or, with `abstain`, answers them "I don't
    know". `sample` labels only so many rows, drawn at random. `lenient` accepts short answers in other words.

    For a data set of factgap's, `out` becomes a workspace for the tasks, and `pool="test"` probes just the test pool
    and enough training facts for the demonstrations. `overrides` are a study's settings: `{"probe": {"full": True}}`.
    """
    wanted, reading = SplitOptions(sample, cap_unknown, abstain), file_options(options).model_dump()
    settings = merged({"data_options": reading, "labelling": {"lenient": lenient}}, overrides or {})
    named = isinstance(data, str | os.PathLike)
    if out is None and named:
        raise FactgapError(f"The results for {data} need a folder.", "Name one in `out`.")
    if out is not None and Workspace(Path(out)).design_file.exists():
        raise FactgapError(f"{out} holds a study, whose split this would replace.", "Choose another --out.")
    given = anchored({"model": str(model), "data": str(data) if named else "rows"}, Path())
    study = resolve(given, "factgap split", settings, None if named else rows_in_memory(data))
    if study.splits != Splits():
        raise FactgapError("`splits` is for a study.", "Name the rows to label with --data and --split.")
    if out is not None and named and not Plan(study, Workspace(Path(out))).has_own_rows:
        if wanted != SplitOptions(None, 0, False) or study.labelling.lenient or reading:
            raise FactgapError(
                f"{data} is a data set, and those options are for a file of your own.",
                "Leave them out. --pool test and --set sizes.train=N probe less of it.",
            )
        scope = Scope("all", True) if pool == "all" else Scope("demonstrations")
        return _split_data_set(study, Workspace(Path(out)), scope)
    if pool != "all":
        raise FactgapError("A file is labelled whole, and has no test pool.", "Leave out --pool.")
    with ExitStack() as stack:
        folder = Path(out if out is not None else stack.enter_context(TemporaryDirectory()))
        file = FactFile(study.data if named and not Path(str(data)).exists() else data, study.data_options)
        return _FileAudit(file, study, Workspace(folder), wanted, settings, named, out is not None).run()


def _split_data_set(study: Study, workspace: Workspace, scope: Scope) -> Audit:
    if holds_split_of_a_file(workspace.root):
        raise FactgapError(f"{workspace.root} holds the split of a file.", "Choose another --out.")
    sides = {label: workspace.root / f"{label}.jsonl" for label in ("known", "unknown")}
    workspace.owned.check(*sides.values())
    with Workspace.create(workspace.root).locked():
        Runner(Plan(study, workspace, scope)).prepare()
        findings = workspace.findings()
        facts = [
            fact for pool in ("train", "validation", "test") for fact in workspace.pool(pool) if fact.id in findings
        ]
        for label, file in sides.items():
            workspace.owned.write_jsonl(file, (fact for fact in facts if findings[fact.id].label == label))
    found = list(findings.values())
    summary = tally(study.model, Path(study.data).name, [finding.label for finding in found], found)
    return Audit(found, summary.model_copy(update={"departures": workspace.split().departures}))


@dataclass
class _FileAudit:
    file: FactFile
    study: Study
    workspace: Workspace
    wanted: SplitOptions
    overrides: Mapping[str, Any]
    named: bool
    """False for rows in memory."""
    kept: bool
    """False if the folder is deleted afterwards."""

    def run(self) -> Audit:
        self._check()
        owned = self.workspace.owned
        with Workspace.create(self.workspace.root).locked():
            if not self.named:  # a study reads them from here
                self._write_rows("as_is", self.file.rows)
                self.study = self.study.model_copy(update={"data": str(self._output("as_is").resolve())})
            chosen, offered = self._draw()
            described, asked, found = self._label(chosen, offered)
            sides = rows.by_label(chosen, found)
            findings = _located(chosen, sides, found)
            summary = self._summarise(chosen, sides, findings).model_copy(update={"departures": described.departures})
            owned.remove(*self._earlier_results())
            owned.write_jsonl(self.workspace.labels_file, findings)
            for label, side in sides.items():
                self._write_rows(label, side)
            selected = {str(label): self.file.select(side) for label, side in sides.items()}
            if not self._is_sample:
                better = remedy_unknown(
                    chosen, rows.facts_of, found, abstain=self.wanted.abstain, cap=self.wanted.cap_unknown
                )
                selected["better"] = self.file.select(better.rows, better.answers)
                summary = self._write_better(better, summary, described)
            if self.kept:
                write_task_files(self.workspace, described, asked, found, self.study.demonstrations)
                summary = summary.model_copy(update={"page": self.workspace.root / PAGE})
                with owned.replacing(self.workspace.root / PAGE) as page:
                    write_page(summary, page)
                owned.write_json(self.workspace.root / FILE, summary)
        return Audit(findings, summary, **selected)

    @property
    def _is_sample(self) -> bool:
        return self.wanted.sample is not None and self.wanted.sample < len(self.file.rows)

    def _output(self, name: str) -> Path:
        return self.workspace.root / f"{name}{self.file.suffix}"

    def _write_rows(self, name: str, chosen: Sequence[Row], answers: Mapping[str, str] | None = None) -> None:
        with self.workspace.owned.replacing(self._output(name)) as scratch:
            self.file.write(scratch, chosen, answers)

    def _rows_written_before(self, *names: str) -> list[Path]:
        """Ours under these names, in any format."""
        found = (path for name in names for path in self.workspace.root.glob(f"{name}*"))
        return [path for path in found if path.name.partition(".")[0] in names and self.workspace.owned.files(path)]

    def _records(self) -> list[Path]:
        """All that is written besides the rows and the study. The summary says that the rest is whole."""
        workspace = self.workspace
        for_tasks = [workspace.split_file, workspace.demonstrations_file, workspace.pool_file("test")]
        return [workspace.root / FILE, workspace.root / PAGE, *for_tasks, workspace.labels_file]

    def _earlier_results(self) -> list[Path]:
        """The copy of rows that came from memory stays while it is what is being split."""
        being_split = {file.resolve() for file in matching_files(self.study.data)}
        copies = [
            copy
            for copy in self._rows_written_before("as_is")
            if being_split.isdisjoint(file.resolve() for file in self.workspace.owned.files(copy))
        ]
        return [*self._records(), *self._rows_written_before(*rows.LABELS, "better"), *copies]

    def _check(self) -> None:
        file, root, shots = self.file, self.workspace.root, self.study.probe.shots
        if len(file.turns) <= shots:
            raise FactgapError(
                f"{file.name} has {len(file.rows)} rows, and each is asked after {shots} of the others.",
                f"Give it {shots + 1} rows or more.",
            )
        outputs = [*map(self._output, (*rows.LABELS, "better")), *self._records(), root / cost.FILE]
        file.protect(*outputs, *self._rows_written_before(*rows.LABELS, "better"))
        if not self.named:  # a list of files is copied too
            file.protect(self._output("as_is"), *self._rows_written_before("as_is"))
        if (root / "stages" / "split.json").exists() or self.workspace.owned.files(self.workspace.pool_file("train")):
            raise FactgapError(f"{root} holds the split of a data set.", "Choose another --out.")
        if self._is_sample and self._rows_written_before("better"):
            raise FactgapError(
                f"{root} holds the labels of a whole file, which a sample's would replace.", "Choose another --out."
            )
        self.workspace.owned.check(*outputs)
        for path in map(self._output, (*rows.LABELS, "better")):  # a saved data set is a folder, which is ours or not
            if path.is_dir() and any(path.iterdir()) and not self.workspace.owned.files(path):
                raise FactgapError(f"{path} was not written by factgap.", "Move it, or choose another --out.")

    def _draw(self) -> tuple[list[Row], list[Row]]:
        """The rows to label, and those from which the probe may take its examples."""
        if not (self._is_sample and (size := self.wanted.sample)):
            return self.file.rows, self.file.rows
        order = rows.drawn(self.file.rows, "sample", self.study.probe.seed)
        return sorted(order[:size], key=lambda row: row.index), order[: max(size, _EXAMPLE_ROWS)]

    def _label(self, chosen: Sequence[Row], offered: Sequence[Row]) -> tuple[Split, list[Fact], dict[str, Finding]]:
        readable = [turn.fact for row in offered for turn in row.turns if not turn.reason]
        facts = {fact.id: fact for fact in in_groups(readable, self.study.labelling)}
        examples, store = list(facts.values()), Store(self.workspace.journal_folder)
        described = describe_file_split(self.study, source(self.study.data), examples, store, trains=False)
        labeller = Labeller(store, described, Pools([], [], [], examples=examples))
        turns = [turn for row in chosen for turn in row.turns]
        asked = [facts[turn.fact.id] for turn in turns if not turn.reason]
        assert labeller.turns, "a file's split has `labelling`"
        work = labeller.turns.work_left(asked)
        if work.short or work.long:
            time = duration.in_words(duration.seconds_for(work, labeller.turns))
            counts = f"{len(work.short):,} short and {len(work.long):,} long answers"
            print(f"Labelling {counts} should take {time}, besides any download.", file=sys.stderr)  # as the bars do
        found = [*labeller(asked, "Probing"), *(skipped(turn.fact, turn.reason) for turn in turns if turn.reason)]
        return labeller.split, asked, {finding.id: finding for finding in found}

    def _summarise(self, chosen: list[Row], sides: Mapping[Label, list[Row]], findings: list[Finding]) -> Summary:
        labels = [label for label, side in sides.items() for _ in side]
        name = self.file.path.name if self.file.path else self.file.name
        summary = tally(self.study.model, name, labels, findings)
        summary = with_details(summary, [turn.fact for row in chosen for turn in row.turns], findings)
        summary = summary.model_copy(update={"unit": self.file.unit, "malformed": len(self.file.malformed)})
        return as_estimate(summary, len(self.file.rows)) if self._is_sample else summary

    def _write_better(self, better: Remedied[Row], summary: Summary, described: Split) -> Summary:
        if not self.kept:
            return summary
        path = self._output("better")
        self._write_rows("better", better.rows, better.answers)
        counts = {"dropped": better.dropped, "abstaining": better.abstaining, "unknown_kept": better.unknown_kept}
        command, has_a_cost = None, better.abstaining or (better.dropped and summary.known)
        if has_a_cost or (self.workspace.root / cost.FILE).exists():  # an earlier one may hold the user's recipe
            command = cost.write_study(self.workspace, self.study, described, path, self.overrides)
        written = BetterFile(path=path, rows=len(better.rows), **counts)
        return summary.model_copy(update={"better": written, "command": command if has_a_cost else None})


def _located(
    chosen: Sequence[Row], sides: Mapping[Label, Sequence[Row]], found: Mapping[str, Finding]
) -> list[Finding]:
    """Each turn's finding in the file's order, with its row's place and label."""
    labels = {row.index: label for label, side in sides.items() for row in side}
    return [
        found[turn.fact.id].model_copy(update={"line": row.line, "row_label": labels[row.index]})
        for row in chosen
        for turn in row.turns
    ]
