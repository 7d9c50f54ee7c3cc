"""The peer that most people would write: transformers' own `generate`, in batches of like length."""

from dataclasses import replace

from factgap_core.engines.local.generation import decode


def generate_plainly(model, tokens, prompts, limits, sampling=None, batch_size=64):
    """Each prompt's samples, or its one greedy reply."""
    samplings = [replace(sampling, seed=seed) for seed in range(len(prompts))] if sampling else []
    replies = dict(decode(model, tokens, prompts, limits, samplings, batch_size=batch_size))
    return [replies[index] for index in range(len(prompts))]
