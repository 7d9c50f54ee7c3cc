"""Whether a turn's answer is drawn from what the model is shown: a passage, the system prompt or earlier turns.

Such a turn teaches the model to read, and not to recall. The test compares words, and so needs no model and suits any
language, provided that the answer and its source share one.
"""

import re

from factgap_core.facts import Fact
from factgap_core.prompts import is_long
from factgap_core.text.leaks import is_closed
from factgap_core.text.matching import contains
from factgap_core.text.sentences import sentences_in
from factgap_core.text.words import plain_words

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Japanese and Chinese, which are written without spaces."""
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_ENDS_A_LEAD_IN = re.compile(r""":(?<![A-Z]:)(?=\s+(?:["“¿]|[^\W_a-z]))|：""")

_QUESTION_WORDS = 12
"""A request of several sentences and more words than this brings a text of its own."""
_PASSAGE_WORDS = 40
"""With more words than this, that text is taken for a passage that was pasted into the request."""

# The share of an answer's own terms that the source must hold. A passage is there to be answered from, so a free
# paraphrase counts. A system prompt or an earlier turn is often on the same topic without giving the answer.
_FROM_PASSAGE = 0.2
_FROM_PASTED_PASSAGE = 0.3
_FROM_CONVERSATION = 0.7
_FEW_TERMS = 8
"""An answer with no more terms than this reaches a low share just by naming the subject of a wordy request."""


def is_given(fact: Fact) -> bool:
    """A short question that holds its answer, as "the capital of Lipnik County" may, is only guessable."""
    sentences = sentences_in(_ENDS_A_LEAD_IN.sub(":\n", fact.question))
    own_words = _word_count(fact.question) if len(sentences) > 1 else 0
    own_text = fact.question if own_words > _QUESTION_WORDS else None
    earlier = [text for exchange in fact.history for text in exchange]
    shown = "\n".join(filter(None, [fact.system, *earlier, fact.passage, own_text]))
    if not shown:
        return False
    if fact.choices and not fact.passage:  # a text that names the right choice alone gives it away
        return [choice for choice in fact.choices if contains(shown, [choice])] == [fact.answer_text]
    if is_closed(fact):
        return fact.passage is not None
    if not is_long(fact) and _stands_in(shown, fact):
        return True

    asking = " ".join(sentence for sentence in sentences if sentence.rstrip().endswith(("?", "？")))
    said = _terms(fact.answer) - _terms(asking if own_text else fact.question)
    if not said:
        return fact.passage is not None
    held = len(said & _terms(shown)) / len(said)
    if fact.passage:
        return held >= _FROM_PASSAGE
    if own_words > _PASSAGE_WORDS:
        return held >= (_FROM_PASTED_PASSAGE if len(said) > _FEW_TERMS else _FROM_CONVERSATION)
    return is_long(fact) and held >= _FROM_CONVERSATION


def _stands_in(shown: str, fact: Fact) -> bool:
    if contains(shown, fact.answers):
        return True
    return any(answer in shown for answer in fact.answers if _UNSPACED_RUN.search(answer))


def _terms(text: str) -> set[str]:
    """Numbers, the first five letters of each longer word, and each pair of characters in a script without spaces."""
    words = plain_words(_UNSPACED_RUN.sub(" ", text).casefold())
    stems = {word[:5] for word in words if len(word) > 3 and not word.isdigit()}
    pairs = {run[start : start + 2] for run in _UNSPACED_RUN.findall(text) for start in range(len(run) - 1)}
    return stems | pairs | _numbers(text)


def _numbers(text: str) -> set[str]:
    """Not those that only number the items of a list."""
    return set(re.findall(r"\d+", re.sub(r"(?m)^\s*\d{1,2}[.)]\s", "", text)))


def _word_count(text: str) -> int:
    """Two characters of a script without spaces count as a word."""
    return len(text.split()) + sum(map(len, _UNSPACED_RUN.findall(text))) // 2
