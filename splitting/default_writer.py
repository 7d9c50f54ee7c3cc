"""Which model writes, where the user names none."""

from factgap.splitting.settings import Asking
from factgap_core.engines.interface import Engine
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import spec_of_choice
from factgap_core.engines.store import Store
from factgap_core.progress import log
from factgap_core.protocol import Endpoint

SMALLEST_WRITER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_ENOUGH_PARAMETERS = 1e9


def is_able_to_write(asking: Asking) -> bool:
    """Whether the model is served, or is a chat model that is large enough. It loads no weights."""
    if asking.probe.server:
        return True
    from factgap_core.engines.models.loading import count_parameters, load_tokenizer

    return bool(load_tokenizer(asking.model).chat_template) and count_parameters(asking.model) >= _ENOUGH_PARAMETERS


def default_writer(asking: Asking) -> Endpoint | str:
    return (asking.probe.server or asking.model) if is_able_to_write(asking) else SMALLEST_WRITER


def open_writer(writer: Endpoint | str | None, asking: Asking, store: Store) -> Engine:
    """What it writes is checked and stored, so it may run in the fastest precision."""
    choice = writer or default_writer(asking)
    engine = open_engine(spec_of_choice(choice, "fastest" if asking.precision == "auto" else asking.precision), store)
    if choice == SMALLEST_WRITER:
        log.warning("%s writes the questions, and some will be unclear. Read them, or name a larger --writer.", choice)
    elif not writer:
        log.info("%s writes the rows. --writer names another model.", engine.name)
    return engine
