import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
from scipy import stats

from factgap_core.engines.interface import Sampling
from factgap_core.engines.local.drafts import drafts_after
from factgap_core.engines.local.generation import batches_of_like_length, decode, generate
from factgap_core.engines.local.prefix_cache import PrefixCache
from factgap_core.engines.models.loading import best_device, load_model
from factgap_core.engines.models.tokens import Tokens
from factgap_core.engines.prefix_groups import group_by_prefix
from factgap_core.errors import FactgapError
from factgap_core.prompts import Limits, Prompt
from tests.tiny import ARCHITECTURES, tiny_model, tiny_tokenizer

RECURRENT = ("mamba",)


def setup(architecture="llama", **settings):
    tokenizer = tiny_tokenizer(byte_fallback=architecture == "mistral")
    return tiny_model(tokenizer, architecture, **settings).to(best_device()), Tokens(tokenizer, chat_template=False)


def random_prompts(count=24):
    draw = random.Random(0)
    beginnings = [[draw.randrange(4, 300) for _ in range(length)] for length in (0, 40, 60)]
    prompts = [draw.choice(beginnings) + draw.choices(range(4, 300), k=draw.randint(1, 9)) for _ in range(count)]
    return [*prompts, prompts[0], beginnings[1], beginnings[1][:20]]  # a repeat, and prefixes of other prompts


def decoded(model, tokens, prompts, limits, sampling=None, cache=None):
    """By plain decoding, unless there is a cache. The seeds count up from the sampling's."""
    samplings = [replace(sampling, seed=sampling.seed + i) for i in range(len(prompts))] if sampling else []
    replies = dict(decode(model, tokens, prompts, limits, samplings, cache))
    return [replies[index] for index in range(len(prompts))]


def one_by_one(model, tokens, prompt, limits):
    """The definition of greedy decoding, with no cache, batch or padding."""
    ids = []
    while len(ids) < limits.max_tokens and not tokens.ends & set(ids):
        with torch.no_grad():
            ids.append(
                int(model(torch.tensor([prompt + ids], device=model.device), use_cache=False).logits[0, -1].argmax())
            )
        if any(stop in tokens.decode(ids) for stop in limits.stop):
            break
    return limits.cut(tokens.decode(ids))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_replies_are_the_models_own(architecture):
    model, tokens = setup(architecture)
    prompts, limits = random_prompts(8 if architecture in RECURRENT else 24), Limits(6, ("e", "\n"))
    assert (PrefixCache.of(model) is None) == (architecture in RECURRENT)
    expected = [one_by_one(model, tokens, prompt, limits) for prompt in prompts]
    assert len(set(expected)) > 5
    replies = generate(model, tokens, prompts, limits)
    assert [reply.text for reply in replies] == expected
    assert replies == [reply for (reply,) in decoded(model, tokens, prompts, limits)]


def test_prompts_beyond_a_sliding_window_fall_back_with_a_notice(caplog):
    model, tokens = setup("mistral", sliding_window=16)
    prompts, limits = random_prompts(4), Limits(4)
    texts = [reply.text for reply in generate(model, tokens, prompts, limits)]
    assert texts == [one_by_one(model, tokens, prompt, limits) for prompt in prompts]
    assert "up to 16 tokens" in caplog.text


@pytest.mark.parametrize("room", [(256, 1024, 16, 4), (3, 12, 3, 0), (2, 4, 1, 0)])
def test_trees_of_continuations_have_the_logits_of_their_texts_however_the_passes_are_filled(room):
    model, _ = setup()
    cache, draw, prompts = PrefixCache.of(model), random.Random(1), [*random_prompts(12), [30]]
    cache._room = type(cache._room)(*room)
    begun, going, mixed = [], [], False
    for step in cache.passes(prompts, 8):
        nodes = going + [(index, ()) for index in step.begun]
        begun += step.begun.tolist()
        mixed |= bool(going and len(step.begun))
        going, parents = [], []
        for place, ((index, written), logits) in enumerate(zip(nodes, step.logits, strict=True)):
            with torch.no_grad():
                plain = model(torch.tensor([[*prompts[index], *written]], device=model.device)).logits[0, -1]
            torch.testing.assert_close(logits, plain, atol=1e-4, rtol=1e-4)
            for token in draw.sample(range(4, 300), draw.choice([0, 1, 2]) if len(written) < 8 else 0):
                going.append((index, (*written, token)))
                parents.append(place)
        step.extend(parents, [written[-1] for _, written in going])
    assert sorted(begun) == list(range(len(prompts)))
    assert mixed == (room[2] == 3)  # new prompts join a pass as others finish


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
def test_drafts_and_mixed_limits_save_passes_and_change_no_reply(architecture):
    model, tokens = setup(architecture, **({"sliding_window": 20} if architecture == "gemma3_text" else {}))
    prompts, cache = random_prompts(2), PrefixCache.of(model)
    limits = [Limits(70), Limits(9), Limits(70, ("e",)), Limits(40), Limits(1)]
    expected, passes = decoded(model, tokens, prompts, limits), []
    with model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: passes.append(ids[0].numel())):
        assert decoded(model, tokens, prompts, limits, cache=cache) == expected
    assert [reply.cut_off for (reply,) in expected[:2]] == [True, True]
    assert len(passes) <= 70 and max(passes[1:]) > 4  # some pass has more tokens than replies


def test_a_draft_is_what_followed_before_and_a_longer_match_earns_a_longer_one():
    assert drafts_after([([1, 2, 3], [4])]) == [[]]
    (short,), (long,) = drafts_after([([1, 2, 3, 4], [1])]), drafts_after([([9], [1, 2, 3] * 9)])
    assert short[:3] == [2, 3, 4] and len(short) < 6
    assert long == ([1, 2, 3] * 11)[:32]


def test_a_cut_off_reply_goes_on_from_where_it_was():
    model, tokens = setup()
    prompts, cache, cut_off, passes = random_prompts(3), PrefixCache.of(model), {}, []
    list(decode(model, tokens, prompts, Limits(12), (), cache, cut_off=cut_off))
    for limits in (Limits(14), Limits(5), Limits(14, ("e",))):
        with model.get_input_embeddings().register_forward_pre_hook(lambda *_, own=limits: passes.append(own)):
            again = dict(decode(model, tokens, prompts, limits, (), cache, cut_off=cut_off))
        assert again == dict(decode(model, tokens, prompts, limits))
    assert passes.count(Limits(14)) <= 2


def test_prompts_are_grouped_by_their_beginning():
    prompts = [[first] * 200 + [last] for last in range(10, 40) for first in (5, 6)]
    assert sorted(map(sorted, group_by_prefix(prompts, 40))) == [list(range(0, 60, 2)), list(range(1, 60, 2))]
    assert len(group_by_prefix(prompts, 30 * 200)) == 1


def test_samples_over_the_cache_are_the_plain_ones_and_have_the_distribution_of_transformers_own():
    model, tokens = setup()
    limits, sampling, prompt = Limits(3), Sampling(n=8, temperature=0.7, top_k=3, seed=0), [5, 6, 8, 9]
    ours = decoded(model, tokens, [prompt] * 150, limits, sampling, PrefixCache.of(model))
    assert ours[:20] == decoded(model, tokens, [prompt] * 20, limits, sampling)
    torch.manual_seed(0)
    settings = {"do_sample": True, "temperature": 0.7, "top_k": 3, "max_new_tokens": 3, "pad_token_id": tokens.end}
    theirs = model.generate(torch.tensor([prompt] * 1200, device=model.device), **settings)[:, len(prompt) :]
    counts = [Counter(reply.text for own in ours for reply in own), Counter(map(tokens.decode, theirs.tolist()))]
    common = [text for text, count in counts[1].items() if count >= 10]
    assert len(common) > 5
    table = [[*(count[r] for r in common), 1 + count.total() - sum(count[r] for r in common)] for count in counts]
    assert stats.chi2_contingency(table).pvalue > 0.01


def test_one_long_row_pads_no_other():
    lengths = [20 + i % 7 for i in range(63)] + [6000]
    batches = list(batches_of_like_length(lengths, most_rows=64, most_tokens=10**6))
    assert sorted(map(sorted, batches)) == [list(range(63)), [63]]
    assert list(map(len, batches_of_like_length([100] * 7, most_rows=64, most_tokens=300))) == [3, 3, 1]


def test_prompts_encoded_together_are_those_encoded_singly():
    for chat in (False, True):
        tokens = Tokens(tiny_tokenizer(chat=chat), chat)
        for prompts in ([Prompt("Where?"), Prompt("Who is é?")], [Prompt("<s>Where?"), Prompt("Who?")], []):
            assert tokens.prompts(prompts) == [tokens.prompt(prompt) for prompt in prompts]


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("byte_fallback", [False, True])
def test_examples_that_are_tokenised_once_give_the_ids_of_the_whole_text(byte_fallback, chat, monkeypatch):
    tokens, draw = Tokens(tiny_tokenizer(byte_fallback, chat), chat), random.Random(0)
    parts = ["Question:", " Which", "Peru", " ", "  ", "\n", "\n\n", "é", "e\u0301", "12", "<end>", "<s>", "an", "s"]

    def text():
        return "".join(draw.choices(parts, k=draw.randint(0, 6)))

    beginnings = [(text(), tuple((text(), text()) for _ in range(8))) for _ in range(40)]
    prompts = [
        Prompt(opening + text(), examples, system="Be brief.") for _ in range(8) for opening, examples in beginnings
    ]
    read, encode = [], tokens._encode_all
    monkeypatch.setattr(tokens, "_encode_all", lambda texts, **how: read.extend(texts) or encode(texts, **how))
    assert tokens.prompts(prompts) == [tokens.prompt(prompt) for prompt in prompts]
    assert sum(map(len, read)) < 0.6 * sum(len(tokens.text(prompt)) for prompt in prompts)


def test_a_models_generation_config_changes_nothing():
    model, tokens = setup()
    prompts, limits = random_prompts(3), Limits(8)

    def replies():
        return [decoded(model, tokens, prompts, limits, how) for how in (None, Sampling(2, 0.5, 40, 0))]

    before = replies()
    model.generation_config.update(do_sample=True, repetition_penalty=5.0, min_p=0.9, max_new_tokens=2)
    assert replies() == before


def test_a_reply_that_runs_into_the_limit_is_marked():
    model, tokens = setup()
    (long,) = generate(model, tokens, [[5, 6]], Limits(5))
    (stopped,) = generate(model, tokens, [[5, 6]], Limits(5, (next(c for c in long.text if c.isascii()),)))
    assert (long.cut_off, stopped.cut_off) == (True, False)


def test_a_prompt_longer_than_the_context_is_named():
    model, tokens = setup(max_position_embeddings=16)
    with pytest.raises(FactgapError, match=r"prompt of 12 tokens.*context of 16"):
        generate(model, tokens, [[5] * 12], Limits(5))


def test_a_real_model_gets_the_cache_in_low_precision():
    model = load_model("HuggingFaceTB/SmolLM2-135M", "bfloat16")
    assert PrefixCache.of(model) is not None
