"""The probe on a user's file. It also keeps the model's own answer, and says in a sentence what decided each label.

With `other_words`, the probe's replies may also match the answer's plain rewordings, such as a list in another order.
`rewording.py` then takes a second look at the replies to whatever is still Unknown.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from factgap.splitting import no_evidence
from factgap.splitting.probe import Prober
from factgap_core.engines.interface import Reply, Request
from factgap_core.facts import Fact, Finding
from factgap_core.matching import shows_knowledge
from factgap_core.other_words import rewordings
from factgap_core.prompts import Limits, read_answer
from factgap_core.protocol import Probe

_REPLY_TOKENS = 24
"""Enough to show a reply that wraps its answer in a sentence."""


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
