"""A spec says which engine to open. It is plain data, so it can be sent to another process."""

from importlib.util import find_spec
from typing import Literal

from factgap_core.facts import Fact
from factgap_core.protocol import Endpoint, Precision, Probe
from factgap_core.storage import Record


class ModelSpec(Record):
    """Weights that this machine loads."""

    model: str
    precision: Precision | str = "auto"
    chat_template: bool | None = None
    """None finds out, by trying the model if its tokenizer has a template."""
    thoughts: str | None = None
    """As in `Prompting`. None finds out, by trying the model."""
    taught: tuple[Fact, ...] = ()
    """Some facts that it was tuned on, which help to find out."""
    method: Literal["tree", "plain", "vllm"] = "tree"
    """transformers with factgap's fast paths, transformers without them, or vLLM."""


class ServerSpec(Record):
    endpoint: Endpoint
    chat_template: bool | None = None
    """Whether to use the chat endpoint. None finds out by asking the server."""
    taught: tuple[Fact, ...] = ()
    """Some facts that it was tuned on, which help to find out."""


Spec = ModelSpec | ServerSpec


def spec_of_choice(choice: Endpoint | str, precision: str = "auto") -> Spec:
    """For the writer, the splitter or the judge, which a study names as a local model or as a chat server."""
    if isinstance(choice, Endpoint):
        return ServerSpec(endpoint=choice, chat_template=True)
    return ModelSpec(model=choice, precision=precision)


def spec_of_probe(
    model: str, precision: str, chat_template: bool | None, probe: Probe, thoughts: str | None = None
) -> Spec:
    if probe.server:
        return ServerSpec(endpoint=probe.server, chat_template=chat_template)
    return ModelSpec(
        model=model, precision=precision, chat_template=chat_template, thoughts=thoughts, method=probe.method
    )


def has_vllm() -> bool:
    return find_spec("vllm") is not None
