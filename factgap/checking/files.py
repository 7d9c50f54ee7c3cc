"""The user's files in a check: each as a list of questions, and the labels that an earlier command gave them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from factgap.audit.stored_labels import StoredLabels, skipped_by_user
from factgap.splitting import no_evidence
from factgap.splitting.questions.subjects import with_subjects
from factgap.splitting.settings import Asking
from factgap.splitting.turns.grouping import grouped
from factgap.splitting.turns.skipping import askable
from factgap_core.added import Added
from factgap_core.data import SOURCES, load_facts, source
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding, interleaved, shuffled
from factgap_core.file_options import FileOptions
from factgap_core.files import Data, FactFile
from factgap_core.prompts import is_long
from factgap_core.protocol import Labelling
from factgap_core.text.matching import question_key

_ORIGIN = ("document", "place")
_FEW_NEW = 0.1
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
    origins: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For rows that come of documents: the document and place, by a fact's answer and then its question."""

    def origin_of(self, fact: Fact) -> str | None:
        """A reworded question has that of the rows with its answer, if they agree."""
        alike = self.origins.get(fact.answer, {})
        return alike.get(fact.question) or (next(iter(alike.values())) if len(set(alike.values())) == 1 else None)

    @property
    def description(self) -> str:
        not_facts = f", of which at least {self.not_facts:,} are not about facts" if self.not_facts else ""
        added = f" No question is one of the {self.added:,} that factgap added." if self.added else ""
        return f"{self.name} has {len(self.everything) - self.added:,} turns{not_facts}.{added}"


def read_questions(
    data: Data | FactFile,
    options: FileOptions,
    settings: Labelling,
    outputs: Sequence[Path],
    earlier: Mapping[str, Finding] = {},
    added: Sequence[Added] = (),
    all_are_facts: bool = False,
) -> QuestionFile:
    """A file in any format that `factgap split` reads, or a data set. It must not be one of the `outputs`.

    A turn with an `earlier` finding is a fact unless that skips it, since the user may have corrected it. The rows
    that `factgap teach` has `added` count as trained on, but are not the user's facts.
    """
    name, malformed = (str(data) if isinstance(data, str | os.PathLike) else "the rows"), 0
    origins: dict[str, dict[str, str]] = {}
    if name in SOURCES:
        everything = load_facts(data, **options.model_dump(exclude_defaults=True))
    else:
        if isinstance(data, str | os.PathLike):
            source(name)  # which says what there is, if there is no such file
        file = data if isinstance(data, FactFile) else FactFile(data, options)
        file.protect(*outputs)
        everything, malformed = file.facts, len(file.malformed)
        origins = _origins(file)
        name = file.name if file.names else name
    new = [row.fact for row in added if not row.is_a_repeat]
    wordings = {fact.question for fact in new}  # word for word, since one may only be the question in lower case
    own = [fact for fact in everything if fact.question not in wordings]
    drawn = _with_the_new_early(shuffled(own, "check"), earlier)[:_MOST_READ]
    undecided = [fact for fact in drawn if fact.id not in earlier]
    ids = {fact.id for fact in (undecided if all_are_facts else askable(undecided, settings))}
    ids |= {id_ for id_, finding in earlier.items() if finding.label != "skipped"}
    facts = [fact for fact in drawn if fact.id in ids]
    distinct = _distinct(with_subjects(grouped(facts)))
    return QuestionFile(name, [*own, *new], distinct, len(drawn) - len(facts), malformed, len(new), origins)


def _origins(file: FactFile) -> dict[str, dict[str, str]]:
    origins: dict[str, dict[str, str]] = {}
    for row, fields in file.fields(_ORIGIN.__contains__):
        if all(column in fields for column in _ORIGIN) and (where := [fields[c] for c in _ORIGIN if fields[c]]):
            for turn in row.turns:
                origins.setdefault(turn.fact.answer, {})[turn.fact.question] = ", ".join(map(str, where))
    return origins


def _with_the_new_early(facts: list[Fact], labels: Mapping[str, Finding]) -> list[Fact]:
    """Where few rows are labelled as new, a sample of the file would hold hardly any of what was to be learned."""
    new = {id_ for id_, finding in labels.items() if finding.label == "unknown" or finding.lucky}
    if len(new) >= _FEW_NEW * len(facts):
        return facts
    return interleaved([fact for fact in facts if (fact.id in new) == side] for side in (True, False))


def earlier_findings(asking: Asking, named: Path | None, nearby: Sequence[Path]) -> dict[str, Finding]:
    """The labels in the folder that is `named`, if they are this model's.

    Of the first folder `nearby` that has some, only those that the user chose are taken.
    """
    workspaces = (folder for folder in ([named] if named else nearby) if (folder / "workspace.json").is_file())
    stored = next(filter(None, map(StoredLabels.in_folder, workspaces)), None)
    if named and not stored:
        raise FactgapError(f"--labels {named} holds no labels.", "Name the --out of a `factgap split` or of a study.")
    findings = stored.findings_by(asking.model, asking.probe.server) if stored else {}
    chosen = skipped_by_user(findings) | {id_ for id_, finding in findings.items() if finding.corrected_from}
    usable = {id_: finding for id_, finding in findings.items() if finding.reason not in no_evidence.REASONS}
    return {id_: finding for id_, finding in usable.items() if named or id_ in chosen}


def _distinct(facts: Sequence[Fact]) -> list[Fact]:
    """A question that the file repeats is asked once, and any of its short answers is then right."""
    first: dict[object, Fact] = {}
    for fact in facts:
        key = question_key(fact), fact.history, fact.passage, fact.system
        kept = first.setdefault(key, fact)
        if not (fact.choices or is_long(fact) or is_long(kept)):
            first[key] = kept.model_copy(update={"answers": tuple(dict.fromkeys(kept.answers + fact.answers))})
    return list(first.values())
