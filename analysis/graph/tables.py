"""The graph's results as tables, and one trained fact's neighbourhood, drawn as in the paper's Figures 2 and 5."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from factgap.analysis.blocks import Entry, Plot, Table, TableRow, number, p_value
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import Condition
from factgap.analysis.drawing import GREEN, GREY, INK, ORANGE, legend_above, new_figure
from factgap.analysis.graph.entities import MEAN_ANSWER_DEGREE, MEAN_DEGREE, SPACES, Embeddings, Entities, subject_of
from factgap.analysis.graph.study import Control, GraphStudy, said, subject_graph
from factgap.analysis.graph.theorems import Trial
from factgap_core.intervals import ALPHA, Estimate, holm
from factgap_core.protocol import UNTUNED
from factgap_core.text.matching import exact_match, normal_forms

THEOREMS = {
    "Lemma 4.1": "one fact adds edges between its subject's neighbours and its answer's",
    "Theorem 4.1": "the gap is proportional to the difference in edges",
    "Theorem 4.2": "the gap decays with the mean cosine γ, and near pairs are at most (γ/τ)²",
    "Theorem 5.1": "a prompt's subgraph narrows the gap (points)",
}
KEYS = {
    "Lemma 4.1": "Moved: now gives an answer in V_a. Inside and outside: new edges, by whether they lie in V_s × V_a.",
    "Theorem 4.1": "Known minus Unknown. The edges are those that Lemma 4.1 adds.",
    "Theorem 4.2": "Kept: a test subject's cosine with its place before the shift. Near: in subject and in answer.",
    "Theorem 5.1": "Extra overlap: the prompt's edges that the Known graph has, minus those that the Unknown one has.",
}
SHUFFLE_NOTE = "Brackets hold the middle 95% of the shuffles, and p has Holm's correction."
SPACE = "middle"
MOST_NEIGHBOURS = 6


def simulation_tables(trials: Sequence[Trial]) -> Iterator[Table]:
    for theorem, group in groupby(trials, key=lambda trial: trial.theorem):
        settings = list(group)
        rows: list[TableRow] = [
            [t.setting, t.outcome, *map(_spread, t.quantities, t.quantities.values())] for t in settings
        ]
        header = ["Setting", "Outcome", *settings[0].quantities]
        worlds = next(iter(settings[0].quantities.values())).n
        note = f"{KEYS[theorem]} Means over {worlds} worlds, ± half the 95% interval."
        yield Table(theorem, f"{theorem}: {THEOREMS[theorem]}", header, rows, labels=2, note=note)


def _spread(quantity: str, estimate: Estimate) -> Entry:
    digits = 3 if quantity == "γ" else 1
    return Entry(number(estimate.value, digits), f"±{number(estimate.high - estimate.value, digits)}")


def study_tables(study: GraphStudy) -> Iterator[Table]:
    if found := study.neighbourhoods:
        plain = _tested([row.within_relation for row in found], 1)
        strict = _tested([row.within_relation_and_length for row in found], 1)
        yield Table(
            "graph-neighbourhoods",
            "Do Known facts have larger neighbourhoods?",
            ["Space", "Of the", "Known", "Unknown", "Difference", "Shuffled", "p", "At equal length", "p"],
            [
                [SPACES[row.space], row.of, number(row.known), number(row.unknown), *first, *second[1:]]
                for row, first, second in zip(found, plain, strict, strict=True)
            ],
            labels=2,
            note=f"Mean neighbours over {study.questions:,} test facts. ε gives a subject {MEAN_DEGREE} on average, "
            f"and an answer {MEAN_ANSWER_DEGREE}. Labels are shuffled within each relation, and then also among names "
            f"of as many tokens. {SHUFFLE_NOTE}",
        )
    if edges := study.new_edges:
        own = _tested([row.near_own_facts for row in edges], 100)
        other = _tested([row.near_other_arm for row in edges], 100)
        yield Table(
            "graph-new-edges",
            "Do new edges appear near the trained facts? (% of new edges)",
            ["Space", "Arm", "New edges", "Near own facts", "Shuffled", "p", "Near other arm's", "Shuffled", "p"],
            [
                [SPACES[row.space], f"{row.arm}, {row.prompt}", f"{row.count:,}", *first, *second]
                for row, first, second in zip(edges, own, other, strict=True)
            ],
            labels=2,
            note="A new edge is an answer at convergence that the untuned model gave under no prompt. It is near a "
            "fact of its relation if both the subjects and the answers are neighbours. Shuffling moves the facts' "
            "answers among their subjects. The other arm's facts were never seen, so an excess near them does not "
            f"come from training. {SHUFFLE_NOTE}",
        )
    if study.overlaps:
        yield Table(
            "graph-prompts",
            "Does a prompt act as an added subgraph? (test questions)",
            ["Prompt", "Its edges", "In first arm", "In second arm", "Gap before", "Predicted", "Measured"],
            [
                [
                    o.prompt,
                    *(number(n, 0) for n in (o.edges, *o.overlaps, o.gap_before, o.gap_predicted, o.gap_measured)),
                ]
                for o in study.overlaps
            ],
            note="A prompt's edges are the right answers of the untuned model under it. Theorem 5.1 assumes that more "
            "of them are already in the first arm's graph than in the second's, and predicts the gap of the unions.",
        )


def _tested(controls: Sequence[Control], scale: float) -> list[list[str | Entry]]:
    return [
        [
            Entry(number(scale * control.observed), strong=p < ALPHA),
            Entry(number(scale * control.mean), f"[{number(scale * control.low)}, {number(scale * control.high)}]"),
            p_value(p),
        ]
        for control, p in zip(controls, holm([control.p for control in controls]), strict=True)
    ]


def neighbourhood_figure(cell: Cell, entities: Entities, embeddings: Embeddings) -> Iterator[Plot]:
    """The fact is chosen by its number of neighbours alone, before any answer is looked at."""
    (arm, facts), (other, _) = entities.arms.items()
    graph = subject_graph(entities, embeddings, SPACE)
    cosines = graph.cosines[np.ix_(*(graph.places([subject_of(f) for f in group]) for group in (entities.test, facts)))]
    asked, trained = (np.array([fact.relation or "" for fact in group]) for group in (entities.test, facts))
    near = (cosines >= graph.threshold) & (asked[:, None] == trained)
    if not near.any():
        return
    chosen = int(near.sum(axis=0).argmax())
    neighbours = sorted(np.flatnonzero(near[:, chosen]).tolist(), key=lambda i: -cosines[i, chosen])[:MOST_NEIGHBOURS]
    plain, helped = Condition(cell.test_pool), cell.asked_with(cell.test_pool, "fewshot")
    views = [(UNTUNED, helped), (arm, plain), (other, plain), (other, helped)]
    panels = [(name, c, texts) for name, c in views if (texts := said(cell, entities, name, c))]

    fact, figure = facts[chosen], new_figure(0.35 + 1.5 * len(panels))
    for axes, (name, condition, texts) in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        forms = [normal_forms(text)[1] for text in (fact.answer, *(texts[i] for i in neighbours))]
        words = dict(zip(forms[::-1], [*(texts[i] for i in neighbours[::-1]), fact.answer], strict=True))
        rows = {form: row for row, form in enumerate(dict.fromkeys(forms))}
        if name == arm:
            axes.plot([0, 1], [0, 0], color=INK, linewidth=2.2, label="trained")
        for row, (i, form) in enumerate(zip(neighbours, forms[1:], strict=True), 1):
            right = exact_match(texts[i], entities.test[i].answers)
            style, label = ("-", "right") if right else ("--", "wrong")
            axes.plot([0, 1], [row, rows[form]], style, color=GREEN if right else ORANGE, linewidth=1.2, label=label)
        axes.plot([0, 0], [0, len(neighbours)], ":", color=GREY, label="similar subjects")
        subjects = [subject_of(fact), *(subject_of(entities.test[i]) for i in neighbours)]
        for x, names in enumerate((subjects, [words[form] or "(nothing)" for form in rows])):
            axes.plot([x] * len(names), range(len(names)), "o", color=INK, markersize=3.5)
            for row, text in enumerate(names):
                place = {"ha": "left" if x else "right", "va": "center", "weight": "normal" if row else "bold"}
                axes.text(x + (0.06 if x else -0.06), row, _short(text), fontsize=8, **place)
        model = "Untuned" if name == UNTUNED else f"Tuned on {name}"
        axes.set_title(f"{model}, {condition.prompt}", fontsize=8.5, color=GREY, pad=3)
        axes.set(xlim=(-1.1, 2.1), ylim=(len(neighbours) + 0.6, -0.6))
        axes.set_axis_off()
    legend_above(figure, 4)
    note = (
        f"In bold is the {arm} arm's training fact with the most test subjects near it, by the {SPACES[SPACE]}: "
        f"“{fact.question}” Under it are the nearest of them, each joined to the model's answer. It is one example, "
        "chosen without looking at the answers."
    )
    yield Plot("graph-neighbourhood", "One neighbourhood", figure, note)


def _short(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return printable if len(printable) <= 22 else f"{printable[:21]}…"
