"""HTTP calls to an OpenAI-compatible server. The `openai` client retries. This bounds concurrency and explains errors.

Replies are read as plain JSON, since servers differ too much for the client's types. No message holds the key, or a
secret of the URL.
"""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

import openai

from factgap_core.errors import FactgapError
from factgap_core.protocol import Endpoint
from factgap_core.urls import scrubbed, whole_url

T = TypeVar("T")
U = TypeVar("U")

CHECK_THE_SERVER = "Check that the URL ends in /v1, the model's name and the server's log, then run the command again."


class RequestFailed(FactgapError):
    """The server is there, but did not answer this request. Another may fare better."""

    def __init__(self, endpoint: Endpoint, status: int, message: str, setting: str | None = None) -> None:
        cause = f"The server at {endpoint.url} failed on a request for {endpoint.model}: {message}"
        super().__init__(cause, CHECK_THE_SERVER)
        self.status = status
        self.message = message
        self.setting = setting
        """The setting that the server blames, if it names one apart from its message."""


def key_variable_of(endpoint: Endpoint) -> str:
    """OpenAI's key goes only to OpenAI, to this machine, and to the host that OPENAI_BASE_URL gives it to."""
    trusted = {
        "api.openai.com",
        "localhost",
        "127.0.0.1",
        "::1",
        urlsplit(os.environ.get("OPENAI_BASE_URL", "")).hostname,
    }
    is_a_strangers = endpoint.key_variable == "OPENAI_API_KEY" and urlsplit(endpoint.url).hostname not in trusted
    return "FACTGAP_API_KEY" if is_a_strangers else endpoint.key_variable


class Client:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._key_variable = key_variable_of(endpoint)
        self._key = os.environ.get(self._key_variable)
        self._last_reply = time.monotonic()

    @cached_property
    def _client(self) -> openai.OpenAI:
        endpoint, url = self.endpoint, urlsplit(whole_url(self.endpoint.url))
        return openai.OpenAI(
            base_url=url._replace(query="", fragment="").geturl(),
            default_query=dict(parse_qsl(url.query, keep_blank_values=True)),
            api_key=self._key or "none",
            max_retries=endpoint.retries,
            # A server may take the open requests one at a time, so each may wait for all the others.
            timeout=openai.Timeout(endpoint.timeout * endpoint.concurrency, connect=min(endpoint.timeout, 10)),
        )

    def post_beside_v1(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        return self.post(str(self._client.base_url).rstrip("/").removesuffix("/v1") + path, body)

    def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        return self._answer(lambda: self._client.post(path, cast_to=object, body=body))

    def get(self, path: str) -> dict[str, Any]:
        return self._answer(lambda: self._client.get(path, cast_to=object))

    def _answer(self, call: Callable[[], object]) -> dict[str, Any]:
        url = self.endpoint.url
        try:
            answer = call()
        except openai.APITimeoutError:
            raise self._silent() from None
        except openai.APIConnectionError:
            raise FactgapError(f"No server answers at {url}.", "Start it, or correct the URL.") from None
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            remedy = f"Put a valid one in {self._key_variable}."
            raise FactgapError(f"The server at {url} refused the key.", remedy) from None
        except openai.APIStatusError as error:
            said = error.body.get("message") if isinstance(error.body, dict) else error.body
            message = self._quoted(said or error.message)
            raise RequestFailed(self.endpoint, error.status_code, message, error.param) from None
        except ValueError as error:
            raise RequestFailed(self.endpoint, 200, f"its reply is not JSON ({self._quoted(error)})") from None
        finally:
            self._last_reply = time.monotonic()
        if not isinstance(answer, dict):
            raise RequestFailed(self.endpoint, 200, f"its reply is not a JSON object, but {self._quoted(answer)!r}")
        return answer

    def each(self, work: Callable[[T], U], items: Sequence[T]) -> Iterator[tuple[int, U]]:
        """Each item's index and result, as they finish, with a bounded number open at once.

        The threads are daemons, unlike those of `ThreadPoolExecutor`, so one Ctrl-C does not wait for open requests.
        """
        waiting = queue.SimpleQueue[tuple[int, T]]()
        finished = queue.SimpleQueue[tuple[int, Any, Exception | None]]()
        for entry in enumerate(items):
            waiting.put(entry)
        abandoned = threading.Event()

        def serve() -> None:
            while not abandoned.is_set():
                try:
                    index, item = waiting.get_nowait()
                except queue.Empty:
                    return
                try:
                    finished.put((index, work(item), None))
                except Exception as error:  # raised again below, in the caller's thread
                    finished.put((index, None, error))

        _ = self._client  # made here, or each thread would make its own
        self._last_reply = time.monotonic()
        for _ in range(min(self.endpoint.concurrency, len(items))):
            threading.Thread(target=serve, daemon=True).start()
        try:
            for _ in items:
                index, result, error = self._next(finished)
                if error:
                    raise error
                yield index, result
        finally:
            abandoned.set()

    def _next(self, finished: "queue.SimpleQueue[U]") -> U:
        while True:
            try:
                return finished.get(timeout=0.2)
            except queue.Empty:
                if time.monotonic() - self._last_reply > self.endpoint.timeout:
                    raise self._silent() from None

    def _silent(self) -> FactgapError:
        return FactgapError(
            f"The server at {self.endpoint.url} has answered no request for {self.endpoint.timeout:g} seconds.",
            "Look at its log. If it is only slow, raise its `timeout`, as in --set probe.server.timeout=900. "
            "Then run the command again: finished work is kept.",
        )

    def _quoted(self, said: object) -> str:
        text = str(said).replace(self._key, "[key]") if self._key else str(said)
        return " ".join(scrubbed(text).split())[:500]
