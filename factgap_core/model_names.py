"""What the name of a model says, as far as it can be told without the network.

A model is one string everywhere: a folder, a repository on the Hub, or `NAME@REVISION`. A folder may hold a LoRA
adapter, which names its base model. Whether a model's own code may run is no part of its name, since names are written
in study files that people share. It is an environment variable, which the processes that a command starts inherit.
"""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from factgap_core.errors import FactgapError

ADAPTER_CONFIG = "adapter_config.json"
WHOLE_MODEL_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
WRAPPERS = r"^module\.|_orig_mod\.|_fsdp_wrapped_module\.|_checkpoint_wrapped_module\."
"""What data parallel, torch.compile, FSDP and activation checkpointing add to the names of weights."""
TRUST_VARIABLE = "FACTGAP_TRUST_REMOTE_CODE"


class NamesNoBase(FactgapError):
    """An adapter does not say which model it was trained on."""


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


def adapter_settings(folder: Path) -> dict[str, Any] | None:
    """What peft wrote of the adapter in a folder. None if the folder has no adapter."""
    file = folder / ADAPTER_CONFIG
    if not file.is_file():
        return None
    try:
        settings = dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise FactgapError(f"{file} is damaged: {error}", "Copy or download it again.") from error
    if "lora_parameters" in settings or "fine_tune_type" in settings:
        fuse = ["mlx_lm.fuse", "--model", str(settings.get("model") or "BASE"), "--adapter-path", str(folder)]
        raise FactgapError(
            f"{folder} is an adapter in MLX's own layout.",
            f"Merge it, and name the result: {shlex.join([*fuse, '--dequantize', '--save-path', 'fused'])}",
        )
    return settings


def recorded_base(folder: Path) -> str | None:
    """The model that the adapter in a folder says it was trained on, with its revision."""
    settings = adapter_settings(folder) or {}
    base = settings.get("base_model_name_or_path")
    if not base or not isinstance(base, str):
        return None
    return f"{base}@{settings['revision']}" if settings.get("revision") and not Path(base).is_dir() else base


def base_of_adapter_folder(folder: Path) -> str | None:
    """The model whose weights the folder needs. None if it has a whole model's, or no adapter."""
    if adapter_settings(folder) is None or has_whole_model(folder):
        return None
    base = recorded_base(folder)
    if base is None:
        raise NamesNoBase(
            f"{folder / ADAPTER_CONFIG} does not say which model the adapter was trained on.",
            "Give `factgap check` that model as --base, or set `base_model_name_or_path` to its name or folder.",
        )
    if adapter_settings(Path(base)) is not None and not has_whole_model(Path(base)):
        raise base_is_an_adapter(folder, base)
    return base


def base_is_an_adapter(folder: Path, base: str) -> FactgapError:
    return FactgapError(
        f"The base model of {folder} is itself an adapter, {base}.",
        "Merge that one with `factgap export`, and set `base_model_name_or_path` to the result.",
    )


def has_whole_model(folder: Path) -> bool:
    """A config.json says nothing: some trainers save the base model's beside the adapter."""
    return any((folder / file).is_file() for file in WHOLE_MODEL_FILES)


def is_mended_on_loading(folder: Path) -> bool:
    """Whether the files, read as they stand, could give another model than was trained.

    It is part of a model's identity, so that no reply from such a reading is ever used.
    """
    settings = adapter_settings(folder)
    if settings is None:
        return any(re.search(WRAPPERS, key) for key in _some_keys(folder))
    tokenizer = folder / "tokenizer_config.json"
    has_an_older_tokenizer = tokenizer.is_file() and b'"backend"' not in tokenizer.read_bytes()  # of transformers 4
    adapts_an_embedding = re.search("embed|lm_head|wte", str(settings.get("target_modules")))
    return bool(has_whole_model(folder) or has_an_older_tokenizer or adapts_an_embedding)


def _some_keys(folder: Path) -> list[str]:
    for file in sorted(folder.glob("model*.safetensors"))[:1]:
        with suppress(SafetensorError), safe_open(file, "np") as weights:  # loading it says what is wrong
            return list(weights.keys())
    return []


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
