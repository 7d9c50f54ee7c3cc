"""The speed of the local judge against `one_by_one`, which takes one claim at a time as the original does.

Both get the same distinct claims, passages, model, precision and threads, with an empty cache, and both stop at a
claim's first supporting passage. The claims are those of stand-in biographies, half of them about the wrong person.
"""

import json
import os
import tempfile
from pathlib import Path

import torch
from measuring import Work, measured, options, show
from transformers import AutoModelForSequenceClassification

from factgap_core.engines.loading import best_device, load_tokenizer
from factgap_core.storage import digest
from factscore_ext.cache import Cache
from factscore_ext.entailment import EntailmentJudge, doubted
from factscore_ext.knowledge.pages import Page
from factscore_ext.passages import cut
from factscore_ext.retrieval import WordRetriever
from factscore_ext.settings import DEFAULT_JUDGE
from factscore_ext.verify import Claim
from factscore_ext.words import name_of

ROUNDS = 2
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


class OneByOne:
    def __init__(self, name: str, threshold: float) -> None:
        self.tokenizer, self.threshold = load_tokenizer(name), threshold
        model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32)
        self.model = model.to(best_device()).eval()

    def supported(self, claim: Claim) -> bool:
        return any(self.probability(claim.title, passage, claim.text) >= self.threshold for passage in claim.evidence)

    @torch.inference_mode()
    def probability(self, title: str, passage: str, claim: str) -> float:
        inputs = self.tokenizer(f"{title}: {passage}", claim, return_tensors="pt").to(self.model.device)
        entailed = self.model(**inputs).logits.softmax(-1)[0, self.model.config.label2id["entailment"]].item()
        return doubted(entailed, title, passage, claim)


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
        peer = OneByOne(arguments.model, judge.threshold)
        sides = {
            "factgap": (judge.classifier.model, lambda part: [verdict.supported for verdict in judge.judge(part)]),
            "one_by_one": (peer.model, lambda part: [peer.supported(claim) for claim in part]),
        }
        work, verdicts = {side: Work() for side in sides}, {side: [] for side in sides}
        for _, run in sides.values():
            run([warm_up])
        for turn in range(ROUNDS):
            for side, (model, run) in list(sides.items())[:: -1 if turn % 2 else 1]:
                with measured(model, work[side]):
                    verdicts[side] += run(claims[turn::ROUNDS])

    result = {
        "ratios": {"one_by_one": round(work["one_by_one"].seconds / work["factgap"].seconds, 2)},
        **{side: {"seconds": round(done.seconds, 1), "tokens": done.tokens} for side, done in work.items()},
        "same_verdicts": f"{sum(a == b for a, b in zip(*verdicts.values(), strict=True))} of {len(claims)}",
    }
    show(arguments, result, work["factgap"], torch.float32, best_device())


if __name__ == "__main__":
    main()
