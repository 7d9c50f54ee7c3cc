"""How much of a long answer a model's own replies support. It is FActScore with the replies as the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from factgap_core.facts import Fact
from factgap_core.text.abstention import abstains
from factscore_ext.claims import atomic_facts
from factscore_ext.passages import cut
from factscore_ext.scorer import FactScorer
from factscore_ext.settings import FactScoreSettings
from factscore_ext.verify import Claim
from factscore_ext.words import content

_TITLE_CHARACTERS = 200


@dataclass(frozen=True)
class Support:
    verdicts: dict[str, bool | None]
    """For each claim of the answer. None if the judge failed."""

    @property
    def share(self) -> float | None:
        """Among the claims that have a verdict, if any has."""
        judged = [verdict for verdict in self.verdicts.values() if verdict is not None]
        return sum(judged) / len(judged) if judged else None


@lru_cache(maxsize=1)
def loaded_scorer(settings: FactScoreSettings) -> FactScorer:
    """Its models load once for all the stages of a run."""
    return FactScorer(settings.model_copy(update={"knowledge": None}))


def claims_of(facts: Sequence[Fact], scorer: FactScorer, reply_tokens: int) -> list[list[str]]:
    """What each answer says beyond its question, which takes no knowledge to repeat, as far as a reply could reach."""
    words = max(reply_tokens * 2 // 3, 1)
    texts = [fact.answer if len(fact.answer.split()) <= words else cut(fact.answer, words)[0] for fact in facts]
    found = atomic_facts([("", text) for text in texts], scorer.splitter, scorer.judge)
    return [
        [claim.text for claim in claims if content(claim.text) - content(fact.question)]
        for fact, claims in zip(facts, found, strict=True)
    ]


def support(
    facts: Sequence[Fact], replies: Sequence[Sequence[str]], scorer: FactScorer, reply_tokens: int
) -> list[Support]:
    """A claim is supported if any one of the fact's replies supports it."""
    asked = [
        [Claim(text, _passages(own), fact.question[-_TITLE_CHARACTERS:], one_source=False) for text in claims]
        for fact, claims, own in zip(facts, claims_of(facts, scorer, reply_tokens), replies, strict=True)
    ]
    distinct = list(dict.fromkeys(claim for claims in asked for claim in claims if claim.evidence))
    verdicts = {claim: verdict.supported for claim, verdict in zip(distinct, scorer.judge.judge(distinct), strict=True)}
    return [Support({claim.text: verdicts.get(claim, False) for claim in claims}) for claims in asked]


def _passages(replies: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(passage for reply in replies if not abstains(reply) for passage in cut(reply)))
