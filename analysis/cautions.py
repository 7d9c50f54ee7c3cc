"""Reasons to doubt a figure, found from the scorings behind it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from factgap.analysis.balance import BALANCED
from factgap.analysis.blocks import interval
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import CHECKPOINT_NAMES, Condition
from factgap.analysis.confounds import favoured_letter
from factgap.analysis.scores import Scores
from factgap.analysis.verdicts import FLOOR, MOSTLY, WORDING, shown_by
from factgap.analysis.versions import RESCORE, flaw, listed, measures_format
from factgap_core.intervals import ALPHA
from factgap_core.protocol import CHECKPOINTS, UNTUNED

SMALL_SAMPLE = 200
NOTABLE_SHARE = 0.05
PAPER_PROTOCOL = (
    "This study follows the paper's protocol: the early stop, and the best demonstration set for the Unknown arm, "
    "were chosen on the test questions. That flatters both, and the intervals do not allow for it."
)


def attributed(by_cell: Mapping[str, Sequence[str]]) -> list[str]:
    """Several cells' sentences as one list. One that does not hold for every cell opens with its cell's name."""
    return list(
        dict.fromkeys(
            sentence if all(sentence in others for others in by_cell.values()) else f"{name}: {sentence}"
            for name, sentences in by_cell.items()
            for sentence in sentences
        )
    )


def about_study(cell: Cell) -> Iterator[str]:
    """What bears on every figure of a cell."""
    if cell.split.caveat:
        yield cell.split.caveat
    yield from (f"The labels depart from the protocol. {departure}" for departure in cell.split.departures)
    if cell.design.protocol == "paper":
        yield PAPER_PROTOCOL
    if cell.design.pool != "test":
        yield f"These are scores on the {cell.design.pool} pool, not on the test pool."
    if others := cell.reference_models - {cell.split.reference_model}:
        yield f"Some tasks took their labels from {', '.join(sorted(others))}, not from {cell.split.reference_model}."
    if cell.split.traits.is_multiple_choice and not cell.split.probe.rotate:
        lucky = cell.split.probe.guessers_chance
        yield f"A guesser passes this probe {lucky:.0%} of the time, so many Known facts may be guesses."
    tied = _share_known_by_lot(cell) if cell.split.traits.uses_factscore else 0
    if tied >= NOTABLE_SHARE:
        yield f"{tied:.0%} of the Known training biographies tie with Unknown ones, so the arms differ partly by lot."
    yield from _about_versions(cell)


def _about_versions(cell: Cell) -> Iterator[str]:
    ours = {scoring.task for scoring in cell.answers}
    flawed: dict[tuple[str, str], list[str]] = {}
    mixed: dict[str, list[str]] = {}
    for task, by_version in cell.scored_by.items():
        versions = [version for version in by_version if version]
        for version in versions:
            if task in ours and (fault := flaw(task, version)):
                flawed.setdefault((version, fault), []).append(task)
        if len(versions) > 1:
            mixed.setdefault(listed(versions), []).append(task)
    for (version, fault), tasks in flawed.items():
        yield f"Version {version} scored {', '.join(tasks)}. It {fault}. {RESCORE}"
    for both, tasks in mixed.items():
        yield (
            f"Versions {both} each scored some of the models on {', '.join(tasks)}, so a difference may be the task's. "
            "To have one version, delete the older ones' folders in scores/, and run `factgap eval`."
        )


def _share_known_by_lot(cell: Cell) -> float:
    """The share of Known training facts whose FActScore some Unknown one has too, so that a draw set their label."""
    if not (cell.workspace.labels_file.exists() and cell.workspace.pool_file("train").exists()):
        return 0
    findings = cell.workspace.findings()
    probed = [findings[fact.id] for fact in cell.workspace.pool("train") if fact.id in findings]
    known, unknown = ([row.factscore for row in probed if row.label == side] for side in ("known", "unknown"))
    ties = set(unknown) - {None}
    return sum(score in ties for score in known) / max(len(known), 1)


def about_training(cell: Cell, arms: Iterable[str]) -> Iterator[str]:
    for arm in arms:
        endings = [run.summary for run in cell.runs if run.arm == arm and run.summary]
        if short := [ending.train_accuracy for ending in endings if not ending.converged]:
            yield f"The {arm} arm has not converged: it ends with {min(short):.0%} of its training facts right."
        if too_long := max((ending.too_long for ending in endings), default=0):
            yield f"The {arm} arm left out {too_long:,} examples that were over the length limit."
        if top := favoured_letter(cell.arm_facts(arm)):
            yield (
                f"The {arm} arm may learn a habit of letters: {top.letter} is right for {top.share:.0%} of its facts "
                f"with choices, where an even spread gives {top.even:.0%}."
            )


def about_untuned(cell: Cell, conditions: Iterable[Condition]) -> Iterator[str]:
    for condition in dict.fromkeys(condition.together for condition in conditions):
        if (unparsed := cell.scores(UNTUNED, "convergence", condition, "unparsed")) and unparsed.mean() > MOSTLY:
            has_fair_twin = (
                condition.style == "zero_shot" and Condition(f"{condition.task}_fair") not in cell.conditions
            )
            remedy = " A task that ends in `_fair`, such as `id_fair`, is fair to it." if has_fair_twin else ""
            yield (
                f"The untuned model gives no answer in the expected form to {unparsed.mean():.0%} of the "
                f"{condition.prompt} questions, so that score says little about what it knows.{remedy}"
            )


def about_answers(cell: Cell, arms: Sequence[str], condition: Condition, checkpoint: str) -> Iterator[str]:
    """Short marks, to stand in a table's row."""
    scores = [found for arm in arms if (found := cell.scores(arm, checkpoint, condition))]
    if len(scores) > 1 and cell.at_floor(*scores):
        yield FLOOR
    if scores and (n := min(int(found.present.sum()) for found in scores)) < SMALL_SAMPLE:
        yield f"only {n} questions"
    if (share := cell.stand_ins.get(condition.task, 0)) >= NOTABLE_SHARE:
        yield f"{share:.0%} of the study's {'analyses' if condition.style == 'cot' else 'rephrasings'} are templates"
    versions = cell.task_versions(arms, checkpoint, condition)
    outdated = any(measures_format(condition.task, version) for version in versions)
    if len(versions) > 1:
        yield f"scored by versions {listed(versions)} of the task"
    if outdated:
        yield "version 1 measures format"
    unparsed = "no answer line" if outdated else "no answer"
    for metric, fault in {"cut_off": "cut off", "unparsed": unparsed}.items():
        shares = {arm: found.mean() for arm in arms if (found := cell.scores(arm, checkpoint, condition, metric))}
        if shares and max(shares.values()) >= NOTABLE_SHARE:
            yield in_replies(fault, shares)
    if len(arms) == 2 and (wording := about_wording(cell, (arms[0], arms[1]), condition, checkpoint)):
        yield wording
    if len(arms) == 2 and (balance := about_balance(cell, (arms[0], arms[1]), condition, checkpoint)):
        yield balance


def in_replies(fault: str, shares: Mapping[str, float]) -> str:
    """Worded so that a share cannot be taken for a score."""
    whose = {arm: "the untuned model's" if arm == UNTUNED else f"the {arm} arm's" for arm in shares}
    return f"{fault} in {' and '.join(f'{share:.0%} of {whose[arm]}' for arm, share in shares.items())} replies"


def about_wording(cell: Cell, pair: tuple[str, str], condition: Condition, checkpoint: str) -> str | None:
    """An arm that answers in sentences loses by exact match, whatever it knows."""
    exact, contained = (cell.gap(pair, checkpoint, condition, metric) for metric in ("exact_match", "contains"))
    if cell.metric(condition) != "exact_match" or not is_mostly_wording(exact, contained):
        return None
    return f"{WORDING}: by containment, {pair[0]} − {pair[1]} is {interval(contained.difference())}"


def is_mostly_wording(exact: Scores, contained: Scores) -> bool:
    """Whether a difference is shown by exact match, and most of it is shown to go by containment."""
    if not exact - contained:
        return False
    whole, wording = exact.difference(), (exact - contained).difference()
    return max(whole.p_outside(), wording.p_outside()) < ALPHA and wording.value / whole.value > MOSTLY


def about_balance(cell: Cell, pair: tuple[str, str], condition: Condition, checkpoint: str) -> str | None:
    """Where the plain gap and the balanced one give different verdicts. At the floor there is no plain verdict."""
    plain, balanced = (cell.gap(pair, checkpoint, condition, metric) for metric in (None, BALANCED))
    if not balanced or cell.at_floor(*(cell.scores(arm, checkpoint, condition) for arm in pair)):
        return None
    before, after = (shown_by(gap.difference(), cell.design.margin) for gap in (plain, balanced))
    return None if before == after else f"the verdicts differ: {before} as scored, {after} with the answers balanced"


def about_figure(
    cell: Cell, arms: Sequence[str], conditions: Iterable[Condition], checkpoints: Sequence[str] = CHECKPOINTS
) -> list[str]:
    """Everything that bears on a figure or table, as sentences."""
    sentences = []
    for condition in conditions:
        marks = {c: "; ".join(about_answers(cell, arms, condition, c)) for c in checkpoints}
        source = " with Unknown examples" if condition.demo_source == "unknown" else ""
        if len(set(marks.values())) == 1:
            sentences += [f"{condition.task}{source}: {mark}." for mark in set(marks.values()) if mark]
        else:
            sentences += [
                f"{condition.task}{source}, {CHECKPOINT_NAMES[c]}: {mark}." for c, mark in marks.items() if mark
            ]
    return [*about_study(cell), *about_training(cell, arms), *sentences]
