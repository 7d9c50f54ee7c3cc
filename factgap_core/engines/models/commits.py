"""Which commit of a model on the Hub is meant by its name, since a branch or a tag can move.

The answer is read from the Hub's cache, where every load leaves the commit that it took. So it is that of the weights
that are loaded, with or without a network. The Hub itself is asked only once in a while.
"""

import re
import time
from collections.abc import Sequence
from pathlib import Path

from factgap_core.engines.models.model_source import cached_file, model_file
from factgap_core.model_names import ADAPTER_CONFIG, base_of_adapter_folder, split_revision
from factgap_core.storage import digest, file_digest, model_identity

_SECONDS_BETWEEN_ASKING = 600
_DECIDES_REPLIES = ("*.safetensors", "*model*.bin", "*config.json", "tokenizer*", "*.jinja")
_asked_at: dict[str, float] = {}


def weights_of(model: str) -> tuple[str, ...]:
    """What tells these weights from any others under the same name: a folder's files' dates, and the commits."""
    return (*([model_identity(model)] if Path(model).is_dir() else []), *commits_of(model))


def has_other_weights(model: str, then: Sequence[str]) -> bool:
    """Than `weights_of` gave then. A model that is not to be had, as on a machine without a network, has none."""
    return not set(weights_of(model)) <= set(then)


def weights_identity(model: str) -> str:
    return " ".join(weights_of(model)) or model


def content_identity(model: str) -> str:
    """As `weights_identity`, but a folder's files are read, so that it holds for a copy and has no path in it."""
    folder = Path(model)
    if not folder.is_dir():
        return digest(weights_identity(model))
    files = {file.name: file_digest(file) for name in _DECIDES_REPLIES for file in folder.glob(name) if file.is_file()}
    base = base_of_adapter_folder(folder)
    return digest(files, content_identity(base) if base and base != model else None)


def commits_of(model: str) -> list[str]:
    """`NAME@COMMIT` for each of the model and an adapter's base that is on the Hub, and is to be had."""
    return [f"{split_revision(name)[0]}@{snapshot.name}" for name, snapshot in snapshots_of(model).items()]


def snapshots_of(model: str) -> dict[str, Path]:
    """The cache's folder for each of them, by its name. A folder is named after its commit."""
    snapshot = None if Path(model).is_dir() else _snapshot(model)
    base = base_of_adapter_folder(snapshot or Path(model))
    return ({model: snapshot} if snapshot else {}) | (snapshots_of(base) if base and base != model else {})


def _snapshot(model: str) -> Path | None:
    files = (ADAPTER_CONFIG, "config.json")
    cached = cached_file(model, files)
    is_pinned = cached and re.fullmatch("[0-9a-f]{40}", split_revision(model)[1] or "")
    if not is_pinned and time.monotonic() > _asked_at.get(model, -float("inf")) + _SECONDS_BETWEEN_ASKING:
        _asked_at[model] = time.monotonic()
        # A download moves the cache's branch to the Hub's commit. Without a network, one of a file that is not cached
        # would be tried again and again.
        any(model_file(model, file) for file in ((cached.name, *files) if cached else files))
        cached = cached_file(model, files)
    return cached.parent if cached else None
