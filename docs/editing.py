"""Writes the table of train.md and the two figures from the kept results of a benchmark: `python docs/editing.py`."""

import json
import re
from pathlib import Path
from statistics import mean

from factgap.analysis import drawing

PAGE = Path(__file__).with_name("train.md")
RUNS = list(map(json.loads, (PAGE.parents[1] / "benchmarks" / "editing.jsonl").read_text().splitlines()))
ARMS = {
    "ours": ("factgap train", drawing.BLUE),
    "trl": ("plain LoRA", drawing.ORANGE),
    "trl_teach": ("LoRA on teach.*", drawing.GREEN),
    "down_proj": ("one down_proj", drawing.GREY),
}
LABELS = {arm: label for arm, (label, _) in ARMS.items()} | {"abstain": "factgap train --abstain"}
TAUGHT = {"learned": "as asked", "learned_questions": "reworded"}
KEPT = {"kept_general": "general", "kept_nearby": "nearby", "kept_skills": "skills"}


def setting_of(run):
    return re.search(r"\d+M", run["model"])[0], run["facts"]


def runs_of(arm, size="135M"):
    """Those that the figures show."""
    return [run["measures"] for run in RUNS if run["arm"].partition(":")[0] == arm and setting_of(run) == (size, 200)]


def lost(measure):
    return 100 * (measure["base"] - measure["tuned"])


def signed(points):
    return f"{points:+.1f}".replace("-", "−")


def rows_of(size, facts):
    runs = [run for run in RUNS if setting_of(run) == (size, facts)]
    first = runs[0]["measures"]
    yield [f"**{size} untuned, {facts:,} facts**", *(f"{100 * first[name]['base']:.1f}" for name in TAUGHT | KEPT), ""]
    yield ["with the row in its prompt", "", f"{100 * first['learned_questions']['with_row']:.1f}", "", "", "", ""]
    for run in sorted(runs, key=lambda run: (list(LABELS).index(run["arm"].partition(":")[0]), run["arm"])):
        (arm, _, seed), measures = run["arm"].partition(":"), run["measures"]
        yield [
            LABELS[arm].replace("*", "\\*") + (seed and f", seed {seed}"),
            *(f"{100 * measures[name]['tuned']:.1f}" for name in TAUGHT),
            *(signed(-lost(measures[name])) for name in KEPT),
            f"{run['seconds'] / 60:.0f}",
        ]


def page():
    rows = [["", *TAUGHT.values(), *KEPT.values(), "minutes"], ["---", *["--:"] * 6]]
    rows += (row for setting in dict.fromkeys(map(setting_of, RUNS)) for row in rows_of(*setting))
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    before, _, after = re.split(r"(?s)(?<=<!-- editing: generated -->\n)(.*?)(?=<!-- end -->)", PAGE.read_text("utf-8"))
    return f"{before}\n{table}\n\n{after}"


def bars():
    figure = drawing.new_figure(2.5)
    taught, kept = figure.subplots(ncols=2, width_ratios=[2, 3])
    for shift, arm in ((-0.2, "trl"), (0.2, "ours")):
        (label, colour), runs = ARMS[arm], runs_of(arm)
        scores = [mean(100 * run[name]["tuned"] for run in runs) for name in TAUGHT]
        losses = [mean(lost(run[name]) for run in runs) for name in KEPT]
        for axes, heights in ((taught, scores), (kept, losses)):
            drawn = axes.bar([place + shift for place in range(len(heights))], heights, 0.38, color=colour, label=label)
            axes.bar_label(drawn, fmt="%.0f", fontsize=8)
    for axes, names, title in ((taught, TAUGHT, "Taught, per cent"), (kept, KEPT, "Forgotten, in points")):
        axes.set_xticks(range(len(names)), list(names.values()))
        axes.set_title(title, fontsize=9)
        axes.margins(y=0.12)
    drawing.legend_above(figure)
    return figure


def trade_off():
    figure = drawing.new_figure(2.8)
    axes = figure.subplots()
    for arm, (label, colour) in ARMS.items():
        for size, marker in (("135M", "o"), ("360M", "s")):
            if runs := runs_of(arm, size):
                losses = [mean(lost(run[name]) for name in KEPT) for run in runs]
                scores = [100 * run["learned_questions"]["tuned"] for run in runs]
                axes.plot(losses, scores, marker, color=colour, label=label if size == "135M" else f"{label}, {size}")
    axes.set(xlabel="Forgotten: mean of general, nearby and skills, in points", ylabel="Reworded, per cent")
    axes.set(xlim=(0, None), ylim=(None, 100))
    axes.grid()
    drawing.legend_above(figure)
    return figure


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    with drawing.styled():
        for name, draw in (("editing.svg", bars), ("trade_off.svg", trade_off)):
            PAGE.with_name(name).write_bytes(drawing.render(draw(), "svg"))
