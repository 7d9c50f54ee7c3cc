"""The files that the split of a user's file writes, and the checks that none of them replaces a file of the user's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from factgap.audit import cost, summary
from factgap.audit.chosen_rows import ChosenRows
from factgap.audit.review_page import PAGE
from factgap.audit.rows import LABELS
from factgap_core.data.files import FactFile, Row
from factgap_core.data.files.several import matching_files
from factgap_core.errors import FactgapError
from factgap_core.workspace import Workspace

_ROW_FILES = (*LABELS, "better")
AS_IS = "as_is"
"""The copy of rows that came from memory, or from a list of files."""


@dataclass(frozen=True)
class Outputs:
    file: FactFile
    workspace: Workspace

    def path_of(self, name: str) -> Path:
        return self.workspace.root / f"{name}{self.file.suffix}"

    def write_rows(self, name: str, rows: Sequence[Row], answers: Mapping[str, str] | None = None) -> None:
        with self.workspace.owned.replacing(self.path_of(name)) as scratch:
            self.file.write(scratch, rows, answers)

    def check(self, chosen: ChosenRows, copies_the_rows: bool) -> None:
        """Before any slow work. It writes nothing."""
        root, owned = self.workspace.root, self.workspace.owned
        outputs = [*map(self.path_of, _ROW_FILES), *self._records(), root / cost.FILE]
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
        if chosen.is_sample and self.rows_written_before("better"):
            raise FactgapError(
                f"{root} holds the labels of a whole file, which a sample's would replace.", "Choose another --out."
            )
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
