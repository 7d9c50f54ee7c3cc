"""A study's figures: the arms and their gap by prompt, the gap against distance, and the training curves."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import cycle, product
from typing import TYPE_CHECKING

from factgap.analysis import cautions
from factgap.analysis.balance import BALANCED
from factgap.analysis.blocks import Plot, heading
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import CHECKPOINT_NAMES, Condition
from factgap.analysis.drawing import BLUE, COLOURS, GREEN, GREY, INK, ORANGE, legend_above, new_figure
from factgap.analysis.report.answer import METRIC_NAMES
from factgap_core.intervals import Estimate
from factgap_core.protocol import CHECKPOINTS, UNTUNED
from factgap_core.storage import read_jsonl
from factgap_core.workspace import Similarity

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def prompt_figures(cell: Cell) -> Iterator[Plot]:
    """What the arms score under each prompt, and the gap between them."""
    pair = cell.main_pair
    asked = [
        condition
        for condition in cell.prompts
        if pair and condition.test_set == cell.main_set and any(cell.gap(pair, c, condition) for c in CHECKPOINTS)
    ]
    if not (pair and asked):
        return
    figure = new_figure(4.3)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    for (x, condition), (shift, checkpoint) in product(enumerate(asked), zip((-0.17, 0.17), CHECKPOINTS, strict=True)):
        filled = checkpoint == "convergence"
        for arm, colour, nudge in zip(pair, (BLUE, ORANGE), (-0.04, 0.04), strict=True):
            if scores := cell.scores(arm, checkpoint, condition):
                _point(top, x + shift + nudge, scores.level(), colour, filled, heading(arm))
        if gap := cell.gap(pair, checkpoint, condition):
            _point(bottom, x + shift - 0.04, gap.difference(), INK, filled, CHECKPOINT_NAMES[checkpoint])
        if gap := cell.gap(pair, checkpoint, condition, BALANCED):
            _point(bottom, x + shift + 0.04, gap.difference(), GREEN, filled, "balanced gap")
        if filled and UNTUNED not in pair and (untuned := cell.scores(UNTUNED, checkpoint, condition)):
            top.plot([x - 0.36, x + 0.36], [100 * untuned.mean()] * 2, ":", color=GREY, label="Untuned", clip_on=False)
    top.set_ylabel(f"{METRIC_NAMES[asked[0].metric]} (%)")
    top.set_ylim(bottom=0)
    top.grid(axis="y")
    top.tick_params(axis="x", length=0)
    _gap_axis(bottom, cell.design.margin)
    bottom.set_xticks(range(len(asked)), [textwrap.fill(c.prompt, 10, break_on_hyphens=False) for c in asked])
    bottom.set_xlim(-0.5, len(asked) - 0.5)
    legend_above(figure)
    note = "Bars are 95% intervals, paired by question for the gap. A gap that lies wholly in the band has vanished."
    yield Plot(
        "gap-by-prompt", "The arms and their gap, by prompt", figure, note, cautions.about_figure(cell, pair, asked)
    )


def distance_figure(cell: Cell) -> Iterator[Plot]:
    file, pair = cell.workspace.similarity_file, cell.main_pair
    rows = read_jsonl(file, Similarity) if file.exists() else []
    rows = [row for row in rows if pair and any(cell.gap(pair, c, Condition(row.task)) for c in CHECKPOINTS)]
    if not pair or len(rows) < 2:
        return
    rows.sort(key=lambda row: -row.cosine_of_means)
    figure = new_figure()
    axes = figure.subplots()
    for (x, row), (shift, checkpoint) in product(enumerate(rows), zip((-0.1, 0.1), CHECKPOINTS, strict=True)):
        if gap := cell.gap(pair, checkpoint, Condition(row.task)):
            _point(axes, x + shift, gap.difference(), INK, checkpoint == "convergence", CHECKPOINT_NAMES[checkpoint])
    labels = [f"{row.task}\n{row.cosine_of_means:.2f} ({row.mean_pairwise_cosine:.2f})" for row in rows]
    axes.set_xticks(range(len(rows)), labels, fontsize=8)
    axes.set_xlim(-0.5, len(rows) - 0.5)
    axes.set_xlabel("test sets, from the nearest to the farthest")
    _gap_axis(axes, cell.design.margin)
    legend_above(figure)
    note = (
        f"Under each test set is its similarity to training by {rows[0].embedder}: the cosine of the mean embeddings, "
        "and in parentheses the mean cosine of pairs, which is Theorem 4.2's γ."
    )
    doubts = cautions.about_figure(cell, pair, [Condition(row.task) for row in rows])
    yield Plot("gap-by-distance", "The gap against distance from training", figure, note, doubts)


def training_figure(cell: Cell) -> Iterator[Plot]:
    from matplotlib.ticker import MaxNLocator, NullFormatter

    runs = [run for run in cell.runs if run.epochs]
    if not runs:
        return
    by_accuracy = any(epoch.validation_exact_match is not None for run in runs for epoch in run.epochs)
    colours = dict(zip(dict.fromkeys([*(cell.main_pair or ()), *(run.arm for run in runs)]), cycle(COLOURS)))
    figure = new_figure(4.0)
    top, bottom = figure.subplots(2, sharex=True)
    for run in runs:
        style = {"color": colours[run.arm], "linewidth": 1.3, "marker": ".", "markersize": 4}
        top.plot([e.epoch for e in run.epochs], [e.loss for e in run.epochs], label=heading(run.arm), **style)
        held_out = {e.epoch: e.validation_exact_match if by_accuracy else e.validation_loss for e in run.epochs}
        curve = {epoch: value * (100 if by_accuracy else 1) for epoch, value in held_out.items() if value is not None}
        bottom.plot(list(curve), list(curve.values()), **style)
        if run.summary and (stop := run.summary.early_stop_epoch) in curve:
            bottom.plot(stop, curve[stop], "o", markersize=8, markerfacecolor="none", color=INK, label="early stop")
    if all(epoch.loss > 0 for run in runs for epoch in run.epochs):
        top.set_yscale("log")
        top.yaxis.set_major_formatter("{x:g}")
        top.yaxis.set_minor_formatter("{x:g}" if top.get_ylim()[1] < 10 * top.get_ylim()[0] else NullFormatter())
    pool = "test" if cell.design.protocol == "paper" else "validation"
    top.set_ylabel("training loss")
    bottom.set_ylabel(f"{pool}\nexact match (%)" if by_accuracy else f"{pool} loss")
    bottom.set_xlabel("epoch")
    bottom.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for axes in (top, bottom):
        axes.grid(axis="y")
    figure.align_ylabels()
    legend_above(figure)
    note = "One line for each arm and seed. Convergence is the last epoch."
    yield Plot("training", "Training curves", figure, note, list(cautions.about_training(cell, colours)))


def _point(axes: "Axes", x: float, estimate: Estimate, colour: str, filled: bool, label: str) -> None:
    bar: Sequence[float] = 100 * estimate.low, 100 * estimate.high
    axes.plot([x, x], bar, color=colour, linewidth=1.2, solid_capstyle="butt")
    face = colour if filled else "white"
    axes.plot(x, 100 * estimate.value, "o", color=colour, markerfacecolor=face, label=label, clip_on=False)


def _gap_axis(axes: "Axes", margin: float) -> None:
    axes.axhspan(-100 * margin, 100 * margin, color="#eef0f3", linewidth=0, zorder=0)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.use_sticky_edges = False
    axes.grid(axis="y")
    axes.set_ylabel("gap (points)")
