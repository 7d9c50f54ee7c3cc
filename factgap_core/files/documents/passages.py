"""From a document's blocks to its passages: the answers of a FAQ, and prose in pieces that a writer can take in."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import PurePath

from factgap_core.files.documents.blocks import MINOR, Block
from factgap_core.text.sentences import sentences_in
from factgap_core.text.words import function_words

_PASSAGE = 1200
"""In characters. Prose is cut between paragraphs to about this length, so an edit changes few passages."""
_SHORT = 400
"""A paragraph of at least this many characters ends its passage."""
_ANSWER = 1500
"""What a section says beyond this is prose, though its heading be a question."""
_QUESTION = 200
_ASKS = ("?", "？", "؟")
_ENDS = re.compile(r"[.!?:;,…。！？：؟][\"'”’)\]]*$")
_LABEL = re.compile(r"^(?:(?:Q|Question) ?\d*[:.]\s+|\d{1,3}(?:\.\d+)*[.)]\s+|\d+(?:\.\d+)+\s+(?=[A-Z][a-z]))")
_NUMBER = re.compile(r"\d+(?:\.\d+)+\.(?!\S)")
"""Of a section, as in "2.3."."""
_ANSWER_LABEL = re.compile(r"^(?:A|Answer) ?\d*:\s+")
_NO_SUBJECT = re.compile(r"(?i)\b(?:FAQs?|frequently asked questions)\b(?: about| on| for)?|^(?:index|readme)$")
_NAME = re.compile(r"(?<![\w.-])(?:[^\W\d_a-z]|[a-z]+[A-Z])[\w&-]+(?: [A-Z][\w&-]+)*")


@dataclass(frozen=True)
class Passage:
    document: str
    headings: tuple[str, ...]
    """Those above it, the outermost first."""
    text: str
    question: str | None = None
    """The heading that it answers, in a FAQ."""
    page: int | None = None
    subject: str = ""
    """What its document is about."""

    @property
    def place(self) -> str:
        """For a reader who has the document open, and so needs no title."""
        headings = [*(self.headings[1:] or self.headings), *filter(None, [self.question])]
        page = [f"page {self.page}"] if self.page else []
        return ", ".join(filter(None, [*page, " > ".join(headings)]))


@dataclass
class _Section:
    headings: list[Block]
    blocks: list[Block] = field(default_factory=list)


def passages_of(blocks: Sequence[Block], document: str) -> list[Passage]:
    """The title is the heading that opens the page, or else the file's name."""
    followed = pairwise([*blocks, Block("")])
    blocks = [block for block, after in followed if not (after.kind == "heading" and _NUMBER.fullmatch(block.text))]
    passages = list(_cut(_with_questions_as_headings(blocks), document))
    has_a_title = blocks and blocks[0].kind == "heading" and blocks[0].level == 1 and not blocks[0].text.endswith(_ASKS)
    title = blocks[0].text if has_a_title else re.sub("[_-]+", " ", PurePath(document).stem)
    subject = _subject(passages, _NO_SUBJECT.sub("", title).strip(" :|–—-"))
    return [replace(passage, subject=subject) for passage in passages]


def _cut(blocks: Sequence[Block], document: str) -> Iterator[Passage]:
    asking = Counter(block.level for block in blocks if block.kind == "heading" and block.text.endswith(_ASKS))
    last_of = {block.text: block for block in blocks if block.kind == "heading"}
    for section in _sections(blocks):
        rest, last = section.blocks, section.headings[-1] if section.headings else Block("")
        if _NUMBER.match(last.text) and last_of[last.text] is not last:  # it stands in the table of contents
            continue
        headings = tuple(heading.text for heading in section.headings)
        # Among questions, a whole sentence is one too: "My printer does not start."
        if last.text.endswith(_ASKS) or (asking[last.level] >= 3 and re.search(r"[.!][\"”]?$", last.text)):
            answer = next(_pieces(rest, _ANSWER, _ANSWER))
            above = tuple(heading for heading in headings[:-1] if not heading.endswith(_ASKS))
            text = _ANSWER_LABEL.sub("", _running_text(answer))
            yield Passage(document, above, text, _LABEL.sub("", last.text), last.page)
            rest = rest[len(answer) :]
        for piece in _pieces(rest, _PASSAGE, _SHORT):
            if any(block.kind == "text" for block in piece):
                yield Passage(document, headings, _running_text(piece), page=piece[0].page)


def _with_questions_as_headings(blocks: Sequence[Block]) -> list[Block]:
    """A paragraph that is one question counts as a heading, where a page has several and no heading asks anything."""

    def is_a_question(block: Block) -> bool:
        text = _LABEL.sub("", block.text)
        is_short = block.kind == "text" and len(text) <= _QUESTION
        return is_short and text.endswith(_ASKS) and not text[0].islower() and "." not in _stops(text)

    def is_numbered(block: Block) -> bool:
        return block.kind == "text" and len(block.text) <= _QUESTION and bool(_NUMBER.match(block.text))

    is_marked_up = any(block.kind == "heading" and block.text.endswith(_ASKS) for block in blocks)
    if is_marked_up or sum(map(is_a_question, blocks)) < 2:
        return list(blocks)
    marked = [replace(one, kind="heading") if is_a_question(one) or is_numbered(one) else one for one in blocks]
    for place in range(1, len(blocks) - 1):  # a few words between an answer and a question name the next part
        before, block, after = blocks[place - 1 : place + 2]
        is_bare = block.kind == "text" and len(block.text.split()) <= 5 and not _ENDS.search(block.text)
        if is_bare and is_a_question(after) and before.text.endswith((".", "!")):
            marked[place] = replace(block, kind="heading", level=MINOR - 1)
    return marked


def _stops(text: str) -> set[str]:
    return {sentence[-1] for sentence in sentences_in(text)}


def _sections(blocks: Sequence[Block]) -> list[_Section]:
    """Those that have any text. A long paragraph comes as its sentences."""
    sections = [_Section([])]
    for block in blocks:
        if block.kind == "heading":
            sections.append(_Section([*(above for above in sections[-1].headings if above.level < block.level), block]))
        elif block.kind == "text" and len(block.text) > _PASSAGE:
            sentences = [Block(sentence, page=block.page) for sentence in sentences_in(block.text)]
            pieces = _pieces(sentences, _PASSAGE, _PASSAGE)
            sections[-1].blocks += (replace(block, text=" ".join(one.text for one in piece)) for piece in pieces)
        else:
            sections[-1].blocks.append(block)
    return [section for section in sections if section.blocks]


def _pieces(blocks: Sequence[Block], most: int, ending: int) -> Iterator[list[Block]]:
    """Runs of up to `most` characters. A block of `ending` characters is the last of its run."""
    piece: list[Block] = []
    for block in blocks:
        is_full = piece and sum(len(one.text) for one in [*piece, block]) > most
        if is_full or (piece and len(piece[-1].text) >= ending and not piece[-1].text.endswith(":")):
            yield piece
            piece = []
        piece.append(block)
    if piece:
        yield piece


def _running_text(blocks: Sequence[Block]) -> str:
    """Paragraphs and items run on as sentences, which is all that every format agrees on. Code keeps its lines."""
    text = ""
    for block in blocks:
        if block.kind == "code":
            text += f"\n```\n{block.text}\n```\n"
        else:
            stop = "" if len(blocks) == 1 or _ENDS.search(block.text) else "."
            text += ("" if text.endswith("\n") else " ") + block.text + stop
    return text.strip()


def _subject(passages: Sequence[Passage], title: str) -> str:
    """The name that the most passages use, if a third of them do and fewer use the title. Or else the title.

    The first passage counts twice, since a page opens with its subject.
    """
    texts = [f"{passage.question or ''}\n{passage.text}" for passage in passages]
    if " " in title and title.split()[-1].istitle() and any(title in text for text in texts):
        return title  # a name in full, which the text goes on to shorten
    uses = Counter(name for text in texts for name in _names_in(text))

    def spread(name: str) -> int:
        pattern = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)", re.IGNORECASE if name == title else 0)
        return sum(pattern.search(text) is not None for text in [*texts[:1], *texts])

    names = [name for name, _ in uses.most_common(10) if spread(name) >= max(2, len(texts) / 3)]
    names = [name for name in names if sum(text.count(name) for text in texts) >= 2]
    return max([*filter(None, [title]), *names], key=spread, default="")


def _names_in(text: str) -> Iterator[str]:
    """Words that have a capital though they open no sentence."""
    for sentence in sentences_in(" ".join(text.split("```")[::2])):
        for found in _NAME.finditer(sentence):
            words = found[0].split()
            if not any(map(str.isalpha, sentence[: found.start()])):
                words = words[1:] if words[0].lower() in function_words("en") else []  # "Does Acme ship abroad?"
            if words and " ".join(words).lower() not in function_words("en"):
                yield " ".join(words)
