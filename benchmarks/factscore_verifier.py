"""The judge on Factcheck-Bench (Wang et al. 2023): `completely-support` against `refute` and `irrelevant`.

Claims are divided by a hash: a third for development, which chose the default judge and its rules, and the rest for
test. Balanced accuracy weighs the two classes alike, so as many pairs are drawn from each: by default, all the test
part's supporting ones.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np

from factgap_core.storage import digest, to_json
from factscore_ext.scorer import FactScorer

SUPPORT = "completely-support"


def labelled_pairs(data: Path, part: str, per_class: int) -> list[dict]:
    lines = (data / "factcheck_bench/subtasks/subtask3_claim_evidence_stance.jsonl").read_bytes().splitlines()
    rows = [row for row in map(json.loads, lines) if (int(digest(row["claim"]), 16) % 3 == 0) == (part != "test")]
    rows.sort(key=lambda row: digest(row["claim"], row["evidence"]))
    return [
        row
        for stances in ({SUPPORT}, {"refute", "irrelevant"})
        for row in [row for row in rows if row["stance"] in stances][:per_class]
    ]


def measure(said: np.ndarray, rows: list[dict]) -> dict:
    """The 95% interval is a bootstrap over claims, since a claim's pairs are not independent."""
    truth = np.array([row["stance"] == SUPPORT for row in rows])
    claims, claim_of = np.unique([row["claim"] for row in rows], return_inverse=True)
    weights = np.random.default_rng(0).multinomial(len(claims), np.ones(len(claims)) / len(claims), 2000)[:, claim_of]
    drawn = sum(weights @ (side & (said == truth)) / (weights @ side) for side in (truth, ~truth)) / 2
    refuted = np.array([row["stance"] == "refute" for row in rows])
    return {
        "balanced_accuracy": round((said[truth].mean() + (~said[~truth]).mean()) / 2, 3),
        "interval": np.percentile(drawn, [2.5, 97.5]).round(3).tolist(),
        "supported_accepted": round(said[truth].mean(), 3),
        "unsupported_rejected": round((~said[~truth]).mean(), 3),
        "refuted_rejected": f"{(~said[refuted]).sum()} of {refuted.sum()}",
        "pairs": len(rows),
        "claims": len(claims),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FACTGAP_DATA"), help="default: FACTGAP_DATA")
    parser.add_argument("--part", choices=["development", "test"], default="test")
    parser.add_argument("--per-class", type=int, default=480)
    parser.add_argument("--judge")
    parser.add_argument("--threshold", type=float)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    if options.data is None:
        parser.error("name the folder that holds factcheck_bench/, with --data or FACTGAP_DATA")

    rows = labelled_pairs(options.data, options.part, options.per_class)
    judge = {"judge": options.judge} if options.judge else {}
    scorer = FactScorer(cache=options.cache, threshold=options.threshold, **judge)
    verdicts = scorer.verify((row["claim"], row["evidence"]) for row in rows)
    said = np.array([verdict.supported is True for verdict in verdicts])
    errors = sum(verdict.supported is None for verdict in verdicts)
    print(to_json({"judge": scorer.judge.name, "errors": errors} | measure(said, rows)))


if __name__ == "__main__":
    main()
