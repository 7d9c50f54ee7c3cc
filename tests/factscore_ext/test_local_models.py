"""The local parts, on tiny random models. One test runs the real default judge."""

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
)

from factgap_core.errors import FactgapError
from factscore_ext.claims import AtomicFact, atomic_facts
from factscore_ext.entailment import EntailmentJudge
from factscore_ext.knowledge.pages import Page
from factscore_ext.retrieval import EmbeddingRetriever
from factscore_ext.scorer import FactScorer
from factscore_ext.splitters import LocalSplitter
from factscore_ext.verify import Claim
from tests.factscore_ext.scripted import WordJudge

WINDOW = 32
WORDS = [f"w{n}" for n in range(200)]
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def text(start, end):
    return " ".join(WORDS[start:end])


def tokenizer(**options):
    vocabulary = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS])}
    backend = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    special = {"pad_token": "[PAD]", "cls_token": "[CLS]", "eos_token": "[SEP]"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **special, **options)


def save_classifier(folder, seed=0, labels=("contradiction", "ENTAILMENT", "neutral")):
    torch.manual_seed(seed)
    config = BertConfig(
        vocab_size=204, max_position_embeddings=WINDOW, id2label=dict(enumerate(labels)), initializer_range=0.5, **TINY
    )
    model = BertForSequenceClassification(config).eval()
    model.save_pretrained(folder)
    tokenizer(model_max_length=WINDOW).save_pretrained(folder)
    return model


@pytest.fixture
def folder(tmp_path):
    save_classifier(tmp_path / "model")
    return str(tmp_path / "model")


@pytest.fixture
def rows_seen(monkeypatch):
    """The token ids of each row that goes through the classifier."""
    rows, forward = [], BertForSequenceClassification.forward

    def recording(self, input_ids, **inputs):
        rows.extend(input_ids.tolist())
        return forward(self, input_ids, **inputs)

    monkeypatch.setattr(BertForSequenceClassification, "forward", recording)
    return rows


def test_batches_give_the_verdicts_of_one_pair_at_a_time(tmp_path, cache):
    model, encode = save_classifier(tmp_path / "model"), tokenizer()
    claims = [Claim(text(n, n + 1 + n % 4), (text(n, n + 3 + n % 17), text(n + 50, n + 55))) for n in range(90)]
    with torch.no_grad():
        plain = [
            [
                model(**encode(p, claim.text, return_tensors="pt")).logits.softmax(-1)[0, 1].item()
                for p in claim.evidence
            ]
            for claim in claims
        ]
    threshold = torch.tensor(plain).flatten().quantile(0.5).item()
    verdicts = EntailmentJudge(str(tmp_path / "model"), cache, threshold).judge(claims)
    assert [verdict.supported for verdict in verdicts] == [max(found) >= threshold for found in plain]
    expected = [first if first >= threshold else max(first, second) for first, second in plain]
    assert [verdict.probability for verdict in verdicts] == pytest.approx(expected, abs=1e-4)


def test_long_evidence_is_covered_in_overlapping_pieces(folder, cache, rows_seen):
    EntailmentJudge(folder, cache).judge([Claim("w0 w1", (text(10, 200),), title="w5")])
    pieces = [tokenizer().decode(row, skip_special_tokens=True) for row in rows_seen]
    assert all(piece.startswith("w5 ") and piece.endswith(" w0 w1") for piece in pieces)
    assert all(any(text(n, n + 6) in piece for piece in pieces) for n in range(10, 195))


@pytest.mark.parametrize("one_source", [True, False])
def test_passages_of_one_source_are_also_read_together(folder, cache, rows_seen, one_source):
    claim = Claim("w1 w2", ("w1 w7.\nW8 w9.", "w5 w6.", "w2 w3."), one_source=one_source)
    EntailmentJudge(folder, cache, 1 - 1e-9).judge([claim])
    read = [tokenizer().decode(row, skip_special_tokens=True) for row in rows_seen]
    assert read[3:] == ["w1 w7 [UNK] w2 w3 [UNK] w1 w2"] * one_source


def test_a_special_token_in_a_text_stays_text(folder, cache, rows_seen):
    EntailmentJudge(folder, cache).judge([Claim("w0 [SEP] w1", ("w2 [SEP] w3",))])
    assert rows_seen[0].count(tokenizer().eos_token_id) == 2


def test_claims_that_cannot_be_judged_are_errors(folder, cache):
    claims = [Claim(text(0, 40), ("w1",)), Claim("", ("w1",)), Claim("w1", (" ",))]
    verdicts = EntailmentJudge(folder, cache).judge(claims)
    assert [(verdict.supported, bool(verdict.error)) for verdict in verdicts] == [(None, True)] * 2 + [(False, False)]


def test_work_is_done_once_until_the_model_changes(folder, cache, rows_seen):
    claims = [Claim("w1", ("w2",))] * 3
    before = EntailmentJudge(folder, cache, 1e-9).judge(claims)[0]
    stricter = EntailmentJudge(folder, cache, 1 - 1e-9).judge(claims)[0]
    assert (len(rows_seen), before.supported, stricter.supported) == (1, True, False)
    save_classifier(folder, seed=1)
    assert EntailmentJudge(folder, cache).judge(claims)[0].probability != before.probability


def test_a_model_without_an_entailment_label_is_refused(tmp_path, cache):
    save_classifier(tmp_path / "model", labels=("negative", "positive"))
    with pytest.raises(FactgapError, match="not an entailment model: its labels are negative, positive"):
        EntailmentJudge(str(tmp_path / "model"), cache).judge([Claim("w1", ("w2",))])


def test_a_page_is_embedded_once(folder, cache, monkeypatch):
    from sentence_transformers import SentenceTransformer

    embedded, encode = [], SentenceTransformer.encode
    monkeypatch.setattr(
        SentenceTransformer, "encode", lambda self, texts, **kw: embedded.extend(texts) or encode(self, texts, **kw)
    )
    page = Page("w0", (text(10, 20), text(20, 30), text(30, 40)))
    assert EmbeddingRetriever(folder, cache).retrieve(page, [text(30, 40)], 1) == [(text(30, 40),)]
    assert EmbeddingRetriever(folder, cache).retrieve(page, [text(20, 30), "w7"], 2)[0][0] == text(20, 30)
    assert sorted(embedded) == sorted(f"w0 {passage}" for passage in (*page.passages, "w7"))


def test_a_babbling_splitter_leaves_sentences_whole(tmp_path, cache):
    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(vocab_size=204, **TINY)).save_pretrained(tmp_path / "model")
    tokenizer().save_pretrained(tmp_path / "model")
    texts = [f"Ada sang {text(0, 15)}.", f"Ada wrote {text(0, 200)}."]
    found = atomic_facts([("Ada", t) for t in texts], LocalSplitter(str(tmp_path / "model"), cache), WordJudge())
    assert found == [[AtomicFact(t, t, fallback=True)] for t in texts]


def test_the_default_judge_tells_true_from_false(tmp_path):
    evidence = "He was born in Ghent in 1902, and taught chemistry for thirty years."
    response = "Piet Maes was a teacher. He was born in 1902. He was born in Lima. He played football."
    result = FactScorer(splitter="sentences", cache=tmp_path).score([("Piet Maes", response, evidence)])
    assert [fact.supported for fact in result.responses[0].facts] == [True, True, False, False]


def test_each_name_or_number_that_the_evidence_lacks_divides_the_odds_by_eight(folder, cache):
    # The tiny vocabulary reads all these words as unknown, so the model itself cannot tell the claims apart.
    texts = ["Ada lived in Lima until 1850", "Ada dwelt at Lima till 1850", "Ada lived in Oslo until 1851"]
    claims = [Claim(claim, ("She lived in lima until 1850.",), "Ada") for claim in texts]
    same, reworded, changed = (
        v.probability / (1 - v.probability) for v in EntailmentJudge(folder, cache).judge(claims)
    )
    assert reworded == pytest.approx(same, rel=1e-4)
    assert changed == pytest.approx(same / 64, rel=1e-4)
