"""What the name of a model says, as far as it can be told without the network.

A model is one string everywhere: a folder, a repository on the Hub, or `NAME@REVISION`. A folder may hold a LoRA
adapter, which names its base model. Whether a model's own code may run is no part of its name, since names are written
in study files that people share. It is an environment variable, which the processes that a command starts inherit.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from factgap_core.errors import FactgapError

ADAPTER_CONFIG = "adapter_config.json"
TRUST_VARIABLE = "FACTGAP_TRUST_REMOTE_CODE"


def split_revision(model: str) -> tuple[str, str | None]:
    """The repository or folder, and the revision if one is named. A folder may have an `@` in its own name."""
    name, _, revision = model.partition("@")
    if not name or not revision or Path(model).is_dir():
        return model, None
    return name, revision


def with_revision(model: str, revision: str | None) -> str:
    """The one string for a model and a `--revision`."""
    if not revision:
        return model
    name, named = split_revision(model)
    if named not in (None, revision):
        raise FactgapError(f"{model} names a revision, and --revision names another, {revision}.", "Give only one.")
    if Path(name).is_dir():
        raise FactgapError(f"{name} is a folder, which has no revisions.", "Leave out the revision.")
    return f"{name}@{revision}"


def at_revision(model: str, revision: object) -> str:
    """The same for lm-eval's `--model_args`, where a revision may be read as a number, and is ignored for a folder."""
    if revision is None or Path(model).is_dir() or split_revision(model)[1]:
        return model
    return f"{model}@{revision}"


def base_of_adapter_folder(folder: Path) -> str | None:
    """The model that the adapter in a folder was trained on. None if the folder holds a whole model, or no adapter."""
    file = folder / ADAPTER_CONFIG
    if not _holds_only_an_adapter(folder):
        return None
    try:
        config = json.loads(file.read_bytes())
        base = config["base_model_name_or_path"]
    except (ValueError, KeyError, TypeError):
        base = None
    if not base or not isinstance(base, str):
        raise FactgapError(
            f"{file} does not say which model the adapter was trained on.",
            "Set its `base_model_name_or_path` to that model's name or folder.",
        )
    if _holds_only_an_adapter(Path(base)):
        raise FactgapError(
            f"The base model of {folder} is itself an adapter, {base}.",
            "Merge that one with `factgap export`, and set `base_model_name_or_path` to the result.",
        )
    return f"{base}@{config['revision']}" if config.get("revision") and not Path(base).is_dir() else base


def _holds_only_an_adapter(folder: Path) -> bool:
    """A config.json says nothing: some trainers save the base model's beside the adapter."""
    if not (folder / ADAPTER_CONFIG).is_file():
        return False
    return not any(folder.glob("model*.safetensors")) and not any(folder.glob("pytorch_model*.bin"))


def remote_code_is_trusted() -> bool:
    return os.environ.get(TRUST_VARIABLE, "").lower() in ("1", "true", "yes")


@contextmanager
def trusting_remote_code(trust: bool) -> Iterator[None]:
    """With `trust`, let models run their own code within the block. Otherwise the environment decides, as before."""
    if not trust or remote_code_is_trusted():
        yield
        return
    before = os.environ.get(TRUST_VARIABLE)
    os.environ[TRUST_VARIABLE] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[TRUST_VARIABLE]
        else:
            os.environ[TRUST_VARIABLE] = before
