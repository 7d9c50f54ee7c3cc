"""A long answer is Known if the model's own sampled replies support enough of its claims."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from factgap.splitting import no_evidence
from factgap.splitting.turns.skipping import skipped
from factgap_core.engines.interface import Engine, Request, Sampling, seed_of
from factgap_core.facts import Demonstration, Fact, Finding
from factgap_core.prompts import Prompt, long_limits, render, without_reasoning
from factgap_core.protocol import Labelling, Prompting, Templates
from factscore_ext.scorer import FactScorer
from factscore_ext.support import Support, support

NO_CLAIM = "it claims nothing beyond the question"
# Model-written. They show a base model the form. The file's own rows might give each other's claims away.
_EXAMPLES = (
    Demonstration(
        fact=Fact(
            question="What is basalt?",
            answers=("Basalt is a dark volcanic rock. It forms when lava cools quickly, and covers the ocean floor.",),
        )
    ),
    Demonstration(
        fact=Fact(
            question="Who was Edvard Grieg?",
            answers=("Edvard Grieg was a Norwegian composer. He was born in Bergen in 1843, and wrote Peer Gynt.",),
        )
    ),
)


@dataclass(frozen=True)
class LongProber:
    engine: Engine
    prompting: Prompting
    settings: Labelling
    open_scorer: Callable[[], FactScorer]
    seed: int = 0

    def prompt(self, fact: Fact) -> Prompt:
        """A chat model is asked just as the file asks."""
        if self.prompting.chat_template:
            return render(fact, "zero_shot", Prompting(templates=Templates(zero_shot="{question}")))
        return render(fact, "fewshot", self.prompting, _EXAMPLES)

    def findings(self, facts: Sequence[Fact], advance: Callable[[int], object]) -> list[Finding]:
        """Each share of claims. The labels wait for `decided`, so that another threshold needs no new replies."""
        limits = long_limits("fewshot", self.prompting)
        drawn = self.engine.replies([Request(self.prompt(fact), limits, self._sampling(fact)) for fact in facts])
        findings, answered, texts = {}, [], []
        for fact, replies in zip(facts, drawn, strict=True):
            fault = no_evidence.prevailing([no_evidence.fault_of_long(reply) for reply in replies])
            if fault:
                findings[fact.id] = skipped(fact, fault)
            else:
                answered.append(fact)
                texts.append([without_reasoning(reply.text).strip() for reply in replies if reply.text.strip()])
        supported = support(answered, texts, self.open_scorer(), limits.max_tokens) if answered else []
        for fact, own, found in zip(answered, texts, supported, strict=True):
            findings[fact.id] = self._finding(fact, own, found)
        for fact, replies in zip(facts, drawn, strict=True):  # what was cut off may have held the missing claims
            fault = no_evidence.prevailing([no_evidence.fault_of_short(reply, self.engine) for reply in replies])
            if fault and self.decided(findings[fact.id]).label == "unknown":
                findings[fact.id] = skipped(fact, fault)
        advance(len(facts))
        return [findings[fact.id] for fact in facts]

    def _sampling(self, fact: Fact) -> Sampling:
        decoding = self.prompting.decoding
        return Sampling(self.settings.long_samples, decoding.temperature, decoding.top_k, seed_of(self.seed, fact.id))

    def decided(self, finding: Finding) -> Finding:
        known = (finding.claims_supported or 0) >= self.settings.long_threshold
        return finding.model_copy(update={"label": "known"}) if known else finding

    def _finding(self, fact: Fact, replies: list[str], found: Support) -> Finding:
        about = Finding(id=fact.id, question=fact.question, relation=fact.relation, label="skipped", reply=replies[0])
        if found.share is None:
            return about.model_copy(update={"reason": no_evidence.NO_VERDICT if found.verdicts else NO_CLAIM})
        return about.model_copy(
            update={
                "label": "unknown",
                "claims_supported": round(found.share, 6),
                "unsupported": tuple(claim for claim, verdict in found.verdicts.items() if verdict is False),
            }
        )
