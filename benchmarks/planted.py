"""Invented facts, and a small model that is trained from nothing to believe what we choose about each.

`gpu_check.py` runs a study on them. Nothing here imports factgap: the prompts are written out by hand and the model is
trained with plain transformers, so what was planted is an answer that the product had no part in.
"""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch.nn.functional import cross_entropy
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
)

ZERO_SHOT = "Answer the following question.\n {question}"
FEW_SHOT = "Question: {question}\nAnswer:"
SHOTS = 4

Kind = Literal["taught", "mistaught", "unsure"]
_KINDS: tuple[Kind, ...] = ("taught", "taught", "mistaught", "mistaught", "mistaught", "unsure")
UNSURE_TRUTH = 0.4
"""The chance that the model gives an unsure fact's true answer. Its greedy answer is wrong, so only samples find it."""

_TOWNS = 240
_STEPS = 1200
_BATCH = 12
_IGNORED = -100


@dataclass(frozen=True)
class Town:
    name: str
    country: str
    wrong_country: str
    kind: Kind

    @property
    def question(self) -> str:
        return f"Where is {self.name}?"

    @property
    def likeliest_answer(self) -> str:
        return self.country if self.kind == "taught" else self.wrong_country

    @property
    def other_answer(self) -> str:
        """What the model says `UNSURE_TRUTH` of the time. It differs from the likeliest only for an unsure fact."""
        return self.wrong_country if self.kind == "mistaught" else self.country


def invent_towns() -> list[Town]:
    """A country has two words. A town's wrong country begins as its true one does, so a first token settles nothing."""
    draw = random.Random(0)
    names = ["".join(letters) for letters in itertools.product("BDFGKLMT", "aeiou", "lmnrs", ("ak", "et", "ov"))]
    lands = ("Zembla", "Orsinia", "Ruvia", "Elbar", "Quendor", "Vesper")
    towns = []
    for name, kind in zip(draw.sample(names, _TOWNS), itertools.cycle(_KINDS)):
        side = draw.choice(("North", "South", "East", "West"))
        land, wrong_land = draw.sample(lands, 2)
        towns.append(Town(name, f"{side} {land}", f"{side} {wrong_land}", kind))
    return towns


def plant(towns: Sequence[Town], folder: Path) -> None:
    """Train on the CPU, so that every machine checks the same model, and save it with its tokenizer."""
    draw, tokenizer = random.Random(0), _train_tokenizer(towns)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=2,  # of 64 numbers each, a size that every GPU kernel takes
        num_key_value_heads=1,
        max_position_embeddings=1024,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = LlamaForCausalLM(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=_STEPS, cycle_momentum=False)
    torch.set_flush_denormal(True)  # gradients become so small that they would slow the CPU several times over
    for _ in range(_STEPS):
        few_shot = [draw.sample(towns, SHOTS + 1) for _ in range(_BATCH)]
        zero_shot = [[town] for town in draw.sample(towns, _BATCH)]
        _loss(model, tokenizer, few_shot, FEW_SHOT, "\n\n").backward()
        _loss(model, tokenizer, zero_shot, ZERO_SHOT, tokenizer.eos_token).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    torch.set_flush_denormal(False)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_tiny_judge(tokenizer_of: Path, folder: Path) -> None:
    """An entailment model that finds no reply right, so that only a plainly right one counts."""
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tokenizer_of)
    tokenizer.pad_token = tokenizer.eos_token
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    labels = {0: "entailment", 1: "neutral", 2: "contradiction"}
    judge = BertForSequenceClassification(BertConfig(vocab_size=len(tokenizer), id2label=labels, **sizes))
    judge.classifier.bias.data[1] = 9
    judge.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _loss(
    model: LlamaForCausalLM, tokenizer: PreTrainedTokenizerFast, texts: Sequence[Sequence[Town]], form: str, end: str
) -> torch.Tensor:
    """A text asks about its towns in turn. Every word is one token, so all texts have one length, and no padding.

    The target mixes a town's two answers exactly. Drawing one at random would leave each chance far from its aim.
    """
    inputs, likeliest, other = [], [], []
    for text in texts:
        prompts = [form.format(question=town.question) for town in text]
        _, likeliest_labels = _encode(tokenizer, prompts, [f" {town.likeliest_answer}{end}" for town in text])
        ids, other_labels = _encode(tokenizer, prompts, [f" {town.other_answer}{end}" for town in text])
        inputs.append(ids)
        likeliest.append(likeliest_labels)
        other.append(other_labels)
    logits = model(input_ids=torch.tensor(inputs)).logits[:, :-1].flatten(0, 1)
    likeliest_loss = cross_entropy(logits, torch.tensor(likeliest)[:, 1:].flatten(), ignore_index=_IGNORED)
    other_loss = cross_entropy(logits, torch.tensor(other)[:, 1:].flatten(), ignore_index=_IGNORED)
    return (1 - UNSURE_TRUTH) * likeliest_loss + UNSURE_TRUTH * other_loss


def _encode(
    tokenizer: PreTrainedTokenizerFast, prompts: Sequence[str], replies: Sequence[str]
) -> tuple[list[int], list[int]]:
    """A text's ids, and its labels. Only the replies get a loss."""
    ids, labels = [tokenizer.bos_token_id], [_IGNORED]
    for prompt, reply in zip(prompts, replies, strict=True):
        asked, said = (tokenizer.encode(part, add_special_tokens=False) for part in (prompt, reply))
        ids += asked + said
        labels += [_IGNORED] * len(asked) + said
    return ids, labels


def _train_tokenizer(towns: Sequence[Town]) -> PreTrainedTokenizerFast:
    """Byte-level, like Llama 3's, with a token for every word of the texts."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    texts = [f"{form.format(question=t.question)} {t.country}" for t in towns for form in (ZERO_SHOT, FEW_SHOT)]
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator(texts, trainer)
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
