"""What is measured on each reply. Every figure is a mean over documents, so the harness gives it a standard error.

A run in which most replies could not be judged says little about knowledge, and is warned of.
"""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from factgap_core.facts import LETTERS, Fact
from factgap_core.prompts import Reading
from factgap_core.text.abstention import abstains
from factgap_core.text.matching import contains, is_correct, letter_match
from factgap_core.text.replies import is_right
from factscore_ext.results import ResponseScore
from factscore_ext.support import Support
from lm_eval_tasks.catalogue import Spec, catalogue

Fault = Literal["empty", "no choice", "cut off", "sentence"]

_IN_WORDS: dict[Fault, str] = {
    "empty": "empty (a reply that opens with a line break is too)",
    "no choice": "naming none of the choices",
    "cut off": "cut off by the token limit",
    "sentence": "in sentences, where only a bare answer can match",
}
_EXTRA_WORDS = 4  # beyond the longest alias, which make a reply a sentence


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


def fault_of(fact: Fact, answer: str, metrics: dict[str, float], spec: Spec) -> Fault | None:
    """What, other than knowledge, may have cost this reply its point."""
    if metrics.get("contains" if spec.is_toy else "exact_match") or metrics.get("abstained"):
        return None
    if metrics.get("responded") == 0 or metrics.get("unparsed"):
        return "no choice" if fact.choices and answer else "empty"
    if "responded" in metrics:  # a biography is scored as far as it got
        return None
    if metrics.get("cut_off"):
        return "cut off"
    needs_a_bare_answer = "exact_match" in metrics and not (fact.choices or spec.is_toy or spec.style == "fair")
    longest = max(len(alias.split()) for alias in fact.answers)
    return "sentence" if needs_a_bare_answer and len(answer.split()) >= longest + _EXTRA_WORDS else None


def format_warning(spec: Spec, faults: Sequence[Fault | None]) -> str | None:
    """None unless more than half of the replies have a fault."""
    counts = Counter(fault for fault in faults if fault)
    if 2 * counts.total() <= len(faults):
        return None
    causes = "; ".join(f"{count} {_IN_WORDS[fault]}" for fault, count in counts.most_common())
    return (
        f"{counts.total()} of {len(faults)} replies gave no answer that could be judged: {causes}. "
        f"So this score says little about what the model knows. {_remedy(spec, counts.most_common(1)[0][0])}"
    )


def _remedy(spec: Spec, commonest: Fault) -> str:
    wanted = (spec.family, spec.questions, "fair")
    fair = [name for name, other in catalogue().items() if (other.family, other.questions, other.style) == wanted]
    if fair and spec.style in ("zero_shot", "fewshot"):
        return f"This task expects a model that was tuned on bare answers. For any other, run {fair[0]}."
    if commonest == "cut off":
        return "Give the replies more room with --gen_kwargs max_gen_toks=N, and read them with --log_samples."
    return "Read them with --log_samples. A chat model needs --apply_chat_template."
