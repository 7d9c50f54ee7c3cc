"""The files that the split of a user's file writes, and the checks that none of them replaces a file of the user's."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from factgap.audit import summary
from factgap.audit.chosen_rows import LABELS, ChosenRows
from factgap.audit.review_page import PAGE
from factgap.job import AS_IS
from factgap.settings import settings_in
from factgap.splitting.demonstrations import choose_demonstrations
from factgap.splitting.prompt_sets import MANY, SPARES, stands_alone
from factgap_core import migrate
from factgap_core.data.text import read_text
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding, Label
from factgap_core.files import FactFile, Row
from factgap_core.files.several import matching_files
from factgap_core.progress import log
from factgap_core.protocol import Demonstrations
from factgap_core.storage import digest, duplicate, replacing
from factgap_core.storage.spilling import Spool, in_order
from factgap_core.workspace import DemonstrationList, Split, Workspace

_ROW_FILES = (*LABELS, "better")
COST_STUDY = "cost.yaml"
EARLIER = "earlier-"
"""With a number, names a folder into which a study was set aside."""
_IN_RESERVE = 32
"""Demonstrations beyond each list's own, to step in for those that would give a question's answer away."""


@dataclass(frozen=True)
class Outputs:
    file: FactFile
    workspace: Workspace

    def path_of(self, name: str) -> Path:
        return self.workspace.root / f"{name}{self.file.suffix}"

    def write_rows(self, name: str, rows: Sequence[Row], answers: Mapping[str, str] | None = None) -> None:
        with self.workspace.owned.replacing(self.path_of(name)) as scratch:
            self.file.write(scratch, rows, answers)

    def check(self, chosen: ChosenRows, copies_the_rows: bool, writes_better_file: bool) -> None:
        """Before any slow work. It writes nothing."""
        root, owned = self.workspace.root, self.workspace.owned
        outputs = [*map(self.path_of, LABELS), *self._records()]
        if writes_better_file:
            outputs += [self.path_of("better"), root / COST_STUDY]
        replaced = [*outputs, *self.rows_written_before(*_ROW_FILES)]
        if copies_the_rows:
            replaced += [self.path_of(AS_IS), *self.rows_written_before(AS_IS)]
        self.file.protect(*replaced)
        corrections = chosen.corrections.path
        if corrections and any(corrections.resolve().is_relative_to(path.resolve()) for path in replaced):
            raise FactgapError(
                f"The results would overwrite the corrections, {corrections}.",
                f"Move the lines that you corrected to {root / 'corrections.jsonl'}.",
            )
        if (root / "stages" / "split.json").exists() or owned.files(self.workspace.pool_file("train")):
            raise FactgapError(f"{root} holds the split of a data set.", "Choose another --out.")
        earlier = summary.earlier_summary(root) if owned.files(root / summary.FILE) else None
        if chosen.is_sample and earlier and not earlier.sampled:
            raise FactgapError(
                f"{root} holds the labels of a whole file, which a sample's would replace.", "Choose another --out."
            )
        if owned.record_file.exists() or not migrate.is_due(root):  # a dry run has not migrated the folder
            self.check_are_ours(*outputs)

    def check_are_ours(self, *outputs: Path) -> None:
        owned = self.workspace.owned
        owned.check(*outputs)
        for path in outputs:  # a saved data set is a folder, which is ours or not
            if path.is_dir() and any(path.iterdir()) and not owned.files(path):
                raise FactgapError(f"{path} was not written by factgap.", "Move it, or choose another --out.")

    def remove_earlier_results(self, data: str) -> None:
        """The copy of rows that came from memory stays while it is the `data` that is being split."""
        owned, being_split = self.workspace.owned, {file.resolve() for file in matching_files(data)}
        copies = [
            copy
            for copy in self.rows_written_before(AS_IS)
            if being_split.isdisjoint(file.resolve() for file in owned.files(copy))
        ]
        owned.remove(*self._records(), *self.rows_written_before(*_ROW_FILES), *copies)

    def rows_written_before(self, *names: str) -> list[Path]:
        """Ours under these names, in any format."""
        found = (path for name in names for path in self.workspace.root.glob(f"{name}*"))
        return [path for path in found if path.name.partition(".")[0] in names and self.workspace.owned.files(path)]

    def _records(self) -> list[Path]:
        """All that is written besides the rows and the study. The summary says that the rest is whole."""
        workspace = self.workspace
        for_tasks = [workspace.split_file, workspace.demonstrations_file, workspace.pool_file("test")]
        return [workspace.root / summary.FILE, workspace.root / PAGE, *for_tasks, workspace.labels_file]


def set_aside(outputs: Outputs) -> None:
    """Moves an earlier run's better file and study out of the way of a split that writes neither.

    Left where they are, they would pass for that split's, and be trained on. They are never deleted. The study goes
    with copies of all that it reads, so it still runs.
    """
    workspace, root = outputs.workspace, outputs.workspace.root
    better = outputs.rows_written_before("better")
    stale = [*better, *workspace.owned.files(root / COST_STUDY)]
    if stale:
        names = (root / f"{EARLIER}{number}" for number in count(1))
        folder = next(name for name in names if not name.exists())
        with replacing(folder) as scratch:
            scratch.mkdir()
            for path in {*stale, *_read_by_the_study(root), *workspace.owned.files(root / summary.FILE)}:
                duplicate(path, scratch / path.name)
        workspace.owned.remove(*stale)
        moved = " and ".join(path.name for path in stale)
        log.warning("Moved an earlier run's %s to %s, since this run does not renew them.", moved, folder)
    if (left := outputs.path_of("better")).exists():
        log.warning("%s is not from this run. It is left as it is, since you wrote or changed it.", left)


def _read_by_the_study(root: Path) -> list[Path]:
    """Those in the folder that its study may read: the labels, a teaching file, and a copy of the user's rows."""
    if not (root / COST_STUDY).exists():
        return []
    names = ("labels", "teach", "teaching", "added", "as_is")
    found = [path for path in root.iterdir() if path.name.partition(".")[0] in names and path.suffix != ".html"]
    data = str(settings_in(read_text(root / COST_STUDY), str(root / COST_STUDY)).get("data"))
    return [*found, root / data] if data == f"./{Path(data).name}" and (root / data).exists() else found


def write_task_files(
    workspace: Workspace, split: Split, asked: Iterable[Fact], findings: Iterable[Finding], settings: Demonstrations
) -> None:
    """What the `custom_*` tasks read, so that a file that has only been split can be scored with no training.

    Every turn that is Known or Unknown is in the test pool. The demonstrations are among them, and are asked too.
    `findings` has those of the `asked` turns in their order, among others.
    """
    rest = iter(findings)
    turns = ((fact, next(one for one in rest if one.id == fact.id)) for fact in asked)
    # The tasks' token limits were not fitted to a turn that only the user has labelled.
    labelled = ((fact, found.label) for fact, found in turns if "skipped" not in (found.label, found.corrected_from))
    pool = Spool(in_order(labelled, key=lambda turn: digest("pool", turn[0].id)))
    workspace.owned.write_jsonl(workspace.pool_file("test"), (fact for fact, _ in pool))
    workspace.owned.write_jsonl(workspace.demonstrations_file, _lists(pool, settings))
    workspace.owned.write_json(workspace.split_file, split.model_copy(update={"shots_from_asked": settings.shots}))


def _lists(pool: Sequence[tuple[Fact, Label]], settings: Demonstrations) -> list[DemonstrationList]:
    """In each, the facts that are preferred come last."""
    enough = 2 * settings.sets * settings.shots + _IN_RESERVE if len(pool) > MANY else MANY
    offered, findings, counts = [], {}, Counter[tuple[Label, str | None]]()
    for fact, label in pool:
        if counts[label, fact.relation] < enough and stands_alone(fact):
            counts[label, fact.relation] += 1
            offered.append(fact)
            findings[fact.id] = Finding(id=fact.id, question=fact.question, label=label)
    lists = choose_demonstrations(offered, findings, settings, per_relation=True, share=1.0)
    reserves = {}
    for source in ("known", "unknown"):
        reserves[source] = [fact for fact in offered if findings[fact.id].label == source][:_IN_RESERVE]
        if not any(one.source == source for one in lists) and (source == "known" or reserves[source]):
            lists.append(DemonstrationList(source=source, set=1, relation=None, facts=()))  # too few for a whole list
    filled = []
    for one in lists:
        reserve = [fact for fact in reserves[one.source] if fact not in one.facts]
        filled.append(one.model_copy(update={"facts": (*SPARES[::-1], *reserve, *one.facts)}))
    return filled
