"""A user's documents, as streams of passages. docs/documents.md describes the formats.

A format's reader gives blocks, and knows nothing of facts. `passages.py` cuts those into passages, and knows nothing of
files. One document is in memory at a time.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions
from factgap_core.files.documents.blocks import Block
from factgap_core.files.documents.markup import html_blocks, markdown_blocks, word_blocks
from factgap_core.files.documents.passages import Passage, passages_of
from factgap_core.files.documents.pdf import pdf_blocks
from factgap_core.files.documents.plain import text_blocks
from factgap_core.files.formats import holds_rows, is_document, names_in
from factgap_core.files.limits import check_document
from factgap_core.files.several import matching_files
from factgap_core.files.textfile import TextFile
from factgap_core.storage.ownership import RECORD_FOLDER

__all__ = ["Document", "Documents", "Passage", "documents_in"]

_NOT_READ = (".doc", ".rtf", ".odt", ".pptx", ".ppt", ".epub", ".rst", ".adoc", ".tex", ".pages")
_LEGAL = ("license", "licence", "copying", "notice")
_ON_THE_FOLDER = ("readme", "changelog", "contributing")
"""Such pages lie beside files of rows too, and do not make their folder one of documents."""


@dataclass(frozen=True)
class Document:
    path: Path
    name: str
    """Its path within the folder that holds all the documents."""
    encoding: str | None = None

    def read(self) -> tuple[list[Passage], list[int]]:
        """Its passages, and the numbers of the pages that are only pictures."""
        try:
            blocks = list(self._blocks())
        except RecursionError:
            raise FactgapError(f"{self.path} is nested too deeply.", "Look for tags that are never closed.") from None
        scans = [block.page or 0 for block in blocks if block.kind == "scan"]
        return passages_of([block for block in blocks if block.kind != "scan"], self.name), scans

    def _blocks(self) -> Iterator[Block]:
        name, suffix = str(self.path), self.path.suffix.lower()
        if suffix in (".docx", ".pdf"):
            check_document(name, size=self.path.stat().st_size)
            return word_blocks(self.path, name) if suffix == ".docx" else pdf_blocks(self.path, name)
        check_document(name, characters=self.path.stat().st_size)
        text = "".join(TextFile(self.path, name, self.encoding).blocks())
        if "\0" in text:
            raise FactgapError(f"{name} is damaged, or no text.", "Save it again, as UTF-8.")
        return {".html": html_blocks, ".htm": html_blocks, ".txt": text_blocks}.get(suffix, markdown_blocks)(text)


@dataclass(frozen=True)
class Documents:
    read: Sequence[Document]
    left_out: Sequence[str]
    """The files among them that hold rows, or are licences or documents of a kind that is not read."""


def documents_in(data: Any, options: FileOptions) -> Documents | None:
    """None if `data` is rows. A folder or a glob with both is taken for what it has more files of, or else more of."""
    names = list(filter(None, names_in(data)))
    named = [Path(name) for name in names if Path(name).is_file()]
    found = [path for name in names if not Path(name).is_file() for path in _users_files(name)]
    files = list({path.resolve(): path for path in [*named, *found]}.values())
    pages = [path for path in files if is_document(path, options)]
    tables = sorted(set(filter(holds_rows, files)).difference(pages))
    unread = [path for path in files if path.suffix.lower() in _NOT_READ]
    unread += (path for path in pages if path.stem.lower() in _LEGAL and path not in named)
    pages = [path for path in pages if path not in unread]
    own_pages = [path for path in pages if path in named or path.stem.lower() not in _ON_THE_FOLDER]
    named_page, named_table = (next((path for path in named if path in kind), None) for kind in (pages, tables))
    if named_page and named_table:
        raise FactgapError(
            f"{named_page} is a document, and {named_table} a file of rows.",
            "Give the documents alone first. Then give the rows.jsonl that comes of them together with your own rows.",
        )
    is_a_saved_data_set = any(path.name in ("dataset_info.json", "dataset_dict.json") for path in files)
    has_more_rows = is_a_saved_data_set or _amount(tables) > _amount(own_pages)
    if not pages or named_table or (has_more_rows and not named_page):
        return None
    for name in names:
        if not (Path(name).exists() or matching_files(name)):
            raise FactgapError(f"There is no file {name}.", "Check the path.")
    folders = [Path(name) for name in names if Path(name).is_dir()] + [path.parent for path in pages]
    root = os.path.commonpath([os.path.abspath(folder) for folder in folders])  # noqa: PTH100
    return Documents(
        [Document(path, Path(os.path.relpath(path, root)).as_posix(), options.encoding) for path in pages],
        [str(path) for path in (*tables, *unread)],
    )


def _users_files(name: str) -> list[Path]:
    """Those of a folder or a glob, but for Word's locks and whatever lies in an --out within it."""
    files = matching_files(name)
    own = {Path(name), *Path(name).parents}
    folders = {folder for path in files for folder in path.parents} - own
    results = {folder for folder in folders if (folder / RECORD_FOLDER).is_dir()}
    return [path for path in files if results.isdisjoint(path.parents) and not path.name.startswith("~$")]


def _amount(files: Sequence[Path]) -> tuple[int, int]:
    return len(files), sum(path.stat().st_size for path in files)
