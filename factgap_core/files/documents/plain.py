"""A text file as blocks. It is no Markdown: `*`, `_` and `<` are themselves, and indented text is no code."""

import re
from collections.abc import Iterator

from factgap_core.files.documents.blocks import Block

BULLET = re.compile(r"(?:[-*+–•●▪◦‣·\uf0b7]|\d{1,2}[.)])\s+|[•●▪◦‣\uf0b7]")
_HEADING = re.compile(r"(#{1,6}) +(.+)")
_UNDERLINE = re.compile(r"={3,}|-{3,}")


def text_blocks(text: str) -> Iterator[Block]:
    """A paragraph ends at an empty line, before a list's item, and around a line that is one question."""
    lines: list[str] = []
    is_an_item = False
    for raw in [*text.splitlines(), ""]:
        line = " ".join(raw.split())
        is_mid_sentence = lines and not is_an_item and lines[-1][-1] not in ".:!?"  # "since version\n12. It is"
        heading, bullet = _HEADING.fullmatch(raw.rstrip()), None if is_mid_sentence else BULLET.match(line)
        if _UNDERLINE.fullmatch(line):
            if len(lines) == 1:
                yield Block(lines.pop(), "heading", 1 if line[0] == "=" else 2)
            line = ""
        follows_a_question = len(lines) == 1 and lines[0].endswith(("?", "？", "؟"))
        is_a_question = line.endswith(("?", "？", "؟")) and line[0].isupper() and lines and lines[-1][-1] in ".!"
        if lines and (not line or heading or bullet or follows_a_question or is_a_question or line.startswith("Q:")):
            yield Block(" ".join(lines))
            lines = []
        if heading:
            yield Block(heading[2], "heading", len(heading[1]))
        elif line := line[bullet.end() if bullet else 0 :]:
            is_an_item = is_an_item if lines else bool(bullet)
            lines.append(line)
