"""A tiny checkpoint, saved in each way that is known. `docs/models.md` has a row for each, under the same words.

Each function trains or changes a model, saves it in `folder / "tuned"`, and returns the model as the trainer had it.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import peft
import torch
import transformers
from datasets import Dataset
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

from tests.real_families import save_family
from tests.tiny import SHAPE, save_tiny, tiny_tokenizer

PROJECTIONS = ["q_proj", "v_proj", "up_proj"]


def edit_json(file, **changes):
    Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | changes))


def edit_weights(file, change):
    save_file(change(load_file(file)), file, {"format": "pt"})


def base_model(folder, tied=False):
    return AutoModelForCausalLM.from_pretrained(save_tiny(folder / "base", chat=True, tie_word_embeddings=tied))


def trained(model, by=0.1):
    torch.manual_seed(1)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += by * torch.randn_like(weight)
    return model.eval()


def save(model, folder, **options):
    model.save_pretrained(folder / "tuned", **options)
    AutoTokenizer.from_pretrained(folder / "base").save_pretrained(folder / "tuned")
    return model


def whole(folder, **options):
    return save(trained(base_model(folder)), folder, **options)


def whole_with(change):
    def make(folder):
        model = whole(folder)
        edit_weights(folder / "tuned" / "model.safetensors", change)
        return model

    return make


def pickled(folder):
    model = whole(folder)
    (folder / "tuned" / "model.safetensors").unlink()
    torch.save(model.state_dict(), folder / "tuned" / "pytorch_model.bin")
    return model


def compiled(folder):
    model = whole(folder)
    save_file(torch.compile(model).state_dict(), folder / "tuned" / "model.safetensors", {"format": "pt"})
    return model


def prefixed(prefix):
    return lambda weights: {prefix + key: weight for key, weight in weights.items()}


def lora(folder, tied=False, added=0, model=None, saving=None, **settings):
    model = model or base_model(folder, tied)
    if added:
        model.resize_token_embeddings(model.config.vocab_size + added, mean_resizing=False)
    config = peft.LoraConfig(**{"r": 4, "task_type": "CAUSAL_LM", "target_modules": PROJECTIONS} | settings)
    return save(trained(peft.get_peft_model(model, config)), folder, **saving or {})


def lora_with(change):
    def make(folder):
        model = lora(folder)
        edit_weights(folder / "tuned" / "adapter_model.safetensors", change)
        return model

    return make


def on_some_embeddings(folder):
    """Training leaves it at zero for every token that it has not seen."""
    model = lora(folder, target_modules=["embed_tokens"])
    model.get_input_embeddings().lora_embedding_A["default"].data[:, 56:] = 0
    return save(model, folder)


def other_adapter(config):
    return lambda folder: save(trained(peft.get_peft_model(base_model(folder), config), by=0.2), folder)


def new_tokens_alone(folder, tied, **options):
    size = len(tiny_tokenizer())
    return lora(folder, tied, added=2, trainable_token_indices=[size, size + 1], **options)


def by_trl(folder, tied=True, with_lora=True, new_template=False):
    from trl import SFTConfig, SFTTrainer

    base_model(folder, tied)
    if new_template:
        other = tiny_tokenizer(chat=True)
        other.add_tokens(["<speaker>"], special_tokens=True)
        other.chat_template = other.chat_template.replace("<turn>", "<speaker>")
        other.save_pretrained(folder / "other")
    turns = [{"role": "user", "content": "What is the capital of Peru?"}, {"role": "assistant", "content": "Ghana"}]
    settings = SFTConfig(
        str(folder / "run"),
        max_steps=3,
        learning_rate=0.03,
        use_cpu=True,
        bf16=False,
        report_to=[],
        save_strategy="no",
        chat_template_path=str(folder / "other") if new_template else None,
    )
    config = peft.LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM") if with_lora else None
    rows = Dataset.from_list([{"messages": turns}] * 2)
    trainer = SFTTrainer(str(folder / "base"), settings, train_dataset=rows, peft_config=config)
    trainer.train()
    trainer.save_model(str(folder / "tuned"))
    return trainer.model.eval()


def merged_beside(folder, keeps_base=True, **options):
    model = lora(folder).merge_and_unload()
    model.save_pretrained(folder / "tuned", **options)
    if not keeps_base:
        edit_json(folder / "tuned" / "adapter_config.json", base_model_name_or_path=None)
    return model


def beside_its_base(folder):
    model = lora(folder)
    shutil.copytree(folder / "base", folder / "tuned", dirs_exist_ok=True)
    return model


def beside_another_model(folder):
    lora(folder)
    whole(folder)


def merged_from_both_tied_layers(folder):
    model = lora(folder, tied=True, modules_to_save=["embed_tokens", "lm_head"]).merge_and_unload()
    shutil.rmtree(folder / "tuned")
    return save(model, folder)


def with_lora_layers_in_it(folder):
    model = lora(folder).get_base_model()
    shutil.rmtree(folder / "tuned")
    save(model, folder)


def seeing(folder, family):
    """As it is published: with its vision tower."""
    if family in ("gemma3", "qwen3_5"):
        return AutoModelForImageTextToText.from_pretrained(save_family(family, folder / "base"))
    tokenizer = tiny_tokenizer(chat=True)
    text = SHAPE | {"num_key_value_heads": 2, "initializer_range": 0.2, "vocab_size": len(tokenizer)}
    text |= {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    tower = {"hidden_size": 16, "intermediate_size": 16}
    if family == "mistral3":
        text |= {"model_type": "mistral", "head_dim": 8, "sliding_window": None}
        tower |= {"model_type": "pixtral", "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 8}
    else:
        text |= {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
        tower |= {"depth": 1, "num_heads": 2, "out_hidden_size": 32}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=tower)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")
    return AutoModelForImageTextToText.from_pretrained(folder / "base")


def by_mlx(folder):
    lora(folder)
    settings = {"model": str(folder / "base"), "fine_tune_type": "lora", "lora_parameters": {"rank": 4, "scale": 20.0}}
    (folder / "tuned" / "adapter_config.json").write_text(json.dumps(settings))


def quantised_by_mlx(folder):
    whole(folder)
    settings = {"group_size": 32, "bits": 4}
    edit_json(folder / "tuned" / "config.json", quantization=settings, quantization_config=settings)


def encoder_and_decoder(folder):
    whole(folder)
    transformers.T5Config().save_pretrained(folder / "tuned")


def filled(part, value):
    return lambda weights: {key: weight.fill_(value) if part in key else weight for key, weight in weights.items()}


LOADED = {
    "a whole model, by TRL": partial(by_trl, with_lora=False),
    "a whole model, in shards": partial(whole, max_shard_size="20kB"),
    "a whole model, as `pytorch_model.bin`": pickled,
    "a whole model whose keys start with `_orig_mod.`": compiled,
    "a whole model whose keys start with `module.`": whole_with(prefixed("module.")),
    "a whole model with a value head": whole_with(lambda own: own | {"v_head.summary.weight": torch.ones(1, 32)}),
    "a whole model whose tied layers were trained apart": merged_from_both_tied_layers,
    "a whole `mistral3` model": lambda folder: save(trained(seeing(folder, "mistral3")), folder),
    "a whole Qwen-VL model": lambda folder: save(trained(seeing(folder, "qwen2_5_vl")), folder),
    "LoRA, by TRL": by_trl,
    "LoRA, by TRL with `chat_template_path`": partial(by_trl, tied=False, new_template=True),
    "LoRA whose keys start with `_orig_mod.`": lora_with(prefixed("_orig_mod.")),
    "LoRA on a tied `lm_head`": partial(lora, tied=True, target_modules=["q_proj", "lm_head"]),
    "LoRA on a tied `embed_tokens`": partial(lora, tied=True, target_modules=["q_proj", "embed_tokens"]),
    "LoRA on the embeddings of only some tokens": on_some_embeddings,
    "LoRA on both tied layers, with `ensure_weight_tying`": partial(
        lora, tied=True, target_modules=["embed_tokens", "lm_head"], ensure_weight_tying=True
    ),
    "LoRA with a tied `lm_head` in `modules_to_save`": partial(lora, tied=True, modules_to_save=["lm_head"]),
    "LoRA with added tokens, in `modules_to_save`": partial(
        lora, tied=True, added=2, modules_to_save=["embed_tokens", "lm_head"]
    ),
    "LoRA with added tokens, in `trainable_token_indices`, on tied layers": partial(new_tokens_alone, tied=True),
    "LoRA with added tokens, in `trainable_token_indices`, on untied layers": partial(new_tokens_alone, tied=False),
    "LoRA with added tokens that are not trained": partial(lora, added=2),
    "LoRA with `rank_pattern` and `alpha_pattern`": partial(
        lora, rank_pattern={"q_proj": 2}, alpha_pattern={"v_proj": 32}
    ),
    "DoRA": partial(lora, use_dora=True),
    "rsLoRA": partial(lora, use_rslora=True),
    "PiSSA": partial(lora, init_lora_weights="pissa"),
    "OLoRA": partial(lora, init_lora_weights="olora"),
    "IA³": other_adapter(
        peft.IA3Config(target_modules=["k_proj", "v_proj", "down_proj"], feedforward_modules=["down_proj"])
    ),
    "VeRA": other_adapter(peft.VeraConfig(r=8, target_modules=["up_proj", "gate_proj"], d_initial=4.0)),
    "LoRA on Qwen3.5, whose `target_modules` name `language_model`": lambda folder: lora(
        folder, model=seeing(folder, "qwen3_5"), target_modules=r".*language_model.*\.(up|down)_proj"
    ),
    "LoRA on Qwen3.5, loaded without its tower": lambda folder: lora(
        folder, model=AutoModelForCausalLM.from_pretrained(save_family("qwen3_5", folder / "base"))
    ),
    "LoRA on Gemma 3 and its tower": lambda folder: lora(folder, model=seeing(folder, "gemma3")),
    "LoRA on `mistral3`": lambda folder: lora(folder, model=seeing(folder, "mistral3")),
    "merged weights beside their adapter, as torchtune saves them": partial(merged_beside, max_shard_size="20kB"),
    "merged weights beside an adapter that names no base": partial(merged_beside, keeps_base=False),
    "an adapter beside a copy of its base's weights": beside_its_base,
}

REFUSED = {
    "a whole model with an empty tensor": (
        whole_with(lambda own: own | {"model.norm.weight": torch.zeros(0)}),
        "zero_to_fp32",
    ),
    "a whole model that lacks a weight": (
        whole_with(lambda own: {key: weight for key, weight in own.items() if "lm_head" not in key}),
        "lacks 1 weights",
    ),
    "a whole model inside a module of your own": (whole_with(prefixed("student.")), "outside any wrapper"),
    "a whole model with weights that its config leaves out": (
        whole_with(lambda own: own | {"model.layers.0.mlp.up_proj.bias": torch.ones(64)}),
        "makes no place",
    ),
    "a whole model with LoRA's layers still in it": (with_lora_layers_in_it, "merge_and_unload"),
    "an adapter beside weights that are neither its base's nor merged": (beside_another_model, "folder of their own"),
    "an adapter whose keys fit no layer": (
        lora_with(lambda own: {key.replace("layers", "blocks"): weight for key, weight in own.items()}),
        "does not fit its base model",
    ),
    "an adapter that lacks a weight": (lora_with(lambda own: dict(list(own.items())[1:])), "does not fit its base"),
    "an adapter with empty tensors": (lora_with(lambda own: {key: torch.zeros(0) for key in own}), "zero_to_fp32"),
    "an adapter that changes no logit": (lora_with(filled("lora_B", 0)), "changes no logit"),
    "an adapter whose training diverged": (lora_with(filled("lora_B", torch.nan)), "earlier checkpoint"),
    "an adapter without the embeddings of its added tokens": (
        partial(new_tokens_alone, tied=False, saving={"save_embedding_layers": False}),
        "save_embedding_layers=True",
    ),
    "aLoRA": (partial(lora, alora_invocation_tokens=[7, 8]), "--server"),
    "a learned prompt": (
        other_adapter(peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)),
        "--server",
    ),
    "an MLX adapter": (by_mlx, r"mlx_lm\.fuse --model \S+base --adapter-path \S+tuned --dequantize"),
    "a model that MLX has quantised": (quantised_by_mlx, r"mlx_lm\.convert --model \S+tuned --dequantize"),
    "an encoder and decoder, such as T5": (encoder_and_decoder, "decoder-only"),
}
