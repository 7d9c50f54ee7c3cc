"""The split of a user's file, from its chosen rows to the labels, any better file, the summary and the page."""

import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from factgap.audit import duration
from factgap.audit.chosen_rows import ChosenRows, Findings, SplitOptions, by_label, facts_of, is_known_by_luck
from factgap.audit.outputs import COST_STUDY, Outputs, set_aside, write_task_files
from factgap.audit.review_page import PAGE, review_page
from factgap.audit.summary import (
    FILE,
    BetterFile,
    CorrectionsFile,
    Summary,
    as_estimate,
    count_groups,
    earlier_summary,
    tally,
    with_details,
    with_luck,
)
from factgap.job import AS_IS, Job
from factgap.splitting.labelling import label_turns
from factgap.splitting.remedies import Remedied, remedy_unknown
from factgap_core.data import source
from factgap_core.engines.allocator import seldom_collected
from factgap_core.facts import Fact, Finding, Label
from factgap_core.file_options import as_flags
from factgap_core.files import Row
from factgap_core.storage.spilling import Shelf, Spool
from factgap_core.workspace import Split, Workspace

WriteCostStudy = Callable[[Job, Split, Path], str]
"""Given the better file, it returns the command that runs the study."""


@dataclass(frozen=True)
class Labels:
    """What a split hands to the next step."""

    folder: Path
    summary: Summary
    findings: Mapping[str, Finding]
    """Of every turn."""
    selected: Mapping[str, Any] = field(default_factory=dict)
    """For rows in memory: those of each label, and any better ones."""


@seldom_collected()
def split_file(
    job: Job, chosen: ChosenRows, options: SplitOptions, write_cost_study: WriteCostStudy | None = None
) -> Labels:
    file, workspace, root = job.file, job.workspace, job.workspace.root
    outputs, is_in_memory = Outputs(file, workspace), job.name is None
    outputs.check(chosen, is_in_memory, options.wants_better_file)
    with Workspace.create(root).locked():
        if is_in_memory:  # a later command reads them from here
            if not options.wants_better_file:  # while the earlier study still has its own rows there
                set_aside(outputs)
            outputs.write_rows(AS_IS, file.rows)

        described, asked, found = _label(job, chosen)
        summary = _summarise(job, chosen, found, options.group_by)
        summary = summary.model_copy(update={"departures": described.departures})

        if not (is_in_memory or options.wants_better_file):
            set_aside(outputs)
        outputs.remove_earlier_results(job.data)
        workspace.owned.write_jsonl(workspace.labels_file, found.in_order)
        selected: dict[str, Any] = {}
        for label, side in by_label(chosen.rows, found).items():
            outputs.write_rows(label, side)
            selected[label] = file.select(side)

        if options.wants_better_file:
            better = _remedy(chosen, found, options)
            selected["better"] = file.select(better.rows, better.answers)
            if job.is_kept:
                summary = _write_better(job, better, summary, described, write_cost_study)

        if job.is_kept:
            write_task_files(workspace, described, asked, found.in_order, job.settings.demonstrations)
            summary = summary.model_copy(update={"page": root / PAGE, **_next_commands(job, summary)})
            workspace.owned.write_text(root / PAGE, review_page(summary, chosen, found))
            workspace.owned.write_json(root / FILE, summary)
    return Labels(root, summary, found, selected)


def _label(job: Job, chosen: ChosenRows) -> tuple[Split, Sequence[Fact], Findings]:
    """How the model was asked, the turns that the labeller was given, and every turn's finding."""
    examples, asked = chosen.in_groups(job.settings.labelling)
    announce = partial(duration.announce, asked)
    described, judged = label_turns(job.settings, asked, examples, job.store, "Probing", source(job.data), announce)
    return described, asked, chosen.findings(judged)


def _summarise(job: Job, chosen: ChosenRows, found: Findings, group_by: str | None) -> Summary:
    file, findings = job.file, found.in_order
    labels, lucky, protected = Counter[Label](), Spool[Finding](), 0
    for own in found.of_rows():
        labels[own[0].row_label or own[0].label] += 1
        protected += bool(own[0].protected) and own[0].row_label == "unknown"
        if is_known_by_luck(own):
            lucky.append(own[0])
    summary = tally(job.settings.model, file.path.name if file.path else file.name, labels.elements(), findings)
    summary = with_details(summary, chosen.rows, findings)
    summary = with_luck(summary, lucky, findings)
    left_behind = _corrections_left_behind(chosen, job.workspace.root)
    details = {
        "unit": file.unit,
        "malformed": len(file.malformed),
        "protected": protected,
        "group_by": group_by,
        "groups": count_groups((own[0] for own in found.of_rows()), lucky) if group_by else (),
        "corrections": _corrections_file(chosen, findings),
        "warnings": (*chosen.corrections.warnings, *left_behind, *summary.warnings),
    }
    summary = summary.model_copy(update=details)
    return as_estimate(summary, len(file.rows)) if chosen.is_sample else summary


def _corrections_file(chosen: ChosenRows, findings: Sequence[Finding]) -> CorrectionsFile | None:
    path, digest = chosen.corrections.path, chosen.corrections.digest
    if path is None or digest is None:
        return None
    turns = sum(finding.corrected_from is not None for finding in findings)
    return CorrectionsFile(path=path.absolute(), digest=digest, turns=turns)


def _corrections_left_behind(chosen: ChosenRows, root: Path) -> list[str]:
    earlier = earlier_summary(root)
    if chosen.corrections.path or not (earlier and earlier.corrections and earlier.corrections.path.exists()):
        return []
    return [f"The last run read {earlier.corrections.path}, and this one did not. Name it with --corrections."]


def _remedy(chosen: ChosenRows, found: Mapping[str, Finding], options: SplitOptions) -> Remedied[Row]:
    """To the remedy, a protected Unknown turn is like a skipped one: it stays as it is, and is outside the cap."""
    if chosen.selection.protected:
        found = Shelf((id_, _shielded(finding)) for id_, finding in found.items())
    return remedy_unknown(chosen.rows, facts_of, found, abstain=options.abstain, cap=options.cap_unknown or 0)


def _shielded(finding: Finding) -> Finding:
    is_shielded = finding.protected and finding.row_label == "unknown"
    return finding.model_copy(update={"label": "skipped"}) if is_shielded else finding


def _write_better(
    job: Job, better: Remedied[Row], summary: Summary, described: Split, write_cost_study: WriteCostStudy | None
) -> Summary:
    outputs = Outputs(job.file, job.workspace)
    path = outputs.path_of("better")
    outputs.write_rows("better", better.rows, better.answers)
    counts = {"dropped": better.dropped, "abstaining": better.abstaining, "unknown_kept": better.unknown_kept}
    command, has_a_cost = None, better.abstaining or (better.dropped and (summary.known or summary.protected))
    has_a_study = (job.workspace.root / COST_STUDY).exists()  # which may hold the user's recipe
    if write_cost_study and (has_a_cost or has_a_study):
        command = write_cost_study(job, described, path)
    written = BetterFile(path=path, rows=len(better.rows), **counts)
    return summary.model_copy(update={"better": written, "command": command if has_a_cost else None})


def _next_commands(job: Job, summary: Summary) -> dict[str, str | None]:
    root, model, server = job.workspace.root, job.settings.model, job.settings.probe.server
    data = [word for name in job.documents or [job.data] for word in ("--data", name)]
    shared = [*(["--server", server.url] if server else []), *data, *as_flags(job.settings.data_options)]
    teach = ["factgap", "teach", "--model", model, *shared, "--out", str(root)]
    check = ["factgap", "check", "--base", model, "--model", "TUNED", *shared]
    check += ["--labels", str(root), "--out", str(root / "check")]
    train = ["factgap", "train", *teach[2:]]
    can_teach = summary.unknown and not summary.sampled
    return {
        "train_command": shlex.join(train) if can_teach and not server else None,
        "teach_command": shlex.join(teach) if can_teach else None,
        "check_command": shlex.join(check),
    }
