"""Writes a chat file, has `factgap teach` add to it, trains a LoRA adapter on each with TRL, and checks them.

    python benchmarks/teaching/with_trl.py runs/teaching/trl

The file has 48 invented towns, each in a real country, and the held-out questions are from the cities' test pool.
`teach` is run alone, and with real cities as `--anchors`. All adapters take the same steps. What exists is kept.
"""

import argparse
import json
from pathlib import Path

from datasets import load_dataset
from lessons import invented_towns
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

import factgap
from factgap_core.data import SOURCES
from factgap_core.engines.allocator import keep_freed_memory, release_memory
from factgap_core.engines.models.loading import best_device, resolve_dtype
from factgap_core.facts import Fact
from factgap_core.protocol import DataOptions
from factgap_core.storage import write_jsonl

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SETTINGS = {"precision": "fastest", "probe": {"sets": 3}}
FACTS, HELD_OUT, STEPS, BATCH = 48, 150, 72, 8


def as_chat(fact: Fact) -> dict:
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": fact.question}]
    return {"prompt": prompt, "completion": [{"role": "assistant", "content": fact.answer}]}


def train(file: Path, adapter: Path) -> None:
    settings = SFTConfig(
        str(adapter),
        max_steps=STEPS,
        learning_rate=1e-3,
        per_device_train_batch_size=BATCH,
        gradient_checkpointing=False,
        use_cpu=best_device().type == "cpu",
        bf16=False,
        model_init_kwargs={"dtype": resolve_dtype("fastest", best_device())},
        save_strategy="no",
        report_to="none",
    )
    data = load_dataset("json", data_files=str(file), split="train")
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    trainer = SFTTrainer(MODEL, settings, train_dataset=data, peft_config=lora)
    trainer.train()
    trainer.save_model()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    keep_freed_memory()
    pools, file, holdout = SOURCES["cities"].pools(DataOptions()), out / "train.jsonl", out / "holdout.jsonl"
    write_jsonl(file, map(as_chat, invented_towns(like=pools.train[:FACTS])))
    write_jsonl(holdout, map(as_chat, pools.test[:HELD_OUT]))
    taught = factgap.teach(MODEL, file, out / "teach", holdout=holdout, overrides=SETTINGS)
    write_jsonl(true := out / "cities.jsonl", map(as_chat, pools.train[FACTS : 4 * FACTS]))
    given = {"labels": out / "teach", "anchors": true, "holdout": holdout, "overrides": SETTINGS}
    anchored = factgap.teach(MODEL, file, out / "teach_with_anchors", **given)
    adapters = {out / "as_is": file, out / "taught": taught.path, out / "anchored": anchored.path}
    for adapter, rows in adapters.items():
        if not (adapter / "adapter_config.json").exists():
            release_memory()
            train(rows, adapter)
    asked = {"holdout": holdout, "general": "common", "sample": HELD_OUT, "overrides": SETTINGS}
    for adapter, rows in adapters.items():  # each with its own file, so that it is asked nothing that was added
        for row in factgap.check(adapter, rows, out / "check", labels=out / "teach", **asked).measures:
            print(json.dumps(row.model_dump(include={"model", "name", "n", "base", "tuned", "ci_low", "ci_high"})))


if __name__ == "__main__":
    main()
