"""The user's files in a check: the training file with the base model's labels, and any other as a list of questions."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from factgap.describing import describe_file_split
from factgap.earlier_labels import SUMMARY_FILE, labels_by, weights_have_changed
from factgap.splitting import no_evidence
from factgap.splitting.labelling import Labeller
from factgap.splitting.questions.subjects import with_subjects
from factgap.splitting.turns.grouping import grouped
from factgap.splitting.turns.skipping import askable
from factgap.study import Study
from factgap_core.added import Added
from factgap_core.data import SOURCES, load_facts, rows_in_memory, source
from factgap_core.data.files import Data, FactFile
from factgap_core.data.source import Pools, without_questions
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding, shuffled
from factgap_core.file_options import FileOptions
from factgap_core.matching import question_key
from factgap_core.progress import log
from factgap_core.prompts import is_long
from factgap_core.protocol import Labelling
from factgap_core.workspace import Workspace

_MOST_READ = 5000
"""Of a larger file, so many turns are drawn to find its kinds of question, as for `factgap split --sample`."""


@dataclass
class QuestionFile:
    name: str
    everything: list[Fact]
    """Each turn that has a question and an answer."""
    facts: list[Fact]
    """The distinct ones that are about facts, with their kinds and subjects, in a random order."""
    not_facts: int
    """How many of the turns that were read are not."""
    malformed: int
    added: int
    """How many of `everything` are by `factgap teach`."""

    @property
    def description(self) -> str:
        not_facts = f", of which at least {self.not_facts:,} are not about facts" if self.not_facts else ""
        added = f" No question is one of the {self.added:,} that `factgap teach` added." if self.added else ""
        return f"{self.name} has {len(self.everything) - self.added:,} turns{not_facts}.{added}"


@dataclass
class TrainingFile(QuestionFile):
    findings: dict[str, Finding] = field(default_factory=dict)
    """Of a sample of the facts."""
    reused: int = 0

    @property
    def known(self) -> list[Fact]:
        return self._labelled("known")

    @property
    def unknown(self) -> list[Fact]:
        return self._labelled("unknown")

    @property
    def description(self) -> str:
        text = f"{super().description} Of the {len(self.findings):,} distinct facts that were labelled, "
        text += f"{len(self.known):,} are Known to the base model and {len(self.unknown):,} Unknown."
        reasons = Counter(finding.reason for finding in self.findings.values() if finding.label == "skipped")
        if reasons:
            text += f" Skipped: {', '.join(f'{reason} ({count:,})' for reason, count in reasons.most_common())}."
        if self.reused:
            text += f" {self.reused:,} of the labels were made earlier."
        return f"{text} --sample takes more." if len(self.findings) < len(self.facts) else text

    def _labelled(self, label: str) -> list[Fact]:
        return [fact for fact in self.facts if fact.id in self.findings and self.findings[fact.id].label == label]


def read_questions(
    data: Data,
    options: FileOptions,
    settings: Labelling,
    outputs: Sequence[Path],
    earlier: Mapping[str, Finding] = {},
    added: Sequence[Added] = (),
) -> QuestionFile:
    """A file in any format that `factgap split` reads, or a data set. It must not be one of the `outputs`.

    A turn with an `earlier` finding is a fact unless that skips it, since the user may have corrected it. The rows
    that `factgap teach` has `added` count as trained on, but are not the user's facts.
    """
    name, malformed = (str(data) if isinstance(data, str | os.PathLike) else "the rows"), 0
    if name in SOURCES:
        everything = load_facts(data, **options.model_dump(exclude_defaults=True))
    else:
        if isinstance(data, str | os.PathLike):
            source(name)  # which says what there is, if there is no such file
        file = FactFile(data, options)
        file.protect(*outputs)
        everything, malformed = file.facts, len(file.malformed)
        name = file.name if isinstance(data, list) and isinstance(data[0], str | os.PathLike) else name
    new = [row.fact for row in added if not row.is_a_repeat]
    own = without_questions(everything, new)
    drawn = shuffled(own, "check")[:_MOST_READ]
    ids = {fact.id for fact in askable([fact for fact in drawn if fact.id not in earlier], settings)}
    ids |= {id_ for id_, finding in earlier.items() if finding.label != "skipped"}
    facts = [fact for fact in drawn if fact.id in ids]
    distinct = _distinct(with_subjects(grouped(facts)))
    return QuestionFile(name, [*own, *new], distinct, len(drawn) - len(facts), malformed, len(new))


def labelled(file: QuestionFile, most: int, study: Study, store: Store, earlier: dict[str, Finding]) -> TrainingFile:
    """By the labelling stage, but for the facts that have `earlier` findings."""
    sample = file.facts[:most]
    found = {fact.id: earlier[fact.id] for fact in sample if fact.id in earlier}
    reused = len(found)
    if reused < len(sample):
        split = describe_file_split(study, rows_in_memory([]), file.facts, store, trains=False)
        labeller = Labeller(store, split, Pools([], [], [], examples=file.facts))
        missing = [fact for fact in sample if fact.id not in found]
        found |= {finding.id: finding for finding in labeller(missing, "Labelling the file")}
    return TrainingFile(**vars(file), findings=found, reused=reused)


def earlier_findings(model: str, named: Path | None, nearby: Sequence[Path]) -> dict[str, Finding]:
    """The labels in the folder that is `named`, or else the first `nearby` with some, if they are `model`'s."""
    if named and not _has_labels(named):
        raise FactgapError(f"--labels {named} holds no labels.", "Name the --out of a `factgap split` or of a study.")
    folder = named or next(filter(_has_labels, nearby), None)
    if folder is None:
        return {}
    workspace = Workspace(folder)
    if (folder / SUMMARY_FILE).is_file():
        findings = labels_by(model, workspace.labels_file)
    elif workspace.split().reference_model == model and not weights_have_changed(model, None, workspace.labels_file):
        findings = workspace.findings()
    else:
        log.warning("The labels in %s do not describe %s as it is, so it is probed afresh.", folder, model)
        findings = {}
    return {id_: finding for id_, finding in findings.items() if finding.reason not in no_evidence.REASONS}


def _has_labels(folder: Path) -> bool:
    workspace = Workspace(folder)
    is_described = (folder / SUMMARY_FILE).is_file() or workspace.split_file.is_file()
    return (folder / "workspace.json").is_file() and workspace.labels_file.is_file() and is_described


def _distinct(facts: Sequence[Fact]) -> list[Fact]:
    """A question that the file repeats is asked once, and any of its short answers is then right."""
    first: dict[object, Fact] = {}
    for fact in facts:
        key = question_key(fact), fact.history, fact.passage, fact.system
        kept = first.setdefault(key, fact)
        if not (fact.choices or is_long(fact) or is_long(kept)):
            first[key] = kept.model_copy(update={"answers": tuple(dict.fromkeys(kept.answers + fact.answers))})
    return list(first.values())
