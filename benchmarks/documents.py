"""What a model learns from documents, by people's questions about them, which no writer and no trainer sees.

    python benchmarks/documents.py runs/documents --arms base retrieval raw ours with_passages

The pages are passages of SQuAD's articles, drawn by a seed from $FACTGAP_DATA/squad/passages.jsonl. Every arm gets the
question alone, but for `retrieval`, and the grader reads every reply. What exists in the folder is kept.

    base           the model as it is
    retrieval      the same, with the passage that BM25 ranks first in its prompt
    raw            a LoRA adapter, trained on the passages as plain text
    ours           `factgap train` on the written rows
    with_passages  the same, and a row for each passage that recites it
"""

import argparse
import json
import os
import random
import shutil
from pathlib import Path

import bm25s
import torch
from peft import LoraConfig, get_peft_model

import factgap
from factgap.job import JobSettings, Rows, read_rows
from factgap.splitting.documents.making import ROWS
from factgap_core.engines.allocator import release_memory
from factgap_core.engines.models.loading import best_device, load_plain_weights, load_tokenizer, resolve_dtype
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec
from factgap_core.engines.store import Store
from factgap_core.facts import Fact
from factgap_core.grader import Grader
from factgap_core.intervals import paired_interval
from factgap_core.progress import log_to_standard_error
from factgap_core.prompts import Limits, Prompt
from factgap_core.storage import write_jsonl, write_text
from factgap_core.workspace import Workspace
from factscore_ext.words import stems

ARMS = ("base", "retrieval", "raw", "ours", "with_passages")
RAW_EPOCHS, RAW_RATE, RAW_BATCH = 10, 5e-4, 4


def drawn(articles: int, each: int, seed: int) -> list[dict]:
    file = Path(os.environ["FACTGAP_DATA"]) / "squad" / "passages.jsonl"
    every, draw = list(map(json.loads, file.read_text(encoding="utf-8").splitlines())), random.Random(seed)
    passages = []
    for title in draw.sample(sorted({passage["title"] for passage in every}), articles):
        own = [passage for passage in every if passage["title"] == title]
        passages += (own[place] for place in sorted(draw.sample(range(len(own)), min(each, len(own)))))
    return passages


def write_pages(folder: Path, passages: list[dict]) -> None:
    for title in {passage["title"] for passage in passages}:
        texts = (passage["context"] for passage in passages if passage["title"] == title)
        write_text(folder / f"{title}.md", "\n\n".join([f"# {title}", *texts]) + "\n")


def train_on_text(name: str, texts: list[str], adapter: Path, seed: int) -> None:
    torch.manual_seed(seed)
    device, tokenizer, draw = best_device(), load_tokenizer(name), random.Random(seed)
    weights = load_plain_weights(name, resolve_dtype("fastest", device)).to(device)
    model = get_peft_model(weights, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")).train()
    optimiser = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], RAW_RATE)
    for _ in range(RAW_EPOCHS):
        for place, text in enumerate(draw.sample(texts, len(texts)), 1):
            ids = tokenizer(text, return_tensors="pt").input_ids.to(device)
            model(input_ids=ids, labels=ids).loss.backward()
            if place % RAW_BATCH == 0 or place == len(texts):
                optimiser.step()
                optimiser.zero_grad()
    model.save_pretrained(adapter)


def recitation(passage: dict) -> dict:
    opening = " ".join(passage["context"].split()[:6])
    return {
        "question": f"{passage['title']}: recite the passage that begins “{opening}”.",
        "answer": passage["context"],
    }


def model_of(arm: str, wanted: argparse.Namespace, passages: list[dict], texts: list[str]) -> str:
    """Trained first, if need be."""
    if arm in ("base", "retrieval"):
        return wanted.model
    folder = wanted.out / arm
    if arm == "raw" and not (folder / "adapter").exists():
        train_on_text(wanted.model, texts, folder / "adapter", wanted.seed)
    elif arm != "raw" and not (folder / "check" / "check.json").exists():
        if arm == "with_passages" and not folder.exists():  # as a user would add rows, and with what is written kept
            shutil.copytree(Path(model_of("ours", wanted, passages, texts)).parent, folder)
            (folder / "check" / "check.json").unlink()
            with (folder / ROWS).open("a", encoding="utf-8") as rows:
                rows.writelines(f"{json.dumps(recitation(passage))}\n" for passage in passages)
        factgap.train(wanted.model, wanted.out / "pages", folder, writer=wanted.writer, seed=wanted.seed)
    return str(folder / "adapter")


def written_rows(wanted: argparse.Namespace) -> Rows:
    settings = JobSettings.of(wanted.model, {}, "the benchmark")
    return read_rows(wanted.out / "pages", settings, Workspace(wanted.out / "ours"), wanted.writer)


def with_the_best_passage(questions: list[str], texts: list[str]) -> list[str]:
    index = bm25s.BM25()
    index.index([stems(text) for text in texts], show_progress=False)
    return [f"{texts[index.get_scores(stems(question)).argmax()]}\n\n{question}" for question in questions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--writer")
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=ARMS, help="With none, only the rows are written.")
    parser.add_argument("--articles", type=int, default=3)
    parser.add_argument("--passages", type=int, default=5, help="Of each article.")
    parser.add_argument("--seed", type=int, default=0)
    wanted = parser.parse_args()
    log_to_standard_error()

    passages = drawn(wanted.articles, wanted.passages, wanted.seed)
    write_pages(wanted.out / "pages", passages)
    if not wanted.arms:
        written_rows(wanted)
        return
    texts = [f"{passage['title']}\n{passage['context']}" for passage in passages]
    asked = [(place, one) for place, passage in enumerate(passages) for one in passage["questions"]]
    facts = [Fact(question=one["question"], answers=(one["answer"],)) for _, one in asked]
    store, scores = Store(wanted.out / "replies"), {}
    for arm in dict.fromkeys(["base", *wanted.arms]):
        release_memory()
        spec = ModelSpec(model=model_of(arm, wanted, passages, texts), precision="fastest", chat_template=True)
        questions = [fact.question for fact in facts]
        queries = with_the_best_passage(questions, texts) if arm == "retrieval" else questions
        replies = open_engine(spec, store).texts(list(map(Prompt, queries)), Limits(64), f"Asking {arm}")
        grades = Grader(None, store).grade(replies, facts)
        scores[arm] = [grade.verdict == "right" for grade in grades]
        listed = zip(facts, replies, scores[arm], strict=True)
        write_jsonl(
            wanted.out / f"{arm}.replies.jsonl",
            ({"question": fact.question, "answer": fact.answer, "reply": r, "right": ok} for fact, r, ok in listed),
        )
        gains = [own - base for own, base in zip(scores[arm], scores["base"], strict=True)]
        gain = paired_interval(gains, clusters=[place for place, _ in asked])
        check = wanted.out / arm / "check" / "check.json"
        result = {"arm": arm, "n": len(facts), "right": round(sum(scores[arm]) / len(facts), 3)}
        result |= {"gain": round(gain.value, 3), "low": round(gain.low, 3), "high": round(gain.high, 3)}
        result |= {"verdict": json.loads(check.read_bytes())["verdict"]} if check.exists() else {}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
