"""Fits the head that tells requests for facts from others, and writes splitting/turns/request_head.json.

    python benchmarks/request_kinds/fit.py

It prints the cross-validated shares that the threshold was chosen from. No held-out row is read: see `measure.py`.
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rows import data_folder, dolly, entity_questions, written
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict

from factgap.splitting.turns.request_kinds import CHECK_TEXT, ENCODER, HEAD_FILE, abridged, features_of
from factgap_core.engines.local.encoders import Embedder

CREDIT = (
    "Fitted on rows of databricks-dolly-15k (Conover et al. 2023; Copyright 2023 Databricks, Inc.; CC BY-SA 3.0), "
    "whose authors categorised them, on questions of EntityQuestions (Sciavolino et al. 2021; MIT), and on "
    "model-written requests."
)
DOLLY_KINDS = {
    "open_qa": ("fact", 1.0),
    "general_qa": ("fact", 0.5),
    "brainstorming": ("advice", 1.0),
    "creative_writing": ("task", 1.0),
    "classification": ("task", 0.5),
}
"""Each category's kind and weight. The other categories come with a passage, which a rule finds."""
MAYBE_ADVICE = re.compile(r"(?i)\b(i|me|my|you|your|best|should|good|some|write)\b")
"""`general_qa` mixes facts with advice, so its rows with these words are left out."""


class Example(NamedTuple):
    source: str
    request: str
    kind: str
    weight: float


def examples(data: Path) -> list[Example]:
    found = [
        Example(row["category"], row["instruction"], *DOLLY_KINDS[row["category"]])
        for row in dolly(data, held_out=False)
        if row["category"] in DOLLY_KINDS
        and not (row["category"] == "general_qa" and MAYBE_ADVICE.search(row["instruction"]))
    ]
    found += [Example(f"written {row['kind']}", row["request"], row["kind"], 2.0) for row in written("fit")]
    found += [Example("EntityQuestions", row["question"], "fact", 1.0) for row in entity_questions(data, "dev", 6)]
    return found


def main() -> None:
    sources, requests, kinds, weights = map(np.array, zip(*examples(data_folder(__doc__)), strict=True))
    embed = Embedder(ENCODER).embed
    features = features_of([abridged(request) for request in requests], embed)
    head = LogisticRegression(C=4, max_iter=1000).fit(features, kinds, weights)

    folds = KFold(5, shuffle=True, random_state=0)
    chances = cross_val_predict(
        head, features, kinds, cv=folds, method="predict_proba", params={"sample_weight": weights}
    )
    of_fact = chances[:, list(head.classes_).index("fact")]
    thresholds = (0.15, 0.2, 0.25, 0.3, 0.35)
    print(f"{'skipped by the head below':26}  rows", *(f"{threshold:5}" for threshold in thresholds))
    for source in sorted(set(sources)):
        own = of_fact[sources == source]
        print(f"{source:26} {len(own):5}", *(f"{np.mean(own < threshold):5.0%}" for threshold in thresholds))

    fields = {
        "about": "A linear head over two embeddings of a request. benchmarks/request_kinds/fit.py writes this file.",
        "credit": CREDIT,
        "licence": "CC BY-SA 3.0, https://creativecommons.org/licenses/by-sa/3.0/",
        "encoder": ENCODER,
        "kinds": head.classes_.tolist(),
        "biases": head.intercept_.astype(float).round(3).tolist(),
        "weights": head.coef_.astype(float).round(3).tolist(),
        "check_embedding": embed([CHECK_TEXT])[0].astype(float).round(4).tolist(),
    }
    lines = [f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items()]
    HEAD_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
