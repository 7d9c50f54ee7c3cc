"""Does the answer tree find what plain decoding finds? `python benchmarks/probe_agreement.py`, in float32."""

import argparse
import json
import math

from factgap.splitting.probe import Prober
from factgap.splitting.prompt_sets import PromptSets
from factgap_core.data import entity_questions
from factgap_core.engines.local.engine import LocalEngine
from factgap_core.engines.specs import ModelSpec
from factgap_core.protocol import DataOptions, Probe, Prompting


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--facts", type=int, default=200)
    parser.add_argument("--samples", type=int, default=4)
    arguments = parser.parse_args()

    train, prompting, n = entity_questions.pools(DataOptions()).train, Prompting(), arguments.samples

    def findings(method):
        probe = Probe(sets=1, samples=n, method=method)
        model = LocalEngine(ModelSpec(model=arguments.model, precision="float32", chat_template=False, method=method))
        return Prober(model, PromptSets(train, probe, prompting), probe, prompting).findings(train[: arguments.facts])

    pairs = list(zip(findings("tree"), findings("plain"), strict=True))
    result = {
        "facts": len(pairs),
        "greedy_right": sum(plain.greedy_correct for _, plain in pairs),
        "greedy_verdicts_that_differ": sum(tree.greedy_correct != plain.greedy_correct for tree, plain in pairs),
        "mean_p_unexplored": sum(tree.p_unexplored for tree, _ in pairs) / len(pairs),
    }
    # By band, so that errors in opposite directions cannot cancel.
    for low, high in ((0, 1), (0, 0.05), (0.05, 0.5), (0.5, 1)):
        band = [(tree.p_correct, plain) for tree, plain in pairs if low <= min(tree.p_correct, 0.999999) < high]
        result[f"samples_right, p_correct from {low} to {high}"] = {
            "facts": len(band),
            "expected": round(sum(n * p for p, _ in band), 1),
            "standard_deviation": round(math.sqrt(sum(n * p * (1 - p) for p, _ in band)), 1),
            "drawn": sum(plain.samples_correct for _, plain in band),
        }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
