"""The one place that knows where a sentence ends, and how to get plain lines from a reply as a chat model writes it.

`lines_of` drops thoughts and Markdown, and says which lines were headings and list items. `sentences_in` cuts any text
at each stop that does not belong to an abbreviation. `sentences_of` is for a line whose sentences must each make sense
alone: it also keeps quotations and brackets whole, and asks pysbd, which is far too slow for every row of a file.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import pysbd
from markdown_it import MarkdownIt
from markdown_it.token import Token

from factgap_core.prompts import without_reasoning

CLOSED = re.compile(r"[.!?][\"'”’)\]]*$")
"""Matches a text that ends as a sentence does."""
QUOTATION = re.compile(
    r"""(?x) (?<![^\s(\[]) (?: ["“] [^\s"“”] [^"“”]{0,300} (?<!\s) ["”]
                             | ['‘] [A-Z] (?:[^'‘’]|['’](?=\w)){0,60} (?<!\s) ['’] ) (?!\w)"""
)
"""Text between marks that open and close. An apostrophe, an inch mark or a mark without its partner is none."""

# Indented text is no code here, and a rule under a paragraph does not make it a heading.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["code", "lheading", "reference"])
_NO_TEXT = re.compile(
    r"""(?x) \[\^?\d{1,3}(?:[,–-]\ ?\d{1,3})*\] | \[citation\ needed\] | 【[^】]*】 | \*\*
    | </?(?:b|i|em|strong|p|br|ul|ol|li|sup)\ ?/?> | [\U0001F000-\U0001FAFF\u2705\u2728\u2B50\uFE0F\u200D]"""
)
_MISSING_SPACE = re.compile(r"(?<=[a-z\d]{2}\.)(?=(?:He|She|His|Her|It|They|The|In) )")
_BULLET = re.compile(r"(?:[-*+•●▪◦‣–—]|\(?\d{1,2}[.)]|\(?[a-h]\))\s+|[•●▪◦‣]")
_BRACKETED = re.compile(r"\([^()]{0,200}\)")
_MARKS_THAT_PYSBD_PAIRS = re.compile(r"""["“”'‘’«»()\[\]]|--""")
_SENTENCE_END = re.compile(r"""[.!?]["”'’»)\]*]*\s+(?=\S)""")
_ANY_END = re.compile(rf"{_SENTENCE_END.pattern}|[\n。！？]\s*(?=\S)")
_LONGEST_ABBREVIATION = 12
_ENDS_IN_ABBREVIATION = re.compile(
    r"""(?x) (?<![\w.]) (?: (?<!War\ )(?:[A-Z]\.)+ | (?:Ph\.D|[BM]\.Sc|[ap]\.m|e\.g|i\.e)\. | (?:Yahoo|Jeopardy|Wham)!
    | (?:Inc|Ltd|Co|Corp|Bros|Pty|Plc|Jr|Sr|Esq|St|Ste|Mt|Ft|Univ|Dept|Assn|Inst|Ave|Blvd|Rd|Vol|No|Op|Dr|Mrs?|Ms|Prof
        |Rev|Fr|Hon|Rt|Gen|Lt|Col|Maj|Capt|Cmdr|Adm|Brig|Sgt|Gov|Sen|Rep|Pres|Jan|Feb|Aug|Sept?|Oct|Nov|Dec
        |etc|vs?|ca?|b|d|fl|al|approx|est|feat)\. ) $"""
)
_PERSONAL_OPENING = re.compile(r"(?:He|She|His|Her)\ [a-z]")
_USUAL_OPENING = re.compile(
    r"""(?x) (?:He|She|His|Her|It|Its|They|Their|The|There|This|These|In|On|At|After|Before|During|Later|Today|However
    |An?|As|When|While|Since|From|Although|Despite|I|If|Let|Please|Could|Can|Would|Born)(?:,?\ |['’])"""
)


@dataclass(frozen=True)
class Line:
    text: str
    kind: Literal["text", "heading", "item"]
    """A line that is all bold counts as a heading, and a table's row as an item."""


def lines_of(reply: str) -> list[Line]:
    """The lines of a reply that a reader would see, without thoughts, markup, citation marks and emoji."""
    text = re.sub(r"(?<=[^\W_])\*(?=[^\W_])", r"\\*", without_reasoning(reply))  # M*A*S*H has no emphasis
    return [line for line in _markdown_lines(text) if any(map(str.isalnum, line.text))]


def _markdown_lines(text: str) -> Iterator[Line]:
    opened: list[str] = []
    cells: list[str] = []
    for token in _MARKDOWN.parse(text):
        if token.nesting == 1:
            opened.append(token.tag)
        elif token.nesting == -1:
            opened.pop()
        if token.type == "fence":  # models wrap prose in fences too
            yield from _markdown_lines(token.content)
        elif token.type == "inline" and opened[-1] in ("th", "td"):
            cells += [line.text for line in _inline_lines(token.children or [])]
        elif token.type == "tr_close" and cells:
            row = cells[0] if len(cells) == 1 else f"{cells[0].rstrip(':')}: {', '.join(cells[1:])}"
            yield Line(row, "heading" if "thead" in opened else "item")
            cells = []
        elif token.type == "inline":
            for line in _inline_lines(token.children or []):
                if opened[-1] != "p":
                    yield Line(line.text, "heading")
                else:
                    yield Line(line.text, "item") if "li" in opened else line


def _inline_lines(tokens: Sequence[Token]) -> Iterator[Line]:
    breaks = [i for i, token in enumerate(tokens) if token.type in ("softbreak", "hardbreak")]
    for start, end in pairwise([-1, *breaks, len(tokens)]):
        text, outside_bold, depth = "", "", 0
        for token in tokens[start + 1 : end]:
            depth += token.nesting if token.tag == "strong" else 0
            if token.type in ("text", "code_inline"):
                text += token.content
                outside_bold += "" if depth else token.content
        text = " ".join(_MISSING_SPACE.sub(" ", _NO_TEXT.sub("", text)).split())
        bullet = _BULLET.match(text)
        if bullet:
            yield Line(text[bullet.end() :], "item")
        else:
            yield Line(text, "text" if any(map(str.isalnum, outside_bold)) else "heading")


def sentences_in(text: str) -> list[str]:
    return _cut(text, sentence_starts(text))


def sentence_starts(text: str) -> list[int]:
    starts = [0]
    for end in _ANY_END.finditer(text):
        if "\n" in end[0] or end[0][0] in "。！？":
            is_cut = True
        elif _follows_an_abbreviation(end):
            is_cut = bool(_USUAL_OPENING.match(text, end.end()))
        else:
            is_cut = not text[end.end()].islower()
        if is_cut:
            starts.append(end.end())
    return starts


def sentences_of(line: str) -> list[str]:
    """The sentences of one line. Joined by spaces, they are the line again."""
    ends = list(_SENTENCE_END.finditer(line))
    if not ends:
        return [line.strip()]
    # pysbd never cuts between two such marks, however far apart, so it is not shown them. Its segments can lose text,
    # so only their positions are used.
    unmarked = _MARKS_THAT_PYSBD_PAIRS.sub(lambda mark: " " * len(mark[0]), line)
    starts = {span.start for span in pysbd.Segmenter(language="en", char_span=True).segment(unmarked)}
    enclosed = [found.span() for pattern in (QUOTATION, _BRACKETED) for found in pattern.finditer(line)]

    cuts = [0]
    for end in ends:
        start = end.end()
        opening = len(line) - len(line[start:].lstrip("\"“'‘«(["))
        if any(cuts[-1] < first < start < last for first, last in enclosed):  # a title, or speech within a sentence
            is_cut = bool(_PERSONAL_OPENING.match(line, opening))
        elif _follows_an_abbreviation(end):
            is_cut = bool(_USUAL_OPENING.match(line, opening))
        elif line[opening : opening + 1].islower() or (end[0][0] != "." and line[start] == "("):  # "Help!" (1965)
            is_cut = end[0].strip() == "." and start in starts
        else:
            is_cut = opening in starts or bool(_USUAL_OPENING.match(line, opening))
        if is_cut:
            cuts.append(start)
    return _cut(line, cuts)


def _follows_an_abbreviation(end: re.Match[str]) -> bool:
    return bool(_ENDS_IN_ABBREVIATION.search(end.string, max(0, end.start() - _LONGEST_ABBREVIATION), end.start() + 1))


def _cut(text: str, starts: Sequence[int]) -> list[str]:
    return [sentence for start, end in pairwise([*starts, len(text)]) if (sentence := text[start:end].strip())]
