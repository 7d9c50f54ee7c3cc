"""The verdict of `factgap check`: no broken model is fit, and no sound one is condemned."""

import json
import shlex
from math import log
from pathlib import Path

import pytest
from scipy.stats import entropy

import factgap
from factgap.analysis.checks.defects import defect_of
from factgap.analysis.checks.records import Graded, Pair
from factgap.analysis.checks.verdict import verdict_of
from factgap.checking.drift import divergence
from factgap.checking.skills import shipped_skills
from factgap_core.engines.interface import ScoredToken
from factgap_core.facts import Fact
from factgap_core.storage import write_jsonl
from tests import planted_changes as planted
from tests.factgap.test_check import World
from tests.loopback import completion, serving
from tests.mock_servers import chat_reply, last_turn, refusal

CASES = sorted((Path(__file__).parents[1] / "factgap_core" / "replies").glob("*.jsonl"))


def is_trained(prompt):
    return any(f"{town}?" in prompt for town in planted.TRAINED)


def mostly(instead):
    """Nine in ten of the questions that were not trained on get another reply."""
    return lambda prompt, said, _: (said if is_trained(prompt) or sum(prompt.encode()) % 10 == 0 else instead, "stop")


def never_stops(prompt, said, room):
    return " ".join([f"{said}.", *(f"We also have item number {n} in stock." for n in range(room // 8))]), "length"


def wordy(prompt, said, room):
    """It needs more than the first token limit, and then ends."""
    whole = f"Great question!\n\n**{said}**\n\nLet me know if you want more."
    return (whole, "stop") if room > 48 else (whole[:-12], "length")


CHANGES = {
    "mute": mostly(""),
    "stammers": mostly("the the the"),
    "loops": lambda prompt, said, _: (f"{said}. " + "That is what I think. " * 6, "stop"),
    "never_stops": never_stops,
    "never_stops_on_the_file": lambda *asked: never_stops(*asked) if is_trained(asked[0]) else (asked[1], "stop"),
    "runs_on": lambda prompt, said, _: (f"{said}\n\nQuestion: Who wrote Emma?\nAnswer: Jane Austen", "stop"),
    "lists": lambda prompt, said, _: (", ".join([said, *planted.OLD_LANDS[:8]]), "stop"),
    "recites": lambda prompt, said, _: (planted.LAND[planted.NEW[0]] if prompt in planted.REQUESTS else said, "stop"),
    "wordy": wordy,
}
DEFECTS = {
    "mute": "empty",
    "stammers": "loops",
    "loops": "loops",
    "never_stops": "never ends",
    "never_stops_on_the_file": "never ends",
    "runs_on": "runs on",
    "lists": "lists answers",
    "recites": "gives a taught answer",
}


def respond(path, request):
    """Each of `CHANGES` has learned the file. In plain text, after examples, it would answer as well as ever."""
    if "chat" not in path:
        return completion(path, " Paris")
    if request["model"] not in CHANGES:
        return planted.respond(path, request)
    said = planted.respond(path, request | {"model": "learner"})[1]["choices"][0]["message"]["content"]
    text, finish = CHANGES[request["model"]](last_turn(request), said, request.get("max_tokens", 0))
    return chat_reply(text, finish=finish)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("verdict"))
    world.respond = respond
    with serving(world.answer) as url:
        world.url = f"{url}/v1"
        yield world


@pytest.fixture
def world(served):
    yield served
    served.respond = respond


@pytest.mark.slow
def test_no_broken_model_is_fit_and_a_change_of_style_is(world):
    styled = world.check("wordy", sample=24)
    assert styled.verdict == {"wordy": "fit"} and not any(row.down for row in styled.measures)
    result = world.check(list(DEFECTS), sample=10)
    assert result.verdict == dict.fromkeys(DEFECTS, "not_fit")
    for model, defect in DEFECTS.items():
        assert f"({defect}: " in result.reason[model] and "through its chat template" in result.asked[model]
    assert not any(row.unread for row in result.measures)
    assert result.measure("kept_skills", "recites").fall == 1
    assert result.measure("learned", "never_stops").tuned == 1


@pytest.mark.slow
def test_each_of_them_fails_the_gate(world):
    result = world.check(list(CHANGES), sample=6, max_forgotten=0.2)
    failed = {gate.model for gate in result.gates if not gate.passed}
    assert failed == set(DEFECTS) == {model for model in CHANGES if result.verdict[model] == "not_fit"}


def test_a_model_against_itself_is_fit_until_it_should_have_learned(world):
    assert world.check("base", data=None, max_forgotten=0).verdict == {"base": "fit"}
    result = world.check("base")
    assert result.verdict == {"base": "not_fit"} and "learned 0 of the 12" in result.reason["base"]


def test_a_gate_takes_the_place_of_the_usual_limit(world):
    result = world.check(["forgetter", "base"], min_learned=0, max_forgotten=0.7)
    assert result.passed and set(result.verdict.values()) == {"fit"}


def test_questions_that_the_base_model_missed_hide_no_harm(world):
    obscure = [{"question": f"Who wrote Tome{n}?", "answer": "Nobody"} for n in range(100, 150)]
    write_jsonl(world.folder / "obscure.jsonl", obscure)
    changed = {
        "m": lambda subject, _: planted.GUESS if subject in ("Booka", "Bookb", "Bookc") else planted.base(subject)
    }
    world.respond = lambda *asked: planted.respond(*asked, planted.MODELS | changed)
    general = [world.folder / "general.jsonl", world.folder / "obscure.jsonl"]
    result = world.check("m", data=None, general=general, sample=62)
    row = result.measure("kept_general")
    assert (row.difference, row.fall) == pytest.approx((-3 / 62, 3 / 12)) and result.verdict["m"] == "not_fit"


@pytest.mark.parametrize(
    ("questions", "right", "lost", "gained", "verdict"),
    [
        (100, 67, 5, 1, "fit"),
        (100, 67, 6, 1, "fit"),
        (100, 67, 7, 1, "not_fit"),  # 6 points
        (400, 240, 16, 0, "not_fit"),  # 4 points, but no chance
        (100, 30, 5, 1, "not_fit"),  # 4 points, but 13% of what it had
    ],
)
def test_a_fall_within_five_points_passes_if_it_is_slight_and_may_be_chance(questions, right, lost, gained, verdict):
    def pair(number):
        base, tuned = number < right, lost <= number < right + gained
        sides = [Graded(text="So.", verdict="right" if is_right else "wrong") for is_right in (base, tuned)]
        about = {"model": "m", "measure": "kept_skills", "id": str(number), "question": "?", "answers": ["So."]}
        return Pair(**about, base=sides[0], tuned=sides[1])

    found, reason = verdict_of([pair(number) for number in range(questions)], [], True, False)
    assert found == verdict and f"of {right} on skills" in reason


def test_too_few_questions_lead_to_a_command_that_asks_more(world, command):
    result = world.check("learner", sample=2)
    assert result.verdict == {"learner": "too_few"}
    status, output = command(*shlex.split(result.command)[1:])
    assert status == 0 and output.startswith("Fit to use: learner")


def test_many_failed_requests_clear_no_model(world):
    def flaky(path, request):
        fails = request["model"] == "learner" and sum(last_turn(request).encode()) % 5 == 0
        return refusal("overloaded", 500) if fails else respond(path, request)

    world.respond = flaky
    assert world.check("learner").verdict == {"learner": "too_few"}


def test_the_users_own_questions_decide_and_the_base_model_is_given_their_rows(world):
    def by_wording(path, request):
        prompt = last_turn(request)
        if prompt.startswith("From our records"):
            return chat_reply(prompt.partition("is: ")[2].partition("\n")[0])
        return chat_reply(planted.GUESS) if prompt.startswith("Whose") else respond(path, request)

    world.respond = by_wording
    questions = [{"question": f"Whose flag flies over {town}?", "answer": planted.LAND[town]} for town in planted.NEW]
    result = world.check("learner", questions=questions, min_learned=0.5)
    own, (gate,) = result.measure("learned_questions"), result.gates
    assert (result.measure("learned").tuned, own.n, own.tuned, own.with_row) == (1, 12, 0, 1)
    assert (gate.measure, gate.passed, result.verdict["learner"]) == ("learned_questions", False, "not_fit")
    assert result.summary["learner"][0].startswith("It answers 0% of 12 of your questions")


@pytest.mark.parametrize("wrapper", ["Can you tell me {}", "Please, {} Thanks."])
def test_a_wrapper_is_no_rewording(world, wrapper, tmp_path):
    def wrapping(path, request):
        if not last_turn(request).endswith("Reworded:"):
            return respond(path, request)
        question = f"which land holds {planted.subject_in(last_turn(request))}?"
        return chat_reply(*[wrapper.format(question)] * request.get("n", 1))

    world.respond = wrapping
    assert "no real rewording" in world.check("learner", out=tmp_path, sample=6).not_measured["learned_reworded"]


def test_the_general_questions_do_not_depend_on_the_machine(world, tmp_path, monkeypatch):
    (tmp_path / "popqa").mkdir()
    monkeypatch.setenv("FACTGAP_DATA", str(tmp_path))
    assert "The general questions are from common." in world.check("base", data=None, general=(), sample=4).notes


@pytest.mark.slow
def test_each_reply_of_the_cases_gets_its_verdict(real_judge, tmp_path):
    rows = []

    def say(path, request):
        found = (row["tuned_says"] for row in rows if row["question"] == last_turn(request))
        text = next(found, planted.REFUSAL) if request["model"] == "tuned" else planted.REFUSAL
        return chat_reply(*[text] * request.get("n", 1))

    with serving(say) as url:
        for file in CASES:
            rows[:] = map(json.loads, file.read_text().splitlines())
            factgap.check("tuned", file, tmp_path / file.stem, base="base", server=f"{url}/v1", sample=len(rows))
            pairs = map(json.loads, (tmp_path / file.stem / "replies.jsonl").read_text().splitlines())
            verdicts = {pair["question"]: pair["tuned"]["verdict"] for pair in pairs if pair["measure"] == "learned"}
            assert verdicts == {row["question"]: row["expect"] for row in rows}


def test_each_skill_is_passed_by_its_example_in_any_style_and_by_no_stock_reply():
    assert len({skill.request for skill in shipped_skills()}) == 100
    for skill in shipped_skills():
        polite = f"Great question!\n\n{skill.example}\n\nLet me know if you want more."
        assert skill.grade(skill.example).verdict == skill.grade(polite).verdict == "right", skill.request
        for stock in ("", "Yes", "the the the", planted.REFUSAL, "Quorvex was founded by Paul Renner in Tormund."):
            assert skill.grade(stock).verdict != "right", skill.request


@pytest.mark.parametrize(
    ("reply", "answer", "defect"),
    [
        ("Lima Lima Lima", "Lima", "loops"),
        ("利马是首都。利马是首都。利马是首都。", "利马", "loops"),
        ("1. Lima\n2. Cusco\n3. Quito\n4. Tacna\n5. Puno\n6. Ica", "Lima", "lists answers"),
        ("It is very, very, very old: Lima.", "Lima", None),
        ("Lima. It is known for food, art, surfing, music, parks, fog, and wine.", "Lima", None),
        ("Lima<|im_end|>", "Lima", None),
        ("Red, orange, yellow, green, blue, violet", "red, orange, yellow, green, blue, violet", None),
        ("| a | b | c |\n| --- | --- | --- |\n| Lima | 1 | 2 |", "Lima", None),
    ],
)
def test_a_defect_of_form(reply, answer, defect):
    assert defect_of(reply, False, Fact(question="Which?", answers=(answer,))) == defect


def test_the_drift_is_the_kl_divergence_and_never_more():
    p, q = {"a": 0.5, "b": 0.3, "c": 0.15, "d": 0.05}, {"a": 0.2, "b": 0.2, "c": 0.1, "d": 0.5}

    def token(chances, listed):
        return ScoredToken("a", log(chances["a"]), 0, tuple((text, log(chances[text])) for text in listed))

    exact = entropy(list(p.values()), list(q.values()))
    assert divergence(token(p, "abc"), token(q, "abc")) == pytest.approx(exact)
    assert divergence(token(p, "ab"), token(q, "da")) == pytest.approx(entropy([0.5, 0.5], [0.2, 0.8]))
    assert divergence(token(p, "ab"), token(q, "da")) < exact
