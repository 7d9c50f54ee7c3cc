"""Tables that look behind a gap: on which questions it lies, what kind of answers the arms give, and how else the
arms differ."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from factgap.analysis import cautions
from factgap.analysis.blocks import ABSENT, STAR_NOTE, Table, TableRow, heading, interval, number, points, starred
from factgap.analysis.cell import COUNTS, Cell
from factgap.analysis.conditions import CHECKPOINT_NAMES, Condition
from factgap.analysis.confounds import profile_of
from factgap.analysis.report.answer import METRIC_NAMES, with_untuned
from factgap.analysis.scores import Mask
from factgap_core.intervals import dominant
from factgap_core.protocol import CHECKPOINTS, UNTUNED

MOST_RELATIONS = 60
POPQA_RELATIONS = {"genre": "P136", "country": "P17", "place of birth": "P19", "capital": "P36"}
"""The relations of PopQA that EntityQuestions trains on, by their names in each."""
OTHER_METRICS = {
    "abstained": "abstained",
    "forced": "answer forced",
    "unparsed": "unparsed",
    "cut_off": "cut off",
    "responded": "responded",
    "facts_per_response": "facts a response (count)",
    "judge_errors": "facts with no verdict (count)",
}
METRIC_NOTES = {
    "abstained": "Abstained: “I don't know”. Wrong: neither right nor abstained.",
    "strict_match": "Strict match: right in the first reply, in the very form that the prompt asks for.",
    "forced": "Answer forced: the reply gave none, so the model was asked to go on after “Answer:”.",
}


def subset_tables(cell: Cell) -> Iterator[Table]:
    labels = np.array([label or "" for label in cell.labels])
    guessable = cell.mask(lambda fact: cell.training_answers.why_guessable(fact) is not None)
    subsets = {
        "All": np.ones(len(cell.facts), dtype=bool),
        "Known before tuning": labels == "known",
        "Unknown before tuning": labels == "unknown",
    }
    if guessable.any():
        subsets |= {"Not guessable": ~guessable, "Guessable": guessable}
    note = (
        "A question is guessable if its answer is yes or no, is a single digit, stands in the question, or is a usual "
        "one of its relation in training."
    )
    asked = [condition for condition in cell.prompts if condition.test_set == cell.main_set]
    for checkpoint in reversed(CHECKPOINTS):
        if table := _subsets(cell, "kinds", "By kind of test question", subsets, asked, checkpoint, note):
            yield replace(table, folded=checkpoint == "early_stop")
    yield from _relation_tables(cell, asked[:1])
    trained = cell.training_answers.relations
    repeated = cell.mask(lambda fact: POPQA_RELATIONS.get(fact.relation or "", fact.relation) in trained)
    subsets = {"All": subsets["All"], "Other relations": ~repeated, "Relations of training": repeated}
    for checkpoint in reversed(CHECKPOINTS):
        title = "pop_ood, with and without the relations of training"
        if table := _subsets(cell, "pop_ood", title, subsets, [Condition("pop_ood")], checkpoint, ""):
            yield replace(table, folded=checkpoint == "early_stop")


def _relation_tables(cell: Cell, conditions: list[Condition]) -> Iterator[Table]:
    if not (cell.main_pair and conditions):
        return
    for checkpoint in reversed(CHECKPOINTS):
        gap = cell.gap(cell.main_pair, checkpoint, conditions[0])
        codes, first, sizes = np.unique(cell.relations[gap.present], return_index=True, return_counts=True)
        if len(codes) < 2:
            continue
        largest = sorted(np.argsort(-sizes, kind="stable")[:MOST_RELATIONS])
        examples = np.flatnonzero(gap.present)[first]
        subsets = {cell.facts[examples[i]].relation or "none": cell.relations == codes[i] for i in largest}
        note = f"The {MOST_RELATIONS} largest of {len(codes):,} relations. " if len(codes) > MOST_RELATIONS else ""
        if not dominant(cell.relations[gap.present]).any():
            wider = interval(replace(gap, clusters=cell.relations).difference())
            note += f"Taking these relations as a sample of relations, and clustering by them, the gap is {wider}."
        if table := _subsets(cell, "relations", "By relation", subsets, conditions, checkpoint, note):
            yield replace(table, folded=checkpoint == "early_stop" or len(codes) > 20)


def _subsets(
    cell: Cell,
    name: str,
    title: str,
    subsets: Mapping[str, Mask],
    conditions: list[Condition],
    checkpoint: str,
    note: str,
) -> Table | None:
    if not cell.main_pair:
        return None
    rows, gaps, marks = [], [], []
    for condition, (label, mask) in product(conditions, subsets.items()):
        untuned, a, b = (cell.scores(arm, checkpoint, condition).where(mask) for arm in (UNTUNED, *cell.main_pair))
        if a - b:
            gaps.append((a - b).difference())
            shown = [untuned] * (UNTUNED not in cell.main_pair) + [a.shared_with(b), b.shared_with(a)]
            levels = [points(scores.mean()) if scores else ABSENT for scores in shown]
            rows.append([condition.prompt, label, f"{gaps[-1].n:,}", *levels])
            marks.append(cautions.FLOOR if cell.at_floor(a, b) else "")
    if not rows:
        return None
    return Table(
        f"{name}-{checkpoint}",
        f"{title}, at {CHECKPOINT_NAMES[checkpoint]} (%)",
        ["Prompt", "Questions", "n", *map(heading, with_untuned(cell.main_pair)), "Gap"],
        [[*row, gap] for row, gap in zip(rows, starred(gaps), strict=True)],
        labels=2,
        note=f"{STAR_NOTE} {note}".strip(),
        cautions=cautions.about_figure(cell, cell.main_pair, conditions, [checkpoint]),
        marks=marks,
    )


def outcome_tables(cell: Cell) -> Iterator[Table]:
    """Every arm's answers by kind, so that an abstention is not taken for a wrong answer."""
    abstaining = any(arm.abstain for arm in cell.design.arms.values())
    for test_set in dict.fromkeys(condition.test_set for condition in cell.prompts):
        conditions = [condition for condition in cell.prompts if condition.test_set == test_set]
        logged = {m for s, found in cell.answers.items() if Condition.of(s).test_set == test_set for m in found.metrics}
        names = METRIC_NAMES | OTHER_METRICS
        beside = [m for m in names if m in logged and m not in ("abstained", conditions[0].metric)]
        rows: list[TableRow] = []
        for condition, (arm, checkpoint) in product(
            conditions, [(UNTUNED, UNTUNED), *product(cell.design.arms, CHECKPOINTS)]
        ):
            at = "convergence" if arm == UNTUNED else checkpoint
            if not (right := cell.scores(arm, at, condition)):
                continue
            model = heading(arm) if arm == UNTUNED else f"{heading(arm)}, {CHECKPOINT_NAMES[checkpoint]}"
            parts = [ABSENT, ABSENT]
            if abstained := cell.scores(arm, at, condition, "abstained"):
                # By likelihood a model can pick the right letter and still write "I don't know".
                wrong = np.maximum(1 - right.values - abstained.values, 0)
                parts = [points(abstained.mean()), points(float(np.nanmean(wrong)))]
            others = ((metric, cell.scores(arm, at, condition, metric)) for metric in beside)
            means = [(number if m in COUNTS else points)(s.mean()) if s else ABSENT for m, s in others]
            rows.append([condition.prompt, model, interval(right.level()), *parts * ("abstained" in logged), *means])
        kinds = ["abstained", "wrong"] * ("abstained" in logged)
        notes = [note for metric, note in METRIC_NOTES.items() if metric in logged]
        yield Table(
            f"answers-{test_set}",
            f"Every arm's answers on {test_set} (%)",
            ["Prompt", "Model", names[conditions[0].metric], *kinds, *(names[metric] for metric in beside)],
            rows,
            labels=2,
            note=" ".join(notes),
            cautions=list(cautions.about_study(cell)),
            folded=not (abstaining and test_set == cell.main_set),
        )


def arm_table(cell: Cell) -> Iterator[Table]:
    rows: list[TableRow] = []
    for arm in cell.design.arms:
        if facts := cell.arm_facts(arm):
            profile = profile_of(facts, cell.training_answers)
            ends = [run.summary.train_accuracy for run in cell.runs if run.arm == arm and run.summary]
            shares = map(points, (profile.answer_frequency, profile.copy_rate, profile.abstentions))
            sizes = f"{profile.facts:,}", f"{profile.distinct_answers:,}", number(profile.answer_words, 2)
            rows.append([heading(arm), *sizes, *shares, points(min(ends)) if ends else ABSENT])
    if rows:
        header = ["Arm", "Facts", "Distinct answers", "Words an answer", "Answer frequency (%)", "Copied (%)"]
        yield Table(
            "arms",
            "The arms' training facts",
            [*header, "“I don't know” (%)", "Learned (%)"],
            rows,
            note="Answer frequency: the mean share of a fact's relation in the training pool that has its answer. "
            "With choices, it is the share of the pool that has its letter. "
            "Copied: the answer stands in the question. Learned: training accuracy at the end, for the lowest seed. "
            "Where the arms differ here, a gap may come from that and not from knowledge; matched arms even out "
            "frequency and copying.",
            cautions=list(cautions.about_training(cell, cell.design.arms)),
        )
