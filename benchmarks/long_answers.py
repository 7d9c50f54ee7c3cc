"""Calibrates `labelling.long_threshold`, on the model-written rows of long_answers.jsonl.

`famous` rows are taken to be known. `invented` ones, about things that do not exist, and `altered` ones, which say
false things about famous subjects, cannot be. Every second row is for development, where the threshold is the middle
of the range with the best balanced accuracy. The others are for test.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import factgap
from factgap_core.intervals import mean_interval
from factgap_core.protocol import Labelling
from factgap_core.storage import to_json

ROWS = Path(__file__).with_suffix(".jsonl")
THRESHOLDS = np.arange(1, 21) / 20


def balanced_accuracy(scores: np.ndarray, kinds: np.ndarray, threshold: float) -> float:
    known, famous = scores >= threshold, kinds == "famous"
    return (known[famous].mean() + (~known[~famous]).mean()) / 2


def measure(scores: np.ndarray, kinds: np.ndarray, threshold: float) -> dict:
    known = scores >= threshold
    right = mean_interval(known == (kinds == "famous"))
    counts = {
        kind: f"{known[kinds == kind].sum()} of {(kinds == kind).sum()}" for kind in dict.fromkeys(kinds.tolist())
    }
    return {"known": counts, "as_expected": [round(share, 3) for share in (right.value, right.low, right.high)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--out", type=Path, help="keep the labels here")
    options = parser.parse_args()

    rows = list(map(json.loads, ROWS.read_bytes().splitlines()))
    asked = [{"question": row["question"], "answer": row["answer"]} for row in rows]
    settings = {"precision": options.precision, "factscore": {"precision": options.precision}}
    findings = factgap.split(options.model, asked, options.out, overrides=settings)
    scores = np.array([finding.claims_supported for finding in findings], dtype=float)
    kinds, judged = np.array([row["kind"] for row in rows]), ~np.isnan(scores)
    development, test = (
        (scores[part], kinds[part]) for part in (judged & (np.arange(len(rows)) % 2 == i) for i in (0, 1))
    )
    accuracies = np.array([balanced_accuracy(*development, threshold) for threshold in THRESHOLDS])
    best, default = THRESHOLDS[accuracies == accuracies.max()], Labelling().long_threshold
    result = {
        "not_judged_by_claims": int((~judged).sum()),
        "best_on_development": best.tolist(),
        "chosen": float(best[len(best) // 2]),
        "default": default,
        "development": measure(*development, default),
        "test": measure(*test, default),
    }
    print(to_json(result, indent=2))


if __name__ == "__main__":
    main()
