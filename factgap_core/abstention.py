"""The one rule for abstention: a reply abstains if it declines to answer, and then states nothing all the same.

"I'm not sure, but she was a pilot" declines and states something, so it is an answer. "I Can't Explain" is a title.
`statements` gives what a reply states, less its refusals, hedges, greetings and offers of help. FActScore scores those
statements, so the two cannot disagree. Its patterns, in `talk.py`, are for English. It never sees the question.
"""

import re
from collections.abc import Sequence

from factgap_core import talk
from factgap_core.facts import ABSTENTION
from factgap_core.prompts import without_reasoning
from factgap_core.sentences import QUOTATION, lines_of, sentences_of


def abstains(text: str) -> bool:
    """Whether a reply declines to answer and states nothing. An empty reply does not decline: it is unparsed."""
    reply = without_reasoning(text).replace("’", "'").strip()
    if reply.strip("*\"“”'.! ").casefold() == ABSTENTION.casefold():
        return True
    if not talk.MAY_DECLINE.search(reply):
        return False
    sentences: list[str] = []
    for line in lines_of(reply):
        if line.kind != "heading" or _declines(line.text):
            sentences += sentences_of(line.text)
        if any(statements(sentences)):  # so that a long answer is not read to its end
            return False
    return any(map(_declines, sentences))


def denies_the_subject(statement: str) -> bool:
    """Whether it says that what was asked about is unknown or does not exist.

    That is a claim, which FActScore scores, but it is no attempt at the answer.
    """
    return bool(talk.NO_SUCH_THING.search(_own_words(statement)))


def statements(sentences: Sequence[str]) -> list[str]:
    """What each sentence of one reply states: all of it, the part beside a hedge, or the empty text.

    Once a reply has declined, its reasons ("Many people have that name") are no statements either.
    """
    stated, refusals = [], ""
    for sentence in sentences:
        if _declines(sentence):
            refusals += f" {sentence}"
        statement = _statement(sentence)
        stated.append("" if refusals and _is_reason(statement, refusals) else statement)
    for index in reversed(range(len(stated))):
        if stated[index] and not _is_sign_off(stated[index]):
            break
        stated[index] = ""
    return stated


def _is_sign_off(sentence: str) -> bool:
    """Offers of more have endless wordings. At a reply's end, it is enough that one speaks to the reader about more."""
    own_words = _own_words(sentence)
    if (
        talk.OPENS_WITH_PERSON.match(sentence)
        or re.search(r"\d|, s?he ", own_words)
        or len(sentence.split()) > talk.LONGEST_TALK
    ):
        return False
    return bool(
        talk.CLOSES_A_LETTER.match(sentence) or (talk.I_OR_YOU.search(own_words) and talk.OF_MORE.search(own_words))
    )


def _declines(sentence: str) -> bool:
    """An apology counts, since it matters only in a reply that then states nothing."""
    return any(map(_is_refusal, _clauses(_unquoted(sentence))))


def _is_refusal(clause: str) -> bool:
    own_words = _own_words(clause)
    if all(pattern.search(own_words) for pattern in (talk.SPEAKER, talk.DENIAL, talk.OF_KNOWING)):
        return len(clause.split()) <= talk.LONGEST_TALK or _says(talk.DECLINES, clause)
    return _says(talk.DECLINES, clause) or _says(talk.APOLOGY, clause)


def _statement(sentence: str) -> str:
    plain = _unquoted(sentence)
    clauses = _clauses(plain)
    if not any(map(_is_talk, [_without_hedges(plain), *clauses])):
        bare = _without_hedges(plain)
        return sentence if bare == plain else _as_sentence(bare)
    kept = [clause for clause in clauses if not _is_talk(clause)]
    return _as_sentence("; ".join(kept)) if kept else ""


def _is_talk(clause: str) -> bool:
    return _is_refusal(clause) or _says(talk.CHATTER, clause)


def _says(pattern: re.Pattern[str], clause: str) -> bool:
    """Whether the reply itself says it: not in a quotation, nor with the capitals of a title."""
    own_words = _own_words(clause)
    for found in pattern.finditer(own_words):
        later_words = [word for word in found[0].split()[1:] if word[0].isalpha() and not word.isupper()]
        if not _is_title(later_words):
            return True
    return False


def _own_words(text: str) -> str:
    """Without quotations, and without the "I" of Charles I."""
    return talk.NUMERAL_I.sub(r"\1 the First", QUOTATION.sub("…", text).replace("’", "'"))


def _is_title(words: Sequence[str]) -> bool:
    lower = [word for word in words if word.islower()]
    return len(lower) < len(words) and set(lower) <= talk.SMALL_IN_TITLES


def _clauses(sentence: str) -> list[str]:
    """The parts of a sentence of which one may decline and the next state something, each without its hedges."""
    sentence = _without_hedges(sentence)
    conceded = talk.CONCESSION.fullmatch(sentence)
    if conceded:
        return [*_clauses(conceded[1]), *_clauses(conceded[2])]
    sentence = talk.ASIDE.sub(lambda aside: f"{aside[1]}; {aside[1]} {'' if 'who ' in aside[0] else 'is '}", sentence)
    quotations = [found.span() for found in QUOTATION.finditer(sentence)]
    clauses, start = [], 0
    for found in talk.CLAUSE_BREAK.finditer(sentence):
        if not any(first < found.start() < last for first, last in quotations):
            clauses.append(sentence[start : found.start()])
            start = found.end()
    return [_without_hedges(clause) for clause in [*clauses, sentence[start:]] if clause.strip()]


def _without_hedges(clause: str) -> str:
    while _says(talk.HEDGE, clause):
        hedge = talk.HEDGE.match(clause.replace("’", "'"))
        if not hedge:
            break
        clause = clause[hedge.end() :]
    return talk.CLOSING_HEDGE.sub("", clause)


def _is_reason(statement: str, refusals: str) -> bool:
    """Whether it speaks of the request and brings no name or number that the refusal did not have."""
    if talk.SENDS_ELSEWHERE.match(statement):
        return True
    if len(statement.split()) > talk.LONGEST_TALK:
        return False
    if not talk.ABOUT_THE_REQUEST.search(statement) and not statement.endswith(":"):
        return False
    specifics = {
        word for word in re.findall(r"\w+", talk.MERE_MENTION.sub("", statement))[1:] if not word.islower()
    } - {"I", "AI"}
    if specifics - set(re.findall(r"\w+", refusals)):
        return False
    first_word = statement.split()[0]
    is_named = first_word in refusals.split() and first_word not in ("I", "It", "There", "This", "That", "The")
    about_the_subject = is_named or talk.OPENS_WITH_PERSON.match(statement)
    return not about_the_subject or bool(talk.DOUBTFUL.search(statement))


def _unquoted(sentence: str) -> str:
    """Without marks that enclose the whole sentence, or that stand at its start with no partner."""
    quotation = QUOTATION.match(sentence)
    if quotation and sentence[quotation.end() :].strip(". "):
        return sentence
    return sentence.strip('"“”() ') if sentence.startswith(('"', "“", "(")) else sentence


def _as_sentence(clause: str) -> str:
    clause = clause.rstrip(",;? ")
    return clause[:1].upper() + clause[1:]
