"""The split of a user's file, from its chosen rows to the labels, the better file, the summary and the page."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from factgap.audit import cost, duration, rows
from factgap.audit.chosen_rows import ChosenRows
from factgap.audit.for_tasks import write_task_files
from factgap.audit.options import SplitOptions
from factgap.audit.outputs import AS_IS, Outputs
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
)
from factgap.describing import describe_file_split
from factgap.splitting.labelling import Labeller
from factgap.splitting.remedies import Remedied, remedy_unknown
from factgap.study import Study
from factgap_core.data import source
from factgap_core.data.files import FactFile, Row
from factgap_core.data.source import Pools
from factgap_core.engines.store import Store
from factgap_core.facts import Fact, Finding
from factgap_core.file_options import as_flags
from factgap_core.spilling import Shelf, Spool
from factgap_core.workspace import Split, Workspace


@dataclass
class FileSplit:
    file: FactFile
    chosen: ChosenRows
    study: Study
    workspace: Workspace
    options: SplitOptions
    overrides: Mapping[str, Any]
    named: bool
    """False for rows in memory."""
    kept: bool
    """False if the folder is deleted afterwards."""

    def run(self) -> tuple[Mapping[str, Finding], Summary, dict[str, Any]]:
        """The findings, the summary, and for rows in memory those of each label and the better ones."""
        chosen, outputs, owned = self.chosen, self._outputs, self.workspace.owned
        outputs.check(chosen, copies_the_rows=not self.named)
        with Workspace.create(self.workspace.root).locked():
            if not self.named:  # a study reads them from here
                outputs.write_rows(AS_IS, self.file.rows)
                self.study = self.study.model_copy(update={"data": str(outputs.path_of(AS_IS).resolve())})
            described, asked, found = self._label()
            summary = self._summarise(found).model_copy(update={"departures": described.departures})
            outputs.remove_earlier_results(self.study.data)
            owned.write_jsonl(self.workspace.labels_file, found.values())
            selected: dict[str, Any] = {}
            for label, side in rows.by_label(chosen.rows, found).items():
                outputs.write_rows(label, side)
                selected[label] = self.file.select(side)
            if not chosen.is_sample:
                better = self._remedy(found)
                selected["better"] = self.file.select(better.rows, better.answers)
                if self.kept:
                    summary = self._write_better(better, summary, described)
            if self.kept:
                # The tasks' token limits were not fitted to a turn that only the user has labelled.
                judged = (fact for fact in asked if found[fact.id].corrected_from != "skipped")
                write_task_files(self.workspace, described, judged, found, self.study.demonstrations)
                summary = summary.model_copy(update={"page": self.workspace.root / PAGE})
                summary = summary.model_copy(update=self._next_commands(summary))
                owned.write_text(self.workspace.root / PAGE, review_page(summary, chosen, found))
                owned.write_json(self.workspace.root / FILE, summary)
        return found, summary, selected

    def _next_commands(self, summary: Summary) -> dict[str, str | None]:
        root, model, server = self.workspace.root, self.study.model, self.study.probe.server
        shared = [*(["--server", server.url] if server else []), "--data", self.study.data]
        shared += as_flags(self.study.data_options)
        teach = ["factgap", "teach", "--model", model, *shared, "--out", str(root)]
        check = ["factgap", "check", "--base", model, "--model", "TUNED", *shared]
        check += ["--labels", str(root), "--out", str(root / "check")]
        can_teach = summary.unknown and not summary.sampled
        return {"teach_command": shlex.join(teach) if can_teach else None, "check_command": shlex.join(check)}

    @cached_property
    def _outputs(self) -> Outputs:
        return Outputs(self.file, self.workspace)

    def _label(self) -> tuple[Split, Sequence[Fact], Mapping[str, Finding]]:
        """How the model was asked, the turns that the labeller was given, and every turn's finding."""
        examples, asked = self.chosen.in_groups(self.study.labelling)
        store = Store(self.workspace.journal_folder)
        described = describe_file_split(self.study, source(self.study.data), examples, store, trains=False)
        labeller = Labeller(store, described, Pools([], [], [], examples=examples))
        assert labeller.turns, "a file's split has `labelling`"
        work = labeller.turns.work_left(asked)
        if work.short or work.long:
            time = duration.in_words(duration.seconds_for(work, self.study, labeller.turns))
            counts = f"{len(work.short):,} short and {len(work.long):,} long answers"
            print(f"Labelling {counts} should take {time}, besides any download.", file=sys.stderr)  # as the bars do
        judged = labeller(asked, "Probing")
        return labeller.split, asked, self.chosen.findings(judged)

    def _summarise(self, found: Mapping[str, Finding]) -> Summary:
        chosen, findings = self.chosen, Spool(found.values())
        first_turns = Spool(found[row.turns[0].fact.id] for row in chosen.rows)
        labels = (finding.row_label or finding.label for finding in first_turns)
        summary = tally(self.study.model, self.file.path.name if self.file.path else self.file.name, labels, findings)
        summary = with_details(summary, (fact for row in chosen.rows for fact in rows.facts_of(row)), findings)
        details = {
            "unit": self.file.unit,
            "malformed": len(self.file.malformed),
            "protected": sum(bool(one.protected) and one.row_label == "unknown" for one in first_turns),
            "group_by": self.options.group_by,
            "groups": count_groups(first_turns),
            "corrections": self._corrections_file(findings),
            "warnings": (*chosen.corrections.warnings, *self._corrections_left_behind(), *summary.warnings),
        }
        summary = summary.model_copy(update=details)
        return as_estimate(summary, len(self.file.rows)) if chosen.is_sample else summary

    def _corrections_file(self, findings: Sequence[Finding]) -> CorrectionsFile | None:
        path, digest = self.chosen.corrections.path, self.chosen.corrections.digest
        if path is None or digest is None:
            return None
        turns = sum(finding.corrected_from is not None for finding in findings)
        return CorrectionsFile(path=path.absolute(), digest=digest, turns=turns)

    def _corrections_left_behind(self) -> list[str]:
        earlier = earlier_summary(self.workspace.root)
        if self.chosen.corrections.path or not (earlier and earlier.corrections and earlier.corrections.path.exists()):
            return []
        return [f"The last run read {earlier.corrections.path}, and this one did not. Name it with --corrections."]

    def _remedy(self, found: Mapping[str, Finding]) -> Remedied[Row]:
        """To the remedy, a protected Unknown turn is like a skipped one: it stays as it is, and is outside the cap."""
        if self.chosen.selection.protected:
            found = Shelf((id_, _shielded(finding)) for id_, finding in found.items())
        abstain, cap = self.options.abstain, self.options.cap_unknown
        return remedy_unknown(self.chosen.rows, rows.facts_of, found, abstain=abstain, cap=cap)

    def _write_better(self, better: Remedied[Row], summary: Summary, described: Split) -> Summary:
        path = self._outputs.path_of("better")
        self._outputs.write_rows("better", better.rows, better.answers)
        counts = {"dropped": better.dropped, "abstaining": better.abstaining, "unknown_kept": better.unknown_kept}
        command, has_a_cost = None, better.abstaining or (better.dropped and (summary.known or summary.protected))
        if has_a_cost or (self.workspace.root / cost.FILE).exists():  # an earlier one may hold the user's recipe
            command = cost.write_study(self.workspace, self.study, described, path, self.overrides)
        written = BetterFile(path=path, rows=len(better.rows), **counts)
        return summary.model_copy(update={"better": written, "command": command if has_a_cost else None})


def _shielded(finding: Finding) -> Finding:
    is_shielded = finding.protected and finding.row_label == "unknown"
    return finding.model_copy(update={"label": "skipped"}) if is_shielded else finding
