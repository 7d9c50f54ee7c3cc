"""Running out of GPU memory, as a tiny model pretends to whenever a forward pass is larger than some size."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from factgap_core.engines.interface import Continuation, Request, Sampling, TreeSettings, Trial
from factgap_core.engines.local import hidden_states
from factgap_core.engines.local.encoders import Classifier, Embedder
from factgap_core.engines.models import loading
from factgap_core.engines.models.memory import check_weights_fit, in_batches_that_fit
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.prompts import Limits, Prompt
from factgap_core.protocol import Decoding

PROMPTS = [Prompt(f"{number} is the colour of town {number * 7}:") for number in range(12)]


@pytest.fixture
def limit(monkeypatch):
    """Set `limit.tokens`, the most that an embedding layer takes at once. `limit.hits` counts the failures."""
    limit, forward = SimpleNamespace(tokens=10**9, hits=0), torch.nn.Embedding.forward

    def limited(layer, ids):
        if ids.numel() > limit.tokens:
            limit.hits += 1
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(layer, ids)

    monkeypatch.setattr(torch.nn.Embedding, "forward", limited)
    monkeypatch.setattr(
        "factgap_core.engines.models.memory.release_memory", lambda: None
    )  # which takes most of the time
    return limit


def with_and_without_room(limit, work, tokens=40):
    roomy = work()
    limit.tokens = tokens
    tight = work()
    assert limit.hits
    return roomy, tight


def test_what_was_finished_before_memory_ran_out_is_not_done_again():
    done = []

    def work(indexes):
        for index in indexes:
            if index == 2 and len(indexes) > 2:
                raise torch.OutOfMemoryError
            done.append(index)
            yield index, -index

    assert list(in_batches_that_fit(work, range(7))) == [(index, -index) for index in range(7)]
    assert done == list(range(7))


@pytest.mark.parametrize("method", ["tree", "plain"])
@pytest.mark.parametrize("sampling", [None, Sampling(8, 0.5, 40, 3)])
def test_replies_are_the_same(method, sampling, tiny_llama, limit):
    engine = open_engine(ModelSpec(model=tiny_llama, method=method))
    requests = [Request(prompt, Limits(3), sampling) for prompt in PROMPTS[:5]]
    roomy, tight = with_and_without_room(limit, lambda: engine.replies(requests))
    assert tight == roomy


def test_likelihoods_are_the_same(tiny_llama, limit):
    engine, asked = open_engine(ModelSpec(model=tiny_llama)), [Continuation(prompt, "red") for prompt in PROMPTS]
    roomy, tight = with_and_without_room(limit, lambda: [own[0].logprob for own in engine.likelihoods(asked)])
    assert tight == pytest.approx(roomy, abs=1e-4)


def test_the_answer_tree_finds_the_same(tiny_llama, limit):
    engine, settings = (
        open_engine(ModelSpec(model=tiny_llama)),
        TreeSettings(Decoding(answer_tokens=1, top_k=400), 4, 0),
    )
    trials = [Trial(Fact(question=prompt.query, answers=("red",)), prompt, 1) for prompt in PROMPTS]
    roomy, tight = with_and_without_room(
        limit, lambda: [one.p_correct for one in engine.tree_outcomes(trials, settings)]
    )
    assert min(roomy) > 0 and tight == pytest.approx(roomy, rel=1e-3)


def test_the_vectors_of_names_are_the_same(tiny_llama, limit):
    names = [prompt.query for prompt in PROMPTS]
    roomy, tight = with_and_without_room(limit, lambda: hidden_states.name_vectors(tiny_llama, names).middle)
    np.testing.assert_allclose(tight, roomy, atol=1e-4)


def test_with_no_room_for_one_text_the_remedies_are_named(tiny_llama, limit):
    limit.tokens = 2
    with pytest.raises(FactgapError, match=r"(?s)even with one text.*float16.*4-bit.*--server"):
        open_engine(ModelSpec(model=tiny_llama)).texts(PROMPTS, Limits(3))


@pytest.fixture
def encoder(tiny_llama, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_llama, pad_token="</s>")
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(tokenizer), initializer_range=0.5, **shape)
    transformers.BertForSequenceClassification(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    return str(tmp_path)


def test_a_judge_gives_the_same_probabilities(encoder, limit):
    judge = Classifier(encoder)
    inputs = [judge.tokenizer(prompt.query) for prompt in PROMPTS]
    roomy, tight = with_and_without_room(limit, lambda: judge.probabilities(inputs, 0))
    assert tight == pytest.approx(roomy, abs=1e-5)


def test_an_embedder_gives_the_same_vectors(encoder, limit):
    embedder = Embedder(encoder)
    roomy, tight = with_and_without_room(limit, lambda: embedder.embed([prompt.query for prompt in PROMPTS]))
    np.testing.assert_allclose(tight, roomy, atol=1e-5)


@pytest.mark.parametrize("back_end", ["hf", "factgap"])
def test_the_harness_gets_the_same_results(back_end, tiny_llama, limit):
    from lm_eval.api.instance import Instance

    from lm_eval_tasks.backend import FactgapLM, TrainedHFLM

    model = {"hf": TrainedHFLM, "factgap": FactgapLM}[back_end](tiny_llama, device="cpu", batch_size=8)

    def asked(kind, second):
        return getattr(model, kind)([Instance(kind, {}, (prompt.query, second), 0) for prompt in PROMPTS])

    def work():
        scores = [score for answer in (" red", " red or green") for score, _ in asked("loglikelihood", answer)]
        return asked("generate_until", {"until": ["\n"], "max_gen_toks": 2}), scores

    roomy, tight = with_and_without_room(limit, work)
    assert tight[0] == roomy[0] and tight[1] == pytest.approx(roomy[1], abs=1e-3)


@pytest.fixture
def t4(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda **_: False)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: SimpleNamespace(total_memory=15_800_000_000))


@pytest.mark.parametrize("method", ["tree", "vllm"])
def test_a_7b_model_is_refused_on_a_t4_before_its_weights_are_looked_for(method, tmp_path, t4):
    from factgap_core.engines.local.vllm_engine import vllm_arguments

    transformers.MistralConfig().save_pretrained(tmp_path)
    with pytest.raises(FactgapError, match=r"(?s)29 GB in float32.*1 GPU of 15\.8 GB.*4-bit.*3 such GPUs") as refusal:
        vllm_arguments(str(tmp_path), "auto", 1) if method == "vllm" else loading.load_copies(str(tmp_path))
    assert "precision=" not in refusal.value.remedy  # 14 GB of float16 would leave no room to work


def test_half_precision_is_offered_where_it_fits(t4):
    with pytest.raises(FactgapError, match=r"--set precision=float16 \(9 GB"):
        check_weights_fit("a model", 4_500_000_000, torch.float32, 1)
    check_weights_fit("a model", 4_500_000_000, torch.float16, 1)


def test_running_out_while_loading_names_the_remedies(tiny_llama, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("transformers.PreTrainedModel.from_pretrained", full)
    with pytest.raises(FactgapError, match=r"(?s)ran out of memory while.*nvidia-smi"):
        loading.load_model(tiny_llama)
