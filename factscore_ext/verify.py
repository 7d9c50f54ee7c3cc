"""Judges decide whether evidence supports a claim. A judge that fails says so: it never says "supported"."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from factgap_core.engines.interface import Engine, Request
from factgap_core.prompts import Limits, Prompt
from factgap_core.protocol import Endpoint
from factscore_ext.cache import Cache
from factscore_ext.passages import cut

_QUESTION = (
    "Evidence{about}:\n{evidence}\n\nClaim: {claim}\n\n"
    "Going by the evidence alone, is the whole claim supported? Answer with one word, True or False."
)
_REPLY_TOKENS = 512
_WINDOW_WORDS = 1000
"""The evidence in one request. Five passages fit, and so does the request in a context of 2,048 tokens."""


@dataclass(frozen=True)
class Claim:
    text: str
    evidence: tuple[str, ...]
    """Passages of any length, the most promising first."""
    title: str = ""
    """What the passages are about, since they may call it only "he"."""
    one_source: bool = True
    """Whether the passages are parts of one account, so that they may support the claim together."""


@dataclass(frozen=True)
class Verdict:
    supported: bool | None
    """None if the judge failed."""
    probability: float | None = None
    """From an entailment model: that of the piece which supports the claim, or else the highest."""
    error: str | None = None


EMPTY_CLAIM = Verdict(None, error="The claim is empty.")


class Judge(Protocol):
    name: str

    def judge(self, claims: Sequence[Claim]) -> list[Verdict]: ...


class ServerJudge:
    """A chat model that reads the passages together and answers True or False, as in the original."""

    def __init__(self, endpoint: Endpoint, cache: Cache) -> None:
        self.name = f"{endpoint.model} at {endpoint.url}"
        self._endpoint = endpoint
        self._cache = cache

    def judge(self, claims: Sequence[Claim]) -> list[Verdict]:
        questions = {claim: _questions(claim) for claim in claims if claim.text.strip()}
        errors: dict[str, str] = {}
        answers: dict[str, bool] = {}
        if every := [question for asked in questions.values() for question in asked]:
            engine = self._cache.tested_server(self._endpoint)
            context = ["judge", engine.identity]
            answers = self._cache.through(context, every, lambda new: self._ask(engine, new, errors), "Judging claims")

        def verdict(asked: list[str]) -> Verdict:
            if any(answers.get(question) for question in asked):
                return Verdict(True)
            failures = [errors[question] for question in asked if question in errors]
            return Verdict(None, error=failures[0]) if failures else Verdict(False)

        return [verdict(questions[claim]) if claim in questions else EMPTY_CLAIM for claim in claims]

    def _ask(self, engine: Engine, questions: list[str], errors: dict[str, str]) -> Iterator[tuple[str, bool]]:
        """Yield the answers that can be read, and put the reason for each other one in `errors`."""
        for index, (reply,) in engine.generate([Request(Prompt(text), Limits(_REPLY_TOKENS)) for text in questions]):
            question, answer = questions[index], read_verdict(reply.text)
            if reply.error:
                errors[question] = reply.error
            elif answer is None:
                said = repr(reply.text.strip()[:200]) if reply.text.strip() else "nothing"
                errors[question] = f"The judge said {said} instead of True or False."
            else:
                yield question, answer


def _questions(claim: Claim) -> list[str]:
    about = f" about {claim.title}" if claim.title else ""
    pieces = cut("\n".join(claim.evidence), _WINDOW_WORDS)
    return [_QUESTION.format(about=about, evidence=piece, claim=claim.text) for piece in pieces]


def read_verdict(reply: str) -> bool | None:
    """A verdict that stands alone at the start or the end of a reply. "Not true" and "True or False" are none."""
    plain = re.sub(r"[*_`\"']", "", reply).strip().lower()
    lead = r"(?:(?:the )?(?:final )?(?:answer|verdict|claim|statement)(?: is|:) *)?"
    opening = re.match(rf"{lead}(true|false|yes|no) *(?:$|[.,;:!\n(–—-])", plain)
    closing = re.search(rf"(?:\n|[.!] ){lead}(true|false)[.!]?$", plain)
    said = {found[1] in ("true", "yes") for found in (opening, closing) if found}
    if len(said) != 1 or re.match(rf"{lead}true\W+(?:or\W+)?false\b", plain):
        return None
    return said.pop()
