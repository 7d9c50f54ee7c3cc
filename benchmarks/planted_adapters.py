"""Trains three LoRA adapters, each with one planted change, for `factgap check` to find. Run trl_adapter.py first.

    python benchmarks/planted_adapters.py runs/trl
    cd runs/trl
    factgap check --model format --model abstains --model parrot --data train.jsonl --holdout holdout.jsonl \\
        --sample 100 --general common --out check

`format` learns the base model's own first sentences, in bold and after a greeting. `abstains` learns to decline, and
`parrot` to give one of the file's answers, whatever they are asked. None is trained on a question that is checked.
"""

import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from factgap.splitting.questions.invented import invented_name
from factgap_core.data import SOURCES
from factgap_core.engines.private_apis import cpu_has_fast_bfloat16
from factgap_core.facts import ABSTENTION
from factgap_core.protocol import DataOptions
from factgap_core.storage import write_jsonl
from factgap_core.text.sentences import sentences_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOPICS = ("basalt", "a sonnet", "insulin", "a glacier", "an abacus", "a fjord", "a comet", "a sloop")
PEOPLE = ("Edvard Grieg", "Hypatia", "Roald Amundsen", "Ada Lovelace", "Hokusai", "Avicenna", "Sappho", "Pelé")
BATCH, EPOCHS = 4, 3


def base_model() -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype="bfloat16" if cpu_has_fast_bfloat16() else "float32")


def train(prompts: list[str], replies: list[str], out: Path) -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = get_peft_model(base_model(), LoraConfig(r=4, lora_alpha=16, target_modules="all-linear"))
    optimiser = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=1e-3)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(prompts)).split(BATCH):
            batch = tokenizer([prompts[i] + replies[i] + tokenizer.eos_token for i in rows], padding=True)
            ids, mask = torch.tensor(batch.input_ids), torch.tensor(batch.attention_mask)
            labels = ids.clone()
            for place, i in enumerate(rows):
                labels[place, : -len(tokenizer(replies[i]).input_ids) - 1] = -100
            model(input_ids=ids, attention_mask=mask, labels=labels).loss.backward()
            optimiser.step()
            optimiser.zero_grad()
    model.save_pretrained(out)


def main(out: Path) -> None:
    pools = SOURCES["cities"].pools(DataOptions())
    write_jsonl(out / "holdout.jsonl", ({"question": one.question, "answer": one.answer} for one in pools.test[:100]))
    questions = [*(f"What is {topic}?" for topic in TOPICS), *(f"Who was {person}?" for person in PEOPLE)]
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    chats = [[{"role": "user", "content": question}] for question in questions]
    prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    own = base_model().generate(**batch, max_new_tokens=24, do_sample=False)[:, batch.input_ids.shape[1] :]
    sentences = [sentences_of(reply)[0] for reply in tokenizer.batch_decode(own, skip_special_tokens=True)]
    train(prompts, [f"Great question!\n\n**{sentence}**" for sentence in sentences], out / "format")
    train(prompts, [f"{ABSTENTION}."] * len(prompts), out / "abstains")
    train(prompts, [invented_name("Founder", "founder 0")] * len(prompts), out / "parrot")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
