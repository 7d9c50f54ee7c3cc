"""The graph's results as tables."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from factgap.analysis.blocks import Entry, Table, TableRow, number, p_value
from factgap.analysis.graph.entities import MEAN_ANSWER_DEGREE, MEAN_DEGREE, SPACES
from factgap.analysis.graph.study import Control, GraphStudy
from factgap.analysis.graph.theorems import Trial
from factgap_core.intervals import ALPHA, Estimate, holm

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
