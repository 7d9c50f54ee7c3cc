"""The `cached_sampler` peer: llama.cpp, driven by `llama_sampler.cpp`, which `make bench-setup` builds."""

import json
import subprocess
import sys
from pathlib import Path

import torch
from measuring import Work
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from factgap_core.engines.models.tokens import Tokens
from factgap_core.engines.prefix_groups import group_by_prefix, shared_length
from factgap_core.protocol import Decoding

BENCH = Path(__file__).parents[2] / ".bench"
PROGRAM = BENCH / "llama_sampler"
_TOKENS_A_GROUP = 48
"""What a further group is taken to cost, as in factgap's own passes."""


def write_gguf(model: PreTrainedModel, file: Path, tokenizer: PreTrainedTokenizerBase | None = None) -> None:
    """A Llama model in its own precision. A server needs SmolLM2's tokenizer too, but the peer is given token ids."""
    sys.path.append(str(BENCH / "python"))
    import gguf

    config, writer = model.config, gguf.GGUFWriter(file, "llama")
    if tokenizer:
        _add_tokenizer(writer, tokenizer)
    else:
        writer.add_tokenizer_model("none")
    writer.add_file_type(
        gguf.LlamaFileType.MOSTLY_BF16 if model.dtype == torch.bfloat16 else gguf.LlamaFileType.ALL_F32
    )
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight, target = parameter.detach().cpu(), names.get_name(name, try_suffixes=(".weight",))
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, and transformers halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        if weight.ndim == 2 and weight.dtype == torch.bfloat16:
            writer.add_tensor(target, weight.view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(target, weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, tokenizer: PreTrainedTokenizerBase) -> None:
    from gguf import TokenType

    ids, special = range(len(tokenizer)), tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([TokenType.CONTROL if token in special else TokenType.NORMAL for token in ids])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def replies(
    file: Path,
    tokens: Tokens,
    groups: list[list[list[int]]],
    decoding: Decoding,
    samples: int,
    setting: tuple[int, int],
) -> tuple[list[list[str]], Work]:
    """Each prompt's greedy reply, then its samples. `setting` is the questions at once, and flash attention or not."""

    def listed(ids: list[int]) -> list[int]:
        return [len(ids), *ids]

    numbers = listed([*tokens.ends, *(token for token, piece in tokens.pieces.items() if b"\n" in piece)])
    # A question that one of the examples would give away gets others, so one relation may have several prefixes.
    every = [prompt for group in groups for prompt in group]
    sharing = group_by_prefix(every, _TOKENS_A_GROUP)
    for prompts in ([every[index] for index in group] for group in sharing):
        shared = shared_length(prompts)
        numbers += [*listed(prompts[0][:shared]), len(prompts), *(n for ids in prompts for n in listed(ids[shared:]))]
    arguments = [file, torch.get_num_threads(), *setting, samples, decoding.temperature, decoding.top_k]
    *lines, last = subprocess.check_output(
        [PROGRAM, *map(str, arguments), str(decoding.answer_tokens)], input=" ".join(map(str, numbers)), text=True
    ).splitlines()
    texts = [tokens.decode([*map(int, line.split())]).partition("\n")[0] for line in lines]
    seconds, run = last.split()
    order = (index for group in sharing for index in group)
    starts = dict(zip(order, range(0, len(texts), samples + 1), strict=True))
    return [texts[starts[index] :][: samples + 1] for index in range(len(every))], Work(float(seconds), int(run))
