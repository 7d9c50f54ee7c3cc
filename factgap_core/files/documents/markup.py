"""Markdown, Word and HTML as blocks. A library turns each of the first two into HTML, so one walk serves all three."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from bs4 import BeautifulSoup, NavigableString, PageElement, Tag
from markdown_it import MarkdownIt

from factgap_core.errors import FactgapError
from factgap_core.files.documents.blocks import Block
from factgap_core.files.limits import check_document

_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_FRONT_MATTER = re.compile(r"\A\s*(---|\+\+\+)[ \t]*\n(?=\s*[\w#\"'-]+.*[:=])(.*?)\n\1[ \t]*(?:\n|\Z)", re.DOTALL)
_TITLE = re.compile(r"""^title\s*[:=]\s*(["']?)(.+?)\1\s*$""", re.MULTILINE)
_HEADING_ID = re.compile(r"\s*\{[:\s]*#[^{}]*\}$")
_NOT_CONTENT = (
    "head, script, style, template, noscript, svg, iframe, select, textarea, del, s, nav, footer, body > header, "
    "[role=navigation], [role=banner], [role=contentinfo], [role=search], [role=complementary], [role=dialog], "
    ":is(a, i, span)[aria-hidden=true]"
)
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_INLINE = frozenset(
    "a abbr b bdi bdo br button cite code data dfn em font i img ins kbd label mark q samp small span strong sub sup "  # noqa: SIM905
    "time tt u var wbr".split()
)
_WORD_STYLES = """
p[style-name='Title'] => h1:fresh
p[style-name^='toc'] => !
p[style-name='Source Code'] => pre:separator('\\n')
p[style-name='HTML Preformatted'] => pre:separator('\\n')
"""
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
"""Opens a .doc file, and a .docx file that is encrypted."""


def markdown_blocks(text: str) -> Iterator[Block]:
    """Of the front matter only the title is kept."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if front := _FRONT_MATTER.match(text):
        text = text[front.end() :]
        if title := _TITLE.search(front[2]):
            yield Block(title[2], "heading", 1)
    yield from html_blocks(f"<body>{_MARKDOWN.render(text)}")


def word_blocks(path: Path, name: str) -> Iterator[Block]:
    import mammoth

    with path.open("rb") as file:
        if file.read(4) == _OLD_OFFICE:
            raise FactgapError(f"{name} is encrypted, or in Word's old format.", "Save it as .docx, with no password.")
        try:
            parts = zipfile.ZipFile(file).infolist()
            check_document(name, unpacked=sum(part.file_size for part in parts if part.filename.endswith(".xml")))
            html = mammoth.convert_to_html(file, style_map=_WORD_STYLES, convert_image=lambda image: []).value
        except FactgapError:
            raise
        except Exception as error:  # zipfile, the XML parser and mammoth each have their own
            raise FactgapError(f"{name} is damaged, or no Word file: {error}.", "Save it again from Word.") from None
    return html_blocks(html)


def html_blocks(html: str) -> Iterator[Block]:
    """Those of the page's main part, where it marks one. Menus, scripts and the targets of links are left out."""
    page = BeautifulSoup(html, "lxml")  # which closes the tags that HTML may leave open
    title = " ".join(page.title.get_text().split()) if page.title else ""
    for tag in page.select(_NOT_CONTENT):
        tag.extract()
    main = page.select_one("main, [role=main]") or page
    if title and not main.h1:
        yield Block(title, "heading", 1)
    yield from _blocks_in(main)


def _blocks_in(parent: Tag) -> Iterator[Block]:
    run: list[PageElement] = []
    for child in parent.children:
        if not isinstance(child, Tag) or (child.name in _INLINE and not child.find(["p", "div", *_HEADINGS])):
            run.append(child)
            continue
        yield from _paragraph(run)
        run = []
        if child.name in ("dt", "p") and _leads_down_the_page(child):
            continue
        if child.name in (*_HEADINGS, "summary", "dt"):
            if text := _HEADING_ID.sub("", _text([child])):
                yield Block(text, "heading", _HEADINGS.get(child.name, Block.level))
        elif child.name == "pre":
            for line_break in child("br"):
                line_break.replace_with("\n")
            if code := child.get_text().strip("\n").rstrip():
                yield Block(code, "code")
        elif child.name == "table" and not child.find(["table", *_HEADINGS]):  # or else it only lays out the page
            yield from _rows(child)
        elif not _is_a_menu(child):
            yield from _blocks_in(child)
    yield from _paragraph(run)


def _paragraph(run: list[PageElement]) -> Iterator[Block]:
    """A question in bold is a heading, also where its answer follows in the same paragraph."""
    filled = [part for part in run if _text([part])]
    if filled and isinstance(filled[0], Tag) and filled[0].name in ("b", "strong"):
        bold = _text(filled[:1])
        if bold.endswith(("?", "？", "؟")):
            yield Block(bold, "heading")
            run = run[run.index(filled[0]) + 1 :]
    if text := _text(run):
        yield Block(text)


def _rows(table: Tag) -> Iterator[Block]:
    """Each cell with its column's name, so that a row can be read alone. A question and its answer stay those."""
    names: list[str] = []
    for number, row in enumerate(table("tr")):
        cells = [_text([cell]) for cell in row(["th", "td"])]
        if number == 0 and not row.td:
            names = cells
        elif len(cells) == 2 and cells[0].endswith("?"):
            yield from (Block(cells[0], "heading"), Block(cells[1]))
        elif any(cells):
            labels = names if len(names) == len(cells) else [""] * len(cells)
            named = (f"{label}: {cell}" if label else cell for label, cell in zip(labels, cells, strict=True) if cell)
            yield Block("; ".join(named))


def _is_a_menu(tag: Tag) -> bool:
    """A list of nothing but links, unless a sentence or a question leads up to it."""
    if tag.name not in ("ul", "ol") or not tag.a:
        return False
    before = tag.find_previous_sibling()
    is_announced = before is not None and before.get_text().rstrip().endswith((":", "?"))
    outside_links = (text for text in tag.strings if not text.find_parent("a"))
    return not is_announced and not any(map(str.isalnum, "".join(outside_links)))


def _leads_down_the_page(tag: Tag) -> bool:
    """Whether it is an entry of the page's own contents. A question that unfolds its answer is a link too."""
    link = tag.a
    if not (link and "#" in str(link.get("href")) and _text([link]) and _text([tag]).endswith(_text([link]))):
        return False
    is_only_the_link = not any(map(str.isalpha, _text([tag]).removesuffix(_text([link]))))
    return is_only_the_link and not (tag.name == "dt" and tag.find_next_sibling("dd"))


def _text(parts: list[PageElement]) -> str:
    return " ".join("".join(map(_spelled, parts)).replace("\u200b", "").replace("\xad", "").split())


def _spelled(part: PageElement) -> str:
    if not isinstance(part, Tag):
        return str(part) if type(part) is NavigableString else ""  # and so no comment
    text = "".join(map(_spelled, part.children))
    if part.name == "a" and str(part.get("href")).startswith("#") and not any(map(str.isalnum, text)):
        return ""  # the sign that links to a heading
    if part.name == "sup" and (part.a or text.startswith("[")):  # a footnote's mark
        return ""
    if part.name == "sup" and text.lstrip("-−+").isdigit():  # or 2^53 would read 253
        return f"^{text}"
    return text if part.name in _INLINE and part.name != "br" else f" {text} "
