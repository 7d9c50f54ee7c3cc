"""A spec says which engine to open. It is plain data, so it can be sent to another process."""

from importlib.util import find_spec
from typing import Literal

from factgap_core.engines.interface import Engine
from factgap_core.engines.store import Store, StoredEngine
from factgap_core.engines.workers import cluster_for, warn_if_workers_are_idle
from factgap_core.protocol import Endpoint, Precision, Probe
from factgap_core.storage import Record


class ModelSpec(Record):
    """Weights that this machine loads."""

    model: str
    precision: Precision | str = "auto"
    chat_template: bool | None = None
    """None uses the tokenizer's template if it has one."""
    method: Literal["tree", "plain", "vllm"] = "tree"
    """transformers with factgap's fast paths, transformers without them, or vLLM."""


class ServerSpec(Record):
    endpoint: Endpoint
    chat_template: bool | None = None
    """Whether to use the chat endpoint. None finds out by asking the server."""


Spec = ModelSpec | ServerSpec


def spec_of_choice(choice: Endpoint | str, precision: str = "auto") -> Spec:
    """For the writer, the splitter or the judge, which a study names as a local model or as a chat server."""
    if isinstance(choice, Endpoint):
        return ServerSpec(endpoint=choice, chat_template=True)
    return ModelSpec(model=choice, precision=precision)


def spec_of_probe(model: str, precision: str, chat_template: bool | None, probe: Probe) -> Spec:
    if probe.server:
        return ServerSpec(endpoint=probe.server, chat_template=chat_template)
    return ModelSpec(model=model, precision=precision, chat_template=chat_template, method=probe.method)


def open_engine(spec: Spec, store: Store | None = None) -> Engine:
    """With a `store`, a request that has been answered before is not asked again."""
    engine: Engine
    if isinstance(spec, ServerSpec):
        from factgap_core.engines.server import ServerEngine

        warn_if_workers_are_idle(spec.endpoint.model)
        engine = ServerEngine(spec, store)
    elif cluster := cluster_for(spec.model, spec.precision):
        from factgap_core.engines.worker_engine import WorkerEngine

        engine = WorkerEngine(spec, cluster)
    else:
        engine = engine_in_this_process(spec)
    return StoredEngine(engine, store) if store else engine


def engine_in_this_process(spec: ModelSpec) -> Engine:
    if spec.method == "vllm":
        from factgap_core.engines.vllm_engine import VllmEngine

        return VllmEngine(spec)
    from factgap_core.engines.local import LocalEngine

    return LocalEngine(spec)


def has_vllm() -> bool:
    return find_spec("vllm") is not None
