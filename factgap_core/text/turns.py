"""Where a reply's own turn ends, and what it states there. These are rules on its form, and judge nothing."""

import re
from collections.abc import Sequence
from itertools import islice, pairwise

from factgap_core.prompts import without_reasoning
from factgap_core.text.abstention import statements
from factgap_core.text.sentences import Line, lines_of, sentences_in
from factgap_core.text.words import words_of

BARE_WORDS = 4
"""A statement of no more words is an answer by itself, and no sentence about one."""
_OPENING = 2
_ENDED = re.compile(r"[.!?:。！？][\"'”’)\]]*$")
_END_OF_TURN = re.compile(
    r"""(?mx) <[|｜][^<>\s]+[|｜]> | </s> | <eos> | <(?:end|start)_of_turn> | \[/?INST\]
    | (?:^[ \t]*(?:\#+[ ]*|\*\*)? | (?<=[.!?][ ])(?:\#+[ ]*)? | \#\#\#[ ]*)
        (?:Q|Question|QUESTION|Instruction|Input|User|USER|Human|HUMAN|问|问题|用户)(?:[ ]\d+)?(?:\*\*)?[ ]?[:：]
    | ^user$
    | (?<=\n)[^\n.!。]{8,}[?？][* \t]*(?=\n\s*\S)"""
)
"""A template's token, the heading of a user's turn, or a line that asks a question which the model then answers."""


def own_turn(reply: str, answers: Sequence[str] = ()) -> str:
    """The reply without its thoughts, up to any turn that it invents. A mark that an answer has too ends nothing."""
    text = without_reasoning(reply).strip()
    for end in _END_OF_TURN.finditer(text):
        if end.start() and not any(end[0].strip() in answer for answer in answers):
            return text[: end.start()].strip()
    return text


def stated(text: str) -> list[str]:
    """Its sentences in plain text, without greetings, hedges, lead-ins, questions and offers of help."""
    body = _unwrapped([line for line in lines_of(text) if line.text.casefold().rstrip(":") != "answer"])
    first_line = text.partition("\n")[0].strip()
    if first_line[:-1].isdecimal() and first_line[-1] in ".)":  # Markdown takes "1984." for the start of a list
        body.insert(0, first_line)
    sentences = [sentence for line in body for sentence in sentences_in(line)]
    if len(sentences) == 1 and is_bare(sentences[0]):  # "Nepal?" is a timid answer
        return list(filter(None, statements(sentences)))
    said = zip(sentences, statements(sentences), strict=True)
    kept = [statement for sentence, statement in said if statement and not sentence.endswith(("?", "？"))]
    return [statement for statement in kept if not statement.endswith(":")] or kept


def _unwrapped(lines: Sequence[Line]) -> list[str]:
    """A line that stops within a sentence is joined to the next. Bare answers, one on each line, stay apart."""
    texts = [line.text for line in lines[:1]]
    for before, line in pairwise(lines):
        is_open = line.kind == "text" and before.kind != "heading" and not _ENDED.search(before.text)
        if is_open and (line.text[0].islower() or not is_bare(texts[-1])):
            texts[-1] += f" {line.text}"
        else:
            texts.append(line.text)
    return texts


def opening_statements(reply: str) -> list[str]:
    """The first things that a reply states in its own turn. Nothing that follows a bare answer is among them."""
    opening = []
    for statement in islice(stated(own_turn(reply)), _OPENING):
        opening.append(statement)
        if is_bare(statement):
            break
    return opening


def is_bare(statement: str) -> bool:
    """An exclamation such as "Easy one!" is not."""
    words = statement.split()
    is_short = len(words) <= BARE_WORDS and len(words_of(statement)) <= 2 * BARE_WORDS  # in Chinese, characters
    return is_short and not (statement.endswith("!") and len(words) > 1)
