"""The likelihood of continuations of one token, such as a choice's letter, from the logits after their prompt."""

from collections import defaultdict
from collections.abc import Sequence

from torch import Tensor
from transformers import PreTrainedModel

from factgap_core.engines.generation import cache_for
from factgap_core.progress import progress_bar
from factgap_core.prompts import Limits
from factgap_core.storage import digest


class NextTokens:
    """A question with choices is asked for a reply and then for each letter's likelihood. With `remember` as an
    engine's `first_logits`, its prompt is read only once."""

    def __init__(self, expected: list[int]) -> None:
        """`expected` are the tokens whose likelihoods are remembered."""
        self._expected = expected
        self._remembered: dict[str, tuple[list[float], int]] = {}

    def remember(self, prompts: list[list[int]], logits: Tensor) -> None:
        likelihoods, likeliest = logits.log_softmax(-1)[:, self._expected].tolist(), logits.argmax(-1).tolist()
        self._remembered.update(zip(map(digest, prompts), zip(likelihoods, likeliest, strict=True), strict=True))

    def likelihoods(
        self, model: PreTrainedModel, pairs: Sequence[tuple[list[int], int]], quiet: bool
    ) -> dict[int, tuple[float, bool]]:
        """By the index of a prompt and its token: the log-likelihood, and whether that token is the likeliest.

        Pairs that the prefix cache cannot serve are left out.
        """
        results: dict[int, tuple[float, bool]] = {}
        asking: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index, (prompt, token) in enumerate(pairs):
            kept = self._remembered.get(digest(prompt)) if self._remembered and token in self._expected else None
            if kept:
                results[index] = kept[0][self._expected.index(token)], kept[1] == token
            else:
                asking[tuple(prompt)].append(index)
        self._remembered.clear()
        prompts = [list(prompt) for prompt in asking]
        cache = cache_for(model, prompts, Limits(0)) if prompts else None
        if cache is None:
            return results
        with progress_bar("Weighing choices", len(prompts), "prompt", hidden=quiet) as bar:
            for step in cache.passes(prompts, 0):
                for place, row in zip(step.begun, step.logits.log_softmax(-1).cpu(), strict=True):
                    for index in asking[tuple(prompts[place])]:
                        token = pairs[index][1]
                        results[index] = float(row[token]), int(row.argmax()) == token
                bar.update(len(step.begun))
        return results
