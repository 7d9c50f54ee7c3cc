"""Freezes the worked examples of the few-shot and chain-of-thought tasks (appendix C)."""

from collections.abc import Iterable, Mapping, Sequence

from factgap_core.facts import Fact, Finding, by_relation, interleaved
from factgap_core.protocol import Demonstrations, DemoSource
from factgap_core.storage import digest
from factgap_core.text.matching import question_key
from factgap_core.workspace import DemonstrationList

_SOURCES: tuple[DemoSource, ...] = ("known", "unknown")


def choose_demonstrations(
    train: Sequence[Fact], findings: Mapping[str, Finding], settings: Demonstrations, per_relation: bool, share: float
) -> list[DemonstrationList]:
    """For each source and set, a mixed list and a list for each relation. A source with too few facts gets none.

    A relation gives at most `share` of its facts with a label, so that some are left for the arms.
    """
    lists = []
    for source in _SOURCES:
        labelled = [fact for fact in train if fact.id in findings and findings[fact.id].label == source]
        facts = _distinct(fact for fact in labelled if not fact.history)  # a follow-up makes no sense alone
        groups = by_relation(facts) if per_relation else {}
        offered = {name: group[: int(len(group) * share)] for name, group in groups.items() if name is not None}
        wanted = settings.sets * settings.shots
        taken = {fact.id for group in offered.values() for fact in group[:wanted]}
        spare = (fact for fact in facts if fact.id not in taken)
        for number in range(1, settings.sets + 1):
            own = {name: group[(number - 1) * settings.shots :][: settings.shots] for name, group in offered.items()}
            mixed = interleaved(own[name] for name in sorted(own, key=lambda name: digest(name, number)))
            mixed = mixed[: settings.shots]
            mixed += [fact for _, fact in zip(range(settings.shots - len(mixed)), spare, strict=False)]
            if len(mixed) < settings.shots:
                break
            lists.append(DemonstrationList(source=source, set=number, relation=None, facts=tuple(mixed)))
            for name, group in own.items():
                if group:  # its own come last, nearest to the question
                    filled = [fact for fact in mixed if fact not in group][: settings.shots - len(group)] + group
                    lists.append(DemonstrationList(source=source, set=number, relation=name, facts=tuple(filled)))
    return lists


def shown_facts(lists: Iterable[DemonstrationList]) -> list[Fact]:
    return list({fact.id: fact for one in lists for fact in one.facts}.values())


def _distinct(facts: Iterable[Fact]) -> list[Fact]:
    first: dict[tuple[str, ...], Fact] = {}
    for fact in facts:
        first.setdefault(question_key(fact), fact)
    return list(first.values())
