"""Turns factgap's name for a model into the arguments that the harness's `hf` back end needs to load it.

The harness knows neither `NAME@REVISION` nor an adapter as `pretrained`. Its own `peft=` would ask for the adapter's
revision of the base model too, and would only warn of weights that fit no layer, so an adapter is loaded here.
"""

from importlib.util import find_spec
from typing import Any

import torch

from factgap_core.engines.loading import find_model, load_config, load_model, load_spread, load_tokenizer
from factgap_core.engines.model_source import model_file
from factgap_core.model_names import at_revision, remote_code_is_trusted, trusting_remote_code


def for_hf_back_end(arguments: dict[str, Any]) -> dict[str, Any]:
    """The same arguments, for a model that the back end can load by itself."""
    if not isinstance(arguments["pretrained"], str):
        return arguments
    name = at_revision(arguments["pretrained"], arguments.get("revision"))
    with trusting_remote_code(arguments.get("trust_remote_code") is True):
        source, given = find_model(name), dict(arguments)
        if remote_code_is_trusted():
            given["trust_remote_code"] = True
        # The back end would take mistral-common's tokenizer, which has no chat template.
        if source.adapter or (find_spec("mistral_common") and model_file(name, "tekken.json")):
            given["tokenizer"] = given.get("tokenizer") or load_tokenizer(name)
        if source.adapter is None:
            return given | {"pretrained": source.weights} | ({"revision": source.revision} if source.revision else {})
        dtype = given.get("dtype") or "auto"
        precision = str(load_config(name).dtype or "float32" if dtype == "auto" else dtype).removeprefix("torch.")
        if given.pop("parallelize", False):
            return given | {"pretrained": load_spread(name, precision)}
        return given | {"pretrained": load_model(name, precision, torch.device(given["device"]))}
