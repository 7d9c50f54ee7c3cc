"""`added.jsonl`, which is the user's to prune: a row whose line they delete stays out for good."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from factgap_core import added
from factgap_core.added import Added, key_of
from factgap_core.errors import FactgapError
from factgap_core.files.textfile import TextFile
from factgap_core.storage import Record, read_json
from factgap_core.storage.ownership import Owned

FILE = "struck.json"


class _Memory(Record):
    """The keys of rows. Deleting the file brings them all back."""

    struck: tuple[str, ...] = ()
    offered: tuple[str, ...] = ()
    """Those that `added.jsonl` was last written with, once for each line. To delete any line of a row strikes it."""


def struck_out(root: Path) -> set[str]:
    """From the list of `teach` or from that of `train`. To delete a whole list strikes nothing."""
    struck: set[str] = set()
    for folder in (root, root / added.TRAINING_FOLDER):
        memory = read_json(folder / FILE, _Memory) if (folder / FILE).exists() else _Memory()
        struck.update(memory.struck)
        if memory.offered and (folder / added.FILE).exists():
            struck.update(Counter(memory.offered) - _keys_in(folder / added.FILE))
    return struck


def write_added(owned: Owned, folder: Path, rows: Sequence[Added], struck: Collection[str]) -> None:
    """A kill between the writes neither strikes a row nor brings one back."""
    memory = _Memory(struck=tuple(sorted(struck)))
    owned.write_json(folder / FILE, memory)
    owned.claim(folder / added.FILE)
    owned.write_jsonl(folder / added.FILE, rows)
    owned.write_json(folder / FILE, memory.model_copy(update={"offered": tuple(sorted(row.key for row in rows))}))


def _keys_in(path: Path) -> Counter[str]:
    keys = Counter[str]()
    for number, line in enumerate(TextFile(path, str(path), has_option=False).lines(), 1):
        try:
            keys.update([key_of(json.loads(line)["question"])] if line.strip() else [])
        except (ValueError, KeyError, TypeError):
            raise FactgapError(
                f"{path}, line {number} is no longer a row.", "To strike a row out, delete the whole of its line."
            ) from None
    return keys
