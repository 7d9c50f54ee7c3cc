"""The likelihood of given tokens under a local model.

`score` takes the model's own forward pass. One token, such as a choice's letter, needs only the logits after a prompt.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from factgap_core.engines.interface import LIKELIEST
from factgap_core.engines.local.cpu import Forwards, replaced
from factgap_core.engines.local.generation import batches_of_like_length, cache_for
from factgap_core.engines.local.tokenising import Scores
from factgap_core.engines.models.memory import in_batches_that_fit
from factgap_core.progress import progress_bar
from factgap_core.prompts import Limits
from factgap_core.storage import digest

_TOKENS_IN_A_BATCH = {"cuda": 4096, "mps": 1024, "cpu": 512}
"""Each token's logits are as long as the vocabulary, so this bounds the memory."""


@torch.no_grad()
def score(model: PreTrainedModel, pairs: Sequence[tuple[list[int], list[int]]], forwards: Forwards) -> list[Scores]:
    """For each prompt and continuation. `forwards` are for `replaced`."""
    texts = [prompt + continuation for prompt, continuation in pairs]
    scores: list[Scores] = [[] for _ in pairs]
    for batch in batches_of_like_length([len(text) for text in texts], 64, _TOKENS_IN_A_BATCH[model.device.type]):
        width = len(texts[batch[-1]])
        first_needed = min(len(pairs[index][0]) for index in batch) - 1
        # Padding follows each text, where a causal model cannot see it.
        ids = torch.tensor([texts[index] + [0] * (width - len(texts[index])) for index in batch], device=model.device)
        with replaced(forwards):
            logits = model(input_ids=ids, use_cache=False, logits_to_keep=width - first_needed).logits
        left_out = width - logits.shape[1]  # some models keep every position, whatever they are asked
        for row, index in enumerate(batch):
            start, end = len(pairs[index][0]), len(texts[index])
            logprobs = logits[row, start - 1 - left_out : end - 1 - left_out].float().log_softmax(-1)
            own = logprobs.gather(-1, ids[row, start:end, None].to(logprobs.device))[:, 0]
            top = logprobs.topk(min(LIKELIEST, logprobs.shape[-1]))
            places = zip(own.tolist(), top.indices.tolist(), top.values.tolist(), strict=True)
            scores[index] = [(logprob, dict(zip(tokens, values, strict=True))) for logprob, tokens, values in places]
    return scores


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

        def logprobs_after(places: list[int]) -> Iterator[tuple[int, Tensor]]:
            for step in cache.passes([prompts[place] for place in places], 0):
                yield from zip((places[one] for one in step.begun), step.logits.log_softmax(-1).cpu(), strict=True)

        with progress_bar("Weighing choices", len(prompts), "prompt", hidden=quiet) as bar:
            for place, row in in_batches_that_fit(logprobs_after, range(len(prompts))):
                for index in asking[tuple(prompts[place])]:
                    token = pairs[index][1]
                    results[index] = float(row[token]), int(row.argmax()) == token
                bar.update()
        return results
