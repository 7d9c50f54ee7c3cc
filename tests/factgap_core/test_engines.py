import os
import pickle
import sys
from types import SimpleNamespace

import pytest
import torch

from factgap_core.engines.interface import Continuation, Reply, Request, Sampling, Verbatim
from factgap_core.engines.local import vllm_engine
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec, ServerSpec
from factgap_core.engines.store import Store
from factgap_core.prompts import Limits, Prompt
from factgap_core.protocol import Endpoint
from tests.tiny import save_tiny


def test_a_spec_travels_and_its_identity_is_what_decides_a_reply(tiny_llama):
    def identity(spec):
        return open_engine(pickle.loads(pickle.dumps(spec))).identity

    def served(**settings):
        return identity(
            ServerSpec(endpoint=Endpoint(**{"url": "http://a", "model": "m"} | settings), chat_template=True)
        )

    assert served() == served(concurrency=1, retries=0, timeout=9, key_variable="K") != served(model="n")
    local = [identity(ModelSpec(model=tiny_llama, precision=precision)) for precision in ("float32", "bfloat16")]
    assert local[0] != local[1]


def test_a_stored_reply_needs_no_weights_and_a_long_prompt_spoils_no_other(tiny_llama, tmp_path):
    asked = [Request(Prompt(text), Limits(5), Sampling(2, 0.5, 40, 1)) for text in ("Where?", "x " * 3000, "Where?")]
    first = open_engine(ModelSpec(model=tiny_llama), Store(tmp_path)).replies(asked)
    assert [own[0].ending == "too_long" for own in first] == [False, True, False]
    again = open_engine(ModelSpec(model=tiny_llama), Store(tmp_path / "other", [tmp_path]))
    again.engine.copies = []
    assert again.replies(asked) == first


def test_a_store_unpickles_nothing(tmp_path):
    store = Store(tmp_path)
    store.put([], "item", 1)
    (key,) = (key for key in store.open() if store.open()[key] == "1")
    store.open()[key] = {"a": "pickled value"}
    assert store.get([], ["item"]) == {}


@pytest.mark.parametrize(("architecture", "chat"), [("llama", False), ("llama", True), ("mamba", False)])
def test_likelihoods_are_those_of_one_plain_pass_and_spell_the_text(tmp_path, architecture, chat):
    engine = open_engine(ModelSpec(model=save_tiny(tmp_path, architecture, chat), precision="float32"))
    asked = [Continuation(Prompt("Where?"), "Łódź, Peru"), Continuation(Prompt("What is the capital of"), "a")]
    for continuation, tokens in zip(asked, engine.likelihoods(asked), strict=True):
        assert "".join(token.text for token in tokens).strip() == continuation.text
        prompt = engine.tokens.prompt(continuation.prompt)
        ids = torch.tensor([prompt + engine.tokens.answer(continuation.prompt, continuation.text)[:-1]])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < len(prompt), -100)
        model = engine.copies[0]
        with torch.no_grad():
            loss = model(input_ids=ids.to(model.device), labels=labels.to(model.device)).loss
        assert -sum(token.logprob for token in tokens) / len(tokens) == pytest.approx(loss.item(), abs=1e-4)
        assert all(token.best_logprob == token.likeliest[0][1] >= token.logprob for token in tokens)
        ((going_on,), (from_ids,)) = engine.replies(
            [Request(continuation, Limits(3)), Request(Verbatim(ids=ids[0].tolist()), Limits(3))]
        )
        assert going_on == from_ids
    assert engine.likelihoods([Continuation(Prompt("x " * 3000), "a")]) == [None]


@pytest.mark.parametrize(
    ("heads", "key_heads", "gpus", "expected"),
    [(32, 8, 8, 8), (28, 4, 8, 4), (32, 8, 3, 2), (9, 3, 4, 3), (9, 3, 2, 1), (16, 2, 8, 8), (40, 10, 4, 2)],
)
def test_vllm_shares_the_heads_out_evenly(heads, key_heads, gpus, expected):
    config = SimpleNamespace(num_attention_heads=heads, num_key_value_heads=key_heads)
    assert vllm_engine.tensor_parallel_size(config, gpus) == expected


@pytest.mark.parametrize(("gib", "share"), [(80, 0.9), (24, 0.83), (16, 0.75)])
def test_vllm_leaves_memory_for_the_judge_and_uses_every_gpu_for_a_large_model(monkeypatch, tiny_llama, gib, share):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: SimpleNamespace(total_memory=gib * 2**30))
    monkeypatch.setattr(vllm_engine, "gpus_for_one_copy", lambda *_: 8)
    arguments = vllm_engine.vllm_arguments(tiny_llama, "bfloat16", gpus=8)
    assert arguments["gpu_memory_utilization"] == share
    assert (arguments["tensor_parallel_size"], arguments["pipeline_parallel_size"]) == (4, 2)


def test_vllm_gets_token_ids_and_each_requests_own_seed(monkeypatch, tiny_llama, capfd):
    """`make server-check` runs the real one."""
    seen = []

    class LLM:
        model_config = SimpleNamespace(max_model_len=64)

        def __init__(self, **arguments):
            assert (arguments["model"], arguments["generation_config"]) == (tiny_llama, "vllm")
            os.write(1, b"starting")

        def generate(self, prompts, parameters, use_tqdm):
            seen.extend(zip(prompts, parameters, strict=True))
            outputs = [SimpleNamespace(index=i, text=f"r{i}", finish_reason=["stop", "length"][i]) for i in (1, 0)]
            return [SimpleNamespace(outputs=outputs) for _ in prompts]

    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(LLM=LLM, SamplingParams=dict))
    monkeypatch.setattr(vllm_engine, "has_vllm", lambda: True)
    engine = open_engine(ModelSpec(model=tiny_llama, method="vllm"))
    texts = {11: "Where?", 22: "x " * 100, 33: "Who?"}
    replies = engine.replies(
        [Request(Prompt(text), Limits(5), Sampling(2, 0.5, 40, seed)) for seed, text in texts.items()]
    )
    assert replies[0] == replies[2] == [Reply("r0"), Reply("r1", "length")]
    assert (replies[1][0].ending, capfd.readouterr().out) == ("too_long", "")
    assert [(prompt["prompt_token_ids"], settings["seed"]) for prompt, settings in seen] == [
        (engine.tokens.prompt(Prompt(texts[seed])), seed) for seed in (11, 33)
    ]
