"""Where a model's files are: on the Hub at some revision, in a folder, or divided between an adapter and its base.

It reads only small files, and imports neither torch nor transformers. `loading.py` loads what is found here, and vLLM
and the harness's back ends are given the same places.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub  # which loads each function when it is first used

from factgap_core.errors import FactgapError
from factgap_core.model_names import ADAPTER_CONFIG, base_of_adapter_folder, split_revision

_OF_AN_ADAPTER = ["adapter_*", "*token*", "*.jinja", "vocab.*", "merges.txt", "generation_config.json"]
_OF_A_WHOLE_MODEL = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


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
        if not folder and not is_downloaded(model) and model_file(model, ADAPTER_CONFIG):
            folder = Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=_OF_AN_ADAPTER))
        base = base_of_adapter_folder(folder) if folder else None
        return cls(*split_revision(base), folder) if base else cls(name, revision)

    @property
    def whole_model(self) -> str:
        """The name of `weights`, with its revision."""
        return f"{self.weights}@{self.revision}" if self.revision else self.weights

    @property
    def tokenizer(self) -> str:
        """An adapter that was saved with a tokenizer may have a template or tokens that its base lacks."""
        has_its_own = self.adapter and (self.adapter / "tokenizer_config.json").is_file()
        return str(self.adapter) if has_its_own else self.weights

    @property
    def adapter_rank(self) -> int:
        """The highest of its layers' ranks."""
        config = read_model_json(str(self.adapter), ADAPTER_CONFIG)
        return max([config.get("r") or 0, *(config.get("rank_pattern") or {}).values()])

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


def is_downloaded(model: str) -> bool:
    """Whether the Hub's cache has this repository's whole model."""
    name, revision = split_revision(model)
    try:
        found = (huggingface_hub.try_to_load_from_cache(name, file, revision=revision) for file in _OF_A_WHOLE_MODEL)
        return any(isinstance(path, str) for path in found)
    except ValueError:  # not the name of a repository
        return False


def model_file(model: str, file: str) -> Path | None:
    """One file of a folder or a repository, or None if it cannot be had. Loading the model says why not."""
    name, revision = split_revision(model)
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    try:
        return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))
    except (OSError, ValueError):
        return None


def read_model_json(model: str, file: str) -> dict[str, Any]:
    """Empty if the model has no such file."""
    path = model_file(model, file)
    if path is None:
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise FactgapError(f"The {file} of {model} is damaged: {error}", "Copy or download it again.") from error
