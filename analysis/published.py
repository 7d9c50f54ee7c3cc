"""The paper's own figures: its Tables 1, 2 and 4 to 7. Its Table 3 repeats figures of Tables 6 and 7, but for
WikiBios, where the two disagree and Table 6 is kept."""

import csv
from functools import cache
from pathlib import Path

from factgap.analysis.conditions import Condition


@cache
def _rows() -> dict[tuple[str, ...], dict[str, str]]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return {(row["family"], row["task"], row["demo_source"], row["arm"]): row for row in csv.DictReader(file)}


def published(model: str, family: str, condition: Condition, arm: str, checkpoint: str) -> float | None:
    """As a fraction, if the paper measured this model so. `arm` is known, unknown, clean or perturbed."""
    name = model.rstrip("/").rpartition("/")[2].lower().removeprefix("meta-")
    figure = _rows().get((family, condition.task, condition.demo_source or "", arm), {}).get(f"{name} {checkpoint}")
    return float(figure) / 100 if figure else None
