"""Labels a long answer by what it would teach: it is Unknown if it has a specific thing that the model does not know.

One forward pass gives the chance of each name, number and answering term (`span_chances.py`). An unlikely one may only
be misplaced or spelt otherwise, so it gets three more hearings: the model's own reply may have it, the model may write
it when it goes on from that place, or it may be likely as the bare answer. No judge is involved, and nothing is
sampled. `benchmarks/long_answers.py` measures the method, and its development part chose the limits below.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from factgap.splitting import no_evidence
from factgap.splitting.turns.long_answers import NO_CLAIM, long_prompt, quoted, shown_with
from factgap.splitting.turns.skipping import skipped
from factgap.splitting.turns.span_chances import Chance, ScoredText
from factgap_core.engines.interface import Continuation, Engine, Reply, Request
from factgap_core.facts import Fact, Finding
from factgap_core.prompts import Limits, Prompt, without_reasoning
from factgap_core.protocol import Prompting
from factgap_core.text.specifics import Span, mentions, other_terms, specific_spans
from factgap_core.text.words import language_of

UNREADABLE = "unsure: the model's tokens do not spell the answer"
REPLY_TOKENS = 40
GOING_ON_TOKENS = 10

LEAST_CHANCE = {"name": 0.02, "number": 0.02, "term": 0.003}
"""A span with a smaller chance is in doubt. A term has more synonyms than a name has."""
LEAST_CHANCE_IN_A_LIST = 0.003
LEAST_CHANCE_AS_THE_ANSWER = 0.1
LEAST_CHANCE_OF_A_WORD = 2e-5
"""Any other word is in doubt only if the model is sure of another, and it is less likely than this. The limit is
divided by the square of the number of such words, since a longer text has more odd turns of phrase and slips."""
SURE = 0.5
LARGEST_COUNT = 20
"""Any guess gives so small a number a fair chance, so it is in doubt unless the model prefers it to every other."""
_BARE = "The answer is "


@dataclass
class _Hearing:
    """One answer's spans, as the doubts about them are settled."""

    fact: Fact
    prompt: Prompt
    language: str
    chances: dict[Span, float] = field(default_factory=dict)
    doubted: list[Span] = field(default_factory=list)
    """The least likely first."""
    cleared: list[Span] = field(default_factory=list)
    reply: str | None = None
    instead: str | None = None
    """What the model writes in place of the first doubted span, once that is found to be unknown."""
    fault: str | None = None

    def clear(self, spans: Sequence[Span]) -> None:
        self.cleared += spans
        self.doubted = [span for span in self.doubted if span not in spans]

    @property
    def is_open(self) -> bool:
        return bool(self.doubted) and self.instead is None and not self.fault


@dataclass(frozen=True)
class ChanceProber:
    engine: Engine
    prompting: Prompting

    def findings(self, facts: Sequence[Fact], advance: Callable[[int], object]) -> list[Finding]:
        """Each fact takes two steps. One span that fails every hearing decides, and the others then get only one."""
        hearings = [
            _Hearing(fact, long_prompt(fact, self.prompting), language_of(f"{fact.question[-500:]} {fact.answer}"))
            for fact in facts
        ]
        self._read_in_place(hearings)
        advance(len(facts))
        self._read_own_replies([hearing for hearing in hearings if hearing.is_open])
        while any(hearing.is_open for hearing in hearings):
            self._hear_the_least_likely([hearing for hearing in hearings if hearing.is_open])
        advance(len(facts))
        return list(map(_finding, hearings))

    def _read_in_place(self, hearings: Sequence[_Hearing]) -> None:
        scored = self.engine.likelihoods([Continuation(hearing.prompt, hearing.fact.answer) for hearing in hearings])
        for hearing, tokens in zip(hearings, scored, strict=True):
            shown, answer = shown_with(hearing.fact), hearing.fact.answer
            text = ScoredText.of(answer, tokens) if tokens else None
            if text is None:
                hearing.fault = no_evidence.TOO_LONG if tokens is None else UNREADABLE
                continue
            spans, words = specific_spans(shown, answer), other_terms(shown, answer)
            if not spans and not words:
                hearing.fault = NO_CLAIM
            for span in spans:
                chance = text.chance(span, shown, hearing.language)
                hearing.chances[span] = chance.own
                if not _is_enough(chance, span, LEAST_CHANCE_IN_A_LIST if span.listed else LEAST_CHANCE[span.kind]):
                    hearing.doubted.append(span)
            for word in words:
                chance = text.chance(word, shown, hearing.language)
                if chance.own < LEAST_CHANCE_OF_A_WORD / len(words) ** 2 and chance.rival >= SURE:
                    hearing.chances[word] = chance.own
                    hearing.doubted.append(word)
            hearing.doubted.sort(key=hearing.chances.__getitem__)

    def _read_own_replies(self, hearings: Sequence[_Hearing]) -> None:
        replies = self._greedy([hearing.prompt for hearing in hearings], REPLY_TOKENS)
        for hearing, reply in zip(hearings, replies, strict=True):
            hearing.reply = without_reasoning(reply.text).strip()
            hearing.clear([span for span in hearing.doubted if mentions(hearing.reply, span)])

    def _hear_the_least_likely(self, hearings: Sequence[_Hearing]) -> None:
        before = [hearing.fact.answer[: hearing.doubted[0].start].rstrip(" ") for hearing in hearings]
        prompts = [
            Continuation(one.prompt, text) if text else one.prompt for one, text in zip(hearings, before, strict=True)
        ]
        left = []
        for hearing, reply in zip(hearings, self._greedy(prompts, GOING_ON_TOKENS), strict=True):
            if reply.ending == "failed":
                hearing.fault = no_evidence.FAILED
            elif mentions(reply.text, hearing.doubted[0]):
                hearing.clear(hearing.doubted[:1])
            else:
                left.append((hearing, reply))
        likely = self._likely_as_the_answer([hearing for hearing, _ in left])
        for (hearing, reply), is_likely in zip(left, likely, strict=True):
            if is_likely:
                hearing.clear(hearing.doubted[:1])
            else:
                hearing.instead = " ".join(reply.text.split())

    def _likely_as_the_answer(self, hearings: Sequence[_Hearing]) -> list[bool]:
        """Of each least likely span. A name of several words may need an article, as the United Kingdom does."""
        asked = []
        for index, hearing in enumerate(hearings):
            span = hearing.doubted[0]
            openings = [_BARE, f"{_BARE}the "] if span.kind == "name" and " " in span.text else [_BARE]
            asked += [(index, Continuation(hearing.prompt, opening + span.text)) for opening in openings]
        likely = [False] * len(hearings)
        for (index, bare), tokens in zip(asked, self.engine.likelihoods([bare for _, bare in asked]), strict=True):
            hearing, text = hearings[index], ScoredText.of(bare.text, tokens) if tokens else None
            span = hearing.doubted[0]
            moved = replace(span, start=len(bare.text) - len(span.text), end=len(bare.text))
            if text:
                chance = text.chance(moved, shown_with(hearing.fact), hearing.language)
                likely[index] |= _is_enough(chance, span, LEAST_CHANCE_AS_THE_ANSWER)
        return likely

    def _greedy(self, prompts: Sequence[Prompt | Continuation], tokens: int) -> list[Reply]:
        limits = Limits(tokens, (self.prompting.templates.cot_stop,))
        return [reply for (reply,) in self.engine.replies([Request(prompt, limits) for prompt in prompts])]


def _is_enough(chance: Chance, span: Span, least: float) -> bool:
    is_a_count = span.kind == "number" and span.keys[0].isdecimal() and int(span.keys[0]) <= LARGEST_COUNT
    return chance.own >= max(least, chance.rival if is_a_count else 0)


def _finding(hearing: _Hearing) -> Finding:
    fact, unknown = hearing.fact, sorted(hearing.doubted, key=lambda span: span.start)
    if hearing.fault:
        return skipped(fact, hearing.fault)
    return Finding(
        id=fact.id,
        question=fact.question,
        relation=fact.relation,
        label="unknown" if unknown else "known",
        reply=hearing.reply or None,
        claims_supported=round(1 - len(unknown) / max(len(hearing.chances), 1), 6),
        unsupported=tuple(span.text for span in unknown),
        unknown_spans=tuple((span.start, span.end) for span in unknown) or None,
        evidence=_evidence(hearing),
    )


def _evidence(hearing: _Hearing) -> str:
    if hearing.doubted:
        span = hearing.doubted[0]
        instead = f", and in its place writes “{hearing.instead}”" if hearing.instead else ""
        return f"The model gives “{span.text}” a chance of {_in_words(hearing.chances[span])}{instead}."
    likely = [span for span in hearing.chances if span not in hearing.cleared]
    parts = []
    if likely:
        least = min(hearing.chances[span] for span in likely)
        parts.append(f"gives {quoted(likely)} a chance of {'at least ' * (len(likely) > 1)}{_in_words(least)}")
    if hearing.cleared:
        parts.append(f"comes up with {quoted(hearing.cleared)} in its own wording")
    if not parts:
        return "The answer adds no name or number to the question, and no word that the model rules out."
    return f"The model {', and '.join(parts)}."


def _in_words(chance: float) -> str:
    if chance >= 0.01:
        return f"{chance:.0%}"
    return f"1 in {float(f'{1 / chance:.2g}'):,.0f}" if chance > 1e-6 else "less than 1 in a million"
