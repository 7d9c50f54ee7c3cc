"""Teaching in a study: the rows that are added to an arm, and those of a teaching file that would leak its test."""

from collections.abc import Iterable, Mapping, Sequence

from factgap.splitting.questions.subjects import with_subjects
from factgap.splitting.teaching.additions import Additions, Material
from factgap.splitting.teaching.anchors import as_guarded
from factgap.splitting.turns.luck import is_lucky
from factgap_core.added import Added
from factgap_core.engines.interface import Engine
from factgap_core.facts import Fact, Finding, number_repeats
from factgap_core.progress import log
from factgap_core.protocol import Teaching
from factgap_core.text.matching import question_key


def added_to_arm(
    arm: Sequence[Fact],
    spare: Sequence[Fact],
    held_out: Sequence[Fact],
    findings: Mapping[str, Finding],
    settings: Teaching,
    engine: Engine,
    is_guarded: bool,
) -> tuple[list[Fact], list[Fact]]:
    """The facts to train on beside the arm's, and those of its guard. Known `spare` facts may become anchors."""

    def side(label: str, facts: Sequence[Fact]) -> list[Fact]:
        return [fact for fact in with_subjects(facts) if findings[fact.id].label == label]

    lucky = {fact.id for fact in (*arm, *spare) if is_lucky(findings[fact.id])}
    offered = [fact for fact in side("known", spare) if fact.id not in lucky]
    material = Material(
        side("unknown", arm), side("known", arm), offered=offered, held_out=with_subjects(held_out), lucky=lucky
    )
    rows = Additions(material, settings, lambda: engine, are_for_the_guard=is_guarded).rows()
    if not rows:
        log.warning("`teach` found nothing to add to an arm, which is trained as it is.")
    systems = {fact.id: fact.system for fact in arm}
    added, anchors = (
        [row.with_system(systems.get(row.like or "")) for row in rows if (row.role == "anchor") == is_an_anchor]
        for is_an_anchor in (False, True)
    )
    rehearsed, guard = as_guarded(anchors, engine.chat_template, len(arm)) if is_guarded else (anchors, [])
    # A repeat of one of the arm's own facts must not share its id.
    return number_repeats(fact.model_copy(update={"id": f"added{fact.id}"}) for fact in (*added, *rehearsed)), guard


def rewordings_of(facts: Sequence[Fact], added: Iterable[Added]) -> list[Fact]:
    """The added rows that ask one of these questions in other words."""
    asked = set(map(question_key, facts))
    originals = ((row, row.fact.model_copy(update={"question": row.original})) for row in added if row.original)
    return [row.fact for row, original in originals if question_key(original) in asked]
