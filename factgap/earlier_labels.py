"""Reads the labels that `factgap split` wrote for a file, so that a study of that file need not make them again."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from factgap_core.engines.first_release import misread_template
from factgap_core.errors import FactgapError
from factgap_core.facts import Finding
from factgap_core.progress import log
from factgap_core.storage import model_identity, read_json, read_jsonl
from factgap_core.workspace import Workspace

SUMMARY_FILE = "summary.json"
LEFT_OUT = "left out by --skip-where"


class LabelledModel(BaseModel):
    """The part of the summary that says whose knowledge the labels describe."""

    model: str
    model_identity: str | None = None


def labels_by(model: str, file: Path) -> dict[str, Finding]:
    """The findings of an earlier `factgap split`, unless they describe another model."""
    if not (file.is_file() and file.with_name(SUMMARY_FILE).is_file()):
        raise FactgapError(
            f"`labelling.file` names {file}, which is missing or has no {SUMMARY_FILE} beside it.",
            "Name the labels.jsonl that `factgap split` wrote for a file, or remove that setting.",
        )
    summary = read_json(file.with_name(SUMMARY_FILE), LabelledModel)
    if summary.model != model:
        log.warning("The labels in %s describe %s, so %s is probed afresh.", file, summary.model, model)
        return {}
    if weights_have_changed(summary.model, summary.model_identity, file):
        log.warning("The files of %s have changed since %s was written, so it is probed afresh.", model, file)
        return {}
    if _template_was_misread(Workspace(file.parent)):
        log.warning(
            "The labels in %s are by an earlier factgap, which misread the chat template of %s, and may be wrong. "
            "To make them again, run `factgap split` into %s.",
            *(file, model, file.parent),
        )
    return {finding.id: finding for finding in read_jsonl(file, Finding)}


def skipped_by_user(findings: Mapping[str, Finding]) -> set[str]:
    """The ids of the turns that `--skip-where` or a correction says are no facts, so that a study never asks them."""
    skipped = (finding for finding in findings.values() if finding.label == "skipped")
    return {finding.id for finding in skipped if finding.corrected_from or finding.reason == LEFT_OUT}


def _template_was_misread(labelled: Workspace) -> bool:
    if not labelled.split_file.is_file():
        return False
    split = labelled.split()
    is_older = split.prompting.chat_template and not split.template_method and not split.probe.server
    return is_older and misread_template(split.reference_model)


def weights_have_changed(model: str, identity_then: str | None, labels: Path) -> bool:
    """Release 0.1 kept no identity, so there a model's file must be newer than the labels."""
    if identity_then is not None:
        return identity_then != model_identity(model)
    files = Path(model).iterdir() if Path(model).is_dir() else ()
    return any(file.is_file() and file.stat().st_mtime > labels.stat().st_mtime for file in files)
