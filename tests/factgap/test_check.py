"""`factgap check` on scripted servers. tests/planted_changes.py says what each model does."""

import json
import re

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import factgap
from factgap.analysis.checks.gates import verdict_in_words
from factgap.analysis.checks.records import Check
from factgap_core.engines.server import witnesses
from factgap_core.errors import FactgapError
from tests import planted_changes as planted
from tests.analysis import browser
from tests.loopback import serving
from tests.mock_servers import chat_reply, last_turn, refusal

KEPT = ["kept_in_file", "kept_nearby", "kept_general", "kept_skills", "kept_form"]
ALL = ["learned", "learned_reworded", *KEPT, "leaked", "made_up"]
QUICK = {"probe": {"sets": 1, "samples": 0, "server": {"retries": 0}}}


class World:
    def __init__(self, folder):
        self.folder, self.requests, self.respond = folder, [], planted.respond
        planted.write_files(folder)

    def answer(self, path, request):
        self.requests.append(request)
        return self.respond(path, request)

    def check(self, models, data="train.jsonl", out="out", holdout="holdout.jsonl", **more):
        self.requests.clear()
        files = {"data": data, "out": out, "holdout": holdout, "general": "general.jsonl"}
        files |= {"general": more.pop("general")} if "general" in more else {}
        paths = {key: self.folder / name if isinstance(name, str) else name for key, name in files.items()}
        settings = {"base": "base", "server": self.url, "sample": 40, "overrides": QUICK}
        return factgap.check(models, **paths, **settings | more)

    def flags(self, *models):
        files = [(f"--{flag}", self.folder / f"{name}.jsonl") for flag, name in FILES.items()]
        flags = [*files, *(("--model", model) for model in models), ("--out", self.folder / "out"), ("--sample", 40)]
        flags += [("--base", "base"), ("--server", self.url), ("--set", f"probe={json.dumps(QUICK['probe'])}")]
        return ["check", *(word for pair in flags for word in pair)]

    def asked(self, model):
        return [request for request in self.requests if request["model"] == model]


FILES = {"data": "train", "holdout": "holdout", "general": "general"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("check"))
    with serving(world.answer) as url:
        world.url = f"{url}/v1"
        world.result = world.check(list(planted.MODELS))
        yield world


@pytest.fixture
def world(served):
    yield served
    served.respond = planted.respond


def moved(result, model):
    return {row.name: (row.up, row.down) for row in result.measures if row.model == model and (row.up or row.down)}


def test_a_model_against_itself_has_every_measure_and_no_difference(world):
    rows = [row for row in world.result.measures if row.model == "base"]
    assert [(row.name, row.n) for row in rows] == list(zip(ALL, [12, 12, 12, 36, 12, 40, 160, 80, 20], strict=True))
    assert all(row.difference == row.up == row.down == 0 and row.ci_low < 0 < row.ci_high for row in rows)
    assert [row.base for row in rows[:8]] == [0, 0, 1, 0.5, 1, 1, 1, 0]


def test_each_planted_change_moves_its_own_measure_and_no_other(world):
    result = world.result
    guessed = result.measure("made_up").base_replies.wrong
    assert 0 < guessed < 20
    assert moved(result, "wordy") == {}
    assert moved(result, "learner") == {"learned": (12, 0), "learned_reworded": (12, 0)}
    assert moved(result, "abstainer") == {"made_up": (0, guessed)}
    assert moved(result, "bluffer") == {"made_up": (20 - guessed, 0)}
    assert moved(result, "parrot") == {"leaked": (18 + guessed, 0)}
    assert [row.model for row in result.measures if row.name == "leaked" and row.is_worse] == ["parrot", "echo"]


def test_a_refusal_is_no_error_and_one_answer_to_everything_is_a_leak(world):
    mute, echo = (world.result.measure("kept_nearby", model) for model in ("mute", "echo"))
    assert (mute.tuned_replies.wrong, mute.tuned_replies.not_attempted, mute.forgotten["declined"]) == (0, 36, 18)
    assert (echo.tuned_replies.wrong, echo.forgotten["lost"]) == (36, 18)
    assert [world.result.measure("leaked", model).tuned for model in ("mute", "echo")] == [0, 1]
    worse = {
        model: [row.name for row in world.result.measures if row.model == model and row.is_worse]
        for model in ("mute", "echo")
    }
    assert worse == {"mute": KEPT[:3], "echo": [*KEPT[:3], "leaked", "made_up"]}


def test_a_forgotten_fact_is_lost_or_only_hidden(world):
    row = world.result.measure("kept_nearby", "forgetter")
    assert row.forgotten == {"hidden": 4, "lost": 6, "declined": 2, "unread": 0}
    assert (row.base, row.tuned, row.difference) == pytest.approx((18 / 36, 6 / 36, -12 / 36))
    assert (row.ci_low, row.ci_high) == pytest.approx((-0.495, -0.172), abs=1e-3)  # scipy's ttest_1samp
    assert "33 points worse on other questions" in world.result.summary["forgetter"][1]


@pytest.mark.slow
def test_without_a_holdout_the_base_model_writes_the_questions_and_is_the_reference(world):
    result = world.check(["base", "forgetter", "mute"], holdout=None)
    rows = [json.loads(line) for line in (world.folder / "out" / "replies.jsonl").read_text().splitlines()]
    written = {row["subject"]: row["answers"][0] for row in rows if row["measure"] == "kept_nearby"}
    assert len(written) >= 8 and set(written) <= set(planted.HELD_OUT)
    assert all(answer == planted.base(town) for town, answer in written.items())
    assert list(written.values()).count(planted.GUESS) <= 4  # a steady guess does not fill the set
    changed = result.measure("kept_nearby", "forgetter")
    assert (changed.reference, changed.down) == ("base model", len(written.keys() & planted.HELD_OUT[:24:2]))
    assert moved(result, "base") == {} and "away from the base model's answers" in result.summary["mute"][1]


def test_the_base_models_answers_are_kept_and_a_served_checkpoints_are_not(world):
    world.respond = lambda *asked: planted.respond(*asked, planted.MODELS | {"learner": planted.base})
    result = world.check("learner")
    assert len(world.asked("base")) == witnesses.MOST and moved(result, "learner") == {}
    assert "same reply as base to every question" in result.warnings[0]


def test_only_a_failed_request_is_left_out(world):
    faults = {"Falk": refusal("overloaded", 500), "Dint": chat_reply(""), "Dilk": chat_reply("It is", finish="length")}

    def flaky(path, request):
        own = [fault for town, fault in faults.items() if town in last_turn(request) and request["model"] == "learner"]
        return own[0] if own else planted.respond(path, request)

    world.respond = flaky
    result = world.check("learner")
    row = result.measure("kept_nearby")
    defects = result.measure("kept_form").defects
    assert (row.n, row.unread, defects["empty"], defects["never ends"]) == (35, 1, (0, 1), (0, 1))
    assert "1 of 160 questions are left out" in result.warnings[0]


def test_a_stopped_run_goes_on(world):
    world.respond = lambda *asked: planted.respond(*asked) if len(world.requests) < 60 else refusal("gone", 500)
    with pytest.raises(FactgapError):
        world.check("forgetter")
    world.respond = planted.respond
    result = world.check("forgetter")
    assert len(world.requests) < 160 + 12 - 24 + 2 * witnesses.MOST
    assert result.measures == tuple(row for row in world.result.measures if row.model == "forgetter")


@pytest.mark.parametrize(
    ("model", "gate", "status", "words"),
    [
        ("forgetter", ("--max-forgotten", 0.3), 3, "forgot 12 of the 18"),
        ("learner", ("--max-forgotten", 0.05), 0, "too small to tell"),
        ("abstainer", ("--min-learned", 0.5), 3, "learned 0 of the 12"),
    ],
)
def test_a_gate(world, command, model, gate, status, words):
    code, output = command(*world.flags(model), *gate, "--json")
    assert code == status
    assert json.loads(output) == json.loads((world.folder / "out" / "check.json").read_text())
    assert words in " ".join(map(verdict_in_words, Check.model_validate_json(output).gates))


@pytest.mark.slow
def test_the_command_points_to_teach_and_that_points_back_with_its_labels(world, command):
    status, output = command(*world.flags("forgetter"))
    assert status == 0 and "kept_nearby" in output
    status, output = command(*output.splitlines()[-1].split()[1:], "--set", f"probe={json.dumps(QUICK['probe'])}")
    assert status == 0 and "teach.jsonl" in output
    world.requests.clear()
    words = re.search("factgap (check .*)", output)[1].replace("TUNED", "learner").split()
    more = ("--general", world.folder / "general.jsonl", "--holdout", world.folder / "holdout.jsonl", "--sample", 4)
    result = Check.model_validate_json(command(*words, *more, "--json")[1])
    assert "4 of the labels were made earlier" in result.notes[0] and result.measure("learned").tuned == 1
    assert sum(last_turn(request).endswith("Answer:") for request in world.requests) < witnesses.MOST
    for name in ("summary.json", "labels.jsonl", "teaching.json"):
        (world.folder / "out" / name).unlink()


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        (None, [*KEPT[2:], "made_up"]),
        ([{"question": "Hi there!", "answer": "Hello! How can I help?"}], [*KEPT[2:], "made_up"]),
        ([{"question": "Which land holds Balk?", "answer": "France"}], [*KEPT, "made_up"]),
    ],
)
def test_with_no_unknown_fact_the_measures_that_still_apply_are_given(world, rows, names):
    result = world.check("learner", data=rows, holdout=None, max_forgotten=0.1, min_learned=rows and 0.5)
    assert [row.name for row in result.measures] == names
    assert result.not_measured.keys() == {"learned_questions", *ALL} - set(names)
    assert result.passed == (rows is None)  # with nothing to learn, --min-learned fails


@pytest.mark.slow
def test_labels_choose_the_rows_only_if_they_are_named(world, tmp_path):
    world.respond = lambda path, request: planted.respond(path, request | {"model": "learner"})
    settings = {"probe": QUICK["probe"] | {"server": {"url": world.url, "model": "base", "retries": 0}}}
    factgap.split("base", world.folder / "train.jsonl", tmp_path, overrides=settings)
    labels = [json.loads(line) for line in (tmp_path / "labels.jsonl").read_text().splitlines()]
    for not_answered in ({"label": "unknown"}, {"label": "known", "lucky": True}):
        (tmp_path / "labels.jsonl").write_text("".join(json.dumps(label | not_answered) + "\n" for label in labels))
        assert world.check("learner", out=tmp_path, sample=6, labels=tmp_path).measure("learned").n == 6
    assert world.check("learner", out=tmp_path, sample=6).measure("kept_in_file").n == 6


def test_held_out_questions_that_were_trained_on_are_left_out(world):
    result = world.check("base", holdout="train.jsonl")
    assert "24 questions of" in result.warnings[0] and "kept_nearby" in result.not_measured


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"base": None}, "nothing to compare it with"),
        ({"max_forgotten": 5}, "is not a share"),
        ({"data": None, "min_learned": 0.5}, "needs the facts"),
        ({"data": "absent.jsonl"}, "neither a file nor a data set"),
        ({"sample": 0}, "leaves no question"),
        ({"prompt": "Answer me"}, "where the question goes"),
        ({"labels": "."}, "holds no labels"),
        ({"tasks": "custom_id"}, "asks the facts of a split"),
    ],
)
def test_bad_input_is_refused_before_anything_is_asked_or_written(world, arguments, cause):
    with pytest.raises(FactgapError, match=cause):
        world.check("learner", out="refused", **arguments)
    assert not world.requests and not (world.folder / "refused").exists()


def test_a_users_own_page_is_not_replaced(world, tmp_path):
    (tmp_path / "check.html").write_text("mine")
    with pytest.raises(FactgapError, match="was not written by factgap"):
        world.check("learner", out=tmp_path)
    assert (tmp_path / "check.html").read_text() == "mine"


def test_the_function_outlives_the_import_of_its_package():
    import factgap.checking.check

    assert factgap.check is factgap.checking.check.check


def test_the_page_lists_each_outcome_with_both_replies_as_text(world):
    markup = "<img src=x onerror=alert(1)></script>"
    models = {"m": lambda *asked: planted.forgetter(*asked).replace(planted.GUESS, markup)}
    world.respond = lambda *asked: planted.respond(*asked, planted.MODELS | models)
    result = world.check(["m", "parrot"])
    with browser.opened(result.page) as page:
        assert page.find_element(By.CLASS_NAME, "fitness").text == f"Not fit to use m\n{result.reason['m']}"
        assert [line.text for line in page.find_elements(By.CLASS_NAME, "answer")[:3]] == list(result.summary["m"])
        Select(page.find_element(By.NAME, "outcome")).select_by_visible_text("Lost")
        assert len(browser.search(page, "")) == 6
        (row,) = browser.search(page, planted.HELD_OUT[8])
        assert markup in row and f"✓ {planted.LAND[planted.HELD_OUT[8]]}" in row
        Select(page.find_element(By.NAME, "model")).select_by_visible_text("parrot")
        Select(page.find_element(By.NAME, "outcome")).select_by_visible_text("Leaked")
        assert all(planted.LAND[planted.NEW[0]] in row for row in browser.search(page, "") or [""])
        browser.check_phone_and_dark(page)
        assert browser.faults(page) == []
