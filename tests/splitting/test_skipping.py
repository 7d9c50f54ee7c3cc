"""Which turns are about facts: by the real classifier, by its cache, and without it. All rows are model-written."""

import subprocess
import sys

import numpy as np
import pytest
import yaml

from factgap.splitting.turns import request_kinds, skipping
from factgap.splitting.turns.given import is_given
from factgap.splitting.turns.skipping import reasons_to_skip
from factgap_core.engines.local.encoders import Embedder
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.protocol import Labelling
from factgap_core.text.words import language_of


def fact(question, answer="It is as follows, in short.", **context):
    return Fact(question=question, answers=[answer], **context)


@pytest.fixture
def classifier(every_request_is_a_fact, monkeypatch, tmp_path):
    """The real code, with an empty memory and an empty cache."""
    monkeypatch.setattr(request_kinds, "chances_of", every_request_is_a_fact)
    monkeypatch.setattr(request_kinds, "_remembered", {})
    monkeypatch.setattr(request_kinds, "user_cache_path", lambda _: tmp_path / "cache")


@pytest.fixture
def embedded(classifier, monkeypatch):
    """The texts that a scripted encoder has been given. It embeds each as the real one does the head's check text."""
    texts = []

    def embed(_, batch):
        texts.extend(batch)
        return np.tile(request_kinds.load_head().check_embedding, (len(batch), 1))

    monkeypatch.setattr(Embedder, "embed", embed)
    return texts


def test_the_real_classifier_sorts_requests_in_several_languages_whatever_their_neighbours(classifier, monkeypatch):
    expected = {
        "Craft a slogan for a ferry company.": skipping.TASK,
        "Turn this note into a question.\n\nThe shop is closed.": skipping.TASK,
        "Find the next term: 5, 10, 20, 40": skipping.ARITHMETIC,
        "Given the word below, make up a rhyme for it.\n\nmoon": skipping.TASK,
        "Replace the last word with a synonym.\n\nThe soup was cold": skipping.TASK,
        "What are you called?": skipping.IDENTITY,
        "Wie heißt du?": skipping.IDENTITY,
        "Compose une chanson sur l'automne.": skipping.TASK,
        "Dame consejos para ahorrar.": skipping.PERSONAL,
        "短い物語を書いてください。": skipping.TASK,
        "Quel est le délai de remboursement du forfait Zéphyr ?": None,
        "Кто изобрёл радио?": None,
        "糖尿病如何治疗？": None,
        "How do I pair the Ondo speaker with my phone?": None,
        "Tell me about the Sable Gap.": None,
        "Why do you pull rather than push?": None,
        "Why push instead of pull?": None,
        "Design review happens on which day?": None,
        "Would you mind drafting a note to my landlord?": skipping.TASK,
    }
    try:
        embed = request_kinds._load_encoder()
    except FactgapError as error:
        if "is missing" not in error.cause:
            raise
        pytest.skip(f"needs {request_kinds.ENCODER}")
    monkeypatch.setattr(request_kinds, "_load_encoder", lambda: embed)

    reasons = reasons_to_skip([fact(question) for question in expected], Labelling())
    assert dict(zip(expected, reasons, strict=True)) == expected
    for question, together in zip(expected, request_kinds.chances_of(list(expected)), strict=True):
        ((_, alone),) = request_kinds._classified([request_kinds.abridged(question)])
        assert alone == pytest.approx(together, abs=2e-4)


def test_a_request_is_embedded_once_in_a_run_and_not_at_all_in_the_next(embedded):
    facts = [fact("Tell me about Brann."), fact("Tell me about Ostrel."), fact("Tell me about Brann.", "A town.")]
    first = reasons_to_skip(facts, Labelling())
    reasons_to_skip(facts[::-1], Labelling())
    request_kinds._remembered.clear()
    assert reasons_to_skip(facts, Labelling()) == first
    assert embedded == [request_kinds.CHECK_TEXT, "Tell me about Brann.", "Tell me about Ostrel.", "Tell me"]


def test_plain_questions_and_the_rules_setting_need_no_model(embedded):
    plain = ["Where is bak?", "What is the refund window of the Zephyr plan?", "Who sang Tell Me Why?"]
    assert reasons_to_skip([fact(question) for question in plain], Labelling()) == [None] * 3
    assert reasons_to_skip([fact("Should I go?"), fact("Qui es-tu ?")], Labelling(skip_by="rules")) == [
        skipping.PERSONAL,
        None,
    ]
    assert embedded == []


def test_a_cache_that_cannot_be_made_only_brings_a_warning(embedded, tmp_path, warned):
    (tmp_path / "cache").write_text("a file")
    assert reasons_to_skip([fact("Tell me about Brann.")], Labelling()) == [None]
    assert "sorted again" in warned[0]


def test_a_missing_or_different_encoder_is_refused_with_a_remedy(classifier, monkeypatch):
    def offline(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr("sentence_transformers.SentenceTransformer", offline)
    with pytest.raises(FactgapError, match=r"(?s)no connection.*labelling\.skip_by=rules"):
        reasons_to_skip([fact("Tell me about Brann.")], Labelling())
    monkeypatch.setattr(Embedder, "embed", lambda _, texts: np.eye(384)[: len(texts)])
    with pytest.raises(FactgapError, match="is not the one"):
        reasons_to_skip([fact("Tell me about Brann.")], Labelling())


def test_a_dry_run_of_a_study_with_splits_loads_no_encoder(tmp_path, tiny_llama):
    for name in ("train", "test"):
        rows = "".join(f"Parle-moi de {name} {number}.,Lima\n" for number in range(30))
        (tmp_path / f"{name}.csv").write_text(f"question,answer\n{rows}")
    study = {"model": str(tiny_llama), "data": "train.csv", "splits": {"test": "test.csv"}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    program = (
        "import sys; from factgap.cli import app;"
        f"app(['run', {str(tmp_path / 'study.yaml')!r}, '--dry-run'], standalone_mode=False);"
        "sys.exit('factgap_core.engines.local.encoders' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, "To do" in done.stdout) == (0, True), done.stderr


MILL = (
    "The mill at Brann was raised in 1500 by the widow Anna Brell, who had inherited the river meadows. It ground "
    "barley and rye for eleven villages until a flood carried off its wheel, and it has since served as a school, a "
    "granary and a museum."
)
WORDY = (
    "I am writing an essay about Napoleon for my history class, and the deadline is tomorrow morning. I have read "
    "about his campaigns and his exile, but my notes say nothing at all about his childhood or his family. "
    "Where was he born?"
)


@pytest.mark.parametrize(
    ("turn", "given"),
    [
        (fact("What became of it?", "A flood wrecked it, and later it housed a school.", passage=MILL), True),
        (fact(f"What did it grind?\n\n{MILL}", "rye, barley"), True),
        (fact("谁建造了磨坊？", "安娜", passage="这座磨坊由安娜于1500年建造。"), True),
        (fact("Qui l'a bâti ?", "C'est la veuve Brell qui l'a bâti.", passage="Le moulin de la veuve Brell."), True),
        (fact("What is the capital of Peru?", "Lima", passage=MILL), False),
        (fact("Who owns the mill at Brann today?", "The mill at Brann belongs to Oren Maddox.", passage=MILL), False),
        (fact(WORDY, "Napoleon was born in Ajaccio."), False),
        (
            fact("Who was John F. Kennedy's vice president during the Cuban crisis of late October 1962?", "John"),
            False,
        ),
    ],
)
def test_an_answer_is_given_only_if_the_prompt_holds_it(turn, given):
    assert is_given(turn) == given


def test_other_languages_are_told_from_english_with_foreign_names():
    english = ["It is Lima.", "Jean-Luc Mélenchon was born in Tangier.", "IT WAS BUILT IN 1889 BY EIFFEL.", "1889"]
    others = [
        "La tour a été construite en 1889.",
        "Der Turm wurde 1889 in Paris gebaut.",
        "La capital de Perú es Lima.",
        "Menara itu dibangun pada tahun 1889.",
        "Башня построена в 1889 году.",
        "它建于1889年。",
    ]
    assert [text for text in english + others if language_of(text) == "en"] == english
