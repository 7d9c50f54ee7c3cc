"""Long answers, by probabilities and by sampling, and short ones in other words, on scripted servers."""

import math
import re

import pytest

import factgap
from factgap.splitting.turns.span_chances import ScoredText
from factgap_core.engines.interface import ScoredToken
from factgap_core.text.specifics import specific_spans
from factscore_ext.settings import DEFAULT_JUDGE
from tests.factscore_ext.scripted import by_words
from tests.loopback import completion, serving
from tests.mock_servers import chat_reply, last_turn

FILLER = "Great question! Fans love to argue about it."
UNLIKELY = {" four": " 16", " Ostrahl": " Lima", " spleen": " pancreas", " seven": " 7", " Wales": " England"}
"""Each word that the scripted model hardly expects, and the one that it does expect."""
PADDING = [{"question": f"What is the capital of Land{n}?", "answer": "Rome"} for n in range(4)]


def base_model(path, request):
    """Its tokens are words."""
    prompt = request["prompt"]
    if not request.get("echo"):
        text = " 16 titles" if prompt.endswith("won") else " 7 days" if prompt.endswith("has") else " Rome"
        return completion(path, *[" England and Wales" if "Britain" in prompt else text] * request.get("n", 1))
    tokens = [*re.findall(r"\s*\w+|\s*\W", prompt), "!"]
    own = [math.log(1e-4 if token in UNLIKELY else 0.5) for token in tokens]
    top = [{UNLIKELY.get(token, token): math.log(0.5)} for token in tokens]
    return 200, {
        "choices": [{"text": prompt, "logprobs": {"tokens": tokens, "token_logprobs": own, "top_logprobs": top}}]
    }


@pytest.fixture
def label(tmp_path, monkeypatch):
    monkeypatch.setattr("factscore_ext.cache.user_cache_path", lambda _: tmp_path / "cache")

    def label(model, answers, chat=True, exact=False, judge=None, **labelling):
        def respond(path, request):
            return (
                completion(path, by_words(last_turn(request))) if request["model"] == "judge" else model(path, request)
            )

        with serving(respond) as url:
            settings = {
                "chat_template": chat,
                "probe": {"sets": 1, "samples": 1, "server": {"url": url, "model": "m"}},
                "factscore": {"splitter": "sentences", "judge": judge or {"url": url, "model": "judge"}},
                "decoding": {"top_k": None},
                "labelling": {"skip_by": "rules"} | labelling,
            }
            rows = [{"question": question, "answer": answer} for question, answer in answers.items()]
            return factgap.split("m", rows + PADDING, exact=exact, overrides=settings)[: len(rows)]

    return label


def marked(findings, answers):
    pairs = zip(findings, answers.values(), strict=True)
    return [(one.label, [answer[start:end] for start, end in one.unknown_spans or ()]) for one, answer in pairs]


def saying(text, finish="stop"):
    return lambda path, request: chat_reply(*[text] * request.get("n", 1), finish=finish)


@pytest.mark.parametrize(("rival", "expected"), [(0.5, "unknown"), (0.1, "known")])
def test_a_small_count_is_known_only_if_the_model_prefers_it(label, rival, expected):
    def guessing(path, request):
        status, reply = base_model(path, request)
        scored = reply["choices"][0].get("logprobs")
        for place, token in enumerate(scored["tokens"] if scored else ()):
            if token == " four":
                scored["token_logprobs"][place] = math.log(0.22)
                scored["top_logprobs"][place] = {" 16": math.log(rival)}
        return status, reply

    (finding,) = label(guessing, {"How many titles does Georgia hold?": "Georgia won four titles."}, chat=False)
    assert finding.label == expected


def test_one_unlikely_detail_decides_whatever_the_filler(label):
    answers = {
        "How many titles does Georgia hold?": f"{FILLER} Georgia won four titles, in Athens. {FILLER}",
        "What is the capital of Peru?": f"{FILLER} The capital of Peru is Lima.",
        "Which organ makes insulin?": "Insulin is made by the spleen.",
        "Quelle est la capitale du Pérou ?": "La capitale du Pérou est la ville de Ostrahl.",
        "How long is a week?": "As everyone knows, a week has seven days.",
        "What is in Britain?": "Britain is made up of Wales and England.",
    }
    findings = label(base_model, answers, chat=False)
    assert marked(findings, answers) == [
        ("unknown", ["four"]),
        ("known", []),
        ("unknown", ["spleen"]),
        ("unknown", ["Ostrahl"]),
        ("known", []),  # the model would write 7
        ("known", []),  # it names Wales itself, in another place
    ]
    assert (
        findings[0].evidence == "The model gives “four” a chance of 1 in 10,000, and in its place writes “16 titles”."
    )
    assert findings[1].lucky and findings[1].evidence.startswith("Asked once, the model answers “Rome”.")


def test_a_released_setting_of_sampling_chooses_that_method(label):
    (finding,) = label(base_model, {"What is the capital of Peru?": "The capital is Lima."}, False, long_samples=2)
    assert (finding.label, finding.evidence) == ("unknown", "No reply of the model's bears out “Lima”.")


def test_probabilities_cannot_be_had_from_a_chat_server(label):
    with pytest.raises(factgap.FactgapError, match="gives none"):
        label(saying("Rome"), {"Who was Ada?": "Ada was a writer."}, long_method="probabilities")


@pytest.mark.parametrize(
    ("reply", "finish", "expected"),
    [
        ("Georgia is a team. It is old. It won four titles.", "stop", ("known", [])),
        ("Georgia is a team. It is old. It won 16 titles.", "stop", ("unknown", ["four"])),
        ("Georgia is a team. It is old.", "stop", ("unknown", ["four"])),
        ("Georgia is a team. It is old. It lost four games.", "stop", ("unknown", ["four"])),
        ("Georgia is a team. It is old. It won", "length", ("skipped", [])),
        ("Georgia is a team. It is old. It won four titles. It", "length", ("known", [])),
        ("", "stop", ("skipped", [])),
    ],
)
def test_sampling_passes_no_missing_number_and_fails_no_unfinished_reply(label, reply, finish, expected):
    answers = {"Who is Georgia?": "Georgia is a team. It is old. It won four titles."}
    assert marked(label(saying(reply, finish), answers), answers) == [expected]


def test_replies_that_were_cut_off_get_more_room(label):
    def model(path, request):
        text, finish = ("Ada was born in Paris.", "stop") if request["max_tokens"] > 200 else ("Ada was", "length")
        return saying(text, finish)(path, request)

    answers = {"Who was Ada?": "Ada was born in London."}
    assert marked(label(model, answers), answers) == [("unknown", ["London"])]


def test_other_words_count_unless_exact(label):
    says = {"When": "May 2010", "Which": "They are blue and red", "Who": "Picasso, Pablo", "Where": "Lyon"}
    answers = {"When did it open?": "In May 2010", "Which are its colours?": "red, blue"}
    answers |= {"Who painted it?": "Pablo Picasso", "Where is it?": "Paris"}

    def model(path, request):
        return saying(next((says[word] for word in says if word in last_turn(request)), "Rome"))(path, request)

    findings = label(model, answers)
    assert [one.reason or one.label for one in findings] == ["known", "known", "known", "unknown"]
    assert [one.label for one in label(model, answers, exact=True)] == ["unknown"] * 4


@pytest.mark.slow
def test_a_reply_is_judged_by_what_it_says_of_the_answer(label, real_judge):
    says = {
        "Pune": "Pune is in Nepal, near India",
        "Agra": "India, not Nepal",
        "Goethe": "Er kam in Frankfurt zur Welt",
    }
    answers = {"Which country is Pune in?": "India", "Which country is Agra in?": "India"}
    answers |= {"In welcher Stadt wurde Goethe geboren?": "Frankfurt"}

    def model(path, request):
        return saying(next((says[word] for word in says if word in last_turn(request)), "Rome"))(path, request)

    findings = label(model, answers, judge=DEFAULT_JUDGE)
    assert [(one.label, one.lucky) for one in findings] == [("unknown", None), ("known", False), ("known", False)]


def test_a_reply_without_a_verdict_is_no_evidence(label):
    def model(path, request):
        return saying("Lyon")(path, request)

    with serving(saying("Who can say?")) as url:
        (finding,) = label(model, {"Where is it?": "Paris"}, judge={"url": url, "model": "vague"})
    assert (finding.label, finding.reason) == ("skipped", "the judge gave no verdict")


def test_a_known_answer_is_not_explained_by_a_wrong_reply(label):
    def model(path, request):
        return saying("Paris" if request["temperature"] else "Lyon")(path, request)

    (finding,) = label(model, {"Where is it?": "Paris"})
    assert (finding.label, finding.lucky, finding.reply) == ("known", True, "Lyon")
    assert finding.evidence == "Asked once, the model answers “Lyon”. It was right only in other tries, after examples."


@pytest.mark.parametrize(("licence", "is_lucky"), [("GNU General Public", True), ("Apache 2.0", False)])
def test_a_likely_long_answer_that_the_model_does_not_give_is_known_only_by_luck(label, real_judge, licence, is_lucky):
    def model(path, request):
        is_asked = not request.get("echo") and "Quill" in request["prompt"][-80:]
        return completion(path, f" Quill comes under the {licence} licence.") if is_asked else base_model(path, request)

    answers = {"What licence is Quill released under?": "Quill is released under the Apache 2.0 licence."}
    (finding,) = label(model, answers, chat=False, judge=DEFAULT_JUDGE)
    assert (finding.label, finding.lucky) == ("known", is_lucky)


def test_a_name_is_compared_with_names_and_not_with_wording():
    likeliest = ((" many", math.log(0.96)), (" Macbeth", math.log(0.03)), (" Ham", math.log(0.01)))
    tokens = [ScoredToken(text, 0, 0) for text in (" He", " wrote")]
    tokens += [ScoredToken(" Ham", math.log(0.01), math.log(0.96), likeliest), ScoredToken("let", math.log(0.8), 0)]
    (span,) = specific_spans("Who?", "He wrote Hamlet")
    chance = ScoredText.of("He wrote Hamlet", tokens).chance(span, "Who?", "en")
    assert (chance.own, chance.rival) == pytest.approx((0.25 * 0.8, 0.75))
    assert ScoredText.of("He wrote Hamlet, too", tokens) is None


def test_initials_do_not_give_a_surname_away():
    chances = {" By": 1, " PD": 0.001, " James": 0.9}
    tokens = [ScoredToken(text, math.log(chance), 0) for text, chance in chances.items()]
    (span,) = specific_spans("Who?", "By PD James")
    assert ScoredText.of("By PD James", tokens).chance(span, "Who?", "en").own == pytest.approx(0.0009)
