"""Teaches SmolLM2-135M some Unknown facts under each remedy, with equal steps, and asks what it learned and kept.

    python benchmarks/teaching/run.py cities --pool test --arms untuned as_is teach --seeds 0 1 2 --out runs/teaching

It needs the workspace of `factgap demo --set precision=float32`. Each run adds a line to `results.jsonl` beside this
file, with a 1 for each right reply, and is not made again. The replies go into `--out`. docs/teaching_results.py makes
the tables and the figure.
"""

import argparse
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from pathlib import Path

import torch
from accelerate import Accelerator
from lessons import MODEL, NAMES, Lesson, lesson_of
from torch.nn.functional import cross_entropy

from factgap.splitting.teaching.additions import Additions, Material
from factgap.training.batches import Example, Examples
from factgap.training.learner import Learner
from factgap.training.settings import Job, Lora, Training
from factgap_core.engines.allocator import keep_freed_memory, release_memory
from factgap_core.engines.interface import Engine
from factgap_core.engines.local.engine import LocalEngine
from factgap_core.engines.models.loading import best_device, load_plain_weights, load_tokenizer, resolve_dtype
from factgap_core.engines.models.tokens import Tokens
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec
from factgap_core.engines.store import Store
from factgap_core.facts import Demonstration, Fact, by_relation, number_repeats
from factgap_core.grader import Grader
from factgap_core.prompts import limits, render
from factgap_core.protocol import Prompting, Teaching
from factgap_core.storage import write_jsonl

RESULTS = Path(__file__).with_name("results.jsonl")
BATCH = 32


@dataclass(frozen=True)
class Remedy:
    added: Teaching
    true_anchors: bool = False
    anchors_last: bool = False
    lora: bool = False
    kl: bool = False
    """The anchors' tokens are trained towards the untuned model's distribution, and not towards the answer."""


_NOTHING, _ANCHORS = Teaching(anchors=0, rewordings=0), Teaching(anchors=1, rewordings=0)
REMEDIES = {
    "as_is": Remedy(_NOTHING),
    "teach": Remedy(Teaching()),
    "abstain": Remedy(Teaching(abstentions=0.25)),
    "anchors": Remedy(_ANCHORS),
    "half_anchors": Remedy(Teaching(anchors=0.5, rewordings=0)),
    "rewordings": Remedy(Teaching(anchors=0, rewordings=2)),
    "both": Remedy(Teaching(anchors=1, rewordings=2)),
    "true_anchors": Remedy(_ANCHORS, true_anchors=True),
    "true_anchors_last": Remedy(_ANCHORS, true_anchors=True, anchors_last=True),
    "lora": Remedy(_NOTHING, lora=True),
    "kl": Remedy(_ANCHORS, kl=True),
}


class Distilling(Learner):
    """A learner whose loss on some examples is the cross-entropy with the untuned model: its KL, but for a constant."""

    def hold_to_the_untuned_model(self, facts: Sequence[Fact], tokens: Tokens) -> None:
        """That model answers only after examples, so it is shown some."""
        untuned = load_plain_weights(MODEL, torch.float32).to(self.accelerator.device)
        self.soft = {}
        with torch.no_grad(), self.accelerator.autocast():
            for fact in set(facts):
                (example,) = Examples.encode([fact], tokens, Prompting(), 512).kept
                shown = [Demonstration(fact=other) for other in facts[:5] if other != fact][:4]
                ids = [*tokens.prompt(render(fact, "fewshot", Prompting(), shown)), *example.answer[:-1]]
                logits = untuned(torch.tensor([ids], device=untuned.device)).logits
                self.soft[example] = logits[0, -len(example.answer) :].float().softmax(-1)

    def _try_gradients(self, batch: Sequence[Example]) -> float:
        logits, targets = self._predict(self._wrapped, batch)
        sizes = [len(example.answer) for example in batch]
        # The untuned model never ends its turn, so the last token keeps its plain loss.
        loss = sum(
            cross_entropy(own, hard, reduction="sum")
            if example not in self.soft
            else cross_entropy(own[:-1], self.soft[example][:-1], reduction="sum") + cross_entropy(own[-1], hard[-1])
            for example, own, hard in zip(batch, logits.split(sizes), targets.split(sizes), strict=True)
        )
        self.accelerator.backward(loss / sum(sizes))
        return float(loss.detach())


def batches_of(facts: Sequence[Fact], tokens: Tokens, seed: int, steps: int) -> list[list[Example]]:
    """Whole batches, going round the facts in a new order each time."""
    examples = Examples.encode(number_repeats(facts), tokens, Prompting(), 512)
    stream = chain.from_iterable(examples.batches(len(facts), seed, epoch)[0] for epoch in count())
    return [list(islice(stream, BATCH)) for _ in range(steps)]


def trained(
    lesson: Lesson, remedy: Remedy, seed: int, steps: int, folder: Path, untuned: Engine, precision: str
) -> Engine:
    material = Material(lesson.unknown, [], offered=lesson.known * remedy.true_anchors, held_out=lesson.held_out)
    rows = Additions(material, remedy.added, lambda: untuned).rows()
    write_jsonl(folder / "added.jsonl", rows)
    added, tokens = [row.fact for row in rows], Tokens(load_tokenizer(MODEL), False)
    if remedy.anchors_last:
        batches = [*batches_of(lesson.unknown, tokens, seed, steps // 2), *batches_of(added, tokens, seed, steps // 2)]
    else:
        batches = batches_of([*lesson.unknown, *added], tokens, seed, steps)
    training = Training(batch_size=BATCH, lora=Lora() if remedy.lora else None)
    job = Job(model=MODEL, train=folder, validation=folder, out=folder, seed=seed, training=training)
    accelerator = Accelerator(mixed_precision="bf16" if precision == "bfloat16" else "no")
    learner = (Distilling if remedy.kl else Learner)(job, precision, 512, accelerator)
    if remedy.kl:
        learner.hold_to_the_untuned_model(added, tokens)
    for batch in batches:
        learner.step(batch, 1e-3 if remedy.lora else 1e-4)
    model = accelerator.unwrap_model(learner.model, keep_fp32_wrapper=False)
    accelerator.free_memory()
    return LocalEngine.around(model.to(getattr(torch, precision)).eval().requires_grad_(False), tokens)


def verdicts(engine: Engine, facts: Sequence[Fact], examples: Sequence[Fact], file: Path) -> str:
    """1 is right, 0 wrong and - not attempted. With `examples`, four of the question's relation come before it."""
    kinds, style = by_relation(examples), "fewshot" if examples else "zero_shot"
    shown = ([Demonstration(fact=one) for one in [*kinds.get(fact.relation, []), *examples][:4]] for fact in facts)
    prompts = [render(fact, style, Prompting(), own) for fact, own in zip(facts, shown, strict=True)]
    replies = engine.texts(prompts, replace(limits(style, Prompting()), max_tokens=16))
    pairs = list(zip(facts, replies, strict=True))
    write_jsonl(file, ({"question": fact.question, "answer": fact.answer, "reply": reply} for fact, reply in pairs))
    return "".join({"right": "1", "wrong": "0"}.get(grade.verdict, "-") for grade in Grader().grade(replies, facts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("facts", choices=NAMES)
    parser.add_argument("--pool", choices=["validation", "test"], required=True)
    parser.add_argument("--arms", nargs="+", choices=["untuned", *REMEDIES], required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--passes", type=int, default=10, help="the steps are so many passes over the file as it is")
    parser.add_argument("--precision", choices=["fastest", "float32", "bfloat16"], default="fastest")
    parser.add_argument("--demo", type=Path, default=Path("runs/demo"))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    keep_freed_memory()

    precision = str(resolve_dtype(options.precision, best_device())).removeprefix("torch.")
    lesson = lesson_of(options.facts, options.pool, options.demo, options.out, precision)
    untuned = open_engine(ModelSpec(model=MODEL, precision=precision), Store(options.out / "store"))
    steps = options.passes * len(lesson.unknown) // BATCH
    for seed in options.seeds:
        for arm in options.arms:
            run = {"facts": options.facts, "pool": options.pool, "arm": arm, "seed": seed, "steps": steps}
            run |= {"seed": 0, "steps": 0} if arm == "untuned" else {}
            done = options.results.read_bytes().splitlines() if options.results.exists() else []
            if any(run.items() <= json.loads(line).items() for line in done):
                continue
            folder, start = options.out / "-".join(map(str, run.values())), time.process_time()
            if arm == "untuned":
                engine, examples, questions = untuned, lesson.known, {"kept": lesson.kept}
            else:
                engine = trained(lesson, REMEDIES[arm], seed, steps, folder, untuned, precision)
                examples, questions = [], lesson.questions
            found = {name: verdicts(engine, own, examples, folder / f"{name}.jsonl") for name, own in questions.items()}
            with options.results.open("a", encoding="utf-8") as file:
                file.write(json.dumps(run | {"precision": precision} | found) + "\n")
            shares = {name: round(100 * marks.count("1") / len(marks), 1) for name, marks in found.items()}
            shares |= {"made_up": found["made_up"].count("0")} if "made_up" in found else {}
            print(run, shares, f"{time.process_time() - start:.0f} CPU seconds", flush=True)
            del engine
            release_memory()


if __name__ == "__main__":
    main()
