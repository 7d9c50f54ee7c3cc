"""Opens the labels that an earlier command left, and says why they are stale. Every reuse of labels starts here."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from factgap.audit import corrections
from factgap.audit.chosen_rows import LEFT_OUT
from factgap.audit.summary import FILE, CorrectionsFile, Summary
from factgap_core import migrate
from factgap_core.engines.models.commits import has_other_weights
from factgap_core.engines.server.witnesses import Witnesses
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.facts import Finding
from factgap_core.files import FactFile
from factgap_core.progress import log
from factgap_core.protocol import Endpoint
from factgap_core.storage import file_digest, model_identity, read_json, read_jsonl
from factgap_core.workspace import Workspace


class Stale(NamedTuple):
    part: Literal["model", "sample", "rows", "order", "weights", "asking", "corrections"]
    why: str
    """It ends a sentence that begins "The labels"."""


class _Origin(BaseModel):
    """The part of the summary that says what the labels were made from."""

    model: str
    model_identity: str | None = None
    sampled: bool = False
    corrections: CorrectionsFile | None = None


@dataclass(frozen=True)
class StoredLabels:
    """Those of a file's split, of a data set's, or of a study."""

    file: Path

    @classmethod
    def in_folder(cls, folder: Path) -> "StoredLabels | None":
        workspace = Workspace(folder)
        labels = cls(workspace.labels_file)
        is_described = labels.are_of_a_file or workspace.split_file.is_file()
        return labels if labels.file.is_file() and is_described else None

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def are_of_a_file(self) -> bool:
        """Only these have a `summary`."""
        return self.file.is_file() and self.file.with_name(FILE).is_file()

    @cached_property
    def summary(self) -> Summary:
        return read_json(self.file.with_name(FILE), Summary)

    def why_stale(self, model: str, server: Endpoint | None = None, rows: FactFile | None = None) -> Iterator[Stale]:
        """Each reason why labelling with `model`, here or on `server`, would not give these now.

        With `rows`, there must be a label for each of their turns, and no other.
        """
        origin = self._origin
        if origin.model != model:
            yield Stale("model", f"describe {origin.model}, and not {model}")
        if rows is not None and origin.sampled:
            yield Stale("sample", "are of a sample")
        elif rows is not None:
            then, now = [one.id for one in read_jsonl(self.file, Finding)], [turn.fact.id for turn in rows.turns]
            if then != now:
                yield Stale("order" if set(then) == set(now) else "rows", f"are of other rows than {rows.name} has")
        if origin.model == model and _weights_have_changed(model, origin.model_identity, self.file, server):
            yield Stale("weights", f"may be by other weights than {model} has now")
        elif origin.model == model and migrate.labels_were_misasked(self.file):
            yield Stale("asking", f"were not asked for in the way that {model} is now")
        if self.corrections_not_applied:
            yield Stale("corrections", f"do not follow {self.corrections_not_applied} yet")

    def findings(self) -> dict[str, Finding]:
        """Of labels that are not stale."""
        return {finding.id: finding for finding in read_jsonl(self.file, Finding)}

    def findings_by(self, model: str, server: Endpoint | None = None) -> dict[str, Finding]:
        """For a caller that probes whatever is missing: none, if they are another model's.

        Probing afresh would not bring the user's corrections, so labels that have yet to follow them are refused.
        """
        stale = next(self.why_stale(model, server), None)
        if stale is None:
            return self.findings()
        if stale.part == "corrections":
            raise FactgapError(
                f"The labels in {self.folder} {stale.why}.",
                f"Run `factgap split` into {self.folder} again, and then this command.",
            )
        log.warning("The labels in %s %s, so the model is asked afresh.", self.folder, stale.why)
        return {}

    @property
    def corrections_not_applied(self) -> Path | None:
        """The file of corrections, if it has been written or changed since the split."""
        applied = self._origin.corrections
        # The folder may have been moved since, with its own file of corrections.
        file = applied.path if applied and applied.path.is_file() else self.folder / corrections.FILE
        is_new = self.are_of_a_file and file.is_file() and (applied is None or file_digest(file) != applied.digest)
        return file if is_new else None

    @property
    def hold_the_users_choices(self) -> bool:
        """Whether the folder has anything that a split with no options would undo."""
        summary = self.summary
        better, applied = summary.better, summary.corrections
        usual = (self.folder / corrections.FILE).resolve()
        has_own_corrections = applied is not None and applied.path.resolve() != usual
        has_a_remedy = better is not None and bool(better.abstaining or better.unknown_kept)
        names_columns = bool(summary.protected or summary.group_by) or LEFT_OUT in summary.reasons
        return has_a_remedy or has_own_corrections or names_columns

    @cached_property
    def _origin(self) -> _Origin:
        if self.are_of_a_file:
            return read_json(self.file.with_name(FILE), _Origin)
        return _Origin(model=Workspace(self.folder).split().reference_model)


def skipped_by_user(findings: Mapping[str, Finding]) -> set[str]:
    """The ids of the turns that `--skip-where` or a correction says are no facts, so that a study never asks them."""
    skipped = (finding for finding in findings.values() if finding.label == "skipped")
    return {finding.id for finding in skipped if finding.corrected_from or finding.reason == LEFT_OUT}


def _weights_have_changed(model: str, identity_then: str | None, labels: Path, server: Endpoint | None = None) -> bool:
    """Since the labels were made. With a `server`, they have unless it can be shown to reply as it did."""
    folder = Workspace(labels.parent)
    split = folder.split() if folder.split_file.is_file() else None
    if server:
        if not (split and split.probe.server):
            return True
        witnesses = Witnesses(Store(folder.journal_folder), split.probe.server.url, split.probe.server.model)
        from factgap_core.engines.server.engine import asking  # slow to import

        return split.weights != (witnesses.mark,) or not witnesses.still_hold(asking(server))
    if identity_then not in (None, model_identity(model)):
        return True
    if split and split.weights and not split.probe.server:
        return has_other_weights(model, split.weights)
    return not migrate.labels_are_by(model, labels, identity_then)
