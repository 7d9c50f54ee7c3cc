"""A folder that holds a whole model and an adapter: is the adapter in those weights already?

torchtune saves both, and the weights are merged. Others put an adapter beside the weights that it is to go on. No file
says which, so a few of the weights are read.
"""

import json
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from factgap_core.errors import FactgapError

_LAYERS = 8
_LORA_A = ".lora_A.weight"


def is_merged(folder: Path, config: dict[str, Any], base: Path | None) -> bool:
    """`config` is the adapter's, and `base` the folder of the model that it names, if that is on this machine."""
    from peft import load_peft_weights  # slow to import

    lora = {key.removeprefix("base_model.model."): w for key, w in load_peft_weights(str(folder), device="cpu").items()}
    layers = sorted(key.removesuffix(_LORA_A) for key in lora if key.endswith(_LORA_A))
    layers = layers[:: max(len(layers) // _LAYERS, 1)]
    is_own_base = base is not None and base.samefile(folder)
    ours, theirs = _weights(folder, layers), _weights(base, layers) if base and not is_own_base else {}
    theirs = {layer: theirs[layer] for layer in ours if layer in theirs and theirs[layer].shape == ours[layer].shape}
    if theirs and all(torch.equal(ours[layer], theirs[layer].to(ours[layer].dtype)) for layer in theirs):
        return False

    # The weights, less the base's, are regressed on the adapter's change. The slope is 1 if they hold it, or else 0.
    along = length = noise = 0.0
    for layer, weight in ours.items():
        down, up = lora[layer + _LORA_A].float(), lora[f"{layer}.lora_B.weight"].float()
        scale = config.get("lora_alpha", 8) / (math.sqrt(len(down)) if config.get("use_rslora") else len(down))
        change = scale * (up @ down).T if config.get("fan_in_fan_out") else scale * up @ down
        if change.shape == weight.shape:
            rest = weight.float() - theirs[layer].float() if layer in theirs else weight.float()
            along += float((rest * change).sum())
            length += float(change.square().sum())
            noise += float(change.square().sum() * rest.var())
    if math.sqrt(noise) < 0.1 * length and abs(along / length - 1) < 0.25:
        return True
    if is_own_base:
        return False
    raise FactgapError(
        f"{folder} holds both a whole model and an adapter, and it is unclear whether the adapter is merged in it.",
        "Move its adapter_* files to a folder of their own. Then name this folder for the whole model, or that one for "
        "the adapter.",
    )


def _weights(folder: Path, layers: Collection[str]) -> dict[str, Tensor]:
    """Of those layers that the folder has. Neither kind of file is read whole."""
    found: dict[str, Tensor] = {}
    index = folder / "model.safetensors.index.json"
    shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index.is_file() else {"model.safetensors"}
    for file in filter(Path.is_file, (folder / shard for shard in shards)):
        with safe_open(file, "pt") as tensors:
            keys = set(tensors.keys())
            found |= {layer: tensors.get_tensor(f"{layer}.weight") for layer in layers if f"{layer}.weight" in keys}
    for file in [] if found else folder.glob("pytorch_model*.bin"):
        pickled = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
        found |= {layer: pickled[f"{layer}.weight"] for layer in layers if f"{layer}.weight" in pickled}
    return found
