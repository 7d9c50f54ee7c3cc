"""How the tasks' requests reach any of the harness's back ends.

The harness groups requests by `request_type`, in the order in which it first meets each type, and hands each group to
the back end's method of that name. Importing this module gives `LM`, the base class of all back ends, a method for each
of our types. They replace nothing and call the back end's own, so `hf`, `vllm` and a server all answer alike.

Types of our own do two things. A `SecondRequest`, listed after the request that it follows, finds that one's reply
there when its turn comes. And `--use_cache` never answers them: that cache is keyed by the prompt alone, so it would
give one checkpoint the replies of another.

Under `accelerate launch` the processes wait for each other after each type, so every question has requests of both.
The harness pads only its own types. Ours need no padding, since each process has a whole model to itself.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from factgap_core.engines.private_apis import replacing_names

FIRST_PASS = "factgap_first_pass"
SECOND_PASS = "factgap_second_pass"

Arguments = tuple[Any, dict[str, Any]]
"""A prompt and its generation settings."""


class LikelihoodRequest(Instance):
    """Of a text after the first request's prompt."""

    def __init__(self, first: Instance, idx: int, text: str) -> None:
        super().__init__(FIRST_PASS, first.doc, (first.args[0], text), idx=idx, metadata=first.metadata)


class SecondRequest(Instance):
    """`write` makes its arguments from the first request, reply included, or returns None if nothing is to be asked."""

    def __init__(self, first: Instance, idx: int, write: Callable[[Instance], Arguments | None]) -> None:
        super().__init__(request_type=SECOND_PASS, doc=first.doc, arguments=(), idx=idx, metadata=first.metadata)
        self.first = first
        self.write = write

    @property
    def was_asked(self) -> bool:
        return bool(self.arguments)


def _generate(model: LM, requests: list[Instance]) -> list[str]:
    """A server's null reply stays None. The harness's API back ends would make it an empty, and so a wrong, answer."""
    api_back_ends = sys.modules.get("lm_eval.models.api_models")
    with replacing_names(api_back_ends, LMEVAL_MODEL_NONE_ANSWER_PLACEHOLDER=None), _by_the_requests_alone(model):
        return model.generate_until(requests)


@contextmanager
def _by_the_requests_alone(model: LM) -> Iterator[None]:
    """Set aside a transformers model's own way of decoding. Its `max_new_tokens` would beat a task's limit."""
    own = getattr(getattr(model, "model", None), "generation_config", None)
    if own is None:
        yield
        return
    unset = vars(type(own)())
    decoding = [name for name in unset if not (name.startswith("_") or name.endswith("_token_id") or "cache" in name)]
    with replacing_names(own, **{name: unset[name] for name in decoding}):
        yield


def _first_pass(model: LM, requests: list[Instance]) -> list[str | tuple[float, bool]]:
    replies = iter(_generate(model, [request for request in requests if not isinstance(request, LikelihoodRequest)]))
    letters: list[Instance] = [request for request in requests if isinstance(request, LikelihoodRequest)]
    if not letters and model.world_size > 1:  # another process may have some, and wait for all to find a batch size
        letters = [LikelihoodRequest(requests[0], 1, " A")]
    likelihoods = iter(model.loglikelihood(letters) if letters else ())
    return [next(likelihoods) if isinstance(request, LikelihoodRequest) else next(replies) for request in requests]


def _second_pass(model: LM, requests: Sequence[SecondRequest]) -> list[str]:
    for request in requests:
        request.arguments = request.write(request.first) or ()
    asked: list[Instance] = [request for request in requests if request.was_asked]
    if not asked and model.world_size > 1:  # `generate_until` may wait for all processes, as when it finds a batch size
        asked = [requests[0].first]
    replies = iter(_generate(model, asked) if asked else ())
    return [next(replies) if request.was_asked else "" for request in requests]


setattr(LM, FIRST_PASS, _first_pass)
setattr(LM, SECOND_PASS, _second_pass)
