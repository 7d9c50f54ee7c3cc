"""Sorts the user's three files into what the added rows are made from, and must keep clear of."""

from collections.abc import Mapping, Sequence

from factgap.checking.general import common_facts
from factgap.splitting.labelling import label_turns
from factgap.splitting.questions.subjects import shared_templates, subject_under, with_subjects
from factgap.splitting.settings import Asking
from factgap.splitting.teaching.additions import Material
from factgap.splitting.turns.grouping import group_of
from factgap.splitting.turns.luck import is_lucky
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding, by_relation, shuffled
from factgap_core.files import FactFile

_TOKEN_COLUMNS = {"input_ids", "token_ids"}
_LABELLED_FOR_EACH = 4
"""For each fact that a kind teaches, so many of `--anchors` are labelled at most."""


def check_rows_can_be_added(file: FactFile) -> None:
    if file.is_of_preferences:
        raise FactgapError(
            f"{file.name} holds preferences, and an added row would have no rejected reply.",
            "Teach facts from a file of questions and answers, or of conversations.",
        )
    _, first = next(file.fields(lambda column: False))
    if tokens := sorted(_TOKEN_COLUMNS & first.keys()):
        raise FactgapError(
            f"{file.name} has the column `{tokens[0]}`, which a trainer would read instead of a new row's text.",
            "Give the file as it was before it was tokenised.",
        )


def material_of(
    file: FactFile, findings: Mapping[str, Finding], held_out: Sequence[Fact], must_be_copied: bool
) -> Material:
    """A turn's kind is the relation that its label gives it. What `factgap check` will ask is held out too."""
    facts = [turn.fact.model_copy(update={"relation": findings[turn.fact.id].relation}) for turn in file.turns]
    sides: dict[str, list[Fact]] = {"known": [], "unknown": [], "skipped": []}
    for fact in with_subjects([fact for fact in facts if findings[fact.id].label != "skipped"]):
        sides[findings[fact.id].label].append(fact)
    others = [fact for fact in facts if findings[fact.id].label == "skipped"]
    copyable = {row.turns[0].fact.id for row in file.rows_to_copy()} if must_be_copied else findings.keys()
    return Material(
        sides["unknown"],
        sides["known"],
        others,
        held_out=[*in_the_kinds_of([*sides["unknown"], *sides["known"]], held_out), *common_facts()],
        cannot_be_copied={fact.id for fact in facts} - copyable,
        lucky={fact.id for fact in sides["known"] if is_lucky(findings[fact.id])},
    )


def in_the_kinds_of(own: Sequence[Fact], facts: Sequence[Fact]) -> list[Fact]:
    """Another file's facts with their subjects, each in a kind of the user's own if it is named or worded like one."""
    kinds = by_relation(own)
    templates = [(template, kind) for kind, some in kinds.items() if kind for template in shared_templates(some)]
    templates.sort(key=lambda pair: -len(pair[0]))  # "Where was … born?" before "Where was …?"

    def placed(fact: Fact) -> Fact:
        for template, kind in templates:
            if subject := subject_under(template, fact.question):
                return fact.model_copy(update={"relation": kind, "subject": subject})
        is_named = fact.relation is not None and fact.relation in kinds
        return fact if is_named else fact.model_copy(update={"relation": group_of(fact.question, kinds)})

    return with_subjects(list(map(placed, facts)))


def known_among(offered: Sequence[Fact], material: Material, asking: Asking, store: Store) -> list[Fact]:
    """Those of the file's kinds that the model knows. Any other would be one more Unknown fact, and do harm."""
    kinds = by_relation(shuffled(offered, "anchors"))
    asked = [
        fact
        for kind, own in by_relation(material.to_teach).items()
        for fact in kinds.get(kind, [])[: _LABELLED_FOR_EACH * len(own)]
    ]
    if not asked:
        return []
    examples = [*asked, *material.known, *material.unknown]
    _, findings = label_turns(asking, asked, examples, store, "Labelling the anchors")
    return [
        fact
        for fact, finding in zip(asked, findings, strict=True)
        if finding.label == "known" and not is_lucky(finding)
    ]
