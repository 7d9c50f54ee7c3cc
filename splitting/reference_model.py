"""The model before fine-tuning, on the back end that the probe's settings name. Its weights load on first use."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from transformers import PreTrainedModel

from factgap_core.engines.generation import Sampling
from factgap_core.engines.loading import load_copies, load_tokenizer
from factgap_core.engines.samplers import LocalSampler, Sampler, ServerSampler, VllmSampler
from factgap_core.engines.server import Server
from factgap_core.engines.tokens import Tokens
from factgap_core.prompts import Limits, Prompt
from factgap_core.protocol import Probe
from factgap_core.workspace import Split

T = TypeVar("T")
U = TypeVar("U")


@dataclass
class ReferenceModel:
    name: str
    precision: str
    chat_template: bool
    probe: Probe

    @classmethod
    def of(cls, split: Split) -> "ReferenceModel":
        return cls(split.reference_model, split.precision, split.prompting.chat_template, split.probe)

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(load_tokenizer(self.name), self.chat_template)

    @cached_property
    def copies(self) -> list[PreTrainedModel]:
        return load_copies(self.name, self.precision)

    @property
    def is_local(self) -> bool:
        return self.probe.server is None and self.probe.method != "vllm"

    def spread(self, work: Callable[[PreTrainedModel, Sequence[T]], list[U]], items: Sequence[T]) -> list[U]:
        """Give each copy of the model a run of the items, at once, and join the results in order."""
        if len(self.copies) == 1:
            return work(self.copies[0], items)
        share = -(-len(items) // len(self.copies)) or 1
        runs = [items[start : start + share] for start in range(0, len(items), share)]
        with ThreadPoolExecutor(len(self.copies)) as threads:
            return [result for results in threads.map(work, self.copies, runs) for result in results]

    def replies(self, prompts: Sequence[Prompt], limits: Limits, sampling: Sampling | None = None) -> list[list[str]]:
        """Whole replies, by plain decoding: each prompt's samples, or its greedy reply."""
        if not self.is_local:
            return self._engine(prompts, limits, sampling)
        plain = self.probe.method == "plain"
        if sampling:  # torch's generator is shared by threads, so only one copy can sample reproducibly
            return LocalSampler(self.copies[0], self.tokens, plain)(prompts, limits, sampling)
        return self.spread(lambda model, run: LocalSampler(model, self.tokens, plain)(run, limits, None), prompts)

    @cached_property
    def _engine(self) -> Sampler:
        if self.probe.server:
            return ServerSampler(Server(self.probe.server), self.chat_template)
        return VllmSampler(self.name, self.tokens, self.precision)
