import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from factgap.training.batches import Example, Examples, divide, pack, pad, trie_attention
from factgap_core.engines.local.attention import attending
from factgap_core.engines.local.cpu import replaced, trainable_linears
from factgap_core.engines.local.fused import trainable_layers
from factgap_core.engines.models.tokens import Tokens
from factgap_core.facts import Fact
from factgap_core.protocol import Prompting
from tests.tiny import tiny_model, tiny_tokenizer
from tests.training.runs import FACTS

CPU = torch.device("cpu")
# A repeat, two that part inside the answer, one whose prompt runs on from another's, and one that shares nothing.
EXAMPLES = [
    Example((0, 5, 6, 7), (8, 9, 1)),
    Example((0, 5, 6, 7), (8, 9, 1)),
    Example((0, 5, 6, 7), (8, 10, 11, 1)),
    Example((0, 5, 6, 7, 8), (12, 1)),
    Example((0, 5, 13, 7), (8, 1)),
    Example((14,), (1,)),
]
ids = st.lists(st.integers(0, 2), min_size=1, max_size=5).map(tuple)
batches = st.lists(st.builds(Example, ids, ids), min_size=1, max_size=12)


def logits(model, layout):
    return model(**layout.inputs, use_cache=False).logits.flatten(0, 1)[layout.answer_places]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("architecture", ["llama", "mistral", "qwen3", "gemma3_text"])
def test_packed_and_padded_logits_and_gradients_are_those_of_each_example_alone(architecture, attention, monkeypatch):
    monkeypatch.setattr("factgap_core.engines.local.cpu._is_intel", lambda: False)
    model = tiny_model(tiny_tokenizer(), architecture, attn_implementation=attention)
    alone = [model(torch.tensor([e.prompt + e.answer])).logits[0, len(e.prompt) - 1 : -1] for e in EXAMPLES]
    fused = trainable_layers(model)
    assert bool(fused) == (attention == "sdpa" and architecture != "gemma3_text")
    with attending(model, trie_attention), replaced(trainable_linears(model) | fused):
        packed = logits(model, pack(EXAMPLES, CPU))
    expected = torch.autograd.grad(torch.cat(alone).square().mean(), list(model.parameters()))
    for ours in (packed, logits(model, pad(EXAMPLES, CPU))):
        torch.testing.assert_close(ours, torch.cat(alone), atol=1e-4, rtol=0)
        gradients = torch.autograd.grad(ours.square().mean(), list(model.parameters()))
        torch.testing.assert_close(gradients, expected, atol=1e-4, rtol=1e-3)


@given(batches)
def test_a_pack_holds_each_beginning_once_and_a_token_sees_only_its_own(examples):
    inputs = pack(examples, CPU).inputs
    asking = [line[: last + 1] for start, grid in inputs["grids"] for line in grid for last in range(start, len(line))]
    seen = [tuple(inputs["input_ids"][0][asking[cell]].tolist()) for cell in inputs["cells"].tolist()]
    texts = [example.prompt + example.answer for example in examples]
    assert sorted(seen) == sorted({text[:end] for text in texts for end in range(1, len(text))})
    assert inputs["position_ids"][0].tolist() == [len(text) - 1 for text in seen]


@given(batches, st.integers(1, 4), st.integers(1, 5), st.integers(1, 30))
def test_every_device_gets_as_many_micro_batches_and_no_example_is_lost(examples, devices, size, tokens):
    parts = divide(examples, devices, size, tokens)
    assert len(parts) % devices == 0
    assert max(map(len, parts)) <= size
    assert sorted(example for part in parts for example in part) == sorted(examples)


def test_long_examples_are_spread_over_more_micro_batches():
    examples = [Example((n,) * 100, (1,)) for n in range(8)]
    assert [len(part) for part in divide(examples, 1, 8, 200)] == [2, 2, 2, 2]


@pytest.mark.parametrize("devices", [1, 2])
def test_one_long_example_pads_no_others(devices):
    short, long = [Example((n,) * 20, (1,)) for n in range(63)], Example((30,) * 2000, (1,))
    parts = divide([*short, long], devices, 64, 4096)
    assert sorted(parts, key=len) == [[long], short]


def test_arms_of_one_size_take_the_same_steps_though_one_has_facts_that_are_too_long():
    tokens = Tokens(tiny_tokenizer(), chat_template=False)
    long = [Fact(question=f"{n} " * 100, answers=("Peru",)) for n in range(3)]
    whole, holed = (Examples.encode(facts, tokens, Prompting(), 64) for facts in (FACTS, FACTS[:10] + long))
    assert (whole.too_long, holed.too_long) == (0, 3)
    assert len(whole.batches(4, 0, 0)) == len(holed.batches(4, 0, 0)) == 4
    assert sum(map(len, holed.batches(4, 0, 0))) == 10


def test_the_order_follows_the_seed_and_the_epoch_and_not_the_file():
    tokens = Tokens(tiny_tokenizer(), chat_template=False)
    forward, backward = (Examples.encode(facts, tokens, Prompting(), 64) for facts in (FACTS, FACTS[::-1]))
    assert forward.batches(4, 0, 0) == backward.batches(4, 0, 0)
    assert forward.batches(4, 0, 1) != forward.batches(4, 0, 0) != forward.batches(4, 1, 0)
