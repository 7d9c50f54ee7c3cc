"""The prefix cache and the CPU's products where they could go wrong: low precision, odd layers, a changed library."""

import subprocess
import sys

import pytest
import torch
import transformers

from factgap_core.engines import private_apis
from factgap_core.engines.local import cpu, prefix_cache
from factgap_core.engines.local.cpu import packed_linears
from factgap_core.engines.local.fused import fast_forwards
from factgap_core.engines.local.prefix_cache import PrefixCache
from factgap_core.engines.models.loading import load_model
from tests.tiny import SHAPE, tiny_model, tiny_tokenizer


def laid_out_as_on_a_gpu(model):
    cache = PrefixCache(model)
    cache._room = prefix_cache._ON_CUDA
    return cache


def test_scores_keep_their_differences_in_bfloat16_under_biases_as_large_as_qwen2s():
    torch.manual_seed(0)
    config = transformers.Qwen2Config(**SHAPE, vocab_size=300, num_key_value_heads=2, initializer_range=0.2)
    config.rope_parameters["rope_theta"] = 1e12
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    with torch.no_grad():
        for layer in model.model.layers:
            for projection in (layer.self_attn.q_proj, layer.self_attn.k_proj):
                # In each head's slowest dimension, as in Qwen2. It adds the same to every score.
                projection.weight[3::8], projection.weight[7::8], projection.bias[3::8] = 0, 0, 64
        prompts = [[*range(10, 40), 50 + n, 70 + n] for n in range(8)]
        step = next(laid_out_as_on_a_gpu(model).passes(prompts, 0))
        exact = model.float()(torch.tensor([prompts[index] for index in step.begun])).logits[:, -1]
    assert (step.logits - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
@pytest.mark.parametrize("stored_as", [torch.bfloat16, torch.float32])
def test_fused_layers_and_halved_weights_give_the_models_own_logits(family, stored_as, monkeypatch):
    monkeypatch.setattr(cpu, "_CALLS_BEFORE_HALVING", 0)
    monkeypatch.setattr(cpu, "_MOST_OUTPUTS", 40)
    windows = {"sliding_window": 4, "use_sliding_window": True, "max_window_layers": 1} if family != "llama" else {}
    config = transformers.AutoConfig.for_model(family, **SHAPE, **windows, vocab_size=300, num_key_value_heads=2)
    torch.manual_seed(0)
    model, ids = transformers.AutoModelForCausalLM.from_config(config).eval(), torch.randint(300, (2, 9))
    with torch.no_grad():
        for weight in model.parameters():  # norms and biases too
            weight.copy_((weight + 0.2 * torch.randn_like(weight)).to(stored_as))
        forwards = fast_forwards(model)
        if not forwards:
            pytest.skip("this processor has no packed products")
        with cpu.replaced(forwards):
            ours = model(ids, use_cache=False).logits
        torch.testing.assert_close(ours, model(ids, use_cache=False).logits, atol=3e-5, rtol=1e-5)
    assert set(forwards) == {*model.model.layers, model.lm_head}
    assert bool(forwards[model.lm_head]._halved) == (stored_as == torch.bfloat16)


@pytest.mark.parametrize("by_fbgemm", [True, False])
def test_frozen_layers_are_packed_and_give_the_same_gradients(by_fbgemm, monkeypatch):
    monkeypatch.setattr(cpu, "_is_intel", lambda: False)
    monkeypatch.setattr(cpu, "_fbgemm_is_faster", lambda: by_fbgemm)
    monkeypatch.setattr(cpu, "_MOST_OUTPUTS", 16)
    torch.manual_seed(0)
    layers = (
        torch.nn.Sequential(*(torch.nn.Linear(*sizes) for sizes in ((8, 24), (24, 40), (40, 3)))).bfloat16().float()
    )
    layers[1:].requires_grad_(False)
    rows, forwards = torch.randn(2, 50, 8), cpu.trainable_linears(layers)
    if not forwards:
        pytest.skip("this processor has no packed products")
    expected = torch.autograd.grad(layers(rows).square().sum(), layers[0].weight)
    with cpu.replaced(forwards):
        torch.testing.assert_close(torch.autograd.grad(layers(rows).square().sum(), layers[0].weight), expected)
    assert [bool(forward.args[1]) for forward in forwards.values()] == [False, True, True]


def test_one_long_prompt_pads_no_others():
    prompts = [[5, 6, 10 + n, 7] for n in range(63)] + [[5, 6, *[8] * 1000]]
    batches = laid_out_as_on_a_gpu(tiny_model(tiny_tokenizer()))._batches(prompts, 10, 10**9)
    assert sorted(len(batch.prompts) for batch in batches) == [1, 63]


def test_without_torchs_private_names_the_plain_paths_are_taken(monkeypatch):
    model = tiny_model(tiny_tokenizer())
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.setattr(torch.ops, "quantized", object())
    private_apis.onednn_works.cache_clear()
    try:
        assert not private_apis.half_works.__wrapped__()
        assert not private_apis.cpu_has_fast_bfloat16()
        assert packed_linears(model) == {}
        assert PrefixCache.of(model)
    finally:
        private_apis.onednn_works.cache_clear()


@pytest.mark.skipif(not hasattr(transformers.logging, "set_tqdm_hook"), reason="this transformers has no such hook")
def test_a_load_draws_no_progress_bar_and_leaves_the_users_own_alone(tiny_llama, capsys):
    capsys.readouterr()
    load_model(tiny_llama)
    assert capsys.readouterr().err == ""
    if not transformers.logging.is_progress_bar_enabled():
        pytest.skip("transformers draws no progress bars here")
    transformers.AutoModelForCausalLM.from_pretrained(tiny_llama)
    assert "100%" in capsys.readouterr().err


IMPORT_EVERYTHING = """
import importlib, pathlib, torch, transformers
from factgap_core.engines import allocator
from huggingface_hub.utils import are_progress_bars_disabled

def settings():
    bars = transformers.logging.is_progress_bar_enabled(), are_progress_bars_disabled()
    numbers = torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(), torch.initial_seed()
    return bars, numbers, sorted(transformers.AttentionInterface()), transformers.logging.get_verbosity()

before = settings()
allocator._GLIBC = type("Forbidden", (), {})()  # any call of the allocator is an AttributeError
for file in pathlib.Path(allocator.__file__).parent.glob("[a-z]*.py"):
    importlib.import_module(f"factgap_core.engines.{file.stem}")
import factgap.cli, factgap.training.finetune, factgap.training.worker, lm_eval_tasks.evaluate
assert settings() == before, (before, settings())
"""


@pytest.mark.slow
def test_importing_changes_no_global_setting():
    subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING], check=True)
