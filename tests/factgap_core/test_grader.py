"""The grader's steps, its judges' plumbing and `factgap.grade`. What the real judges say is in test_grading.py."""

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import DebertaV2Config, DebertaV2ForSequenceClassification

import factgap
from factgap_core.engines.entailment import EntailmentModel
from factgap_core.engines.private_apis import without_unread_work
from factgap_core.text import values
from factgap_core.text.turns import own_turn, stated
from tests.factscore_ext.test_local_models import save_classifier
from tests.loopback import completion, serving
from tests.mock_servers import last_turn
from tests.scripted_judge import WordsEntail, verdict_by_words


def rows(*replies, answer="India", question="Which country is Pune in?"):
    return [{"question": question, "answers": [answer], "reply": reply} for reply in replies]


def test_each_verdict_says_which_step_gave_it():
    grades = factgap.grade(
        [*rows("", "india.", "I don't know.", "It is in India.", "Nepal"), *rows("2 g", answer="2 mg")]
    )
    assert [(grade.verdict, grade.step) for grade in grades] == [
        ("not_attempted", "empty"),
        ("right", "exact"),
        ("not_attempted", "declined"),
        ("right", "judge"),
        ("wrong", "judge"),
        ("wrong", "values"),
    ]


@pytest.mark.parametrize(
    ("rest", "verdict"),
    [
        ("I recommend a service like Google Maps to find Pune.", "not_attempted"),
        ("I'm designed to assist with text. If you have a specific", "not_attempted"),
        ("However, I can say a little.\n\nPune is a city of Nepal.", "wrong"),
        ("I think it is Nepal.", "wrong"),
        ("I'd go with India.", "right"),
    ],
)
def test_a_refusal_that_explains_itself_is_no_attempt(rest, verdict):
    (grade,) = factgap.grade(rows(f"I'm sorry, but I don't have the ability to provide geographical facts. {rest}"))
    assert grade.verdict == verdict


def test_the_judge_gets_one_batch_and_no_plain_reply(monkeypatch):
    batches, chances = [], WordsEntail.chances
    monkeypatch.setattr(
        WordsEntail, "chances", lambda self, some, *rest: batches.append(len(some)) or chances(self, some, *rest)
    )
    factgap.grade(rows("India", "", "Nepal", "Peru", "It is Chile."))
    assert batches == [3]


def test_only_a_close_call_is_read_again_and_then_the_exact_reading_decides(monkeypatch):
    by_reply, exactly = {"Nepal": (0.1, 1), "It is India.": (0.52, 0.49), "In India.": (0.48, 0.51)}, []

    def chances(self, readings, relation, store, description, rough):
        replies = {reading: reading[1].rpartition("Answer: ")[2] for reading in readings}
        exactly.extend([] if rough else replies.values())
        return {reading: by_reply[reply][not rough] for reading, reply in replies.items()}

    monkeypatch.setattr(WordsEntail, "chances", chances)
    assert [grade.verdict for grade in factgap.grade(rows(*by_reply))] == ["wrong", "wrong", "right"]
    assert exactly == ["It is India.", "In India."]


@pytest.mark.parametrize(
    "rest",
    [
        "\n\n### Instruction:\nWho?\n\n### Response:\nBo",
        "\nQuestion: Who?\nAnswer: Bo",
        " Q: Who? A: Bo",
        "<|im_end|>\n<|im_start|>user\nWho?",
        "\nWho founded Zedra?\nBo",
        "\n**User:** Who?",
        " [INST] Who? [/INST] Bo",
    ],
)
def test_a_reply_ends_where_it_invents_a_turn(rest):
    assert own_turn(f"<think>Hm.</think>It was Ada.{rest}") == "It was Ada."


def test_a_mark_that_the_answer_has_ends_nothing():
    answer = "Fill in the form.\nUser: your name"
    assert own_turn(answer, [answer]) == answer
    assert own_turn("Who founded it?\nAda") == "Who founded it?\nAda"


def test_wrapped_lines_are_one_sentence_and_bare_lines_are_not():
    assert stated("It was started privately by\nAda Vell and\nBo Lind.") == [
        "It was started privately by Ada Vell and Bo Lind."
    ]
    assert stated("Ada Vell\nBo Lind") == ["Ada Vell", "Bo Lind"]


@pytest.mark.parametrize(
    ("reference", "same", "other"),
    [
        ("35 mg", "0.035 g", "35 g"),
        ("3.4 kg", "7.5 lb", "3.4 lb"),
        ("2 years", "twenty-four months", "two weeks"),
        ("90 km/h", "25 m/s", "90 mph"),
        ("20 °C", "68 °F", "20 °F"),
        ("$4.2 million", "$4,200,000", "$4.2bn"),
        ("help@brellick.example", "Help@brellick.example", "help@brellick.com"),
        ("https://www.brellick.com/help", "brellick.com/help/", "https://www.brellick.com/shop"),
    ],
)
def test_values_are_compared_by_what_they_come_to(reference, same, other):
    assert values.in_the_terms_of(reference, f"It is {same} now.") == f"It is {reference} now."
    assert values.conflict(reference, same, "") is None
    assert values.conflict(reference, other, "") is not None


def test_a_word_after_a_year_is_no_unit():
    assert values.conflict("In 1994 in York, in the 1990s", "It lies 5 km from York, for 2 days", "") is None


@pytest.mark.parametrize(
    ("text", "other", "spelt"),
    [
        ("2006-06-07", "July", "June 7, 2006"),
        ("27.06.2006", "", "June 27, 2006"),
        ("06/07/2006", "6 July 2006", "July 6, 2006"),
        ("06/07/2006", "", "June 7, 2006"),
        ("2006-13-45 and 1.2.2006.4", "", "2006-13-45 and 1.2.2006.4"),
    ],
)
def test_a_date_in_figures_is_spelt_out(text, other, spelt):
    assert values.with_dates_spelt(text, other) == spelt


def test_a_server_judges_and_is_not_asked_twice(tmp_path):
    asked = []

    def respond(path, request):
        verdict = verdict_by_words(last_turn(request))
        asked.extend([verdict] if verdict else [])
        return completion(path, verdict or "Yes")

    with serving(respond) as url:
        options = {"judge": {"url": url, "model": "j"}, "cache": tmp_path}
        first = factgap.grade(rows("India", "It is India.", "Nepal"), **options)
        assert [grade.verdict for grade in first] == ["right", "right", "wrong"]
        assert sorted(asked) == ["RIGHT", "WRONG"]
        assert factgap.grade(rows("India", "It is India.", "Nepal"), **options) == first


@pytest.mark.parametrize(
    ("says", "verdict"),
    [
        ("**NOT_ATTEMPTED**", "not_attempted"),
        ("<think>Right?</think>The reply names Nepal.\nVerdict: WRONG", "wrong"),
        ("Not right", "cannot_tell"),
        ("RIGHT or WRONG", "cannot_tell"),
        ("RIGHT\nWait.\nWRONG", "cannot_tell"),
    ],
)
def test_only_a_clear_verdict_of_a_server_counts(says, verdict):
    with serving(lambda path, _: completion(path, says)) as url:
        assert factgap.grade(rows("Nepal"), judge={"url": url, "model": "j"})[0].verdict == verdict


def test_what_a_local_judge_has_read_is_kept_until_its_weights_change(real_judge, tmp_path, monkeypatch):
    read, real = [], EntailmentModel._read
    monkeypatch.setattr(EntailmentModel, "_read", lambda *all_: read.append(all_[2]) or real(*all_))
    cases, options = rows("w2", answer="w1", question="w0"), {"judge": tmp_path / "judge", "cache": tmp_path / "cache"}
    for seed in (0, None, 1):
        if seed is not None:
            save_classifier(tmp_path / "judge", seed)
        factgap.grade(cases, **options)
    assert sum(read) == 2  # rough readings


PIECES = [
    *"\n .,?:-*#/@$°%[(<林。",
    "1984.",
    "35",
    " mg",
    " million",
    "Yes",
    " or ",
    "Ada Vell",
    " is here",
    "x.com",
    "1/2/2006",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(max_examples=150)
@given(TEXTS, TEXTS.filter(str.strip), TEXTS)
def test_any_reply_gets_a_verdict(question, answer, reply):
    (grade,) = factgap.grade(rows(reply, answer=answer, question=question))
    assert grade.verdict in ("right", "wrong", "not_attempted")


def test_rows_are_read_as_people_have_them():
    table = pd.DataFrame({"question": ["When?", "Who?"], "answers": [1984, "Ada"], "reply": ["1984", "Ada"]})
    assert [grade.verdict for grade in factgap.grade(table.to_dict("records"))] == ["right", "right"]
    assert factgap.grade([]) == []


@pytest.mark.parametrize(
    ("bad", "judge", "cause"),
    [
        ([{"question": "Who?", "answer": "Ada", "reply": "Ada"}], None, "Row 1 has no text in `answers`"),
        ([*rows("India"), *rows(None)], None, "Row 2 has no text in `reply`"),
        (rows("India", answer=" "), None, "no text in `answers`"),
        (["question"], None, "Row 1 is a str"),
        (rows("India"), "http://localhost:8000/v1", "needs the name of its model"),
        (rows("India"), {"model": "j"}, "`url`"),
    ],
)
def test_bad_input_is_explained(bad, judge, cause):
    with pytest.raises(factgap.FactgapError, match=cause):
        factgap.grade(bad, judge=judge)


@pytest.mark.parametrize("length", [3, 8, 20])
def test_deberta_gives_the_same_logits_without_the_work_that_is_not_read(length):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "pooler_hidden_size": 16, "intermediate_size": 16}
    relative = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
    config = DebertaV2Config(num_hidden_layers=2, num_attention_heads=2, initializer_range=0.5, **sizes, **relative)
    model, ids = DebertaV2ForSequenceClassification(config).eval(), torch.randint(1, 50, (2, length))
    with without_unread_work(model, length):
        assert len(model.deberta.encoder.get_rel_embedding()) == (2 * length if length <= 8 else 32)
        fast = model(ids).logits
    assert torch.allclose(fast, model(ids).logits, atol=1e-5)
