"""Where a model's files are: on the Hub at some revision, in a folder, or divided between an adapter and its base.

Only a folder with both an adapter and a whole model has it read weights, or import torch. `loading.py` loads what is
found here, and vLLM and the harness's back ends are given the same places.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub  # which loads each function when it is first used
from filelock import FileLock
from platformdirs import user_cache_path

from factgap_core.errors import FactgapError
from factgap_core.model_names import (
    ADAPTER_CONFIG,
    WHOLE_MODEL_FILES,
    adapter_settings,
    base_is_an_adapter,
    base_of_adapter_folder,
    has_whole_model,
    recorded_base,
    split_revision,
)
from factgap_core.storage import digest, replacing

_OF_AN_ADAPTER = ["adapter_*", "*token*", "*.jinja", "vocab.*", "merges.txt", "generation_config.json"]
_OF_A_WHOLE_MODEL = ["*.json", "*.py", "model*.safetensors", "pytorch_model*.bin"]


@dataclass(frozen=True)
class ModelSource:
    weights: str
    """The folder or repository of the whole model. For an adapter, that is its base."""
    revision: str | None = None
    """Of `weights`."""
    adapter: Path | None = None
    """Always a folder: one on the Hub is downloaded, so that its revision is not mistaken for its base's."""

    @classmethod
    def of(cls, model: str) -> "ModelSource":
        name, revision = split_revision(model)
        folder = Path(name) if Path(name).is_dir() else None
        if folder and revision:
            raise FactgapError(f"{name} is a folder, which has no revisions.", f"Leave out @{revision}.")
        if not folder and _has_an_adapter(model):
            folder = _downloaded_adapter(model)
        settings = adapter_settings(folder) if folder else None
        if folder is None or settings is None:
            return cls(name, revision)
        if base := base_of_adapter_folder(folder):
            if base == model or (beneath := cls.of(base)).adapter:
                raise base_is_an_adapter(folder, base)
            return cls(beneath.weights, beneath.revision, folder)

        from factgap_core.engines.models.merged import is_merged

        # Given this folder itself, transformers would add the adapter whether or not the weights hold it already.
        whole = _stand_in(folder, [file for file in folder.iterdir() if not file.name.startswith("adapter_")])
        return cls(whole, None, None if is_merged(folder, settings, _folder_at_hand(recorded_base(folder))) else folder)

    @property
    def whole_model(self) -> str:
        """The name of `weights`, with its revision."""
        return f"{self.weights}@{self.revision}" if self.revision else self.weights

    @property
    def tokenizer(self) -> str:
        """An adapter that was saved with a tokenizer may have a template or tokens that its base lacks."""
        has_its_own = self.adapter and (self.adapter / "tokenizer_config.json").is_file()
        return str(self.adapter) if has_its_own else self.weights

    def stop_tokens(self) -> frozenset[int]:
        """The tokens at which transformers and vLLM end this model's replies."""
        settings = read_model_json(str(self.adapter), "generation_config.json") if self.adapter else {}
        settings = settings or read_model_json(self.whole_model, "generation_config.json")
        settings = settings or read_model_json(self.whole_model, "config.json")
        listed = settings.get("eos_token_id")
        return frozenset(one for one in (listed if isinstance(listed, list) else [listed]) if isinstance(one, int))


def adapter_base(model: str) -> str | None:
    """The model that an adapter was trained on, with its revision if it names one. None for a whole model."""
    source = ModelSource.of(model)
    return source.whole_model if source.adapter else None


def on_base(adapter: str, base: str) -> str:
    """A name for the adapter on `base`, in place of the model that it names. Its own files stay as they are."""
    name = split_revision(adapter)[0]
    folder = Path(name) if Path(name).is_dir() else _downloaded_adapter(adapter)
    named = dict(zip(("base_model_name_or_path", "revision"), split_revision(base), strict=True))
    files = [file for file in folder.iterdir() if file.name not in (ADAPTER_CONFIG, *WHOLE_MODEL_FILES)]
    return _stand_in(folder, files, (adapter_settings(folder) or {}) | named)


def _downloaded_adapter(model: str) -> Path:
    """One that names its own repository as its base was pushed beside that model's weights, and comes with them."""
    name, revision = split_revision(model)
    download = partial(huggingface_hub.snapshot_download, name, revision=revision)
    folder = Path(download(allow_patterns=_OF_AN_ADAPTER))
    if recorded_base(folder) == model and not has_whole_model(folder):
        return Path(download(allow_patterns=[*_OF_AN_ADAPTER, *_OF_A_WHOLE_MODEL]))
    return folder


def _stand_in(folder: Path, files: Iterable[Path], adapter: dict[str, Any] | None = None) -> str:
    """A folder in the user's cache with links to `files`, and with these settings for an adapter."""
    targets = sorted(file.absolute() for file in files)
    place = user_cache_path("factgap") / "models" / digest(list(map(str, targets)), adapter) / folder.resolve().name
    place.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(place.parent.with_suffix(".lock")):  # a launch's processes all come here at once
        if not place.is_dir():
            with replacing(place) as scratch:
                scratch.mkdir()
                for target in targets:
                    (scratch / target.name).symlink_to(target)
                if adapter:
                    (scratch / ADAPTER_CONFIG).write_text(json.dumps(adapter), encoding="utf-8")
    return str(place)


def _has_an_adapter(repository: str) -> bool:
    """The Hub is not asked about a model that has been loaded before, which would have cached its adapter too."""
    if is_downloaded(repository):
        return cached_file(repository, [ADAPTER_CONFIG]) is not None
    return model_file(repository, ADAPTER_CONFIG) is not None


def is_downloaded(model: str) -> bool:
    """Whether the Hub's cache has this repository's whole model."""
    return cached_file(model, WHOLE_MODEL_FILES) is not None


def is_at_hand(model: str) -> bool:
    """Whether its weights, or an adapter folder's base's, are in a folder or in the Hub's cache."""
    whole_model = base_of_adapter_folder(Path(model)) or model
    return has_whole_model(Path(whole_model)) or is_downloaded(whole_model)


def _folder_at_hand(model: str | None) -> Path | None:
    if model is None or Path(model).is_dir():
        return Path(model) if model else None
    weights = cached_file(model, WHOLE_MODEL_FILES)
    return weights.parent if weights else None


def cached_file(model: str, files: Iterable[str]) -> Path | None:
    """The first of a repository's files that the Hub's cache has."""
    name, revision = split_revision(model)
    try:
        found = (huggingface_hub.try_to_load_from_cache(name, file, revision=revision) for file in files)
        return next((Path(path) for path in found if isinstance(path, str)), None)
    except ValueError:  # not the name of a repository
        return None


def model_file(model: str, file: str) -> Path | None:
    """One file of a folder or a repository, or None if it cannot be had. Loading the model says why not."""
    name, revision = split_revision(model)
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    try:
        return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))
    except (OSError, ValueError):
        return None
    except huggingface_hub.errors.HTTPError:  # a proxy refuses, and the library then leaves its cache untried
        return cached_file(model, [file])


def read_model_json(model: str, file: str) -> dict[str, Any]:
    """Empty if the model has no such file."""
    path = model_file(model, file)
    if path is None:
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise FactgapError(f"The {file} of {model} is damaged: {error}", "Copy or download it again.") from error
