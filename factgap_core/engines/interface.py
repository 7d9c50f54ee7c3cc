"""What every engine takes, gives and can do. Importing this loads no model library.

Callers ask what an engine can do, never which kind it is. Each request carries its own seed, so its replies do not
depend on the other requests, on their order or on the number of devices.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.progress import progress_bar
from factgap_core.prompts import Limits, Message, Prompt
from factgap_core.protocol import SWITCHED_OFF, Decoding
from factgap_core.storage import digest

T = TypeVar("T")
U = TypeVar("U")

Advance = Callable[[int], object]
"""Is told of so many more steps of progress."""
Ending = Literal["stop", "length", "too_long", "failed"]
"""The model ended the reply, the token limit did, the prompt does not fit the context, or a server gave no reply."""
LIKELIEST = 20
"""The most that vLLM gives by default."""


@dataclass(frozen=True)
class Verbatim:
    """A prompt that its caller has laid out already, as lm-eval does. Exactly one field is set."""

    text: str | None = None
    messages: Sequence[Message] | None = None
    """For a server, which applies the chat template."""
    ids: Sequence[int] | None = None
    """For an engine that knows its tokens."""


@dataclass(frozen=True)
class Continuation:
    """A text that is put as the model's reply to a prompt, to learn its likelihood or how the model would go on."""

    prompt: Prompt | Verbatim
    text: str


@dataclass(frozen=True)
class Sampling:
    n: int
    temperature: float
    top_k: int | None
    seed: int


@dataclass(frozen=True)
class Request:
    prompt: Prompt | Verbatim | Continuation
    """Only an engine that `gives_likelihoods` can go on from a `Continuation`."""
    limits: Limits
    sampling: Sampling | None = None
    """None asks for the one greedy reply."""

    @property
    def n(self) -> int:
        return self.sampling.n if self.sampling else 1


@dataclass(frozen=True)
class Reply:
    text: str
    ending: Ending = "stop"
    error: str | None = None
    """Why there is no reply, for the endings `too_long` and `failed`."""

    @property
    def cut_off(self) -> bool:
        return self.ending == "length"

    @property
    def is_whole(self) -> bool:
        """Whether the model said something, and finished saying it."""
        return self.ending == "stop" and bool(self.text.strip())

    def text_or_raise(self) -> str:
        """For callers that cannot go on without this reply."""
        if self.ending == "too_long":
            raise FactgapError(
                self.error or "", "Shorten that question, use fewer demonstrations, or give the model a longer context."
            )
        if self.ending == "failed":
            raise FactgapError(self.error or "", "Look at the server's log, then run the command again.")
        return self.text


@dataclass(frozen=True)
class ScoredToken:
    text: str
    """Together the tokens spell the continuation, after any space that a base model puts before a reply."""
    logprob: float
    best_logprob: float
    """That of the likeliest token in this place."""
    likeliest: tuple[tuple[str, float], ...] = ()
    """The text and the log-probability of up to `LIKELIEST` tokens in this place, the likeliest first."""


@dataclass(frozen=True)
class Trial:
    """One question put to the answer tree."""

    fact: Fact
    prompt: Prompt
    seed: int


@dataclass(frozen=True)
class TreeSettings:
    decoding: Decoding
    samples: int
    faint: float
    """A branch less likely than this is followed only if the greedy answer or a sample takes it."""


@dataclass
class Outcome:
    greedy_correct: bool = False
    samples_correct: int = 0
    p_correct: float = 0.0
    """The chance that one sample is right, short of the branches that were not followed."""
    p_unexplored: float = 0.0
    """The probability of those branches."""
    replies_unread: int = 0
    """Where replies were drawn whole: how many were no evidence, being empty, cut off or missing."""
    fault: str | None = None
    """What was wrong with them, if they were most of the replies."""


class Engine(ABC):
    """Weights load, and a server is first called, when a request needs them."""

    knows_tokens = False
    """Whether factgap tokenises the prompts itself. Only then is a token limit sure to have had room for an answer."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def identity(self) -> str:
        """A digest of what decides a reply besides its request. Concurrency, retries and devices do not."""

    def identity_in(self, store: Store) -> str:
        """The same, as this store's keys have it."""
        return self.identity

    @property
    @abstractmethod
    def chat_template(self) -> bool:
        """Whether a `Prompt` is put as a conversation."""

    @property
    def thoughts(self) -> str:
        """As in `Prompting`."""
        return SWITCHED_OFF

    @abstractmethod
    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Reply]]]:
        """Each request's index with its `n` replies, as soon as they are ready, in any order."""

    @property
    @abstractmethod
    def gives_likelihoods(self) -> bool: ...

    @abstractmethod
    def likelihoods(self, continuations: Sequence[Continuation]) -> list[list[ScoredToken] | None]:
        """The tokens of each continuation, or None where it does not fit the context."""

    @abstractmethod
    def count_tokens(self, text: str) -> int:
        """Exact if the engine knows its tokens, and otherwise more than is likely."""

    def tree_outcomes(self, trials: Sequence[Trial], settings: TreeSettings) -> list[Outcome | None]:
        """What the answer tree finds for each trial. None means that the caller has to sample instead."""
        return [None] * len(trials)

    @property
    def departures(self) -> tuple[str, ...]:
        """The ways in which requests could not be carried out as asked, each as a sentence."""
        return ()

    @property
    def on_gpu(self) -> bool:
        """Whether it pays to hand over thousands of requests at a time."""
        return False

    @property
    def workers(self) -> int:
        """How many chunks `in_chunks` works on at once."""
        return 1

    def in_chunks(
        self, work: Callable[[Sequence[T], Advance], list[U]], items: Sequence[T], most: int, advance: Advance
    ) -> Iterator[U]:
        """Runs `work`, which asks this engine, on at `most` so many items at a time, in the process with the weights.

        The results come in any order. That process may be another, so `work` must change nothing that is needed here.
        """
        for start in range(0, len(items), most):
            yield from work(items[start : start + most], advance)

    def replies(self, requests: Sequence[Request], description: str | None = None) -> list[list[Reply]]:
        """Each request's replies, in order, under a progress bar if there is a `description`."""
        found: dict[int, list[Reply]] = {}
        with progress_bar(description or "", len(requests), "prompt", hidden=not (description and requests)) as bar:
            for index, replies in self.generate(requests):
                found[index] = replies
                bar.update()
        return [found[index] for index in range(len(requests))]

    def texts(self, prompts: Sequence[Prompt], limits: Limits, description: str | None = None) -> list[str]:
        """The greedy reply to each prompt. A prompt that gets none is an error."""
        requests = [Request(prompt, limits) for prompt in prompts]
        return [reply.text_or_raise() for (reply,) in self.replies(requests, description)]


class StandIn(Engine):
    """One that is, in all that it does not say otherwise, another `engine`."""

    engine: Engine

    def count_tokens(self, text: str) -> int:
        return self.engine.count_tokens(text)

    @property
    def name(self) -> str:
        return self.engine.name

    @property
    def chat_template(self) -> bool:
        return self.engine.chat_template

    @property
    def thoughts(self) -> str:
        return self.engine.thoughts

    @property
    def gives_likelihoods(self) -> bool:
        return self.engine.gives_likelihoods


def seed_of(*values: object) -> int:
    """A request's seed, made from what it is about. Some servers take no more than 31 bits, and add to it."""
    return int(digest(*values), 16) % 2**30
