"""Exact match on the validation questions, shared out between the processes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch

from factgap.training.learner import Learner
from factgap_core.engines.generation import cache_for, generate
from factgap_core.engines.tokens import Tokens
from factgap_core.facts import Fact
from factgap_core.prompts import Limits, is_long, limits, read_answer, render
from factgap_core.protocol import Prompting
from factgap_core.replies import is_right


def exact_match(learner: Learner, tokens: Tokens, facts: Sequence[Fact]) -> float:
    """The share of greedy zero-shot answers that are right, asked and judged as in the tasks."""
    prompting, accelerator = learner.job.prompting, learner.accelerator
    prompts = [tokens.prompt(render(fact, "zero_shot", prompting)) for fact in facts]
    until = _room_for(facts, tokens, prompting)
    mine = slice(accelerator.process_index, None, accelerator.num_processes)
    with learner.evaluating():
        if accelerator.is_fsdp2 and not cache_for(learner.model, prompts, until):
            # Plain decoding keeps sharded processes in step by itself, provided that they have the same batches.
            replies = generate(learner.model, tokens, prompts, until)[mine]
        else:
            with _in_step(learner) if accelerator.is_fsdp2 else nullcontext():
                replies = generate(learner.model, tokens, prompts[mine], until)
    answers = (read_answer(reply.text, "zero_shot", prompting).answer for reply in replies)
    (right,) = learner.total(sum(map(is_right, answers, facts[mine])))
    return round(right) / len(facts)


def _room_for(facts: Sequence[Fact], tokens: Tokens, prompting: Prompting) -> Limits:
    """The zero-shot limits, raised where a short answer would not fit. A choice needs only its letter."""
    usual = limits("zero_shot", prompting)
    short = [fact for fact in facts if not (fact.choices or (prompting.decoding.long_tokens and is_long(fact)))]
    lengths = [len(tokens.tokenizer.encode(f" {fact.answer}", add_special_tokens=False)) for fact in short]
    return Limits(max(usual.max_tokens, max(lengths, default=0) + 1), usual.stop)


@contextmanager
def _in_step(learner: Learner) -> Iterator[None]:
    """A sharded forward pass needs every process, so one that has finished runs idle passes until all have."""

    def announce(*_: object) -> None:
        learner.total(1)

    with learner.model.register_forward_pre_hook(announce, prepend=True):
        yield
    idle = torch.zeros((1, 1), dtype=torch.long, device=learner.accelerator.device)
    while learner.total(0)[0]:
        learner.model(input_ids=idle, use_cache=False)
