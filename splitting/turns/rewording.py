"""A second look at the model's reply to a short answer that the probe found Unknown: is it right in other words?

`by_rules` is the default, and needs no model. `by_judge` is added by `--lenient`, and also knows synonyms. Both see one
reply a fact: over all of the samples, their mistakes would add up to make anything Known.
`benchmarks/answer_judge.py` measures them.
"""

from collections.abc import Callable, Sequence

from factgap_core.abstention import abstains
from factgap_core.facts import Fact, Finding
from factgap_core.leaks import is_closed
from factgap_core.matching import contains
from factgap_core.other_words import part_of_answer, same_answer
from factgap_core.progress import log
from factscore_ext.verify import Claim, Judge, Verdict

THRESHOLD = 0.1
"""The most accurate on the benchmark's development part."""
MOST_ALIASES = 3
UNSURE = "unsure: the model's reply may be the answer in other words"


def by_rules(fact: Fact, finding: Finding) -> Finding:
    reply = finding.reply
    if finding.label != "unknown" or not reply or fact.choices:
        return finding
    if any(same_answer(reply, answer, fact.question) for answer in fact.answers):
        return _accepted(finding, f"The model answers “{reply}”, which is right in other words.")
    if any(part_of_answer(reply, answer, fact.question) for answer in fact.answers):
        evidence = f"The model answers “{reply}”, which has a part of the answer."
        changes = {"label": "skipped", "reason": UNSURE, "finer_label": None, "evidence": evidence}
        return finding.model_copy(update=changes)
    return finding


def by_judge(
    facts: Sequence[Fact], findings: Sequence[Finding], judge: Judge, can_read: Callable[[Fact], bool]
) -> list[Finding]:
    """In a language that the judge cannot read, a reply is accepted only if it holds the answer."""
    doubted = [
        index
        for index, (fact, finding) in enumerate(zip(facts, findings, strict=True))
        if (finding.label == "unknown" or finding.reason == UNSURE) and not is_closed(fact)
    ]
    revised, judged, unread = list(findings), [], 0
    for index in doubted:
        reply = findings[index].reply or ""
        if contains(reply, facts[index].answers):
            revised[index] = _accepted(findings[index], f"The model answers “{reply}”, which holds the answer.")
        elif can_read(facts[index]):
            judged.append(index)
        else:
            unread += 1
    if unread:
        log.warning(
            "Short answers that --lenient's judge did not see, since it reads only English: %d. "
            "For other languages, name a judge in `factscore.judge`.",
            unread,
        )
    scores = agreement([facts[i] for i in judged], [findings[i].reply or "" for i in judged], judge)
    for index, score in zip(judged, scores, strict=True):
        if score >= THRESHOLD:
            evidence = f"The model answers “{findings[index].reply}”, which the judge finds right."
            revised[index] = _accepted(findings[index], evidence)
    return revised


def _accepted(finding: Finding, evidence: str) -> Finding:
    changes = {"label": "known", "reworded": True, "reason": None, "finer_label": None, "evidence": evidence}
    return finding.model_copy(update=changes)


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
