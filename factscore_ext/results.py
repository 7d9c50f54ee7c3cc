"""What scoring returns, and the arithmetic from verdicts to a score (Min et al. 2023, section 3.1)."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from factgap_core.intervals import mean_interval
from factgap_core.storage import Record

Status = Literal["scored", "abstained", "skipped", "failed"]


class JudgedFact(Record):
    text: str
    supported: bool | None
    """None if the judge failed."""
    probability: float | None = None
    """From an entailment model."""
    error: str | None = None
    sentence: str = ""
    fallback: bool = False
    """This is the whole sentence, since its other facts, if any, leave out part of it."""
    evidence: tuple[str, ...] = ()
    """The passages retrieved, best first."""


class ResponseScore(Record):
    topic: str
    status: Status
    """`skipped`: its topic has no page. `failed`: it has facts, and the judge gave a verdict on none."""
    score: float | None
    """None unless the status is `scored`."""
    errors: int = 0
    facts: tuple[JudgedFact, ...] = ()
    page: str | None = None
    revision: int | None = None


class Method(Record):
    """What produced a score. Scores by different methods are not comparable."""

    splitter: str
    retriever: str
    judge: str
    knowledge: str | None
    """None if every response brought its own evidence."""
    passages: int
    gamma: float
    version: int = 1
    """`METHOD_VERSION`: of the rules around the three parts. Results that name none are of the first."""


class FactScore(Record):
    score: float | None
    """The mean over the responses that have a score, if any does."""
    ci_low: float | None
    ci_high: float | None
    """With `ci_low`, a 95% interval over responses. It leaves out the judge's own mistakes."""
    facts_per_response: float | None
    """Among the responses that did not abstain."""
    response_ratio: float | None
    """The share that did not abstain, among those not skipped."""
    scored: int
    abstained: int
    skipped: int
    failed: int
    facts: int
    errors: int
    """Facts without a verdict."""
    fallbacks: int
    """Sentences that were judged whole because their facts left out part of them."""
    method: Method
    responses: tuple[ResponseScore, ...]
    """In the order given."""


def score_response(
    topic: str, facts: Sequence[JudgedFact], gamma: float = 0, page: str | None = None, revision: int | None = None
) -> ResponseScore:
    """The supported share of the facts. One without a verdict stays in the denominator, so errors never raise it."""
    errors = sum(fact.supported is None for fact in facts)
    status: Status = "abstained" if not facts else "failed" if errors == len(facts) else "scored"
    score = None
    if status == "scored":
        penalty = math.exp(1 - gamma / len(facts)) if len(facts) < gamma else 1.0
        score = penalty * fmean(fact.supported is True for fact in facts)
    return ResponseScore(
        topic=topic, status=status, score=score, errors=errors, facts=tuple(facts), page=page, revision=revision
    )


def aggregate(responses: Sequence[ResponseScore], method: Method) -> FactScore:
    scores = [response.score for response in responses if response.score is not None]
    estimate = mean_interval(scores) if scores else None
    statuses = [response.status for response in responses]
    considered = len(responses) - statuses.count("skipped")
    answered = considered - statuses.count("abstained")
    facts = [fact for response in responses for fact in response.facts]
    return FactScore(
        score=estimate.value if estimate else None,
        ci_low=estimate.low if estimate else None,
        ci_high=estimate.high if estimate else None,
        facts_per_response=len(facts) / answered if answered else None,
        response_ratio=answered / considered if considered else None,
        scored=len(scores),
        abstained=statuses.count("abstained"),
        skipped=statuses.count("skipped"),
        failed=statuses.count("failed"),
        facts=len(facts),
        errors=sum(response.errors for response in responses),
        fallbacks=sum(fact.fallback for fact in facts),
        method=method,
        responses=tuple(responses),
    )
