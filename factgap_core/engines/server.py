"""Any OpenAI-compatible server. The `openai` client retries; this bounds concurrency and explains failures.

A failure is always raised, never returned as an empty answer, and no message holds the key.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import openai

from factgap_core.errors import FactgapError
from factgap_core.prompts import Message, without_reasoning
from factgap_core.protocol import Endpoint

T = TypeVar("T")
U = TypeVar("U")


class Server:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._key = os.environ.get(endpoint.key_variable)
        self.client = openai.OpenAI(base_url=endpoint.url, api_key=self._key or "none", max_retries=endpoint.retries)
        self._takes_temperature = True

    def map(self, ask: Callable[[T], U], requests: Iterable[T]) -> Iterator[U]:
        """`ask` for each request, a bounded number at once, in order. The first failure cancels the rest."""
        with ThreadPoolExecutor(self.endpoint.concurrency) as pool:
            yield from pool.map(ask, requests)

    def reply(self, messages: list[Message], max_tokens: int) -> str:
        """One chat reply without its reasoning, at temperature 0 where the model allows that. It may be empty."""
        request: dict = {"model": self.endpoint.model, "messages": messages}
        with self.explaining():
            if self._takes_temperature:
                try:
                    response = self.client.chat.completions.create(
                        **request, temperature=0, max_completion_tokens=max_tokens
                    )
                except openai.BadRequestError as error:
                    if "temperature" not in error.message:
                        raise
                    self._takes_temperature = False
                    return self.reply(messages, max_tokens)
            else:  # a reasoning model, whose hidden reasoning would use up a limit meant for the reply
                response = self.client.chat.completions.create(**request)
        content = response.choices[0].message.content if response.choices else None
        return without_reasoning(content or "").strip()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Around a call of `client`: turn its errors into a cause and a remedy."""
        url = self.endpoint.url
        try:
            yield
        except openai.APIConnectionError:
            raise FactgapError(f"No server answers at {url}.", "Start it, or correct the URL.") from None
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise FactgapError(
                f"The server at {url} refused the key.", f"Put a valid one in {self.endpoint.key_variable}."
            ) from None
        except openai.APIError as error:
            message = error.message.replace(self._key, "[key]") if self._key else error.message
            raise FactgapError(
                f"The server at {url} failed on a request for {self.endpoint.model}: {message}",
                "Check that the URL ends in /v1, the model's name and the server's log, then run the command again.",
            ) from None
