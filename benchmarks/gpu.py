"""The probe or training on one GPU, with random weights of Llama-3.1-8B's shape: `python benchmarks/gpu.py probe`.

`--model` lends only its tokenizer. Random weights know nothing, and the tree would end at its root. So after each real
forward pass the logits are steered, as if the model knew every fact and also liked to begin with "the": the tree then
follows each answer to its end twice. That steering is timed as part of the probe.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from accelerate import Accelerator
from measuring import Work, fastest, measured, options, show
from peers.transformers_generate import generate_plainly
from steering import steered
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedModel

from factgap.splitting.probe import Prober
from factgap.splitting.prompt_sets import PromptSets
from factgap.training.batches import Examples
from factgap.training.estimate import memory_bytes, shape_of_config
from factgap.training.learner import Learner
from factgap.training.settings import Job, Lora, Resources, Training
from factgap_core.data import entity_questions
from factgap_core.engines.interface import Outcome, Sampling, TreeSettings
from factgap_core.engines.local.answer_tree import AnswerTree, TreeQuestion
from factgap_core.engines.local.engine import LocalEngine
from factgap_core.engines.local.prefix_cache import Pass, PrefixCache
from factgap_core.engines.models.loading import load_tokenizer
from factgap_core.engines.models.tokens import Tokens
from factgap_core.engines.specs import ModelSpec
from factgap_core.facts import Fact
from factgap_core.prompts import limits
from factgap_core.protocol import DataOptions, Probe, Prompting

SHAPE = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
CONFIG = LlamaConfig(**SHAPE, num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=False)


def random_model(dtype: torch.dtype) -> PreTrainedModel:
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(CONFIG, dtype=dtype).eval()


@dataclass
class SteeredCache:
    cache: PrefixCache
    reach: int
    vocabulary: int
    article: int
    answers: list[list[int]] = field(default_factory=list)

    @property
    def model(self) -> PreTrainedModel:
        return self.cache.model

    def passes(self, prompts: Sequence[list[int]], new_tokens: int) -> Iterator[Pass]:
        for step, liked in steered(self.cache.passes(prompts, new_tokens), self.answers, self.article):
            rows, columns = np.nonzero(liked >= 0)
            step.logits[:, self.vocabulary :] = -torch.inf
            step.logits[torch.from_numpy(rows), torch.from_numpy(liked[rows, columns])] = 30.0
            yield step


@dataclass(frozen=True)
class SteeredTree(AnswerTree):
    answers: dict[str, list[int]] = field(default_factory=dict)

    def outcomes(self, questions: Sequence[TreeQuestion]) -> list[Outcome]:
        self.cache.answers = [self.answers[question.fact.id] for question in questions]
        return super().outcomes(questions)


def probe(arguments: argparse.Namespace, train: list[Fact]) -> tuple[dict, Work]:
    settings, prompting, facts = Probe(sets=arguments.sets, full=True), Prompting(), train[: arguments.facts]
    model, prompt_sets = random_model(torch.bfloat16), PromptSets(train, settings, prompting)
    reference = LocalEngine(ModelSpec(model=arguments.model, precision="bfloat16", chat_template=False))
    reference.copies, tokenizer = [model], reference.tokens.tokenizer
    real, (article,) = PrefixCache.of(model), tokenizer.encode(" the", add_special_tokens=False)
    cache = SteeredCache(real, real.reach, len(tokenizer), article)
    answers = {fact.id: tokenizer.encode(f" {fact.answer}\n", add_special_tokens=False) for fact in facts}
    searching = TreeSettings(prompting.decoding, settings.samples, settings.faint)
    tree = SteeredTree(cache, reference.tokens, searching, answers=answers)
    reference.caches[model], reference.trees[model, searching] = real, tree
    prober = Prober(reference, prompt_sets, settings, prompting)
    prober.findings(facts[:256])  # warm-up
    with measured(model) as ours:
        findings = prober.findings(facts)

    ids = torch.randint(CONFIG.vocab_size, (1024, 21), device="cuda")
    for _ in range(2):  # the first is a warm-up
        with torch.no_grad(), measured() as bare:
            model(input_ids=ids, use_cache=False, logits_to_keep=1)

    prompts = reference.tokens.prompts([prompt_sets.prompt(fact, 0) for fact in facts[:64]])
    sampling = Sampling(settings.samples + 1, prompting.decoding.temperature, prompting.decoding.top_k, seed=0)
    ending = limits("fewshot", prompting)
    rows, tried = fastest(
        (272, 272, 1088), lambda n: generate_plainly(model, tree.tokens, prompts, ending, sampling, n)
    )

    asked = len(facts) * settings.sets
    rates = {"factgap": asked / ours.seconds, "bare_pass": len(ids) / bare.seconds, "generate": 64 / tried[str(rows)]}
    return {
        "ratios": {name: round(rates["factgap"] / rates[name], 2) for name in ("generate", "bare_pass")},
        "prompts_a_second": {name: round(rate) for name, rate in rates.items()},
        "prompts": asked,
        "passes": ours.passes,
        "tokens_a_prompt": round(ours.tokens / asked, 1),
        "share_known": round(sum(row.label == "known" for row in findings) / len(facts), 2),
    }, ours


def train(arguments: argparse.Namespace, facts: list[Fact]) -> tuple[dict, Work]:
    training = Training(lora=Lora() if arguments.stage == "lora" else None)
    tokens = Tokens(load_tokenizer(arguments.model), chat_template=False)
    examples = Examples.encode(facts[: 13 * training.batch_size], tokens, Prompting(), training.max_length)
    batches, longest = examples.batches(training.batch_size, 0, 0), max(len(one.inputs) for one in examples.kept)
    job = Job(model=arguments.model, train=Path(), validation=Path(), out=Path(), training=training)
    with patch("factgap.training.learner._load", lambda _, precision, __: random_model(getattr(torch, precision))):
        learner = Learner(job, "bfloat16", longest, Accelerator(mixed_precision="bf16"))
    sums = [learner.step(batch, training.learning_rate) for batch in batches[:3]]  # warm-up
    with measured(learner.model) as ours:
        sums += [learner.step(batch, training.learning_rate) for batch in batches[3:]]
    losses = [loss / sum(len(one.answer) for one in batch) for loss, batch in zip(sums, batches, strict=True)]
    estimate = memory_bytes(shape_of_config(CONFIG.to_dict()), training, Resources(), example_tokens=longest)
    return {
        "seconds_a_step": round(ours.seconds / 10, 3),
        "tokens_a_step": ours.tokens // 10,
        "micro_batch": learner.micro_batch_size,
        "first_and_last_loss": [round(losses[0], 2), round(losses[-1], 2)],
        "estimated_gpu_gib": round(estimate / 2**30, 1),
        "reserved_gpu_gib": round(torch.cuda.max_memory_reserved() / 2**30, 1),
    }, ours


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("stage", choices=["probe", "train", "lora"])
    parser.add_argument("--facts", type=int, default=8192, help="for the probe")
    parser.add_argument("--sets", type=int, default=2, help="for the probe")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA GPU. benchmarks/probe.py and train.py run anywhere")
    stage = probe if arguments.stage == "probe" else train
    result, work = stage(arguments, entity_questions.pools(DataOptions()).train)
    arguments.model = "random weights of Llama-3.1-8B's shape"
    products = {"probe": 1, "lora": 2, "train": 3}[arguments.stage]  # frozen weights need no gradient
    show(arguments, result, work, torch.bfloat16, torch.device("cuda"), products)


if __name__ == "__main__":
    main()
