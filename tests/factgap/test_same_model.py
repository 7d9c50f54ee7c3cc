"""What is stored of a model is used only for that model: the same commit on the Hub, the same weights on a server."""

import itertools
import os
import shutil
import time
from pathlib import Path

import pytest
import yaml

import factgap
from factgap import FactgapError
from factgap.audit.stored_labels import StoredLabels
from factgap.splitting.writer import Writer, write_analyses
from factgap.study.grid import read_grid
from factgap.study.plan import Plan
from factgap.study.runner import Runner
from factgap.training.launch import train
from factgap_core.engines import bare_names
from factgap_core.engines.bare_names import identity_in
from factgap_core.engines.interface import Request, Sampling
from factgap_core.engines.models.commits import weights_of
from factgap_core.engines.opening import open_engine
from factgap_core.engines.server import witnesses
from factgap_core.engines.specs import ModelSpec, ServerSpec
from factgap_core.engines.store import Store
from factgap_core.prompts import Limits, Prompt
from factgap_core.protocol import Endpoint
from factgap_core.storage import write_json, write_jsonl
from factgap_core.workspace import Workspace
from factscore_ext.cache import Cache
from factscore_ext.splitters import ServerSplitter
from factscore_ext.verify import Claim, ServerJudge
from tests.loopback import completion, serving
from tests.tiny import save_tiny
from tests.training.runs import small_job

CAPITALS = {"Peru": "Lima", "Chile": "Santiago", "Ghana": "Accra", "Kenya": "Nairobi", "Nepal": "Kathmandu"}
ROWS = [{"question": f"What is the capital of {land}?", "answer": city} for land, city in CAPITALS.items()]
QUICK = {"probe": {"sets": 1, "shots": 1, "samples": 0}}
QUESTIONS = [Request(Prompt(f"Question {number}"), Limits(4)) for number in range(40)]


def knows(prompt):
    return next((city for land, city in CAPITALS.items() if land in prompt), "Yes")


def forgot_the_file(prompt):
    """Like a fine-tune, it differs from the other on the user's questions alone."""
    return "Atlantis" if any(land in prompt for land in CAPITALS) else "Yes"


class Served:
    def __init__(self):
        self.say, self.requests = knows, []

    def respond(self, path, request):
        self.requests.append(request)
        prompt = request["messages"][-1]["content"] if "messages" in request else request["prompt"].split("\n\n")[-1]
        said = self.say(prompt)
        return (401, {}) if said is None else completion(path, *[said] * request.get("n", 1))

    def texts(self, folder, requests=QUESTIONS):
        """As a new command would get them."""
        self.requests.clear()
        engine = open_engine(ServerSpec(endpoint=self.endpoint, chat_template=True), Store(folder))
        return [replies[0].text for replies in engine.replies(requests)]


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    server = Served()
    with serving(server.respond) as url:
        server.endpoint = Endpoint(url=f"{url}/v1", model="m")
        server.overrides = {"probe": QUICK["probe"] | {"server": server.endpoint.model_dump()}}
        yield server


@pytest.mark.slow
def test_a_server_is_tested_with_a_few_requests_and_asked_afresh_after_each_change(served, tmp_path):
    for name in ("first", "second", "first"):
        served.say = lambda prompt, name=name: f"{name} {prompt}"
        expected = [f"{name} Question {number}" for number in range(40)]
        assert served.texts(tmp_path) == expected
        assert served.texts(tmp_path) == expected and len(served.requests) == witnesses.MOST


def test_a_passing_difference_costs_one_more_request_and_a_lasting_one_costs_the_store(served, tmp_path):
    served.texts(tmp_path)
    calls = itertools.count()
    served.say = lambda _: "Yes" if next(calls) else "No"
    assert set(served.texts(tmp_path)) == {"Yes"} and len(served.requests) == witnesses.MOST + 1
    witness = served.requests[0]["messages"][-1]["content"]
    served.say = lambda prompt: "No" if prompt == witness else "Yes"
    assert served.texts(tmp_path).count("No") == 1


def test_samples_alone_are_tested_too(served, tmp_path):
    samples = [Request(one.prompt, one.limits, Sampling(2, 0.5, None, 0)) for one in QUESTIONS]
    served.texts(tmp_path, samples)
    assert set(served.texts(tmp_path, samples)) == {"Yes"} and len(served.requests) == witnesses.MOST
    served.say = lambda _: "No"
    assert set(served.texts(tmp_path, samples)) == {"No"}


@pytest.mark.slow
def test_split_teach_and_check_follow_a_servers_new_weights(served, tmp_path):
    file, out, url = tmp_path / "rows.jsonl", tmp_path / "out", served.endpoint.url
    write_jsonl(file, ROWS)

    def check():
        shared = {"base": "m", "server": url, "labels": out, "general": "common", "sample": 5, "overrides": QUICK}
        return factgap.check("tuned", file, tmp_path / "check", **shared).notes[0]

    assert factgap.split("m", file, out, overrides=served.overrides).summary.known == 5
    assert "model answers 5." in check() and "5 of the labels were made earlier" in check()
    served.say = forgot_the_file
    assert "model answers 0." in check()
    with pytest.raises(FactgapError, match="other weights"):
        factgap.teach("m", file, tmp_path / "taught", labels=out, server=url, overrides=QUICK)
    assert factgap.teach("m", file, out, server=url, overrides=QUICK).known == 0
    served.say = knows
    assert factgap.split("m", file, out, overrides=served.overrides).summary.known == 5


def test_the_split_of_a_data_set_follows_them_too(served, tmp_path):
    def known():
        sizes = {"sizes": {"train": 8, "validation": 2, "test": 2}, "demonstrations": {"sets": 1, "shots": 1}}
        return factgap.split("m", "cities", tmp_path / "out", overrides=served.overrides | sizes).summary.known

    answers = {fact.question: fact.answer for fact in factgap.load_facts("cities")}
    served.say = lambda prompt: next((city for question, city in answers.items() if question in prompt), "Yes")
    assert known() == 12
    del answers[Workspace(tmp_path / "out").pool("test")[0].question]
    assert known() == 11


@pytest.mark.slow
def test_a_stopped_check_does_not_pass_the_next_model(served, tmp_path):
    def check():
        shared = {"base": "base", "server": served.endpoint.url, "general": "common", "sample": 5, "overrides": QUICK}
        return factgap.check(["tuned", "last"], ROWS, tmp_path, max_forgotten=0.1, **shared)

    def saying(**by_model):
        served.say = lambda prompt: by_model.get(served.requests[-1]["model"], knows)(prompt)

    saying(last=lambda _: None)
    with pytest.raises(FactgapError, match="refused the key"):
        check()
    saying(tuned=lambda _: "Atlantis")
    assert {gate.model for gate in check().gates if not gate.passed} == {"tuned"}


def test_factscores_cache_follows_a_servers_new_weights(served, tmp_path):
    for said, supported in (("True", True), ("False", False)):
        served.say = lambda _, said=said: said
        (verdict,) = ServerJudge(served.endpoint, Cache(tmp_path)).judge([Claim("Ada wrote.", ("Ada wrote.",))])
        assert verdict.supported is supported
        assert ServerSplitter(served.endpoint, Cache(tmp_path)).split(["Ada wrote."]) == [[said]]


def runner_of(file, **overrides):
    ((folder, study),) = read_grid(file, overrides=overrides).cells.items()
    runner = Runner(Plan(study, Workspace(folder)))
    runner.ledger.test_servers(runner.plan.stages)
    return runner


def stale(file, **overrides):
    runner = runner_of(file, **overrides)
    return {stage.name for stage in runner.plan.stages if not runner.ledger.is_done(stage)}


def test_a_studys_stages_follow_its_servers_but_not_their_noise_or_their_absence(served, tiny_llama, tmp_path):
    file, server = tmp_path / "study.yaml", served.endpoint.model_dump()
    settings = {"model": tiny_llama, "data": "cities", "out": str(tmp_path / "out"), "arms": ["all"]}
    settings |= {"sizes": {"train": 8, "validation": 2, "test": 2}, "evaluation": {"tasks": ["id_cot"]}}
    settings |= {"demonstrations": {"sets": 1, "shots": 1, "writer": server | {"model": "writer"}}}
    file.write_text(yaml.safe_dump(settings | served.overrides))
    answers = {fact.question: fact.answer for fact in factgap.load_facts("cities")}
    served.say = lambda prompt: next((city for question, city in answers.items() if question in prompt), "Yes")
    Workspace.create(tmp_path / "out")
    runner_of(file).prepare()
    assert not stale(file) & {"split", "analyses"}
    noise = itertools.count()
    for say in (lambda _: None, lambda _: f"Perhaps {next(noise)}"):
        served.say = say
        assert not stale(file) & {"split", "analyses"}
    served.say = lambda _: "Atlantis"
    assert stale(file) >= {"split", "analyses"}


def test_a_writers_new_weights_replace_its_texts_but_not_the_users(town_workspace, tmp_path):
    workspace = Workspace(shutil.copytree(town_workspace.root, tmp_path / "copy"))
    asked = []
    first, second = (Writer("w", lambda prompts, _: asked.extend(prompts) or [""] * len(prompts), one) for one in "12")
    write_analyses(workspace, first)
    edited, *others = workspace.analyses().values()
    write_jsonl(workspace.analyses_file, [edited.model_copy(update={"analysis": "Mine."}), *others])
    for writer, count in ((first, 0), (second, len(others))):
        asked.clear()
        write_analyses(workspace, writer)
        assert len(asked) == count
    assert others and workspace.analyses()[edited.id].analysis == "Mine."


@pytest.mark.parametrize("branch", ["main", "dev"])
def test_a_hub_model_that_is_pushed_again_gives_its_own_replies(push, tiny_llama, branch, tmp_path):
    def texts(model, store=None):
        return open_engine(ModelSpec(model=model), store).texts([Prompt("Why?"), Prompt("Who?")], Limits(4))

    name, later = "org/model" if branch == "main" else "org/model@dev", save_tiny(tmp_path / "later", seed=1)
    assert texts(tiny_llama) != texts(later)
    for folder in (tiny_llama, later):
        push(folder, branch)
        assert texts(name, Store(tmp_path / "store")) == texts(folder)

    engine = open_engine(ModelSpec(model=name), Store(tmp_path / "store"))
    assert engine.identity
    push(tiny_llama, branch)
    with pytest.raises(FactgapError, match="changed while"):
        engine.texts([Prompt("When?")], Limits(4))


def test_an_adapter_goes_by_its_bases_commit_too(push, tiny_llama, tmp_path):
    write_json(tmp_path / "adapter" / "adapter_config.json", {"base_model_name_or_path": "org/model"})
    own = push(tmp_path / "adapter", repository="org/adapter")
    for _ in range(2):
        base = f"org/model@{push(tiny_llama)}"
        assert weights_of("org/adapter") == (f"org/adapter@{own}", base)
        assert weights_of(str(tmp_path / "adapter"))[1:] == (base,)


def test_labels_are_of_one_commit(push, tiny_llama, tmp_path):
    push(tiny_llama)
    factgap.split("org/model", ROWS, tmp_path / "out", overrides=QUICK)
    assert len(StoredLabels(tmp_path / "out" / "labels.jsonl").findings_by("org/model")) == 5
    push(tiny_llama)
    assert StoredLabels(tmp_path / "out" / "labels.jsonl").findings_by("org/model") == {}


def test_a_training_run_is_of_one_commit(push, tiny_llama, tmp_path):
    push(tiny_llama)
    job = small_job(tmp_path, "org/model", epochs=1)
    train(job)
    push(tiny_llama)
    with pytest.raises(FactgapError, match="other settings: commits"):
        train(job)


def test_released_labels_are_not_of_a_commit_that_came_later(push, tiny_llama, tmp_path):
    model = "HuggingFaceTB/SmolLM2-135M"
    audit = shutil.copytree(Path(__file__).parents[1] / "released" / "0.2" / "audit", tmp_path / "audit")
    for _ in range(2):
        push(tiny_llama, repository=model)
    assert StoredLabels(audit / "labels.jsonl").findings_by(model) == {}


@pytest.mark.parametrize(
    ("fetched_before", "fetched_after", "commit_date", "is_kept"),
    [
        (1, 0, None, True),
        (2, 0, None, True),
        (1, 1, None, False),
        (0, 1, None, True),
        (0, 1, -100, True),
        (0, 1, +100, False),
        (0, 2, None, False),
    ],
)
def test_a_store_without_commits_is_kept_unless_the_dates_speak_against_it(
    push, tmp_path, monkeypatch, fetched_before, fetched_after, commit_date, is_kept
):
    write_json(tmp_path / "model" / "config.json", {})
    stored = time.time()
    monkeypatch.setattr(bare_names, "_date_of_commit", lambda *_: commit_date and stored + commit_date)
    monkeypatch.setattr(bare_names, "_fetched", lambda snapshot: snapshot.stat().st_mtime)
    Store(tmp_path / "store").put(["replies", "org/model"], "question", "reply")
    for seconds in [-100] * fetched_before + [100] * fetched_after:
        commit = push(tmp_path / "model")
        os.utime(tmp_path / "hub/models--org--model/snapshots" / commit, (stored + seconds,) * 2)
    assert (identity_in(Store(tmp_path / "store"), "org/model") == "org/model") is is_kept
    commit = push(tmp_path / "model")
    assert identity_in(Store(tmp_path / "store"), "org/model") == f"org/model@{commit}"
