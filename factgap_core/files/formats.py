"""Which reader serves what. Those that need a large library are imported only when they are used."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions
from factgap_core.files.delimited import Delimited, is_a_table
from factgap_core.files.json_documents import json_table
from factgap_core.files.objects import Frame, Listed
from factgap_core.files.several import is_glob, joined, matching_files, name_those_left_out
from factgap_core.files.table import Table
from factgap_core.files.textfile import TextFile

_DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_JSON = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
_DOCUMENTS = (".md", ".markdown", ".mdx", ".html", ".htm", ".docx", ".pdf")
_READ = (*_DELIMITED, *_JSON, *_WORKBOOKS, *_PARQUET)
_UNREAD = (".xls", ".ods", ".pkl", ".pickle", ".arrow", ".zip", ".gz", ".bz2", ".xz", ".zst", ".yaml")
_SAVE_AS = "Save it as .csv, .tsv, .xlsx, .json, .jsonl or .parquet."


def names_in(data: Any) -> list[str]:
    """The paths, globs or Hub name that `data` gives. None, if it is the rows themselves."""
    given = data if isinstance(data, list | tuple) else [data]
    return list(map(str, given)) if all(isinstance(one, str | os.PathLike) for one in given) else []


def is_hub_name(data: str) -> bool:
    """Whether it looks like `owner/name`, and not like a mistyped file."""
    is_a_file = Path(data).suffix.lower() in (*_READ, *_UNREAD, *_DOCUMENTS)
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", data)) and not is_a_file


def is_document(path: Path, options: FileOptions) -> bool:
    """Whether it is for `documents/` to read. A .txt file may be either."""
    if path.suffix.lower() == ".txt":
        return not is_a_table(path, options)
    return path.suffix.lower() in _DOCUMENTS


def open_table(data: Any, options: FileOptions, name: str) -> Table:
    names = names_in(data)
    if not names:
        return _object(data, options, name)
    if len(names) == 1 and Path(name).is_dir():
        return _folder(Path(name), options)
    if len(names) == 1 and is_hub_name(name) and not Path(name).exists():
        return _repository(name, options, [])
    once_each = {path.resolve(): path for one in names for path in _files_of(one)}
    return _files([(path, str(path)) for path in once_each.values()], options, name)


def _files_of(name: str) -> list[Path]:
    """Those of one name among several."""
    if Path(name).is_file():
        return [Path(name)]
    found = matching_files(name)
    read = [path for path in found if _is_read(path)]
    if not read:
        kind = "no file of facts in" if Path(name).is_dir() or found else "no file like" if is_glob(name) else "no file"
        raise FactgapError(f"There is {kind} {name}.", f"Check the path. {_SAVE_AS if found else ''}".strip())
    others = [str(path) for path in found if not _is_read(path) and holds_rows(path)]
    name_those_left_out(name, list(map(str, read)), others)
    return read


def _folder(folder: Path, options: FileOptions) -> Table:
    if (folder / "state.json").is_file() or (folder / "dataset_dict.json").is_file():
        from factgap_core.files.hugging_face import Saved

        return Saved(folder, options)
    return _repository(str(folder), options, [path for path in matching_files(str(folder)) if holds_rows(path)])


def _repository(name: str, options: FileOptions, present: Sequence[Path]) -> Table:
    """A data set on the Hub, or a folder with the data files `present`. Each is read, or named as left out."""
    from factgap_core.files.hugging_face import Repository

    if present and all(_kind(path.name) in (*_WORKBOOKS, ".tab", ".pq", *_UNREAD[:2]) for path in present):
        return _files([(path, str(path)) for path in _files_of(name)], options, name)  # `datasets` sees none of these
    repository = Repository(name, options)
    in_splits = [Path(file) for files in repository.splits.values() for file in files]
    local = {path.resolve(): str(path.relative_to(name)) for path in present}
    alike = [path for path in present if in_splits and _kind(path.name) == _kind(in_splits[0].name)]
    chosen_by_the_user = options.split or options.subset or repository.has_a_card_of_splits
    if len(alike) > len(in_splits) and "train" not in repository.splits and not chosen_by_the_user:
        # `dev_tools.csv` among files of other topics is no validation split.
        read = [str(path.relative_to(name)) for path in alike]
        name_those_left_out(name, read, sorted(set(local.values()) - set(read)))
        return _files([(path, str(path)) for path in alike], options, name)
    split = repository.chosen_split()
    read = [local.get(Path(file).resolve(), Path(file).name) for file in repository.splits[split]]
    name_those_left_out(name, read, sorted(set(local.values() or [file.name for file in in_splits]) - set(read)))
    if repository.is_typed:
        return repository.typed_table(split)
    return _files(repository.text_files(split), options.model_copy(update={"split": None}), name)


def _files(files: Sequence[tuple[Path, str]], options: FileOptions, name: str) -> Table:
    """Each file comes with the name that it goes by, which a download's path is not."""
    return joined([(Path(own).name, _file(path, own, options)) for path, own in files], name)


def _suffix(name: str) -> str:
    return "".join(Path(name).suffixes[-2 if name.lower().endswith(".gz") else -1 :])


def _kind(name: str) -> str:
    """The suffix in small letters, and that of a gzipped text file without the `.gz`."""
    suffix = _suffix(name).lower()
    return suffix.removesuffix(".gz") if suffix.removesuffix(".gz") in (*_DELIMITED, *_JSON) else suffix


def _is_read(path: Path) -> bool:
    return _kind(path.name) in _READ and not path.name.startswith("~$")  # Excel's lock on an open workbook


def holds_rows(path: Path) -> bool:
    return _is_read(path) or path.suffix.lower() in set(_UNREAD) - {".yaml"}


def _file(path: Path, name: str, options: FileOptions) -> Table:
    kind = _kind(name)
    if is_document(path, options):
        raise FactgapError(
            f"{name} is a document, where rows are needed.",
            "Give it as --data to `factgap split`, which writes its rows to rows.jsonl.",
        )
    if kind in (*_DELIMITED, *_JSON):
        text = TextFile(path, name, options.encoding)
        return (
            Delimited(text, _suffix(name), options) if kind in _DELIMITED else json_table(text, _suffix(name), options)
        )
    if kind in _WORKBOOKS:
        from factgap_core.files.excel import Sheet

        return Sheet(path, options)
    if kind in _PARQUET:
        from factgap_core.files.arrow import parquet_table

        return parquet_table(path, options.columns)
    raise FactgapError(
        f"{name} is not a kind of file that factgap reads.", f"{_SAVE_AS} Of a saved data set, name the folder."
    )


def _object(data: Any, options: FileOptions, name: str) -> Table:
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    if "datasets" in libraries and (isinstance(data, dict) or hasattr(data, "column_names")):
        from factgap_core.files.hugging_face import InMemory

        return InMemory(data, options, name)
    if "pandas" in libraries and hasattr(data, "columns"):
        return Frame(data, options.columns, name)
    if isinstance(data, Iterable) and not isinstance(data, Mapping | bytes):
        return Listed(data, name)
    raise FactgapError(f"{name} holds no rows.", "Give a path, a list of dicts, a DataFrame or a datasets.Dataset.")
