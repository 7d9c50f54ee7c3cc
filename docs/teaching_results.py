"""Makes results.md's tables of teaching from the benchmark's kept runs. Run as a script, it draws their figure."""

import json
from pathlib import Path

import numpy as np

from factgap.analysis import drawing
from factgap.analysis.blocks import interval, points
from factgap_core.intervals import paired_interval

KEPT = Path(__file__).parents[1] / "benchmarks" / "teaching" / "results.jsonl"
RUNS = list(map(json.loads, KEPT.read_bytes().splitlines()))
FIGURE = Path(__file__).with_name("teaching.svg")
FACTS = {"cities": "the demo's", "invented": "invented towns", "eq": "EntityQuestions"}
REMEDIES = {
    "as_is": "nothing",
    "half_anchors": "half as many anchors",
    "anchors": "anchors",
    "rewordings": "rewordings",
    "both": "anchors and rewordings",
    "true_anchors": "true anchors",
    "true_anchors_last": "true anchors, placed last",
    "lora": "nothing, with LoRA",
    "kl": "anchors, with a KL loss",
}


def runs_of(facts: str, pool: str, arm: str) -> list[dict]:
    return [run for run in RUNS if (run["facts"], run["pool"], run["arm"]) == (facts, pool, arm)]


def shares(runs: list[dict], questions: str, mark: str = "1") -> np.ndarray:
    """For each question, the share of the seeds whose reply has that mark."""
    return np.mean([[own == mark for own in run[questions]] for run in runs], axis=0)


def markdown(heads: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])


def _cells(runs: list[dict], plain: list[dict]) -> list[str]:
    cells = []
    for questions in ("taught", "reworded", "kept"):
        own = shares(runs, questions)
        change = interval(paired_interval(own - shares(plain, questions)))
        is_compared = runs != plain and questions != "taught"
        cells.append(f"{points(own.mean())} ({change})" if is_compared else points(own.mean()))
    return cells


def _seeds(runs: list[dict]) -> str:
    return "one seed" if len(runs) == 1 else f"{len(runs)} seeds"


def on_test() -> str:
    rows = []
    for facts, name in FACTS.items():
        untuned, plain, teach = (runs_of(facts, "test", arm) for arm in ("untuned", "as_is", "teach"))
        if teach:
            top, bottom, kept = (shares(runs, "kept").mean() for runs in (untuned, plain, teach))
            rows.append([name, "untuned, few-shot", "", "", points(top), ""])
            rows.append(["", f"as it is, {_seeds(plain)}", *_cells(plain, plain), ""])
            won_back = f"**{(kept - bottom) / (top - bottom):.0%}**".replace("-", "−")
            rows.append(["", f"teaching file, {_seeds(teach)}", *_cells(teach, plain), won_back])
    return markdown(["facts", "model", "taught", "taught, in new words", "held out", "won back"], rows)


def on_validation() -> str:
    plain = runs_of("cities", "validation", "as_is")
    found = ((name, runs_of("cities", "validation", arm)) for arm, name in REMEDIES.items())
    rows = [[name, *_cells(runs, plain)] for name, runs in found if runs]
    rows.append(
        ["(untuned, few-shot)", "", "", points(shares(runs_of("cities", "validation", "untuned"), "kept").mean())]
    )
    return markdown(["added to the file", "taught", "taught, in new words", "held out"], rows)


def draw() -> None:
    with drawing.styled():
        figure = drawing.new_figure(3.2)
        axes = figure.subplots()
        for (facts, name), colour in zip(FACTS.items(), drawing.COLOURS, strict=False):
            untuned = shares(runs_of(facts, "test", "untuned"), "kept").mean()
            for arm, fill in (("as_is", "none"), ("teach", colour)):
                runs = runs_of(facts, "test", arm)
                learned = [100 * shares([run], "reworded").mean() for run in runs]
                kept = [100 * (shares([run], "kept").mean() - untuned) for run in runs]
                axes.scatter(learned, kept, edgecolors=colour, facecolors=fill, label=name if arm == "teach" else None)
        axes.axhline(0, color=drawing.GREY, linewidth=0.8)
        axes.set_xlabel("Learned: taught facts asked in new words, per cent")
        axes.set_ylabel("Kept: held out, minus the untuned model")
        axes.set_title("Filled: the teaching file. Hollow: the file as it is.", fontsize=8)
        drawing.legend_above(figure)
        FIGURE.write_bytes(drawing.render(figure, "svg"))


if __name__ == "__main__":
    draw()
