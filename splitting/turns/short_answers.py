"""The probe on a user's file. It also keeps the model's own answer, and says in a sentence what decided each label.

With `other_words`, the probe's replies may also match the answer's plain rewordings, such as a list in another order.
The grader then takes a second look at the reply to whatever is still Unknown.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

from factgap.splitting import no_evidence
from factgap.splitting.probe import Prober
from factgap_core.engines.interface import Reply, Request
from factgap_core.facts import Fact, Finding
from factgap_core.grader import Grader
from factgap_core.prompts import Limits, read_answer
from factgap_core.protocol import Probe
from factgap_core.text.matching import exact_match, shows_knowledge
from factgap_core.text.values import asks_for_an_order
from factgap_core.text.words import words_of

_REPLY_TOKENS = 24
"""Enough to show a reply that wraps its answer in a sentence."""
_NUMBERS_IN_A_ROW = re.compile(r"\d ?(?:[-–x]|to|by) ?\d|\d, ?-?\d")
_LEAD_IN = re.compile(r"(?i)^(?:(?:it|he|she|they) (?:is|was|are|were) )?(?:(?:in|on|at|by) )?(?=\S)")
_BETWEEN_ITEMS = re.compile(r",? (?:and|&) |[,;] ")
_MOST_ITEMS_REORDERED = 4


@dataclass(frozen=True)
class ShortProber:
    prober: Prober
    other_words: bool = False

    def findings(self, facts: Sequence[Fact], advance: Callable[[int], object]) -> list[Finding]:
        found = self.prober.findings([self._with_rewordings(fact) for fact in facts], advance)
        first_replies = self._greedy_replies([(fact, 0) for fact in facts])
        said = {fact.id: [reply] for fact, reply in zip(facts, first_replies, strict=True)}
        # The answer tree does not tell an empty reply from a wrong one, so after one, the other prompt sets are read.
        silent = [
            fact
            for fact, finding in zip(facts, found, strict=True)
            if finding.label == "unknown" and not said[fact.id][0].text.strip()
        ]
        further = [(fact, index) for fact in silent for index in range(1, self.prober.probe.sets)]
        for (fact, _), reply in zip(further, self._greedy_replies(further), strict=True):
            said[fact.id].append(reply)
        return [self._with_reply(finding, said[finding.id]) for finding in found]

    @cached_property
    def limits(self) -> Limits:
        return Limits(max(self.prober.prompting.decoding.answer_tokens, _REPLY_TOKENS), ("\n",))

    def _with_rewordings(self, fact: Fact) -> Fact:
        if not self.other_words or fact.choices:
            return fact
        forms = (form for answer in fact.answers for form in rewordings(answer, fact.question))
        return fact.model_copy(update={"answers": (*fact.answers, *forms)})

    def _greedy_replies(self, asked: Sequence[tuple[Fact, int]]) -> list[Reply]:
        """To each fact, under the prompt set of that index."""
        requests = [Request(self.prober.prompt_sets.prompt(fact, index), self.limits) for fact, index in asked]
        return [reply for (reply,) in self.prober.engine.replies(requests)]

    def _with_reply(self, finding: Finding, replies: list[Reply]) -> Finding:
        text = next((reply.text for reply in replies if reply.text.strip()), "")
        changes = {"reply": read_answer(text, "fewshot", self.prober.prompting).answer}
        fault = no_evidence.prevailing([no_evidence.fault_of_long(reply) for reply in replies])
        if finding.label == "unknown" and fault:
            return finding.model_copy(update=changes | {"label": "skipped", "reason": fault, "finer_label": None})
        return finding.model_copy(update=changes)


def rewordings(answer: str, question: str = "") -> list[str]:
    """Other ways to write the answer, for the probe, whose search can only match exactly."""
    bare = _LEAD_IN.sub("", answer.strip().rstrip("."))
    forms = [bare]
    words = words_of(bare)
    if len(words) == 1 and words[0].is_number and words[0].text == bare:
        forms.append(words[0].key)
    items = _BETWEEN_ITEMS.split(bare)
    order_matters = asks_for_an_order(question) or _NUMBERS_IN_A_ROW.search(answer)
    if 1 < len(items) <= _MOST_ITEMS_REORDERED and not order_matters:
        for *others, last in permutations(items):
            forms += [f"{', '.join(others)}, {last}", f"{', '.join(others)} and {last}"]
    return [form for form in dict.fromkeys(forms) if form and not exact_match(form, answer)]


def graded(facts: Sequence[Fact], findings: Sequence[Finding], grader: Grader) -> list[Finding]:
    """An Unknown answer is Known if the grader finds the model's greedy reply right.

    It sees one reply a fact: over all of the samples, its mistakes would add up to make anything Known.
    """
    revised = list(findings)
    missed = [
        i for i, found in enumerate(findings) if found.label == "unknown" and found.reply and not facts[i].choices
    ]
    grades = grader.grade([findings[i].reply or "" for i in missed], [facts[i] for i in missed])
    for index, grade in zip(missed, grades, strict=True):
        changes: dict[str, object] = {}
        if grade.verdict == "right":
            evidence = f"The model answers “{grade.reply}”, which is right in other words."
            changes = {"label": "known", "reworded": True, "finer_label": None, "evidence": evidence}
        elif grade.verdict == "cannot_tell":
            changes = {"label": "skipped", "reason": no_evidence.NO_VERDICT, "finer_label": None}
        revised[index] = findings[index].model_copy(update=changes)
    return revised


def explained(fact: Fact, finding: Finding, probe: Probe) -> Finding:
    """With its evidence. `reply` is only one reply of many, so it is cited for a Known answer only if it is right."""
    if finding.evidence or finding.label == "skipped":
        return finding
    asked = finding.sets_run * (probe.samples + 1) - (finding.replies_unread or 0)
    if finding.label == "unknown":
        evidence = f"None of the model's {asked} replies was right."
        if fact.choices and probe.rotate:
            evidence = "The model's choice was not right under every order of the choices."
        return finding.model_copy(update={"evidence": evidence, "unknown_spans": ((0, len(fact.answer)),)})
    if finding.reply and shows_knowledge(finding.reply, fact):
        evidence = f"The model answers “{finding.reply}”, which is right."
    else:
        right = finding.greedy_correct + finding.samples_correct
        evidence = f"The model gave the right answer in {right} of its {asked} replies."
    return finding.model_copy(update={"evidence": evidence})
