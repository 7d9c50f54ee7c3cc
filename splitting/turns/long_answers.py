"""Labels a long answer by sampling: the way for a server that gives no probabilities.

The answer is Known if the model's own replies support enough of its claims, and bear out every name and number in it.
A reply that is empty or cut off may support a claim, but what it lacks is no evidence. `answer_chances.py` is the
faster way, for an engine that gives probabilities.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from factgap.splitting import no_evidence
from factgap.splitting.turns.skipping import skipped
from factgap_core.engines.interface import Engine, Request, Sampling, seed_of
from factgap_core.facts import Demonstration, Fact, Finding
from factgap_core.prompts import Limits, Prompt, long_limits, render, without_reasoning
from factgap_core.protocol import Labelling, Prompting, Templates
from factgap_core.text.specifics import Span, mentions, specific_spans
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
_MORE_ROOM = 4
"""How many times the token limit is raised, for a second try at replies that were cut off."""


def long_prompt(fact: Fact, prompting: Prompting) -> Prompt:
    """A chat model is asked just as the file asks."""
    if prompting.chat_template:
        return render(fact, "zero_shot", Prompting(templates=Templates(zero_shot="{question}")))
    return render(fact, "fewshot", prompting, _EXAMPLES)


def shown_with(fact: Fact) -> str:
    """All that the model reads before the answer, and so need not know."""
    earlier = (text for exchange in fact.history for text in exchange)
    return "\n".join(filter(None, [fact.system, *earlier, fact.passage, fact.question]))


def quoted(spans: Sequence[Span]) -> str:
    """The first three, for a sentence of evidence."""
    more = f" and {len(spans) - 3} more" if len(spans) > 3 else ""
    return ", ".join(f"“{span.text}”" for span in spans[:3]) + more


@dataclass(frozen=True)
class LongProber:
    engine: Engine
    prompting: Prompting
    settings: Labelling
    open_scorer: Callable[[], FactScorer]
    seed: int = 0

    def findings(self, facts: Sequence[Fact], advance: Callable[[int], object]) -> list[Finding]:
        limits = long_limits("fewshot", self.prompting)
        found = self._within(facts, limits)
        again = [fact for fact in facts if found[fact.id].reason == no_evidence.CUT_OFF]
        advance(len(facts) - len(again))
        retried = self._within(again, replace(limits, max_tokens=_MORE_ROOM * limits.max_tokens))
        found |= {id_: finding for id_, finding in retried.items() if finding.label != "skipped"}
        advance(len(again))
        return [found[fact.id] for fact in facts]

    def _within(self, facts: Sequence[Fact], limits: Limits) -> dict[str, Finding]:
        requests = [Request(long_prompt(fact, self.prompting), limits, self._sampling(fact)) for fact in facts]
        findings, answered, texts, mostly_cut_off = {}, [], [], set()
        for fact, replies in zip(facts, self.engine.replies(requests), strict=True):
            said = [replace(reply, text=without_reasoning(reply.text).strip()) for reply in replies]
            fault = no_evidence.prevailing([no_evidence.fault_of_long(reply) for reply in said])
            if fault:
                findings[fact.id] = skipped(fact, fault)
                continue
            answered.append(fact)
            texts.append([reply.text for reply in said if reply.text])
            if 2 * sum(reply.is_whole for reply in said) < len(said):
                mostly_cut_off.add(fact.id)
        supported = support(answered, texts, self.open_scorer(), limits.max_tokens) if answered else []
        for fact, own, verdicts in zip(answered, texts, supported, strict=True):
            finding = self._finding(fact, own, verdicts)
            may_have_been_lost = finding.label == "unknown" and fact.id in mostly_cut_off
            findings[fact.id] = skipped(fact, no_evidence.CUT_OFF) if may_have_been_lost else finding
        return findings

    def _sampling(self, fact: Fact) -> Sampling:
        decoding = self.prompting.decoding
        return Sampling(self.settings.long_samples, decoding.temperature, decoding.top_k, seed_of(self.seed, fact.id))

    def _finding(self, fact: Fact, replies: list[str], found: Support) -> Finding:
        if found.share is None:
            reason = no_evidence.NO_VERDICT if found.verdicts else NO_CLAIM
            return skipped(fact, reason).model_copy(update={"reply": replies[0]})
        spans = specific_spans(shown_with(fact), fact.answer)
        lacking = [span for span in spans if not _is_borne_out(span, replies, found)]
        decisive = [span for span in lacking if span.kind != "term"]  # a term may have been said by a synonym
        is_known = not decisive and found.share >= self.settings.long_threshold
        evidence = f"The model's replies support {found.share:.0%} of the answer's claims"
        if decisive:
            evidence = f"No reply of the model's bears out {quoted(decisive)}"
        return Finding(
            id=fact.id,
            question=fact.question,
            relation=fact.relation,
            label="known" if is_known else "unknown",
            reply=replies[0],
            claims_supported=round(found.share, 6),
            unsupported=tuple(claim for claim, verdict in found.verdicts.items() if verdict is False),
            unknown_spans=None if is_known else tuple((span.start, span.end) for span in lacking),
            evidence=f"{evidence}.",
        )


def _is_borne_out(span: Span, replies: Sequence[str], found: Support) -> bool:
    """A reply must have it, and not just by the way: the judge must not have rejected every claim that holds it."""
    verdicts = {verdict for claim, verdict in found.verdicts.items() if mentions(claim, span)}
    return any(mentions(reply, span) for reply in replies) and verdicts != {False}
