"""What decided a turn's label, in words, for the terminal and the page.

A labeller may say so itself, in `Finding.evidence`. For a finding without that, the sentence is made from its counts.
"""

from factgap_core.facts import Finding
from factgap_core.matching import contains


def why(finding: Finding) -> str:
    """For a corrected turn too, this is about the label that factgap gave."""
    label = finding.corrected_from or finding.label
    if finding.evidence:
        sentence = finding.evidence
    elif label == "skipped":
        sentence = ""
    elif finding.claims_supported is not None:
        sentence = f"The model's replies support {finding.claims_supported:.0%} of the answer's claims."
    elif finding.reworded:
        sentence = "The model's reply is right in other words."
    elif label == "unknown":
        sentence = f"No reply was right, under {_prompts(finding)}."
    elif finding.greedy_correct:
        sentence = f"The model's likeliest reply was right under {finding.greedy_correct} of {_prompts(finding)}."
    else:
        chance = f" The chance of a right sample is {finding.p_correct:.1%}." if finding.p_correct else ""
        sentence = f"The model's likeliest reply was wrong, but a sampled one was right.{chance}"
    if (
        finding.label == "skipped"
        and finding.corrected_from in (None, "skipped")
        and f"{finding.reason}" not in sentence
    ):
        sentence = f"Skipped: {finding.reason}. {sentence}"
    if label == "known" and finding.guessable:
        sentence += f" It may be a lucky guess: {finding.guessable}."
    return sentence.strip()


def reply_to_show(finding: Finding) -> str:
    """The model's reply, unless the evidence quotes it already."""
    return "" if f"“{finding.reply}”" in (finding.evidence or "") else finding.reply or ""


def reply_decided(finding: Finding, answer: str) -> bool:
    """Only the model's first reply is kept. A turn may be Known by a later one, and then the first is no evidence."""
    if (finding.corrected_from or finding.label) != "known" or finding.reworded:
        return True
    return finding.greedy_correct == finding.sets_run > 0 or contains(finding.reply or "", [answer])


def _prompts(finding: Finding) -> str:
    return f"{finding.sets_run} {'prompt' if finding.sets_run == 1 else 'prompts'}"
