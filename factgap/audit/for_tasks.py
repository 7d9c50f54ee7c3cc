"""Writes what the `custom_*` tasks read, so that a file that has only been split can be scored with no training."""

from collections.abc import Iterable, Mapping, Sequence

from factgap.splitting.demonstrations import choose_demonstrations
from factgap.splitting.prompt_sets import MANY, SPARES, stands_alone
from factgap_core.facts import Fact, Finding
from factgap_core.protocol import Demonstrations
from factgap_core.spilling import Spool, first_of_each, in_order
from factgap_core.storage import digest
from factgap_core.workspace import DemonstrationList, Split, Workspace

_IN_RESERVE = 32
"""Demonstrations beyond each list's own, to step in for those that would give a question's answer away."""


def write_task_files(
    workspace: Workspace, split: Split, facts: Iterable[Fact], findings: Mapping[str, Finding], settings: Demonstrations
) -> None:
    """Every turn that is Known or Unknown is in the test pool. The demonstrations are among them, and are asked too."""
    labelled = (fact for fact in facts if findings[fact.id].label != "skipped")
    pool = Spool(in_order(labelled, key=lambda fact: digest("pool", fact.id)))
    workspace.owned.write_jsonl(workspace.pool_file("test"), pool)
    workspace.owned.write_jsonl(workspace.demonstrations_file, _lists(pool, findings, settings))
    workspace.owned.write_json(workspace.split_file, split.model_copy(update={"shots_from_asked": settings.shots}))


def _lists(pool: Sequence[Fact], findings: Mapping[str, Finding], settings: Demonstrations) -> list[DemonstrationList]:
    """In each, the facts that are preferred come last."""
    usable: Iterable[Fact] = filter(stands_alone, pool)
    if len(pool) > MANY:
        enough = 2 * settings.sets * settings.shots + _IN_RESERVE
        usable = first_of_each(usable, lambda fact: (findings[fact.id].label, fact.relation), enough)
    offered = list(usable)
    lists = choose_demonstrations(offered, findings, settings, per_relation=True, share=1.0)
    reserves = {}
    for source in ("known", "unknown"):
        reserves[source] = [fact for fact in offered if findings[fact.id].label == source][:_IN_RESERVE]
        if not any(one.source == source for one in lists) and (source == "known" or reserves[source]):
            lists.append(DemonstrationList(source=source, set=1, relation=None, facts=()))  # too few for a whole list
    filled = []
    for one in lists:
        reserve = [fact for fact in reserves[one.source] if fact not in one.facts]
        filled.append(one.model_copy(update={"facts": (*SPARES[::-1], *reserve, *one.facts)}))
    return filled
