"""The probe on a user's file, which also keeps the model's own answer, for the user to read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from factgap.splitting import no_evidence
from factgap.splitting.probe import Prober
from factgap_core.engines.interface import Reply, Request
from factgap_core.facts import Fact, Finding
from factgap_core.prompts import Limits, read_answer

_REPLY_TOKENS = 24
"""Enough to show a reply that wraps its answer in a sentence."""


@dataclass(frozen=True)
class ShortProber:
    prober: Prober

    def findings(self, facts: Sequence[Fact], advance: Callable[[int], object]) -> list[Finding]:
        found = self.prober.findings(facts, advance)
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
