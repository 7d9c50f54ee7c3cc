"""Which reader serves what. Those that need a large library are imported only when they are used."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from factgap_core.data.files.delimited import Delimited
from factgap_core.data.files.json_documents import json_table
from factgap_core.data.files.objects import Frame, Listed
from factgap_core.data.files.table import Table
from factgap_core.data.files.textfile import TextFile
from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions

_DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_JSON = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
_UNREAD = (".xls", ".ods", ".pkl", ".pickle", ".arrow", ".zip", ".gz", ".yaml")


def open_table(data: Any, options: FileOptions, name: str) -> Table:
    if not isinstance(data, str | os.PathLike):
        return _object(data, options, name)
    path = Path(data)
    if path.exists() and not path.is_dir():
        return _file(path, name, options)
    if not path.exists() and not is_hub_name(name):
        raise FactgapError(f"There is no file {name}.", "Check the path.")
    from factgap_core.data.files import hugging_face

    if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
        return hugging_face.Saved(path, options)
    within = options.model_copy(update={"split": None})
    return hugging_face.repository(name, options, lambda file, own: _file(file, own, within))


def is_hub_name(data: str) -> bool:
    """Whether it looks like `owner/name`, and not like a mistyped file."""
    is_file = Path(data).suffix.lower() in (*_DELIMITED, *_JSON, *_WORKBOOKS, *_PARQUET, *_UNREAD)
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", data)) and not is_file


def _file(path: Path, name: str, options: FileOptions) -> Table:
    suffixes = Path(name).suffixes
    zipped = name.lower().endswith(".gz")
    suffix = "".join(suffixes[-2:] if zipped else suffixes[-1:])
    kind = suffix.lower().removesuffix(".gz")
    if kind in _DELIMITED:
        return Delimited(TextFile(path, name), suffix, options.columns)
    if kind in _JSON:
        return json_table(TextFile(path, name), suffix, options)
    if kind in _WORKBOOKS and not zipped:
        from factgap_core.data.files.excel import Sheet

        return Sheet(path, options)
    if kind in _PARQUET and not zipped:
        from factgap_core.data.files.arrow import parquet_table

        return parquet_table(path, options.columns)
    raise FactgapError(
        f"{name} is not a kind of file that factgap reads.",
        "Save it as .csv, .tsv, .xlsx, .json, .jsonl or .parquet. Of a saved data set, name the folder.",
    )


def _object(data: Any, options: FileOptions, name: str) -> Table:
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    if "datasets" in libraries and (isinstance(data, dict) or hasattr(data, "column_names")):
        from factgap_core.data.files.hugging_face import InMemory

        return InMemory(data, options, name)
    if "pandas" in libraries and hasattr(data, "columns"):
        return Frame(data, options.columns, name)
    if isinstance(data, Iterable) and not isinstance(data, Mapping | bytes):
        return Listed(data, name)
    raise FactgapError(f"{name} holds no rows.", "Give a path, a list of dicts, a DataFrame or a datasets.Dataset.")
