"""Draws results.md's figure of the gap at three sizes, from the kept report: `python docs/sizes_figure.py`."""

import json
from pathlib import Path

from factgap.analysis import drawing

REPORT = Path(__file__).parents[1] / "studies" / "small" / "results" / "eq_sizes.json"
FIGURE = Path(__file__).with_name("sizes.svg")
SIZES = ["135M", "360M", "1.7B"]


def draw() -> None:
    gaps = {row["model"]: row for row in json.loads(REPORT.read_bytes())["gaps"] if row["metric"] == "exact_match"}
    rows = [gaps[f"HuggingFaceTB/SmolLM2-{size}"] for size in SIZES]

    def per_cent(key: str) -> list[float]:
        return [100 * row[key] for row in rows]

    with drawing.styled():
        figure = drawing.new_figure(2.6)
        scores, gap = figure.subplots(ncols=2, sharey=True)
        scores.plot(SIZES, per_cent("a"), "o-", color=drawing.BLUE, label="tuned on Known")
        scores.plot(SIZES, per_cent("b"), "o-", color=drawing.ORANGE, label="tuned on Unknown")
        scores.set(title="Right answers, per cent", ylim=(0, None))
        gap.vlines(SIZES, per_cent("ci_low"), per_cent("ci_high"), color=drawing.INK)
        gap.plot(SIZES, per_cent("gap"), "o", color=drawing.INK)
        gap.set(title="The gap, with its 95% interval")
        for axes in (scores, gap):
            axes.set(xlabel="Size of SmolLM2", xmargin=0.2)
            axes.title.set_fontsize(9)
            axes.grid(axis="y")
        drawing.legend_above(figure)
        FIGURE.write_bytes(drawing.render(figure, "svg"))


if __name__ == "__main__":
    draw()
