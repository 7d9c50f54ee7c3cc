"""The speed of the local judge against transformers' own `text-classification` pipeline, at its best batch size.

Both get the same distinct claims, passages, model, precision and threads, with an empty cache, and both stop at a
claim's first supporting passage. The claims are those of stand-in biographies, half of them about the wrong person.
"""

import json
import os
import tempfile
from pathlib import Path

import torch
from measuring import Work, fastest, measured, options, show, speed_up
from transformers import pipeline

from factgap_core.engines.models.loading import best_device
from factgap_core.storage import digest
from factscore_ext.cache import Cache
from factscore_ext.entailment import EntailmentJudge, doubted
from factscore_ext.knowledge.pages import Page
from factscore_ext.passages import cut
from factscore_ext.retrieval import WordRetriever
from factscore_ext.settings import DEFAULT_JUDGE
from factscore_ext.verify import Claim
from factscore_ext.words import name_of

ROUNDS = 5
"""The two sides take turns, so that a change in the machine's load falls on both."""


def biography_claims(data: Path, count: int) -> list[Claim]:
    rows = map(json.loads, (data / "wikibios_standin/bios.jsonl").read_bytes().splitlines())
    people = sorted(rows, key=lambda row: digest(row["name"]))
    claims = []
    for i, row in enumerate(people[:count]):
        name, source = name_of(row["name"]), people[i - i % 2]
        text = name + source["bio"].strip().removeprefix(name_of(source["name"]))
        (evidence,) = WordRetriever().retrieve(Page(row["name"], tuple(cut(row["text"]))), [text], 5)
        claims.append(Claim(text, evidence, name))
    return claims


class StockPipeline:
    def __init__(self, name: str, threshold: float) -> None:
        self.classify = pipeline("text-classification", name, dtype=torch.float32, device=best_device(), top_k=None)
        self.threshold = threshold

    def supported(self, claims: list[Claim], batch_size: int) -> list[bool]:
        """All claims' first passages, then the second ones of those that are still unsupported, and so on."""
        found: set[int] = set()
        for rank in range(max(len(claim.evidence) for claim in claims)):
            asked = [(i, claim) for i, claim in enumerate(claims) if i not in found and rank < len(claim.evidence)]
            if not asked:
                break
            pairs = [{"text": f"{one.title}: {one.evidence[rank]}", "text_pair": one.text} for _, one in asked]
            for (index, claim), scores in zip(asked, self.classify(pairs, batch_size=batch_size), strict=True):
                entailed = next(one["score"] for one in scores if one["label"] == "entailment")
                if doubted(entailed, claim.title, claim.evidence[rank], claim.text) >= self.threshold:
                    found.add(index)
        return [index in found for index in range(len(claims))]


def main() -> None:
    parser = options(__doc__, DEFAULT_JUDGE)
    parser.add_argument("--data", type=Path, default=os.environ.get("FACTGAP_DATA"), help="default: FACTGAP_DATA")
    parser.add_argument("--claims", type=int, default=128)
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("name the folder that holds wikibios_standin/, with --data or FACTGAP_DATA")

    warm_up, *claims = biography_claims(arguments.data, arguments.claims + 1)
    with tempfile.TemporaryDirectory() as folder:
        judge = EntailmentJudge(arguments.model, Cache(folder))
        peer = StockPipeline(arguments.model, judge.threshold)
        peer.supported([warm_up], 1)
        sizes = (8, 64) if torch.cuda.is_available() else (1, 4, 16)
        size, tried = fastest(sizes, lambda size: peer.supported(claims[: max(sizes)], size))
        sides = {
            "factgap": (
                judge.model.classifier.model,
                lambda part: [verdict.supported for verdict in judge.judge(part)],
            ),
            "pipeline": (peer.classify.model, lambda part: peer.supported(part, size)),
        }
        work, verdicts = {side: Work() for side in sides}, {side: [] for side in sides}
        judge.judge([warm_up])
        ratios = []
        for turn in range(ROUNDS):
            seconds = {}
            for side, (model, run) in list(sides.items())[:: -1 if turn % 2 else 1]:
                before = work[side].seconds
                with measured(model, work[side]):
                    verdicts[side] += run(claims[turn::ROUNDS])
                seconds[side] = work[side].seconds - before
            ratios.append(seconds["pipeline"] / seconds["factgap"])

    result = speed_up(ratios) | {
        "trial_seconds_by_batch_size": tried,
        **{side: {"seconds": round(done.seconds, 1), "tokens": done.tokens} for side, done in work.items()},
        "same_verdicts": f"{sum(a == b for a, b in zip(*verdicts.values(), strict=True))} of {len(claims)}",
    }
    show(arguments, result, work["factgap"], torch.float32, best_device())


if __name__ == "__main__":
    main()
