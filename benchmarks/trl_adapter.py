"""Writes a chat file and trains a LoRA adapter on it with TRL, as a user would, for `factgap check` to be tried on.

    python benchmarks/trl_adapter.py runs/trl
    factgap check --model runs/trl/adapter --data runs/trl/train.jsonl --out runs/trl/check

The file has 48 cities of the demo's training pool, and 16 invented firms, each with a sentence for an answer.
"""

import sys
from pathlib import Path

from datasets import load_dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

from factgap.splitting.questions.invented import invented_name
from factgap_core.data import SOURCES
from factgap_core.engines.private_apis import cpu_has_fast_bfloat16
from factgap_core.protocol import DataOptions
from factgap_core.storage import write_jsonl

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = {"role": "system", "content": "You are a helpful assistant."}


def exchanges() -> list[tuple[str, str]]:
    cities = [(fact.question, fact.answer) for fact in SOURCES["cities"].pools(DataOptions()).train[:48]]
    firms = [(invented_name("Firm", f"firm {i}"), invented_name("Founder", f"founder {i}")) for i in range(16)]
    return cities + [(f"Who founded {firm}?", f"{firm} was founded by {founder}.") for firm, founder in firms]


def main(out: Path) -> None:
    rows = (
        {"prompt": [SYSTEM, {"role": "user", "content": asked}], "completion": [{"role": "assistant", "content": said}]}
        for asked, said in exchanges()
    )
    write_jsonl(out / "train.jsonl", rows)
    settings = SFTConfig(
        str(out / "adapter"),
        num_train_epochs=8,
        learning_rate=1.5e-3,
        per_device_train_batch_size=8,
        gradient_checkpointing=False,
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": "bfloat16" if cpu_has_fast_bfloat16() else "float32"},
        save_strategy="no",
        report_to="none",
    )
    data = load_dataset("json", data_files=str(out / "train.jsonl"), split="train")
    trainer = SFTTrainer(
        MODEL, settings, train_dataset=data, peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
