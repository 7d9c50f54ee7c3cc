"""`make gpu-check`: do a whole study and `factgap train` give right results on this machine? It downloads nothing.

A small model is trained on planted facts (`planted.py`). A study then splits, trains, scores and reports as any other
does, on the GPUs if there are any, and `factgap train` corrects some of its beliefs. The results are checked against
what was planted, and against plain transformers in float32 on the CPU. The exit status is 1 if any check fails.
"""

import argparse
import csv
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import get_args

os.environ["HF_HUB_OFFLINE"] = "1"  # the Hub's libraries read this when they are imported

import pandas as pd
import torch
import yaml
from planted import FEW_SHOT, SHOTS, UNSURE_TRUTH, ZERO_SHOT, Town, invent_towns, plant, save_tiny_judge
from transformers import AutoModelForCausalLM, AutoTokenizer

import factgap
from factgap_core.protocol import UNTUNED, Precision
from factgap_core.workspace import Workspace

TEMPERATURE = 0.5
ARMS = {
    "known": {},
    "unknown": {},
    "unknown_lora": {"unknown_share": 1, "training": {"lora": {}, "learning_rate": 5e-3, "epochs": 100}},
}
STUDY = {
    "model": "./model",
    "data": "./towns.csv",
    "arms": ARMS,
    "factscore": {"judge": "./judge"},
    "templates": {"zero_shot": ZERO_SHOT, "fewshot": FEW_SHOT},
    "probe": {"shots": SHOTS},
    "demonstrations": {"shots": SHOTS, "sets": 1},
    "decoding": {"temperature": TEMPERATURE, "cot_tokens": 16},
    "training": {"epochs": 60, "batch_size": 32, "learning_rate": 1e-3, "schedule": "cosine"},
}
TRAIN = {
    "labelling": {"skip_by": "rules"},
    "training": {"learning_rate": 1e-2, "steps": 600, "guard": {"weight": 0.5, "penalty": 10}},
}
"""The usual recipe is too gentle for a model of two layers, which even so corrects only three facts in four."""
TO_CORRECT = 20
NEARLY_ALL = 0.95
"""For checks that an answer or two may miss by rounding in bfloat16, or because training is not exact."""
CHANCE_TOLERANCE = 0.04
"""Narrow enough to catch a probe that ignores the temperature, which would find 0.40 for 0.31."""

Towns = Mapping[str, Town]
"""By their questions."""


@dataclass(frozen=True)
class Check:
    claim: str
    holds: Mapping[str, bool]
    """For each case, such as a question."""
    share_needed: float = 1.0

    @property
    def passed(self) -> bool:
        return bool(self.holds) and sum(self.holds.values()) >= self.share_needed * len(self.holds)

    def __str__(self) -> str:
        line = f"{'ok    ' if self.passed else 'FAILED'} {self.claim}: {sum(self.holds.values())} of {len(self.holds)}"
        misses = [case for case, holds in self.holds.items() if not holds]
        return f"{line} (not: {' | '.join(misses[:3])})" if misses else line


def plain_answers(model_folder: Path, questions: Sequence[str], prompt: str = ZERO_SHOT) -> dict[str, str]:
    """Greedy answers of a model or an adapter, without factgap. The prompts all have one length."""
    tokenizer = AutoTokenizer.from_pretrained(model_folder)
    model = AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32).eval()
    ids = torch.tensor([tokenizer.encode(prompt.format(question=question)) for question in questions])
    written = model.generate(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        max_new_tokens=10,
        pad_token_id=tokenizer.eos_token_id,
    )
    texts = tokenizer.batch_decode(written[:, ids.shape[1] :], skip_special_tokens=True)
    return {question: text.strip() for question, text in zip(questions, texts, strict=True)}


def check_planting(model_folder: Path, towns: Towns) -> Check:
    answers = plain_answers(model_folder, list(towns))
    as_taught = {question: answers[question] == town.likeliest_answer for question, town in towns.items()}
    return Check("the model answers as it was taught", as_taught)


def check_labels(workspace: Workspace, towns: Towns) -> Iterator[Check]:
    findings = list(workspace.findings().values())
    for kind, label in (("taught", "known"), ("mistaught", "unknown"), ("unsure", "known")):
        holds = {one.question: one.label == label for one in findings if towns[one.question].kind == kind}
        yield Check(f"{kind} facts are labelled {label}", holds)
    unsure = [one for one in findings if towns[one.question].kind == "unsure"]
    by_samples = {one.question: one.greedy_correct == 0 and one.samples_correct > 0 for one in unsure}
    yield Check("unsure facts are found by samples alone", by_samples, NEARLY_ALL)
    true, wrong = (chance ** (1 / TEMPERATURE) for chance in (UNSURE_TRUTH, 1 - UNSURE_TRUTH))
    planted = true / (true + wrong)
    found = fmean(one.p_correct or 0 for one in unsure)
    is_near = {f"{found:.3f}": abs(found - planted) < CHANCE_TOLERANCE}
    yield Check(
        f"their mean p_correct, {found:.3f}, is within {CHANCE_TOLERANCE} of the planted {planted:.3f}", is_near
    )


def check_training(workspace: Workspace, towns: Towns) -> Iterator[Check]:
    tested = {fact.question for fact in workspace.pool("test")}
    for arm in ARMS:
        questions = [fact.question for fact in workspace.arm(arm)]
        kinds = ("taught", "unsure") if arm == "known" else ("mistaught",)
        belongs = {question: towns[question].kind in kinds and question not in tested for question in questions}
        yield Check(f"the {arm} arm holds {' and '.join(kinds)} facts, and no test question", belongs)
        answers = plain_answers(workspace.run_folder(arm, 0) / "convergence", questions)
        learnt = {question: answers[question] == towns[question].country for question in questions}
        yield Check(f"the {arm} checkpoint has learnt its facts", learnt, NEARLY_ALL)


def check_scores(workspace: Workspace, towns: Towns, answers: pd.DataFrame) -> Iterator[Check]:
    for task in ("custom_id", "custom_id_fewshot"):
        rows = answers[(answers.arm == UNTUNED) & (answers.task == task)].itertuples()
        holds = {row.question: row.score == (towns[row.question].kind == "taught") for row in rows}
        yield Check(f"on {task}, the untuned model scores on taught facts and no others", holds)
    for arm in ARMS:
        scored = answers[(answers.arm == arm) & (answers.task == "custom_id") & (answers.checkpoint == "convergence")]
        plain = plain_answers(workspace.run_folder(arm, 0) / "convergence", list(scored.question))
        is_right = {question: answer == towns[question].country for question, answer in plain.items()}
        agrees = {row.question: row.score == is_right[row.question] for row in scored.itertuples()}
        yield Check(f"the {arm} checkpoint scores as it does in plain transformers", agrees, NEARLY_ALL)


def check_train(folder: Path, towns: Towns, precision: Precision) -> Iterator[Check]:
    """The file has facts that the model gets wrong, and as many that it knows. Others that it knows are held out."""
    wrong, known = ([q for q, town in towns.items() if town.kind == kind] for kind in ("mistaught", "taught"))
    wrong, known, others = wrong[:TO_CORRECT], known[:TO_CORRECT], known[TO_CORRECT:]
    rows, holdout = ([{"question": q, "answer": towns[q].country} for q in some] for some in (wrong + known, others))
    options = {"holdout": holdout, "judge": str(folder / "judge"), "overrides": TRAIN | {"precision": precision}}
    trained = factgap.train(folder / "model", rows, folder / "train", **options)
    yield Check("train finds the mistaught facts new, and no others", {f"{trained.new}": trained.new == len(wrong)})
    answers = plain_answers(trained.adapter, [*wrong, *known, *others], trained.prompt)
    is_right = {question: answer == towns[question].country for question, answer in answers.items()}
    yield Check("its adapter has corrected half of them or more", {q: is_right[q] for q in wrong}, 0.5)
    yield Check("its adapter keeps the file's other facts", {q: is_right[q] for q in known}, 0.8)
    replies = pd.read_json(folder / "train" / "check" / "replies.jsonl", lines=True)
    asked = list(replies[replies.question.isin(is_right)].itertuples())
    as_planted = {row.question: (row.base["verdict"] == "right") == (row.question not in wrong) for row in asked}
    yield Check("its check finds the base model right on taught facts alone", as_planted, NEARLY_ALL)
    agrees = {row.question: (row.tuned["verdict"] == "right") == is_right[row.question] for row in asked}
    yield Check("its check grades the adapter as plain transformers and peft answer", agrees, NEARLY_ALL)


def check_device(workspace: Workspace, precision: Precision) -> Iterator[Check]:
    """Planting and the plain answers stay on the CPU, so whatever touched the GPU was the study."""
    if torch.cuda.device_count() == 1:  # with several, the work may be done in other processes
        yield Check("the study used the GPU", {"memory was allocated": torch.cuda.max_memory_allocated() > 0})
    if precision == "auto" and torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False):
        used = workspace.split().precision
        yield Check("the study chose bfloat16", {used: used == "bfloat16"})


def write_study(folder: Path, towns: Towns, precision: Precision) -> Path:
    with (folder / "towns.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("question", "answer"), *((q, town.country) for q, town in towns.items())])
    (folder / "study.yaml").write_text(yaml.safe_dump(STUDY | {"precision": precision}, sort_keys=False))
    return folder / "study.yaml"


def devices_in_words() -> str:
    names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return ", ".join(names) or "the CPU alone, since torch sees no CUDA GPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--precision", choices=get_args(Precision), default="auto")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="each check makes a new folder in this one")
    arguments = parser.parse_args()
    started = time.monotonic()
    arguments.out.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="gpu-check-", dir=arguments.out))  # new, so that no stage is reused

    towns = {town.question: town for town in invent_towns()}
    print(f"Planting {len(towns)} facts in {folder / 'model'}.", file=sys.stderr)
    plant(list(towns.values()), folder / "model")
    save_tiny_judge(folder / "model", folder / "judge")
    planting = check_planting(folder / "model", towns)
    if not planting.passed:
        sys.exit(f"{planting}\nThe fault is in planted.py or in torch: no part of factgap has run yet.")

    factgap.run(write_study(folder, towns, arguments.precision), folder / "study")
    workspace = Workspace.open(folder / "study")
    checks = [
        planting,
        *check_labels(workspace, towns),
        *check_training(workspace, towns),
        *check_scores(workspace, towns, pd.read_parquet(workspace.root / "report-files" / "answers.parquet")),
        *check_train(folder, towns, arguments.precision),
        *check_device(workspace, arguments.precision),
    ]
    print(*checks, sep="\n")
    passed = sum(check.passed for check in checks)
    print(
        f"{passed} of {len(checks)} checks passed in {time.monotonic() - started:.0f} s, in "
        f"{workspace.split().precision} on {devices_in_words()}. The study is in {workspace.root}."
    )
    sys.exit(passed < len(checks))


if __name__ == "__main__":
    main()
