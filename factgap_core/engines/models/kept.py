"""One load of a model's weights for all the stages of a command. Importing this needs no torch.

Within `keeping_weights`, the model that was last loaded stays in memory until another is wanted. Each stage gets a
*twin* of it: layers of its own, which it may freeze or put adapters on, over the same tensors, which it must not write.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import TYPE_CHECKING

from factgap_core.engines.allocator import release_memory

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_kept: ContextVar["dict[Hashable, PreTrainedModel] | None"] = ContextVar("kept", default=None)
"""At most one."""


@contextmanager
def keeping_weights() -> Iterator[None]:
    token = _kept.set({})
    try:
        yield
    finally:
        let_go()
        _kept.reset(token)


def is_keeping() -> bool:
    return _kept.get() is not None


def twin_of(key: Hashable, load: Callable[[], "PreTrainedModel"]) -> "PreTrainedModel":
    """Call it within `keeping_weights`. `key` holds all that decides what `load` gives."""
    kept = _kept.get()
    assert kept is not None
    if key not in kept:
        let_go()
        kept[key] = load()
    model = kept[key]
    return deepcopy(model, {id(weight): type(weight)(weight.data) for weight in model.parameters()})


def let_go() -> None:
    """Before anything else needs the room."""
    if kept := _kept.get():
        kept.clear()
        release_memory()
