"""Files that are whole or absent, and digests of their content."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_jsonable_python

from factgap_core.errors import FactgapError
from factgap_core.inert import CONTROLS
from factgap_core.model_names import base_of_adapter_folder, is_mended_on_loading


class Record(BaseModel):
    """Immutable typed data that is stored as JSON. A key that is not a field is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


R = TypeVar("R", bound=BaseModel)
_DIGESTED = json.JSONEncoder(default=to_jsonable_python, sort_keys=True)


def to_json(value: Any, indent: int | None = None) -> str:
    """Plain values, records and any nesting of the two as JSON, with every control character escaped."""
    text = json.dumps(value, default=to_jsonable_python, ensure_ascii=False, indent=indent)
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def digest(*values: Any) -> str:
    """Sixteen hex digits that depend on the values alone, on any machine. Fact ids rest on this: never change it."""
    return hashlib.sha256(_DIGESTED.encode(values).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def model_identity(model: str) -> str:
    """A model's name, and for a folder its files' dates, since its weights are too large to read.

    It knows nothing of the Hub's commits. To key a result, use `commits.py`, which adds them.
    """
    if not Path(model).is_dir():
        return model
    files = sorted(file for file in Path(model).iterdir() if file.is_file())
    own = f"{Path(model).name} {digest([(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files])}"
    own += " mended" if is_mended_on_loading(Path(model)) else ""
    base = base_of_adapter_folder(Path(model))
    return f"{own} on {model_identity(base)}" if base else own


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """The dotted keys at which two nests of dicts differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [k for name in old | new for k in differences(old.get(name), new.get(name), f"{key}.{name}")]
    return [] if old == new else [key.removeprefix(".")]


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def duplicate(source: Path, target: Path) -> None:
    """Copy a file or a folder. Weights are linked where they can be: they are large, and nothing writes into them."""
    if source.is_dir():
        shutil.copytree(source, target, copy_function=lambda old, new: duplicate(Path(old), Path(new)))
        return
    if source.suffix == ".safetensors":
        with suppress(OSError):  # another disk, or a file system without hard links
            os.link(source, target)
            return
    shutil.copyfile(source, target)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to make a file or folder at. It takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    remove(scratch)
    try:
        yield scratch
        if scratch.is_dir() and path.exists():  # a rename cannot replace a full folder
            old = scratch.with_suffix(".old.partial")
            path.replace(old)
            scratch.replace(path)
            remove(old)
        else:
            scratch.replace(path)
    finally:
        remove(scratch)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value, indent=2) + "\n")


def write_jsonl(path: Path, rows: Iterable[Any]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(to_json(row) + "\n" for row in rows)


def read_json(path: Path, kind: type[R]) -> R:
    return _parse(path.read_bytes(), kind, str(path))


def read_jsonl(path: Path, kind: type[R]) -> list[R]:
    with path.open("rb") as file:
        return [_parse(line, kind, f"{path}, line {number}") for number, line in enumerate(file, 1) if line.strip()]


def _parse(data: bytes, kind: type[R], where: str) -> R:
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise FactgapError(
            f"{where} cannot be read: {field}{': ' if field else ''}{first['msg']}.",
            "Correct it, or delete the file and run the command that made it again.",
        ) from error
