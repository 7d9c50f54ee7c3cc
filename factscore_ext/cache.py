"""FActScore's store of facts, verdicts and pages. It is the user's, so that every run and workspace shares it."""

from pathlib import Path

from platformdirs import user_cache_path

from factgap_core.engines.interface import Engine
from factgap_core.engines.specs import ServerSpec
from factgap_core.engines.store import Store
from factgap_core.protocol import Endpoint


class Cache(Store):
    remedy = "Name another folder with --cache, or delete this one: it holds only work that can be done again."

    def __init__(self, folder: Path | str | None = None) -> None:
        super().__init__(folder or user_cache_path("factgap") / "factscore")
        self.open()  # a folder that cannot be used should be found before any slow work

    def tested_server(self, endpoint: Endpoint) -> Engine:
        """Its identity changes if the server has another model than this cache's. Its replies are not kept."""
        from factgap_core.engines.server.engine import ServerEngine

        return ServerEngine(ServerSpec(endpoint=endpoint, chat_template=True), self)
