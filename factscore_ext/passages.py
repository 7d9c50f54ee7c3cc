"""Cutting a page into passages without losing a word, and gathering from several what bears on one claim."""

from collections.abc import Sequence

from factgap_core.text.sentences import sentences_in
from factscore_ext.words import content

PASSAGE_WORDS = 180
"""About the original's 256 tokens."""
_MOST_GATHERED = 4


def cut(text: str, limit: int = PASSAGE_WORDS) -> list[str]:
    """Runs of whole sentences, of at most `limit` words. Only a sentence longer than that is itself divided."""
    passages: list[list[str]] = []
    for sentence in sentences_in(text):
        words = sentence.split()
        for start in range(0, len(words), limit):
            part = words[start : start + limit]
            if passages and len(passages[-1]) + len(part) <= limit:
                passages[-1] += part
            else:
                passages.append(part)
    return [" ".join(passage) for passage in passages]


def gathered(claim: str, passages: Sequence[str], name: str) -> str:
    """The few sentences, from any of the passages, that hold most of a claim's words, in their own order.

    It is empty unless they hold more of those words than any one passage does, since each has been read by then.
    """
    passages = [piece for passage in passages for piece in cut(passage)]
    wanted = content(claim, name)
    sentences = [sentence for passage in passages for sentence in sentences_in(passage)]
    held = [content(sentence) & wanted for sentence in sentences]
    chosen: list[int] = []
    covered: set[str] = set()
    while sentences and len(chosen) < _MOST_GATHERED:
        best = max(range(len(sentences)), key=lambda index: len(held[index] - covered))
        if held[best] <= covered:
            break
        chosen.append(best)
        covered |= held[best]
    if all(len(content(passage) & wanted) < len(covered) for passage in passages):
        return " ".join(sentences[index] for index in sorted(chosen))
    return ""
