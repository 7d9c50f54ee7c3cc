"""A request whose prompt depends on the reply to an earlier one, on any of the harness's back ends.

The harness groups requests by `request_type`, in the order in which it first meets each type, and hands each group to
the back end's method of that name. Importing this module gives `LM`, the base class of all back ends, one more method.
It replaces nothing and calls only the back end's own `generate_until`, so `hf`, `vllm` and a server all answer alike.
A task lists a `SecondRequest` after the request that it follows, whose reply is therefore there when its turn comes.
"""

from collections.abc import Callable, Sequence
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

REQUEST_TYPE = "factgap_second_pass"

Arguments = tuple[Any, dict[str, Any]]
"""A prompt and its generation settings."""


class SecondRequest(Instance):
    """`write` makes its arguments from the first request, reply included, or returns None if nothing is to be asked."""

    def __init__(self, first: Instance, idx: int, write: Callable[[Instance], Arguments | None]) -> None:
        super().__init__(request_type=REQUEST_TYPE, doc=first.doc, arguments=(), idx=idx, metadata=first.metadata)
        self.first = first
        self.write = write

    @property
    def was_asked(self) -> bool:
        return bool(self.arguments)


def _second_pass(model: LM, requests: Sequence[SecondRequest]) -> list[str]:
    for request in requests:
        request.arguments = request.write(request.first) or ()
    asked: list[Instance] = [request for request in requests if request.was_asked]
    if not asked and model.world_size > 1:  # `generate_until` may wait for all processes, as when it finds a batch size
        asked = [requests[0].first]
    replies = iter(model.generate_until(asked) if asked else ())
    return [next(replies) if request.was_asked else "" for request in requests]


setattr(LM, REQUEST_TYPE, _second_pass)
