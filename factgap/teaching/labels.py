"""Finds the labels that `factgap split` made for a file, or has them made. A split of the user's is never changed."""

from dataclasses import dataclass
from pathlib import Path

from factgap.audit import corrections
from factgap.audit.summary import Summary, corrections_not_applied, earlier_summary
from factgap.earlier_labels import LEFT_OUT, labels_by, weights_have_changed
from factgap_core.data.files import FactFile
from factgap_core.errors import FactgapError
from factgap_core.facts import Finding
from factgap_core.storage import read_jsonl
from factgap_core.workspace import Workspace


@dataclass(frozen=True)
class Labels:
    folder: Path
    summary: Summary
    findings: dict[str, Finding]
    """Of every turn."""

    @classmethod
    def read(cls, folder: Path) -> "Labels":
        summary = earlier_summary(folder)
        assert summary, "the folder holds the split of a file"
        return cls(folder, summary, labels_by(summary.model, Workspace(folder).labels_file))


def reusable_labels(file: FactFile, model: str, named: Path | None, out: Path | None) -> Labels | None:
    """Those in the `named` folder, or else in `out`. None means that a plain split into `out` may make them."""
    folder = named or out
    summary = earlier_summary(folder) if folder and Workspace(folder).labels_file.is_file() else None
    if folder is None or summary is None:
        if named:
            raise FactgapError(f"--labels {named} holds no labels of a file.", "Name the --out of a `factgap split`.")
        return None
    if summary.model != model:
        raise FactgapError(
            f"The labels in {folder} describe {summary.model}, and not {model}.",
            f"Name that model, or {'leave out --labels' if named else 'choose another --out'}.",
        )
    why = _why_stale(file, summary, folder)
    if why is None:
        return Labels.read(folder)
    is_of_this_file = summary.data == (file.path.name if file.path else file.name)
    if named or not is_of_this_file or _had_options(summary, folder):
        raise FactgapError(
            f"The labels in {folder} {why}.",
            f"Run `factgap split` into it again, or {'leave out --labels' if named else 'choose another --out'}.",
        )
    return None


def _why_stale(file: FactFile, summary: Summary, folder: Path) -> str | None:
    labels_file = Workspace(folder).labels_file
    if summary.sampled:
        return "are of a sample"
    if [finding.id for finding in read_jsonl(labels_file, Finding)] != [turn.fact.id for turn in file.turns]:
        return f"are of other rows than {file.name} has"
    if weights_have_changed(summary.model, summary.model_identity, labels_file):
        return f"are older than the files of {summary.model}"
    corrected = corrections_not_applied(summary, folder)
    return f"do not follow {corrected} yet" if corrected else None


def _had_options(summary: Summary, folder: Path) -> bool:
    """Whether the split was made with a flag whose effect a plain one would undo."""
    better, applied = summary.better, summary.corrections
    has_own_corrections = applied is not None and applied.path.resolve() != (folder / corrections.FILE).resolve()
    has_a_remedy = better is not None and bool(better.abstaining or better.unknown_kept)
    names_columns = bool(summary.protected or summary.group_by) or LEFT_OUT in summary.reasons
    return has_a_remedy or has_own_corrections or names_columns
