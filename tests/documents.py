"""One page, saved as each kind of document. It is invented and model-written, and so are the files' insides."""

import textwrap
import zipfile
from html import escape

PAGE = [
    (1, "Frequently asked questions"),
    (2, "General"),
    (3, "What is Quill?"),
    (0, "Quill is a search server that keeps its whole index in memory, and so answers most queries within one ms."),
    (0, "It is written in Zig. See the overview."),
    (3, "How does Quill compare with others?"),
    (0, "See the comparison page."),
    (3, "Can I run it on Windows?"),
    (0, "Yes, Quill has run there since 2.1."),
    (3, "Quill says that my disk is full."),
    (0, "Delete the old snapshots."),
]
ROWS = [
    (
        "What is Quill?",
        "Quill is a search server that keeps its whole index in memory, and so answers most queries within one ms. "
        "It is written in Zig.",
    ),
    ("Quill: Can I run it on Windows?", "Yes, Quill has run there since 2.1."),
    ("Quill says that my disk is full.", "Delete the old snapshots."),
]


def save_markdown(path, page):
    text = "\n\n".join(f"{'#' * level} {text}" if level else textwrap.fill(text) for level, text in page[1:])
    linked = text.replace("Zig", "[Zig](https://example.org/zig)")
    path.write_text(f"---\ntitle: {page[0][1]}\nrank: 5\n---\n\n{linked}\n", encoding="utf-8-sig", newline="\r\n")


def save_text(path, page):
    path.write_text("\n\n".join(f"{'#' * level} {text}" if level else textwrap.fill(text) for level, text in page))


def save_html(path, page):
    tags = ((f"h{level}" if level else "p", escape(text)) for level, text in page)
    body = "".join(f"<{tag}>{text}<a href='#top'>¶</a></{tag}>" for tag, text in tags)
    menu = "<nav><h3>Lost?</h3>Search here</nav><ul><li><a href='/'>Home</a><li><a href='/b'>Blog</a></ul>"
    path.write_text(f"<title>Site</title>{menu}{body}<!-- draft --><script>x()</script><footer>© Us</footer>", "utf-8")


def save_word(path, page):
    def paragraph(level, text):
        style = f"<w:pPr><w:pStyle w:val='Heading{level}'/></w:pPr>" if level else ""
        return f"<w:p>{style}<w:r><w:t>{escape(text)}</w:t></w:r></w:p>"

    body = "".join(paragraph(*block) for block in page)
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("word/document.xml", f"<w:document xmlns:w='{space}'><w:body>{body}</w:body></w:document>")


PICTURE = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /CS /G /BPC 8 ID x EI Q "


def save_pdf(path, page, more_pages=(), trailer=""):
    """Six lines to a sheet, each with a running head and its number."""
    lines = [
        (f"/{'B' if level else 'R'} {20 - 2 * level if level else 10} Tf 0 {-14 if place else -30} Td ({line}) Tj")
        for level, text in page
        for place, line in enumerate(textwrap.wrap(text))
    ]
    sheets = [
        f"BT /R 8 Tf 72 750 Td (Quill's manual) Tj ET BT 72 700 Td {' '.join(lines[start : start + 6])} ET "
        f"BT /R 8 Tf 300 40 Td ({start // 6 + 1}) Tj ET"
        for start in range(0, len(lines), 6)
    ] + list(more_pages)
    font = "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica{} /Encoding /WinAnsiEncoding >>".format
    resources = f"/MediaBox [0 0 612 792] /Resources << /Font << /R {font('')} /B {font('-Bold')} >> >>"
    kids = " ".join(f"{3 + 2 * number} 0 R" for number in range(len(sheets)))
    objects = ["<< /Type /Catalog /Pages 2 0 R >>", f"<< /Type /Pages /Count {len(sheets)} /Kids [{kids}] >>"]
    for sheet in sheets:
        objects.append(f"<< /Type /Page /Parent 2 0 R {resources} /Contents {len(objects) + 2} 0 R >>")
        objects.append(f"<< /Length {len(sheet)} >>\nstream\n{sheet}\nendstream")
    text, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(text)}\n%%EOF\n"
    path.write_bytes((text + table + end).encode("cp1252"))


SAVE = {".md": save_markdown, ".txt": save_text, ".html": save_html, ".docx": save_word, ".pdf": save_pdf}
