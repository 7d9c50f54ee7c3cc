"""What is measured on each reply. Every figure is a mean over documents, so the harness gives it a standard error."""

from collections.abc import Sequence
from statistics import fmean

from factgap_core.abstention import abstains
from factgap_core.facts import LETTERS, Fact
from factgap_core.matching import contains, is_correct, letter_match
from factgap_core.prompts import Reading
from factgap_core.replies import is_right
from factscore_ext.results import ResponseScore
from factscore_ext.support import Support


def answer_metrics(fact: Fact, reading: Reading, strict: Reading, likelihoods: Sequence[float]) -> dict[str, float]:
    """`strict` is the first reply, read to the letter. `likelihoods` are those of the choices' letters, if any."""
    right = is_right(reading.answer, fact)
    metrics = {
        "exact_match": right,
        "strict_match": is_correct(strict.answer, fact),
        "contains": right or contains(reading.answer, [fact.answer_text] if fact.choices else fact.answers),
        "abstained": not right and abstains(reading.answer),
        "unparsed": not (reading.parsed or abstains(reading.answer)),
    }
    if fact.choices:
        metrics["letter_match"] = right or letter_match(reading.answer, fact)
    if likelihoods:
        metrics["letter_likelihood"] = LETTERS[likelihoods.index(max(likelihoods))] == fact.answer[0]
    return {name: float(value) for name, value in metrics.items()}


def long_answer_metrics(reading: Reading, support: Support) -> dict[str, float]:
    """An answer whose claims got no verdict has no score, as that would not be the model's doing."""
    metrics = {"abstained": float(abstains(reading.answer)), "unparsed": float(not reading.parsed)}
    return metrics if support.share is None else metrics | {"claims_supported": support.share}


def with_factuality(metrics: dict[str, float]) -> dict[str, float]:
    """One figure for a file with both kinds of answer: a short one's exact match, or a long one's share of claims."""
    score = metrics.get("exact_match", metrics.get("claims_supported"))
    return metrics if score is None else metrics | {"factuality": score}


def biography_metrics(samples: Sequence[ResponseScore]) -> dict[str, float]:
    """The means over one person's samples. If all of them abstain, that person has no `factscore`."""
    scored = [sample for sample in samples if sample.score is not None]
    metrics = {"responded": len(scored) / len(samples)}
    if scored:
        metrics["factscore"] = fmean(sample.score or 0.0 for sample in scored)
        metrics["facts_per_response"] = fmean(len(sample.facts) for sample in scored)
        metrics["judge_errors"] = fmean(sum(fact.supported is None for fact in sample.facts) for sample in scored)
    return metrics
