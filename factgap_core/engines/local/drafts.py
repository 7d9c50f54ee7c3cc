"""Guesses at how a reply goes on, taken from earlier in its own text. They change no reply, only its passes.

A pass over a few tokens costs little more than a pass over one. A reply that quotes its prompt, or loops, then gains
many tokens a pass.
"""

from collections.abc import Sequence

_PASS = 16
"""What a pass costs besides its tokens, in tokens. On a GPU it is more."""
_MOST_REPLIES = 48
_CELLS = 96
"""Attention pads each reply's new tokens to the most that any has. This bounds their number with that padding."""
_LONGEST_MATCH, _LONGEST_DRAFT = 48, 32
_DOUBT = 2
"""After a match of `m` tokens, the next is taken to match with the chance `m / (m + _DOUBT)`."""


def drafts_after(texts: Sequence[tuple[Sequence[int], Sequence[int]]]) -> list[list[int]]:
    """For each prompt and reply of a pass, as many tokens as are likely to save more than they cost."""
    if not 0 < len(texts) <= _MOST_REPLIES:
        return [[]] * len(texts)
    least_chance, longest = len(texts) / (len(texts) + _PASS), min(_CELLS // len(texts), _LONGEST_DRAFT)
    return [_draft("".join(map(chr, (*prompt, *reply))), least_chance, longest) for prompt, reply in texts]


def _draft(text: str, least_chance: float, longest: int) -> list[int]:
    """What followed the text's end where that stood last. Tokens are spelt as characters, for the speed of `rfind`."""
    matched, after = 0, ""
    while matched < _LONGEST_MATCH and (start := text.rfind(text[-matched - 1 :], 0, -1)) >= 0:
        matched += 1
        after = text[start + matched :]
    draft: list[int] = []
    chance = matched / (matched + _DOUBT)
    while chance > least_chance and len(draft) < longest:
        draft.append(ord(after[len(draft) % len(after)]))  # a loop goes round again
        chance *= (matched + len(draft)) / (matched + len(draft) + _DOUBT)
    return draft
