"""Which reader serves what. A new format is a file here and a line below."""

import re
from pathlib import Path
from typing import Any

from factgap_core.data.files.delimited import Delimited
from factgap_core.data.files.json_lines import JsonLines
from factgap_core.data.files.table import Table
from factgap_core.data.files.textfile import TextFile
from factgap_core.errors import FactgapError
from factgap_core.protocol import FileOptions


def open_table(data: Any, options: FileOptions) -> Table:
    path = Path(data)
    suffix = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    kind = suffix.lower().removesuffix(".gz")
    if kind in (".csv", ".tsv", ".txt"):
        return Delimited(TextFile(path, str(path)), suffix, options.columns)
    if kind in (".jsonl", ".ndjson"):
        return JsonLines(TextFile(path, str(path)), suffix)
    raise FactgapError(f"{path} is not a kind of file that factgap reads.", "Save it as .csv or .jsonl.")


def is_hub_name(data: str) -> bool:
    """Whether it looks like `owner/name`, and not like a file."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", data)) and Path(data).suffix.lower() not in (".csv", ".jsonl")
