"""Why a model's replies may say nothing about what it knows. A fact with such replies is skipped, never Unknown."""

from collections import Counter
from collections.abc import Iterator, Sequence

from factgap_core.engines.interface import Engine, Reply
from factgap_core.facts import Finding

TOO_LONG = "too long for the model's context"
FAILED = "the server gave no reply"
EMPTY = "the model's replies were empty"
CUT_OFF = "the model's replies were cut off"
NO_VERDICT = "the judge gave no verdict"
REASONS = (TOO_LONG, FAILED, EMPTY, CUT_OFF, NO_VERDICT)
"""Another run, or a mended server, may do better, so a finding with one of these reasons is not stored."""
_ENOUGH = 20
"""Fewer facts may well share one label by chance."""
_NEARLY_ALL = 0.98
_REMEDIES = {
    TOO_LONG: "Use a model or a server with a longer context.",
    FAILED: "Look at the server's log. Running the command again asks only these.",
    EMPTY: "Check that `chat_template` suits the model.",
    CUT_OFF: "Raise `decoding.answer_tokens`, or check that `chat_template` suits the model.",
    NO_VERDICT: "Running the command again asks the judge about only these.",
}


def fault_of_short(reply: Reply, engine: Engine) -> str | None:
    """Where the tokens are known, the limit has room for the right answer, and no hidden thought uses it up.

    A reply that is empty or runs on is then simply not the right one, as in the paper, and as the answer tree has it.
    """
    if engine.knows_tokens and reply.ending != "too_long":
        return None
    return fault_of_long(reply) or (CUT_OFF if reply.cut_off else None)


def fault_of_long(reply: Reply) -> str | None:
    """A long reply that reaches its limit can still be read for what it does say."""
    if reply.ending == "too_long":
        return TOO_LONG
    if reply.ending == "failed":
        return FAILED
    return None if reply.text.strip() else EMPTY


def prevailing(faults: Sequence[str | None]) -> str | None:
    """The commonest fault, if more than half of the replies have one."""
    counts = Counter(fault for fault in faults if fault)
    return counts.most_common(1)[0][0] if 2 * counts.total() > len(faults) else None


def suspicions(findings: Sequence[Finding]) -> Iterator[str]:
    """Signs that labels say more about how the model was asked than about what it knows, each with what to do."""
    reasons, labels, unread = Counter[str | None](), Counter[str](), 0
    for finding in findings:
        reasons[finding.reason] += 1
        labels[finding.label] += 1
        unread += 0 if finding.label == "skipped" else finding.replies_unread or 0
    for reason, remedy in _REMEDIES.items():
        if reasons[reason]:
            yield f"{reasons[reason]:,} of {len(findings):,} questions have no label ({reason}). {remedy}"
    if unread:
        yield f"Replies that were empty, cut off or missing, and counted for nothing: {unread:,}."
    unknown, labelled = labels["unknown"], labels["known"] + labels["unknown"]
    if labelled >= _ENOUGH and unknown >= _NEARLY_ALL * labelled:
        yield (
            "Nearly every question is Unknown. That is right for private or invented facts. Otherwise the model may "
            "have been asked in the wrong way: read its replies, and check `chat_template`."
        )
    if labelled >= _ENOUGH and unknown <= (1 - _NEARLY_ALL) * labelled:
        yield "Nearly every question is Known. Check that the answers cannot be guessed, or copied from the prompts."
