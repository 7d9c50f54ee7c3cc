"""`added.jsonl`, which is the user's to prune: a row whose line they delete stays out for good."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from factgap_core import added
from factgap_core.added import Added, key_of
from factgap_core.errors import FactgapError
from factgap_core.files.textfile import TextFile
from factgap_core.storage import Record, read_json
from factgap_core.workspace import Workspace

FILE = "struck.json"


class _Memory(Record):
    """The keys of rows. Deleting the file brings them all back."""

    struck: tuple[str, ...] = ()
    offered: tuple[str, ...] = ()
    """Those that `added.jsonl` was last written with."""


def struck_out(root: Path) -> set[str]:
    """To delete the whole of `added.jsonl` strikes nothing."""
    memory = read_json(root / FILE, _Memory) if (root / FILE).exists() else _Memory()
    is_there = memory.offered and (root / added.FILE).exists()
    return set(memory.struck) | (set(memory.offered) - _keys_in(root / added.FILE) if is_there else set())


def write_added(workspace: Workspace, rows: Sequence[Added], struck: Collection[str]) -> None:
    """A kill between the writes neither strikes a row nor brings one back."""
    owned, root, memory = workspace.owned, workspace.root, _Memory(struck=tuple(sorted(struck)))
    owned.write_json(root / FILE, memory)
    owned.claim(root / added.FILE)
    owned.write_jsonl(root / added.FILE, rows)
    owned.write_json(root / FILE, memory.model_copy(update={"offered": tuple(sorted({row.key for row in rows}))}))


def _keys_in(path: Path) -> set[str]:
    keys = set()
    for number, line in enumerate(TextFile(path, str(path), has_option=False).lines(), 1):
        try:
            keys |= {key_of(json.loads(line)["question"])} if line.strip() else set()
        except (ValueError, KeyError, TypeError):
            raise FactgapError(
                f"{path}, line {number} is no longer a row.", "To strike a row out, delete the whole of its line."
            ) from None
    return keys
