"""Several files as one table: a list of them, a glob, or those of a folder."""

import glob
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from factgap_core.errors import FactgapError
from factgap_core.files.objects import Dicts
from factgap_core.files.table import Fault, Fields, Table
from factgap_core.progress import log

_NAMED = 20


def is_glob(data: str) -> bool:
    """A file that is really called `facts[1].csv` is no glob."""
    return any(char in data for char in "*?[") and not Path(data).exists()


def matching_files(data: str) -> list[Path]:
    """The files that a path or a glob stands for, in order. Of a folder, all that are not hidden."""
    if Path(data).is_dir():
        data = f"{glob.escape(data)}/**"
    elif not is_glob(data):
        return [Path(data)] if Path(data).is_file() else []
    return sorted(path for path in map(Path, glob.glob(data, recursive=True)) if path.is_file())  # noqa: PTH207


def would_match(pattern: str, path: Path) -> bool:
    """Whether a glob would take in a file that is yet to be written."""
    whole = str(Path(pattern).resolve())
    return fnmatch(str(path), whole.replace("**/", "*")) if "**" in whole else path.match(whole)


def name_those_left_out(source: str, read: Sequence[str], left_out: Sequence[str]) -> None:
    if left_out:
        log.warning(
            "%s: reading %s. Left out: %s.\nChoose others with --split, by naming each file, or with a glob.",
            *(source, _listed(read), _listed(left_out)),
        )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")


def joined(tables: Sequence[tuple[str, Table]], name: str) -> Table:
    """Each table comes with its file's name. Parquet files stay Parquet, and others are written as JSON Lines."""
    if len(tables) == 1:
        return tables[0][1]
    typed = [own for own, table in tables if table.suffix == ".parquet"]
    if not typed:
        return _Shards(tables)
    from factgap_core.files.arrow import Arrow

    if len(typed) < len(tables):
        raise FactgapError(f"{name} mixes Parquet ({typed[0]}) with other formats.", "Name files of one kind.")
    return Arrow.chain([(own, table) for own, table in tables if isinstance(table, Arrow)], name)


class _Shards(Dicts):
    def __init__(self, tables: Sequence[tuple[str, Table]]) -> None:
        self._tables = tables

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        number = 0
        for name, table in self._tables:
            for line, fields in table.rows():
                number += 1
                self._last = f"{name}, {table.unit} {line}"
                yield number, fields

    def origin(self) -> str:
        return f" ({self._last})"
