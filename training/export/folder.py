"""A folder of safetensors that loads without remote code, and that converters read as transformers does."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import CONFIG_MAPPING, AutoTokenizer, PreTrainedModel

from factgap.training.checkpoints import save_model
from factgap.training.export.prompt import TRIALS, ServedPrompt
from factgap.training.private import clean_configs
from factgap_core.engines.models.loading import load_config, load_model, load_plain_weights
from factgap_core.engines.models.model_source import ModelSource, adapter_base, model_file, read_model_json
from factgap_core.errors import FactgapError
from factgap_core.storage import write_json, write_text

_SENTENCEPIECE = "tokenizer.model"


def check_needs_no_code(model: str) -> None:
    model = adapter_base(model) or model
    config = read_model_json(model, "config.json")
    if config.get("auto_map") and config.get("model_type") not in CONFIG_MAPPING:
        raise FactgapError(
            f"{model} cannot be loaded without its custom code, which leaderboards do not run.",
            "Share the checkpoint's folder as it is.",
        )


def check_empty(out: Path, own: Path | None = None) -> None:
    if out.is_dir():
        others = sorted(path.name for path in out.iterdir() if path != own)
        if others:
            raise FactgapError(
                f"{out} is not an empty folder: it has {others[0]}.", "Name a new or empty one as --out."
            )
    elif out.exists():
        raise FactgapError(f"{out} is a file, and not an empty folder.", "Name a new or empty one as --out.")


@contextmanager
def filling(out: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files become those of `out` if the block succeeds. Nothing is ever replaced.

    An `out` that exists is kept, since it may be the working directory or a mount point. The scratch folder's parent
    is deleted in any case, and so is the place for other large files.
    """
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".partial", f".{out.name}.", dir=out if out.is_dir() else out.parent) as holder:
        scratch, ordinary = Path(holder, "export"), Path(holder, "ordinary")
        scratch.mkdir()
        ordinary.touch()
        yield scratch
        for file in filter(Path.is_file, scratch.iterdir()):
            shutil.copymode(ordinary, file)  # safetensors ignores the umask, and lets only the owner read
        check_empty(out, own=Path(holder))  # a large model takes minutes to write
        if out.is_dir():
            for path in list(scratch.iterdir()):
                path.rename(out / path.name)
        else:
            scratch.rename(out)


def write_model(source: str, prompt: ServedPrompt, folder: Path, unpacked: bool = False) -> None:
    """In its own precision. A quantised model stays so, unless it is to be `unpacked` or gets an adapter added."""
    _save(_as_stored(source, unpacked), prompt, folder)
    clean_configs(folder)
    _add_older_keys(folder)
    _complete_tokenizer(source, prompt, folder)
    _as_stored(str(folder), unpacked=False)  # which refuses it unless it loads whole
    text, written = TRIALS[0][0]["content"], AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if written.encode(text) != prompt.tokenizer.encode(text):
        raise FactgapError(
            f"Once it is saved and loaded again, the tokenizer of {source} gives other tokens.",
            "Share the checkpoint's folder as it is, or try another release of transformers.",
        )


def _as_stored(name: str, unpacked: bool) -> PreTrainedModel:
    config = load_config(name)
    dtype = config.dtype or torch.float32
    if getattr(config, "quantization_config", None) and not (unpacked or adapter_base(name)):
        return load_model(name, str(dtype).removeprefix("torch."))
    return load_plain_weights(name, dtype)


def _save(model: PreTrainedModel, prompt: ServedPrompt, folder: Path) -> None:
    ends = model.generation_config.eos_token_id
    save_model(model, prompt.tokens, folder, [ends] if isinstance(ends, int) else ends or ())


def _add_older_keys(folder: Path) -> None:
    """Ollama and transformers 4 do not read `rope_parameters`. Without a word, they take defaults in its place."""
    config = json.loads((folder / "config.json").read_bytes())
    language_model = config.get("text_config") or config
    language_model |= _older_rope_keys(language_model)
    write_json(folder / "config.json", config)


def _older_rope_keys(config: dict[str, Any]) -> dict[str, Any]:
    rope, keys = config.get("rope_parameters") or {}, {}
    if config.get("model_type") in ("gemma3_text", "gemma3n_text"):
        rope, keys = rope["full_attention"], {"rope_local_base_freq": rope["sliding_attention"]["rope_theta"]}
    if "rope_theta" not in rope:  # other families with a RoPE for each kind of layer were published in the new form
        return {}
    keys["rope_theta"] = rope["rope_theta"]
    if (kind := rope.get("rope_type", "default")) != "default":
        keys["rope_scaling"] = rope | {"type": kind}
    return keys


def _complete_tokenizer(source: str, prompt: ServedPrompt, folder: Path) -> None:
    """With the served template, and with what converters read but transformers 5 no longer writes."""
    tokenizer, file = prompt.tokenizer, folder / "tokenizer_config.json"
    config = json.loads(file.read_bytes()) | {"add_bos_token": bool(prompt.added_bos)}
    if prompt.is_known or tokenizer.chat_template:
        write_text(folder / "chat_template.jinja", prompt.template)
        config["chat_template"] = prompt.template
    if pieces := model_file(source, _SENTENCEPIECE) or model_file(ModelSource.of(source).whole_model, _SENTENCEPIECE):
        shutil.copyfile(pieces, folder / _SENTENCEPIECE)
        write_json(folder / "added_tokens.json", tokenizer.get_added_vocab())
        added = tokenizer.added_tokens_decoder
        config["added_tokens_decoder"] = {number: token.__getstate__() for number, token in added.items()}
    write_json(file, config)
