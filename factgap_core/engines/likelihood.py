"""The likelihood of given tokens under a local model, by its own forward pass."""

from collections.abc import Sequence

import torch
from transformers import PreTrainedModel

from factgap_core.engines.cpu import Forwards, replaced
from factgap_core.engines.generation import batches_of_like_length
from factgap_core.engines.interface import LIKELIEST
from factgap_core.engines.tokenising import Scores

_TOKENS_IN_A_BATCH = {"cuda": 4096, "mps": 1024, "cpu": 512}
"""Each token's logits are as long as the vocabulary, so this bounds the memory."""


@torch.no_grad()
def score(model: PreTrainedModel, pairs: Sequence[tuple[list[int], list[int]]], linears: Forwards) -> list[Scores]:
    """For each prompt and continuation. `linears` are the model's `packed_linears`."""
    texts = [prompt + continuation for prompt, continuation in pairs]
    scores: list[Scores] = [[] for _ in pairs]
    for batch in batches_of_like_length([len(text) for text in texts], 64, _TOKENS_IN_A_BATCH[model.device.type]):
        width = len(texts[batch[-1]])
        first_needed = min(len(pairs[index][0]) for index in batch) - 1
        # Padding follows each text, where a causal model cannot see it.
        ids = torch.tensor([texts[index] + [0] * (width - len(texts[index])) for index in batch], device=model.device)
        with replaced(linears):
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
