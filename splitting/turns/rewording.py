"""The optional judge of short answers that are right in other words. `benchmarks/answer_judge.py` measures it."""

from collections.abc import Sequence

from factgap_core.abstention import abstains
from factgap_core.facts import Fact, Finding
from factgap_core.leaks import is_closed
from factgap_core.matching import contains
from factscore_ext.verify import Claim, Judge, Verdict

THRESHOLD = 0.1
"""The most accurate on the benchmark's development part."""
MOST_ALIASES = 3


def reconsidered(facts: Sequence[Fact], findings: Sequence[Finding], judge: Judge) -> list[Finding]:
    """The judge sees one reply a fact. Over all of the samples, its mistakes would add up to make anything Known."""
    doubted = [i for i, fact in enumerate(facts) if findings[i].label == "unknown" and not is_closed(fact)]
    scores = agreement([facts[i] for i in doubted], [findings[i].reply or "" for i in doubted], judge)
    accepted = {i for i, score in zip(doubted, scores, strict=True) if score >= THRESHOLD}
    known = {"label": "known", "reworded": True, "finer_label": None}
    return [finding.model_copy(update=known) if i in accepted else finding for i, finding in enumerate(findings)]


def agreement(facts: Sequence[Fact], replies: Sequence[str], judge: Judge) -> list[float]:
    """How likely each reply is to give its fact's answer: 1 if it holds that answer, and otherwise the judge's word."""
    pairs = list(zip(facts, replies, strict=True))
    held = [contains(reply, fact.answers) for fact, reply in pairs]
    asked = [[] if holds else _claims(*pair) for pair, holds in zip(pairs, held, strict=True)]
    distinct = list(dict.fromkeys(claim for claims in asked for claim in claims))
    verdicts = dict(zip(distinct, judge.judge(distinct), strict=True))
    return [
        max((_probability(verdicts[claim]) for claim in claims), default=float(holds))
        for claims, holds in zip(asked, held, strict=True)
    ]


def _claims(fact: Fact, reply: str) -> list[Claim]:
    if not reply.strip() or abstains(reply):
        return []
    return [Claim(f"{fact.question} {answer}", (f"{fact.question} {reply}",)) for answer in fact.answers[:MOST_ALIASES]]


def _probability(verdict: Verdict) -> float:
    """A chat model gives only True or False."""
    return float(bool(verdict.supported)) if verdict.probability is None else verdict.probability
