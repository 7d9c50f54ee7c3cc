"""A published model's replies to the prompts that come with factgap, kept between runs in the user's cache folder.

They depend on no file of the user's, and nothing of the user's is kept there. A model in a folder may be a private
fine-tune, which can say what it was trained on in reply to anything, so its replies are not kept either.
"""

import os
from collections.abc import Collection, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from factgap_core.engines.interface import Continuation, Engine, Request, ScoredToken
from factgap_core.engines.opening import StoredEngine
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.prompts import Prompt

OFF_SWITCH = "FACTGAP_NO_REPLY_CACHE"


def shipped_store(engine: Engine) -> Store | None:
    """None if this model's replies are not to be kept. A release has its own, since it may lay out prompts anew."""
    if os.environ.get(OFF_SWITCH, "0") not in ("", "0") or not engine.knows_tokens or Path(engine.name).exists():
        return None
    store = Store(user_cache_path("factgap") / "replies" / version("factgap"))
    try:
        store.put(["can be written"], None, True)
    except FactgapError as error:  # a read-only home folder is no reason to stop
        log.warning("%s Set %s=1 to do without it, and without this warning.", error.cause, OFF_SWITCH)
        return None
    return store


def remembering(engine: Engine, prompts: Iterable[Prompt]) -> Engine:
    """The same engine, whose replies to just these prompts last between runs. No prompt may hold a user's text."""
    store = shipped_store(engine)
    if store is None:
        return engine
    if isinstance(engine, StoredEngine):  # whose store stays whole without the cache
        return StoredEngine(_Remembering(engine.engine, store, set(prompts)), engine.store)
    return _Remembering(engine, store, set(prompts))


class _Remembering(StoredEngine):
    def __init__(self, engine: Engine, store: Store, prompts: Collection[Prompt]) -> None:
        super().__init__(engine, store)
        self._prompts = prompts

    def keeps(self, request: Request) -> bool:
        return isinstance(request.prompt, Prompt) and request.prompt in self._prompts

    def likelihoods(self, continuations: Sequence[Continuation]) -> list[list[ScoredToken] | None]:
        return self.engine.likelihoods(continuations)

    def identity_in(self, store: Store) -> str:
        return self.engine.identity_in(store)
