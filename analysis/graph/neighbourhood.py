"""One trained fact's neighbourhood, drawn as in the paper's Figures 2 and 5."""

from collections.abc import Iterator

import numpy as np

from factgap.analysis.blocks import Plot
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import Condition
from factgap.analysis.drawing import GREEN, GREY, INK, ORANGE, legend_above, new_figure
from factgap.analysis.graph.entities import SPACES, Embeddings, Entities, subject_of
from factgap.analysis.graph.study import said, subject_graph
from factgap_core.matching import exact_match, normal_forms
from factgap_core.protocol import UNTUNED

SPACE = "middle"
MOST_NEIGHBOURS = 6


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
