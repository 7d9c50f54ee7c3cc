"""A long answer is Known if the model's own sampled replies support enough of its claims."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from factgap.splitting.reference_model import ReferenceModel
from factgap_core.engines.generation import Sampling
from factgap_core.facts import Demonstration, Fact, Finding
from factgap_core.prompts import Prompt, long_limits, render, without_reasoning
from factgap_core.protocol import Labelling, Prompting, Templates
from factgap_core.storage import digest
from factscore_ext.scorer import FactScorer
from factscore_ext.support import Support, support

NO_CLAIM = "it claims nothing beyond the question"
NO_VERDICT = "the judge gave no verdict"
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
    model: ReferenceModel
    prompting: Prompting
    settings: Labelling
    open_scorer: Callable[[], FactScorer]

    def prompt(self, fact: Fact) -> Prompt:
        """A chat model is asked just as the file asks."""
        if self.prompting.chat_template:
            return render(fact, "zero_shot", Prompting(templates=Templates(zero_shot="{question}")))
        return render(fact, "fewshot", self.prompting, _EXAMPLES)

    def findings(self, facts: Sequence[Fact], advance: Callable[[int], object]) -> list[Finding]:
        """Each share of claims. The labels wait for `decided`, so that another threshold needs no new replies."""
        decoding, limits = self.prompting.decoding, long_limits("fewshot", self.prompting)
        seed = int(digest(self.model.probe.seed, facts[0].id), 16) % 2**30
        sampling = Sampling(self.settings.long_samples, decoding.temperature, decoding.top_k, seed)
        drawn = self.model.replies([self.prompt(fact) for fact in facts], limits, sampling)
        replies = [[without_reasoning(reply).strip() for reply in own] for own in drawn]
        supported = support(facts, replies, self.open_scorer(), limits.max_tokens)
        advance(len(facts))
        return [self._finding(*parts) for parts in zip(facts, replies, supported, strict=True)]

    def decided(self, finding: Finding) -> Finding:
        known = (finding.claims_supported or 0) >= self.settings.long_threshold
        return finding.model_copy(update={"label": "known"}) if known else finding

    def _finding(self, fact: Fact, replies: list[str], found: Support) -> Finding:
        about = Finding(id=fact.id, question=fact.question, relation=fact.relation, label="skipped", reply=replies[0])
        if found.share is None:
            return about.model_copy(update={"reason": NO_VERDICT if found.verdicts else NO_CLAIM})
        return about.model_copy(
            update={
                "label": "unknown",
                "claims_supported": round(found.share, 6),
                "unsupported": tuple(claim for claim, verdict in found.verdicts.items() if verdict is False),
            }
        )
