"""Token ids for texts that begin alike, with their shared head tokenised once.

A tokenizer may join characters across any cut. So each text is tokenised from a little before the end of the head, and
its ids are joined to the head's only where the two overlap in some tokens. Any other text is tokenised whole.
"""

from collections.abc import Callable, Iterable, Sequence

from factgap_core.engines.prefix_groups import common_length

Encode = Callable[[list[str]], list[list[int]]]

_OVERLAP_TOKENS = 2
_OVERLAP_CHARACTERS = 8
_FEWEST_TEXTS = 4


def encode_alike(texts: Sequence[str], groups: Iterable[list[int]], encode: Encode) -> dict[int, list[int]]:
    """What `encode` would give, by index. Each group has the indexes of texts that are likely to share a head."""
    ids: dict[int, list[int]] = {}
    rest = []
    for group in groups:
        joined = _joined([texts[index] for index in group], encode)
        ids.update((group[place], own) for place, own in joined.items())
        rest += [index for place, index in enumerate(group) if place not in joined]
    ids.update(zip(rest, encode([texts[index] for index in rest]) if rest else [], strict=True))
    return ids


def _joined(texts: list[str], encode: Encode) -> dict[int, list[int]]:
    """The ids of those texts whose tails can be joined to the head."""
    if len(texts) < _FEWEST_TEXTS:
        return {}
    head = texts[0][: common_length(min(texts), max(texts))]
    # At a line break, so as to cut no word, number or special token in two.
    cut = head.rfind("\n", 0, max(len(head) - _OVERLAP_CHARACTERS, 0))
    if cut <= 0:
        return {}
    whole, of_head, *tails = encode([texts[0], head[cut:], *(text[cut:] for text in texts)])
    # A tail's first tokens may be wrong, for want of what stands before them.
    right = common_length(whole[::-1], tails[0][::-1])
    wrong, before = len(tails[0]) - right, whole[: len(whole) - right]
    opening = tails[0][: wrong + _OVERLAP_TOKENS]
    if right < _OVERLAP_TOKENS or common_length(opening, of_head) < len(opening):
        return {}
    return {place: before + tail[wrong:] for place, tail in enumerate(tails) if tail[: len(opening)] == opening}
