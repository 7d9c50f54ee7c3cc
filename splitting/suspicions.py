"""Signs that labels say more about how the model was asked than about what it knows."""

from collections import Counter
from collections.abc import Iterator, Sequence

from factgap.splitting import no_evidence
from factgap_core.facts import Finding

_ENOUGH = 20
"""Fewer facts may well share one label by chance."""
_NEARLY_ALL = 0.98
_REMEDIES = {
    no_evidence.TOO_LONG: "Use a model or a server with a longer context.",
    no_evidence.FAILED: "Look at the server's log. Running the command again asks only these.",
    no_evidence.EMPTY: "Check that `chat_template` suits the model.",
    no_evidence.CUT_OFF: "Raise `decoding.answer_tokens`, or check that `chat_template` suits the model.",
    no_evidence.NO_VERDICT: "Running the command again asks the judge about only these.",
}


def suspicions(findings: Sequence[Finding]) -> Iterator[str]:
    """Sentences for the user, each with what to do."""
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
