"""From the probabilities of an answer's tokens to the chance that the model would write each specific thing in it.

A plain product of probabilities would mostly measure wording: before "Hamlet", a model may prefer "many plays". So the
first token is compared only with rivals of its own kind: a name with names, a number with numbers. Marks, words of the
question and initials after the first cost nothing. `answer_chances.py` feeds these pure functions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp

from factgap_core.engines.interface import ScoredToken
from factgap_core.text.specifics import Span
from factgap_core.text.words import function_words, words_of


@dataclass(frozen=True)
class Chance:
    own: float
    """That of the span, given that the model writes something of its kind."""
    rival: float
    """The same for the likeliest other beginning."""


@dataclass(frozen=True)
class ScoredText:
    text: str
    tokens: list[tuple[int, int, ScoredToken]]
    """Each with the offsets of its characters in the text."""

    @classmethod
    def of(cls, text: str, tokens: Sequence[ScoredToken]) -> "ScoredText | None":
        """None if the tokens do not spell the text. Spaces are not compared, since tokenizers add and drop them."""
        places = [place for place, char in enumerate(text) if not char.isspace()]
        spelt = ["".join(token.text.split()) for token in tokens]
        if sum(map(len, spelt)) != len(places):
            return None
        placed, done = [], 0
        for token, letters in zip(tokens, spelt, strict=True):
            # A space, or the first bytes of a character, goes with the character that follows.
            start = places[min(done, len(places) - 1)]
            done += len(letters)
            if letters or "\n" not in token.text:
                placed.append((start, places[done - 1] + 1 if letters else start + 1, token))
        return cls(text, placed)

    def chance(self, span: Span, asked: str, language: str) -> Chance:
        """`asked` is what the model was shown. A rival that only begins to repeat it is no other answer."""
        words = [word for word in words_of(span.text) if word.key in span.keys]
        tokens = [
            token
            for start, end, token in self.tokens
            if any(start < span.start + word.end and end > span.start + word.start for word in words)
            and token.text not in ("'s", "’s")
        ]
        opening = next(token for _, end, token in self.tokens if end > span.start)
        if opening is not tokens[0] and words_of(span.text)[0].text.isupper():  # "C. S." all but gives "Lewis" away
            tokens.insert(0, opening)
        first, *rest = tokens
        if first.text.isspace() and rest:  # it says only that digits follow
            first, *rest = rest
        rivals = [
            exp(logprob)
            for text, logprob in first.likeliest
            if text != first.text and _is_a_rival(text, span, asked, language)
        ]
        # Tokens beyond the likeliest may all be of its kind.
        unlisted = 1 - sum(exp(logprob) for text, logprob in first.likeliest if text != first.text) - exp(first.logprob)
        of_its_kind = exp(first.logprob) + sum(rivals) + max(unlisted, 0) + 1e-12
        own = exp(first.logprob + sum(token.logprob for token in rest))
        return Chance(own / of_its_kind, max(rivals, default=0) / of_its_kind)


def _is_a_rival(token: str, span: Span, asked: str, language: str) -> bool:
    words = words_of(token)
    if not words:
        return "\ufffd" in token
    word = words[0]
    if span.kind == "number":
        return word.is_number
    if word.is_number or (len(word.text) > 1 and word.text.casefold() in function_words(language)):
        return False
    if word.text in ("A", "a", "I") or any(said.text.startswith(word.text) for said in words_of(asked[-500:])):
        return False
    return word.is_capitalised or span.kind == "term"
