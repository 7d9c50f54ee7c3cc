"""A PDF as blocks. pdfminer finds its lines, and their type and spacing say which are headings and what runs on."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from factgap_core.errors import FactgapError
from factgap_core.files.documents.blocks import MINOR, Block
from factgap_core.files.documents.plain import BULLET
from factgap_core.files.limits import check_document

_LIGATURES = str.maketrans({"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "\xad": ""})
_MARGIN = 0.08
"""The share of a page's height, at its top and at its foot, in which running heads and page numbers stand."""
_EDGE = 30
"""In points. Nothing but what a browser adds in printing stands so near the edge."""
_SCAN_CHARACTERS = 100
"""A page that a picture half covers is a scan if it has less text than this, such as a stamp."""


@dataclass(frozen=True)
class _Line:
    text: str
    page: int
    left: float
    right: float
    bottom: float
    size: float
    is_bold: bool
    is_code: bool
    in_margin: bool


def pdf_blocks(path: Path, name: str) -> Iterator[Block]:
    lines, scans = _read(path, name)
    yield from (Block("", "scan", page=page) for page in scans)
    lines = _without_running_heads(lines)
    if not lines:
        return
    sizes: Counter[float] = Counter()
    for line in lines:
        sizes[line.size] += len(line.text)
    body = sizes.most_common(1)[0][0]
    larger = sorted((size for size in sizes if size > body * 1.05), reverse=True)
    words = {word for line in lines for word in re.findall(r"\w+", line.text)}
    for paragraph in _paragraphs(lines):
        first = paragraph[0]
        if first.is_code:
            yield Block("\n".join(line.text for line in paragraph), "code", page=first.page)
            continue
        text = _joined([line.text for line in paragraph], words)
        is_bold_text = text[-1] == ":" or (text[-1] in ".!" and len(text.split()) < 4)  # "Yes."
        if first.size in larger or (first.is_bold and len(paragraph) <= 2 and not is_bold_text):
            level = min(larger.index(first.size) + 1, MINOR) if first.size in larger else MINOR
            yield Block(text, "heading", level, first.page)
        elif text := text[bullet.end() if (bullet := BULLET.match(text)) else 0 :]:
            yield Block(text, page=first.page)


def _read(path: Path, name: str) -> tuple[list[_Line], list[int]]:
    """Every line, and the numbers of the scanned pages. One page's layout is in memory at a time."""
    from pdfminer.high_level import extract_pages
    from pdfminer.layout import LAParams, LTImage, LTTextLine
    from pdfminer.pdfdocument import PDFEncryptionError

    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2048))
        if b"%%EOF" not in file.read():  # pdfminer would read what is there, and say nothing
            raise FactgapError(f"{name} is cut short, or no PDF.", "Copy or export it again.")
    logging.getLogger("pdfminer").setLevel(logging.ERROR)  # it remarks on every odd font
    lines: list[_Line] = []
    scans, characters = [], 0
    try:
        for number, page in enumerate(extract_pages(path, laparams=LAParams(all_texts=True)), 1):
            own = [_line(line, number, page.height) for line in _all(page, LTTextLine) if line.get_text().strip()]
            length = sum(len(line.text) for line in own)
            covered = sum(image.width * image.height for image in _all(page, LTImage)) / (page.width * page.height)
            is_unmapped = 2 * sum(8 * line.text.count("(cid:") for line in own) > length  # its font names no letters
            if is_unmapped or (covered and not own) or (covered > 0.5 and length < _SCAN_CHARACTERS):
                scans.append(number)
            else:
                lines += (line for line in own if _EDGE < line.bottom < page.height - _EDGE)
            check_document(name, characters=(characters := characters + length))
    except PDFEncryptionError:
        raise FactgapError(f"{name} is encrypted.", "Open it, and save a copy with no password.") from None
    except FactgapError:
        raise
    except Exception as error:  # pdfminer lets many kinds through
        raise FactgapError(f"{name} is damaged: {str(error)[:200]}.", "Copy or export it again.") from None
    return lines, scans


def _all(item: Any, kind: type) -> Iterator[Any]:
    if isinstance(item, kind):
        yield item
    elif hasattr(item, "__iter__"):
        for child in item:
            yield from _all(child, kind)


def _line(line: Any, page: int, height: float) -> _Line:
    glyphs = [glyph for glyph in line if hasattr(glyph, "fontname") and glyph.get_text().strip()]
    size = Counter(round(glyph.size, 1) for glyph in glyphs).most_common(1)[0][0]
    bottom = min(glyph.y0 for glyph in glyphs if round(glyph.size, 1) == size)

    def is_raised(glyph: Any) -> bool:
        return glyph.get_text().isdigit() and glyph.size < 0.9 * size and glyph.y0 > bottom + 0.2 * size

    runs = ((raised, "".join(glyph.get_text() for glyph in run)) for raised, run in groupby(line, is_raised))
    text = "".join(f"^{run}" if raised else run for raised, run in runs)
    return _Line(
        text=" ".join(text.translate(_LIGATURES).split()),
        page=page,
        left=line.x0,
        right=line.x1,
        bottom=bottom,
        size=size,
        is_bold=all(re.search("Bold|Black|Heavy|CMBX", str(glyph.fontname)) for glyph in glyphs),
        is_code=all(re.search("Mono|Courier|Consolas|Menlo|CMTT", str(glyph.fontname)) for glyph in glyphs),
        in_margin=not _MARGIN * height < bottom < (1 - _MARGIN) * height,
    )


def _without_running_heads(lines: Sequence[_Line]) -> list[_Line]:
    """Those are page numbers, and lines that stand in the margin of several pages, but for their numbers."""

    def form(line: _Line) -> tuple[str, int]:
        return re.sub(r"\d+", "0", line.text), round(line.bottom)

    pages = Counter(form(line) for line in lines if line.in_margin)
    enough = max(2, len({line.page for line in lines}) // 3)
    return [line for line in lines if not (line.in_margin and (pages[form(line)] >= enough or line.text.isdigit()))]


def _paragraphs(lines: Sequence[_Line]) -> Iterator[list[_Line]]:
    """A line runs on into the next if they are set alike and close together, and it had no room for the next word."""
    ends: dict[int, list[float]] = {}
    for line in lines:
        ends.setdefault(_column(line), []).append(line.right)
    edges = {column: sorted(own)[len(own) * 9 // 10] for column, own in ends.items()}  # a few lines overrun it
    paragraph = [lines[0]]
    for last, line in pairwise(lines):
        drop = last.bottom - line.bottom
        is_alike = (last.size, last.is_bold, last.is_code) == (line.size, line.is_bold, line.is_code)
        goes_on_elsewhere = (line.page != last.page or drop < -last.size) and last.text[-1] not in ".!?:"
        is_close = goes_on_elsewhere or (line.page == last.page and -last.size < drop < 1.75 * last.size)
        next_word = (line.right - line.left) * (len(line.text.split()[0]) + 2) / len(line.text)
        room = edges[_column(last)] - last.right
        is_mid_sentence = line.text[0].islower() and (last.text[-1] == "," or 2 * room < last.right - last.left)
        runs_on = line.is_code or is_mid_sentence or room < 1.3 * next_word or abs(drop) < 1
        may_be_an_item = last.text[-1] in ".:!?" or BULLET.match(paragraph[0].text)
        if not (is_alike and is_close and runs_on) or (may_be_an_item and BULLET.match(line.text) and not line.is_code):
            yield paragraph
            paragraph = []
        paragraph.append(line)
    yield paragraph


def _column(line: _Line) -> int:
    """Wide enough that a list's indent makes no other."""
    return int(line.left // 180)


def _joined(lines: Sequence[str], words: set[str]) -> str:
    """A hyphen at a line's end goes if the document has the word without it."""
    text = lines[0]
    for line in lines[1:]:
        head, tail = re.search(r"(\w+)[-‐]$", text[-60:]), re.match(r"\w+", line)
        if head and tail:
            text = (text[:-1] if head[1] + tail[0] in words else text) + line
        else:
            text += f" {line}"
    return text
