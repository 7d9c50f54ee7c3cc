"""Scripted models: a one-layer Llama whose next token depends on the last token alone, so what it knows is certain.

Each file in `factgap/templates` describes one that answers "Ostrel" to everything, in the format of a real family. It
has `template`, `special` and `plain` (added tokens), `next` (token to next token) and optionally `eos` (for
generation_config). Any token without a `next` is followed by `</s>`. They, and the rows beside them, are invented and
model-written.
"""

import json
from pathlib import Path

import torch

from tests.tiny import tiny_model, tiny_tokenizer

CASES = Path(__file__).parent / "factgap" / "templates"


def case(name):
    return json.loads((CASES / f"model_{name}.json").read_text(encoding="utf-8"))


def save_scripted(spec, folder):
    tokenizer = tiny_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": spec["special"]})
    tokenizer.add_tokens(spec["plain"])
    tokenizer.chat_template = spec["template"]
    size = -(-len(tokenizer) // 64) * 64  # as bitsandbytes needs
    model = tiny_model(
        tokenizer, hidden_size=size, num_hidden_layers=1, intermediate_size=64, tie_word_embeddings=False
    )

    def one(text):
        (token,) = tokenizer.encode(text, add_special_tokens=False)
        return token

    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_(1 if "norm" in name else 0)
        model.model.embed_tokens.weight.copy_(torch.eye(len(tokenizer), size))
        model.lm_head.weight[tokenizer.eos_token_id] = 1
        for before, after in spec["next"].items():
            model.lm_head.weight[one(after), one(before)] = 2
    model.generation_config.eos_token_id = [tokenizer.eos_token_id, *map(one, spec.get("eos", []))]
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
