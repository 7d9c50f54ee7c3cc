"""Sections as one offline page, and their tables and figures as files beside it."""

import base64
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from factgap.analysis.blocks import Entry, Plot, Section, Table
from factgap.analysis.drawing import render
from factgap.analysis.formats import as_csv, as_latex, as_markdown
from factgap_core.inert import printable

FORMATS = {"csv": as_csv, "md": as_markdown, "tex": as_latex}


def with_file_names(sections: Sequence[Section]) -> list[Section]:
    """Give each block a name that is its own and safe on any disk."""
    seen: Counter[str] = Counter()

    def named(block: Table | Plot) -> Table | Plot:
        name = re.sub(r"[^a-z0-9_.]+", "-", block.name.lower()).strip("-.")[-120:]
        seen[name] += 1
        return replace(block, name=name if seen[name] == 1 else f"{name}--{seen[name]}")

    return [replace(section, blocks=list(map(named, section.blocks))) for section in sections]


def write_files(sections: Sequence[Section], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Plot):
            (folder / f"{block.name}.pdf").write_bytes(render(block.figure, "pdf"))
        else:
            for suffix, write in FORMATS.items():
                (folder / f"{block.name}.{suffix}").write_text(write(block), encoding="utf-8", newline="")


def render_page(template: str, **context: Any) -> str:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.tests |= {"plot": lambda block: isinstance(block, Plot), "entry": lambda value: isinstance(value, Entry)}
    pages.filters["image"] = lambda figure: base64.b64encode(render(figure, "svg")).decode()
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "default": vars}
    return printable(pages.get_template(template).render(context))
