"""The local judge: a natural language inference model, which reads one piece of evidence at a time.

A claim is supported if any piece entails it. Pieces are tried in order of rank, all claims together, so a claim that
its best passage supports costs one forward pass. A claim that no single piece supports gets one more reading, of the
sentences from all its passages that bear on it. Such models pass over a wrong name or number too easily, so each one
that the passage lacks counts against the claim.
"""

from collections.abc import Sequence

from factgap_core.engines.entailment import DEFAULT_JUDGE, EntailmentModel
from factscore_ext.cache import Cache
from factscore_ext.passages import gathered
from factscore_ext.settings import DEFAULT_JUDGE_THRESHOLD
from factscore_ext.verify import EMPTY_CLAIM, Claim, Verdict
from factscore_ext.words import content, specifics

_DOUBT = 8
"""A name or number that the evidence lacks divides the odds of entailment by this."""


class EntailmentJudge:
    """The model is loaded when the first claim is not in the cache."""

    def __init__(self, model: str, cache: Cache, threshold: float | None = None) -> None:
        self.threshold = threshold or (DEFAULT_JUDGE_THRESHOLD if model == DEFAULT_JUDGE else 0.5)
        self.name = f"{model} (threshold {self.threshold:g})"
        self.model = EntailmentModel(model)
        self._cache = cache

    def judge(self, claims: Sequence[Claim]) -> list[Verdict]:
        verdicts = {claim: Verdict(False) if claim.text.strip() else EMPTY_CLAIM for claim in claims}

        def unsupported() -> list[Claim]:
            return [claim for claim, verdict in verdicts.items() if verdict.supported is False]

        for rank in range(max((len(claim.evidence) for claim in claims), default=0)):
            passages = {claim: claim.evidence[rank] for claim in unsupported() if rank < len(claim.evidence)}
            verdicts |= self._after_reading(passages, verdicts, f"Judging claims, passage {rank + 1}")
        together = {
            claim: gathered(claim.text, claim.evidence, claim.title) for claim in unsupported() if claim.one_source
        }
        verdicts |= self._after_reading(together, verdicts, "Judging claims, passages together")
        return [verdicts[claim] for claim in claims]

    def _after_reading(
        self, passages: dict[Claim, str], so_far: dict[Claim, Verdict], description: str
    ) -> dict[Claim, Verdict]:
        """The new verdict on each claim, once one more passage has been read for it."""
        readings = {claim: (claim.title, text, claim.text) for claim, text in passages.items() if text.strip()}
        found = self.model.chances(readings.values(), "entailment", self._cache, description)
        verdicts = {}
        for claim, reading in readings.items():
            if reading in found:
                best = max(doubted(found[reading], *reading), so_far[claim].probability or 0.0)
                verdicts[claim] = Verdict(best >= self.threshold, best)
            else:
                verdicts[claim] = Verdict(None, error="The claim leaves no room for evidence in the judge's window.")
        return verdicts


def doubted(probability: float, title: str, passage: str, claim: str) -> float:
    lacking = min(len(specifics(claim) - content(f"{title} {passage}")), 32)
    return probability / (probability + (1 - probability) * _DOUBT**lacking)
