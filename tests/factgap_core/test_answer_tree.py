import random

import pytest
import torch
from scipy import stats

from factgap_core.engines.interface import TreeSettings
from factgap_core.engines.local.answer_tree import AnswerTree, TreeQuestion
from factgap_core.engines.local.match_table import MatchTable, TokenTable
from factgap_core.engines.local.prefix_cache import PrefixCache
from factgap_core.engines.models.loading import best_device
from factgap_core.engines.models.tokens import Tokens
from factgap_core.facts import Fact
from factgap_core.protocol import Decoding
from factgap_core.text.matching import PrefixMatcher, shows_knowledge
from tests.plain_tree import plain_outcomes
from tests.tiny import tiny_model, tiny_tokenizer

DECODING = Decoding(answer_tokens=4, temperature=1.0, top_k=9)
FACTS = [
    Fact(question="Which town?", answers=("Peru",)),
    Fact(question="Which letter?", answers=("é", "Peru Peru")),
    Fact(question="Which band?", answers=("The The",)),
    Fact(question="Which choice?", choices=("x", "Peru"), answers=("B:Peru",)),
]


def narrowed(architecture, ties=False):
    """A random model that can write only a dozen tokens, chosen to make trouble: half characters, articles, marks."""
    tokenizer = tiny_tokenizer(byte_fallback=architecture == "mistral")
    model, tokens = tiny_model(tokenizer, architecture, initializer_range=0.1), Tokens(tokenizer, False)
    wanted = {b" Peru", b" The", b"a", b" ", b".", b"\n", b"\xc3", b"\xa9", b"B", b":"}
    allowed = {piece: token for token, piece in sorted(tokens.pieces.items()) if piece in wanted}
    assert allowed.keys() == wanted
    bias = torch.full((len(tokenizer),), -1e4).index_fill(0, torch.tensor([0, 1, *allowed.values()]), 0)
    model.lm_head.register_forward_hook(lambda _, __, logits: (logits.round() if ties else logits) + bias.to(logits))
    return model.to(best_device()), tokens


def enumerated(model, tokens, prompt):
    """Every reply that sampling can draw with its probability, and the greedy one, by plain forward passes."""
    replies, paths, greedy = [], [((), 1.0)], ()
    while paths:
        with torch.no_grad():
            logits = (
                model(torch.tensor([prompt + list(ids) for ids, _ in paths], device=model.device)).logits[:, -1].cpu()
            )
        chances = logits.masked_fill(logits < logits.topk(DECODING.top_k).values[:, -1:], -torch.inf).softmax(-1)
        longer = []
        for (ids, p), row in zip(paths, chances, strict=True):
            greedy = (*ids, int(row.argmax())) if ids == greedy else greedy
            for token in row.nonzero().flatten().tolist():
                new = (*ids, token)
                ends = token in tokens.ends or "\n" in tokens.decode(new[-1:]) or len(new) == DECODING.answer_tokens
                (replies if ends else longer).append((new, p * float(row[token])))
        paths = longer
    return [(tokens.decode(ids).partition("\n")[0], p) for ids, p in replies], tokens.decode(greedy).partition("\n")[0]


def outcomes(model, tokens, questions, samples=0, faint=0.0):
    return AnswerTree(PrefixCache.of(model), tokens, TreeSettings(DECODING, samples, faint)).outcomes(questions)


@pytest.mark.parametrize(("architecture", "ties"), [("llama", False), ("mistral", False), ("llama", True)])
def test_the_tree_equals_full_enumeration(architecture, ties):
    model, tokens = narrowed(architecture, ties)
    prompt = tokens.encode("Question: Which?\nAnswer:")
    replies, greedy = enumerated(model, tokens, prompt)
    assert sum(p for _, p in replies) == pytest.approx(1, abs=1e-4)
    # The tiny byte-fallback vocabulary spells B as a byte, which a broken character would garble. Real ones do not.
    facts = FACTS[:-1] if architecture == "mistral" else FACTS
    if "\ufffd" not in greedy:
        facts = [*facts, Fact(question="The greedy answer?", answers=(greedy,))]
    questions = [TreeQuestion(fact, prompt, 0) for fact in facts]
    exact, rough = outcomes(model, tokens, questions), outcomes(model, tokens, questions, faint=0.02)
    assert sum(outcome.p_correct > 1e-4 for outcome in exact) >= 3
    assert architecture == "mistral" or any(outcome.greedy_correct for outcome in exact)
    for fact, outcome, bounded in zip(facts, exact, rough, strict=True):
        truth = sum(p for text, p in replies if shows_knowledge(text, fact))
        assert outcome.p_correct == pytest.approx(truth, rel=1e-3, abs=1e-7)
        assert outcome.greedy_correct == bounded.greedy_correct == shows_knowledge(greedy, fact)
        assert bounded.p_correct - 1e-6 <= truth <= bounded.p_correct + bounded.p_unexplored + 1e-6


def test_right_samples_are_binomial_even_down_branches_too_faint_to_follow():
    model, tokens = narrowed("llama")
    questions = [TreeQuestion(FACTS[0], tokens.encode("Answer:"), seed) for seed in range(600)]
    (exact,) = outcomes(model, tokens, questions[:1])
    counts = [outcome.samples_correct for outcome in outcomes(model, tokens, questions, samples=16, faint=1.0)]
    assert exact.p_correct > 0.01
    assert stats.binomtest(sum(counts), 16 * len(counts), exact.p_correct).pvalue > 0.01
    assert stats.binomtest(counts.count(0), len(counts), (1 - exact.p_correct) ** 16).pvalue > 0.01
    # Neither the batch nor `faint` changes what a question draws.
    assert [one.samples_correct for one in outcomes(model, tokens, questions[40:10:-1], 16, 1e-3)] == counts[40:10:-1]


@pytest.mark.parametrize(("architecture", "ties", "faint"), [("llama", True, 1e-3), ("mistral", False, 0.02)])
def test_the_walk_in_arrays_draws_what_the_plain_walk_draws(architecture, ties, faint):
    model, tokens = narrowed(architecture, ties)
    cache, settings = PrefixCache.of(model), TreeSettings(DECODING, 16, faint)
    cache._room = cache._room._replace(rows=5, cohorts=3)  # so that questions join while others are running
    facts = [*FACTS, Fact(question="Which mark?", answers=("...", "a é")), Fact(question="Never?", answers=("x",))]
    questions = [TreeQuestion(fact, [5, 6, *range(7, 8 + n % 9)], n) for n, fact in enumerate(facts * 8)]
    expected = plain_outcomes(cache, tokens, settings, questions)
    assert len({one.samples_correct for one in expected}) > 1 and any(one.p_unexplored for one in expected)
    with torch.device("meta"):  # a tensor that is not put on the model's device fails, as it would beside a GPU
        assert AnswerTree(cache, tokens, settings).outcomes(questions) == expected


def test_the_tables_allow_just_the_tokens_that_the_matcher_allows():
    words = ["a", "an", "the", "t", "he", "n", "The an", "aaaa", "ana", " ", "-", "é", "e", "東", "京", "ß", "ss", "\0"]
    pieces = sorted({part for word in map(str.encode, words) for part in (word, word[:1], word[1:])})
    tokens, draw = Tokens(tiny_tokenizer(), False), random.Random(0)
    tokens.pieces, tokens.ends = dict(enumerate(pieces)), frozenset()
    answers = [tuple("".join(draw.choices(words, k=draw.randint(1, 3))) for _ in range(1 + n % 3)) for n in range(60)]
    facts = [Fact(question="?", answers=own) for own in answers]
    table = MatchTable(facts, TokenTable(tokens, torch.device("cpu")))
    plain, matchers = [PrefixMatcher.of(fact) for fact in facts], table.roots(torch.arange(len(facts)))
    for _ in range(6):
        children = table.children(matchers, torch.arange(len(pieces)).repeat(len(plain), 1))
        after = [
            (node, token, one.after(piece)) for node, one in enumerate(plain) for token, piece in enumerate(pieces)
        ]
        expected = [(node, token, matcher) for node, token, matcher in after if matcher]
        found = zip(children.parents.tolist(), children.columns.tolist(), children.complete.tolist(), strict=True)
        assert list(found) == [(node, token, matcher.complete) for node, token, matcher in expected]
        assert 0 < children.complete.sum() < len(expected) < len(after)
        kept = [draw.random() < 300 / len(expected) for _ in expected]
        plain = [matcher for (*_, matcher), is_kept in zip(expected, kept, strict=True) if is_kept]
        matchers = children.matchers.only(torch.tensor(kept))
