"""The answer tree against plain decoding, for Qwen3.5's and gpt-oss's layers: `python benchmarks/probe_hybrid.py`.

No weights are downloaded. Both sides use the paper's four examples and 16 samples, in float32, and are timed in CPU
seconds. There are two parts:
  taught      a tiny model of each family learns some invented towns, and both sides label them
  real_width  four of Qwen3.5's layers, with heads of the real size and random weights. The tree is steered as in
              gpu.py, to follow each answer to its end twice, and plain decoding is timed on a few of the prompts
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from steering import steered
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from factgap.splitting.probe import Prober
from factgap.splitting.prompt_sets import PromptSets
from factgap_core.engines.allocator import keep_freed_memory
from factgap_core.engines.local.engine import LocalEngine
from factgap_core.engines.models.tokens import Tokens
from factgap_core.facts import Fact, Finding, shuffled
from factgap_core.protocol import Decoding, Probe, Prompting

sys.path.append(str(Path(__file__).parents[1]))
from tests.real_families import FAMILIES
from tests.tiny import SHAPE, tiny_tokenizer
from tests.towns import teach_towns, town_facts

PROBE = Probe(sets=1, full=True)
TINY = {
    "qwen3_5_text": FAMILIES["qwen3_5"].text,
    "gpt_oss": FAMILIES["gpt_oss"].text | {"sliding_window": 32},  # shorter than the prompts, as the real one is
}
REAL_WIDTH = {
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "num_attention_heads": 8,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}


def random_model(architecture: str, tokens: Tokens, settings: dict[str, Any]) -> PreTrainedModel:
    shared = {"num_key_value_heads": 2, "vocab_size": len(tokens.tokenizer), "pad_token_id": 2, "eos_token_id": 1}
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **shared | settings)).eval()


def engine_of(model: PreTrainedModel, tokens: Tokens, method: str) -> LocalEngine:
    engine = LocalEngine.around(model, tokens)
    engine.spec = engine.spec.model_copy(update={"method": method})
    assert method == "plain" or engine.cache(model), "the prefix cache has refused the model"
    return engine


def timed(engine: LocalEngine, facts: Sequence[Fact], decoding: Decoding) -> tuple[list[Finding], float]:
    """The findings, and the seconds for each fact."""
    prompting = Prompting(decoding=decoding)
    prober = Prober(engine, PromptSets(town_facts(), PROBE, prompting), PROBE, prompting)
    start = time.process_time()
    return prober.findings(facts), (time.process_time() - start) / len(facts)


def compared(model: PreTrainedModel, tokens: Tokens, facts: list[Fact], temperature: float) -> dict[str, Any]:
    (tree, ours), (plain, theirs) = (
        timed(engine_of(model, tokens, method), facts, Decoding(temperature=temperature))
        for method in ("tree", "plain")
    )

    def counted(chances: list[float], drawn: list[int]) -> dict[str, Any]:
        deviation = math.sqrt(sum(p * (1 - p) for p in chances))
        return {"tree_and_plain": drawn, "expected": round(sum(chances), 1), "standard_deviation": round(deviation, 1)}

    n, sides = PROBE.samples, (tree, plain)
    return {
        "speed_up": round(theirs / ours, 1),
        "greedy_right": sum(row.greedy_correct for row in plain),
        "greedy_verdicts_that_differ": sum(a.greedy_correct != b.greedy_correct for a, b in zip(*sides, strict=True)),
        "samples_right": counted(
            [row.p_correct for row in tree] * n, [sum(row.samples_correct for row in side) for side in sides]
        ),
        "known": counted(
            [1 if row.greedy_correct else 1 - (1 - row.p_correct) ** n for row in tree],
            [sum(row.label == "known" for row in side) for side in sides],
        ),
    }


def taught(architecture: str, tokens: Tokens, facts: list[Fact]) -> dict[str, Any]:
    model = random_model(architecture, tokens, SHAPE | {"initializer_range": 0.05} | TINY[architecture])
    teach_towns(model, tokens)
    # At the paper's temperature a taught model is so sure that few counts could differ.
    return {f"temperature {one}": compared(model.eval(), tokens, facts, one) for one in (0.5, 2.0)}


def real_width(tokens: Tokens, facts: list[Fact], plain_facts: int) -> dict[str, Any]:
    model = random_model("qwen3_5_text", tokens, REAL_WIDTH)
    engine = engine_of(model, tokens, "tree")
    cache, (article,) = engine.cache(model), tokens.tokenizer.encode(" The", add_special_tokens=False)
    answers, passes = [tokens.tokenizer.encode(f" {f.answer}\n", add_special_tokens=False) for f in facts], cache.passes

    def steered_passes(prompts: list[list[int]], new_tokens: int) -> Iterator[Any]:
        for step, liked in steered(passes(prompts, new_tokens), answers, article):
            rows, columns = np.nonzero(liked >= 0)
            step.logits[rows, liked[rows, columns]] = 30.0
            yield step

    cache.passes = steered_passes
    findings, ours = timed(engine, facts, Decoding())
    assert all(row.label == "known" for row in findings)
    _, theirs = timed(engine_of(model, tokens, "plain"), facts[:plain_facts], Decoding())
    return {"speed_up": round(theirs / ours, 1), "seconds_a_prompt": [round(ours, 3), round(theirs, 2)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--facts", type=int, default=100, help="200 at most")
    parser.add_argument("--plain-facts", type=int, default=3, help="at the real width")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    keep_freed_memory()
    tokens, facts = Tokens(tiny_tokenizer(), False), shuffled(town_facts(), "hybrid")[: arguments.facts]
    result = {architecture: taught(architecture, tokens, facts) for architecture in TINY}
    result = {"taught": result, "real_width": real_width(tokens, facts, arguments.plain_facts)}
    print(json.dumps(result, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
