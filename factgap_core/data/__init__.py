"""Where facts come from: the data sets, and files of the user's own. A new data set is a file here and a row below."""

import os
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from factgap_core.data import cities, entity_questions, mmlu, popqa, wikibios
from factgap_core.data.source import Source, divide
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.families import CUSTOM
from factgap_core.file_options import FileOptions
from factgap_core.files import Data, FactFile, Turn
from factgap_core.files.formats import is_hub_name
from factgap_core.files.several import is_glob, matching_files
from factgap_core.files.stream import RowStream

SOURCES = {module.SOURCE.name: module.SOURCE for module in (entity_questions, popqa, mmlu, wikibios, cities)}


def source(data: str | Path) -> Source:
    """The data set of that name, the file, folder or glob, or that data set on the Hub. No row is read yet."""
    if data in SOURCES:
        return SOURCES[str(data)]
    path = Path(data)
    if is_glob(str(data)):
        if not matching_files(str(data)):
            raise FactgapError(f"There is no file like {data}.", "Check the path.")
    elif not str(data) or not (path.exists() or is_hub_name(str(data))):
        nearest = "".join(f"Did you mean {name}? " for name in get_close_matches(str(data).lower(), SOURCES, 1))
        raise FactgapError(
            f"{data} is neither a file nor a data set.",
            f"{nearest}The data sets are {', '.join(SOURCES)}, and those on the Hub, as owner/name.",
        )
    if wikibios.holds_biographies(path):
        return wikibios.from_file(path)
    return Source(path.name, CUSTOM, lambda: load_facts(data), lambda options: divide(FactFile(data, options).facts))


def rows_in_memory(data: Data) -> Source:
    """The source of rows that come as a Python object, or as a list of files, and so have no name."""
    return Source("rows", CUSTOM, lambda: load_facts(data), lambda options: divide(FactFile(data, options).facts))


def load_facts(data: Data, **options: Any) -> list[Fact]:
    """The facts of a data set (`eq`, `popqa`, `mmlu`, `wikibios`, `cities`) or of your own rows, in their order.

    Rows may be a file, a glob or a list of files, a folder, a Hub data set's name, a list of dicts, a DataFrame or a
    Dataset. Each assistant turn is one fact, but for tool calls and the like. The options are `columns` (as in
    `{"question": "Frage"}`), `sheet`, `split`, `subset`, `encoding`, `header` and `skip_malformed`.
    """
    return [turn.fact for turn in stream_turns(data, **options) if turn.reason is None]


def stream_turns(data: Data, **options: Any) -> Iterator[Turn]:
    """As `load_facts`, one at a time, and with the turns that are no facts too."""
    how = file_options(options)
    if isinstance(data, str | os.PathLike):
        named = source(data if isinstance(data, str) else Path(data))
        if data in SOURCES or named.family != CUSTOM:
            if how != FileOptions():
                raise FactgapError(f"{data} is read in one way only.", f"Leave out {', '.join(options)}.")
            return map(Turn, named.read())
    return RowStream(data, how).turns()


def file_options(options: dict[str, Any]) -> FileOptions:
    """Keyword arguments of the Python API, checked."""
    try:
        return FileOptions(**options)
    except ValidationError as error:
        fault = error.errors()[0]
        raise FactgapError(
            f"The option `{'.'.join(map(str, fault['loc']))}` is wrong: {fault['msg']}.",
            "docs/formats.md lists the options.",
        ) from None
