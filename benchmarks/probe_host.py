"""The host's time for each prompt of the probe, with a model that costs nothing: `python benchmarks/probe_host.py`.

This is the time for which a GPU may stand idle. This checkout and an earlier commit take turns, each in a process of
its own, on the same EntityQuestions facts, and their findings are compared. The figures are CPU time on one thread.

Counted: writing and tokenising the prompts, laying out the passes as for a GPU, the walk, judging, and the findings.
The walk's array operations are counted too, although a GPU would take them off the host. Not counted: the forward pass,
and finding its likeliest tokens. `--model` lends only its tokenizer. Two models are played:
  knows_all   knows every fact and also likes to begin with "the", as in gpu.py
  knows_none  likes only tokens that are drawn at random from other facts' answers
"""

import argparse
import io
import json
import multiprocessing
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import numpy as np
from steering import steered

ROOT = Path(__file__).resolve().parents[1]
RANKED = 48  # as many as the probe asks for, at a `top_k` of 40
SECONDS: Counter[str] = Counter()


@contextmanager
def clocked(name: str) -> Iterator[None]:
    start = time.process_time()
    yield
    SECONDS[name] += time.process_time() - start


class FreeModel:
    """Has what a prefix cache reads of a model. Its logits are empty, until `Side.passes` ranks some tokens."""

    def __init__(self) -> None:
        import torch

        self.device, self._config = torch.device("cpu"), SimpleNamespace(_attn_implementation=None)
        self.config = SimpleNamespace(get_text_config=lambda: self._config)

    def modules(self) -> list:
        return []

    parameters = modules

    def __call__(self, **_: object) -> SimpleNamespace:
        return SimpleNamespace(logits=[Ranking()])


class Ranking:
    """Stands for logits whose likeliest tokens have been found already."""

    values: Any
    indices: Any
    shape: tuple[int, int]

    def float(self) -> "Ranking":
        return self

    def topk(self, k: int) -> "Ranking":
        assert k == RANKED
        return self

    def argmax(self, _: int) -> Any:
        return self.indices[:, 0]


class Side:
    """The probe of the checkout that this process imports, around a free model."""

    def __init__(self, name: str) -> None:
        from factgap_core.data import entity_questions
        from factgap_core.protocol import DataOptions, Probe, Prompting

        settings, self.train = Probe(sets=2, full=True), entity_questions.pools(DataOptions()).train
        if (Path(sys.path[0]) / "factgap_core/models").exists():  # release 0.1
            package, probe = "factgap_core.models", import_module("splitting.probe")
            engine = probe.ReferenceModel(name, "float32", False, settings)
            import_module(f"{package}.cpu").keep_freed_memory()
        else:
            package, probe = "factgap_core.engines", import_module("factgap.splitting.probe")
            spec = import_module(f"{package}.specs").ModelSpec(model=name, chat_template=False)
            engine = import_module(f"{package}.local").LocalEngine(spec)
            import_module(f"{package}.allocator").keep_freed_memory()
        engine.copies, self.tokenizer = [FreeModel()], engine.tokens.tokenizer
        self.prober = probe.Prober(engine, probe.PromptSets(self.train, settings, Prompting()), settings, Prompting())

        caches, tree = import_module(f"{package}.prefix_cache"), import_module(f"{package}.answer_tree").AnswerTree
        free = caches.PrefixCache(engine.copies[0])
        free._room, self._passes, free.passes = caches._ON_CUDA, free.passes, self.passes
        caches.PrefixCache.of = lambda model: free
        outcomes = tree.outcomes

        def clocked_outcomes(tree: Any, questions: list) -> list:
            with clocked("model"):
                texts = [f" {one.fact.answer}\n" if self.knows else "" for one in questions]
                self._answers = self.tokenizer(texts, add_special_tokens=False)["input_ids"]
            with clocked("tree"):
                return outcomes(tree, questions)

        tree.outcomes = clocked_outcomes
        answers = self.tokenizer([f" {fact.answer}\n" for fact in self.train[-4000:]], add_special_tokens=False)
        ids, counts = np.unique(np.concatenate(answers["input_ids"]), return_counts=True)
        draw = np.random.default_rng(0)
        self._others = np.stack(
            [draw.permutation(draw.choice(ids, RANKED, False, counts / counts.sum())) for _ in range(1009)]
        )
        self._size = len(self.tokenizer)
        (self._article,) = self.tokenizer.encode(" the", add_special_tokens=False)

    def passes(self, prompts: list[list[int]], new_tokens: int) -> Iterator[Any]:
        import torch

        def unclocked(steps: Iterator[Any]) -> Iterator[Any]:
            """The cache's own work is the host's, though it is called from within the model's clock."""
            while True:
                with clocked("cache"):
                    step = next(steps, None)
                if step is None:
                    return
                yield step

        steps = steered(unclocked(self._passes(prompts, new_tokens)), self._answers, self._article)
        while True:
            with clocked("steering"):
                step, liked = next(steps, (None, None))
                if step is None:
                    return
                rows = (self.nodes + np.arange(len(liked))) % len(self._others)
                ids, values = self._others[rows], np.tile(np.linspace(3, 0, RANKED, dtype=np.float32), (len(rows), 1))
                for column, wanted in enumerate(liked.T if self.knows else ()):
                    ids[ids == wanted[:, None]] = self._size - 1 - column  # which no answer has
                    ids[wanted >= 0, column], values[wanted >= 0, column] = wanted[wanted >= 0], 30
                step.logits.indices, step.logits.values = torch.from_numpy(ids), torch.from_numpy(values)
                step.logits.shape = len(rows), self._size
                self.nodes += len(rows)
            yield step

    def run(self, knows: bool, start: int, count: int) -> dict[str, Any]:
        self.knows, self.nodes = knows, 0
        SECONDS.clear()
        with clocked("all"):
            findings = self.prober.findings(self.train[start : start + count])
        prompts, steering = sum(row.sets_run for row in findings), SECONDS["steering"] - SECONDS["cache"]
        return {
            "host": (SECONDS["all"] - SECONDS["model"] - steering) / prompts * 1e6,
            "of_which_tree": (SECONDS["tree"] - steering) / prompts * 1e6,
            "nodes": self.nodes / prompts,
            "findings": [(row.label, row.greedy_correct, row.samples_correct, row.p_correct) for row in findings],
        }


@cache
def side_of(root: str, name: str) -> Side:
    sys.path.insert(0, root)
    return Side(name)


def run(root: str, name: str, *how: Any) -> dict[str, Any]:
    return side_of(root, name).run(*how)


def summary(before: list[dict], now: list[dict]) -> dict[str, Any]:
    pairs = list(zip(before, now, strict=True))
    result: dict[str, Any] = {"nodes_a_prompt": round(fmean(turn["nodes"] for turn in now), 1)}
    for part in ("host", "of_which_tree"):
        ratios = sorted(round(new[part] / old[part], 3) for old, new in pairs)
        times = [round(fmean(turn[part] for turn in side)) for side in (before, now)]
        result[part] = {
            "microseconds_before_and_now": times,
            "ratio": round(times[1] / times[0], 2),
            "each_turn": ratios,
        }
    same = [a == b for old, new in pairs for a, b in zip(old["findings"], new["findings"], strict=True)]
    return result | {"same_findings": f"{sum(same)} of {len(same)}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--against", default="1bad882", help="a commit; by default, release 0.1")
    parser.add_argument("--facts", type=int, default=2048, help="in each turn; no fact is asked in two")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    archive = subprocess.run(["git", "archive", arguments.against], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    spawning, result = multiprocessing.get_context("spawn"), {}
    with tempfile.TemporaryDirectory() as earlier, spawning.Pool(1) as before, spawning.Pool(1) as now:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(earlier, filter="data")
        sides, start = {earlier: before, str(ROOT): now}, 0
        for played in ("knows_all", "knows_none"):
            turns: dict[str, list[dict]] = {root: [] for root in sides}
            for count in (256, *[arguments.facts] * arguments.turns):  # the first is a warm-up
                for root, pool in sides.items():
                    turns[root].append(pool.apply(run, (root, arguments.model, played == "knows_all", start, count)))
                start += count
            result[played] = summary(*(own[1:] for own in turns.values()))
        for pool in sides.values():
            pool.close()
            pool.join()
    print(json.dumps(result, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
