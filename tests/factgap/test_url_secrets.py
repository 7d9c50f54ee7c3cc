"""A secret in a server's URL reaches the server, and nothing else: no file, page, command, log line or error."""

import base64
import logging
import os
import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import factgap
import lm_eval_tasks
from factgap import FactgapError
from factgap_core.protocol import Endpoint
from factgap_core.storage import write_jsonl
from factgap_core.urls import hidden_urls, hide_secrets, whole_url
from tests.loopback import completion, recording
from tests.towns import town_study

SECRET = "swordfish"
URLS = [
    "http://:swordfish@{host}/v1",
    "http://me:swordfish@{host}/v1",
    "http://swordfish@{host}/v1",
    "http://{host}/swordfish/v1",
    "http://{host}/v1?key=swordfish",
    "http://{host}/v1#swordfish",
]
EVERY_WAY = "http://me:swordfish@{host}/a-swordfish/v1?key=b-swordfish#c-swordfish"
CAPITALS = {"Peru": "Lima", "Ghana": "Accra", "Iran": "Tehran"}
ROWS = [{"question": f"What is the capital of {land}?", "answer": city} for land, city in CAPITALS.items()]
QUICK = ("--set", "probe.sets=1", "--set", "probe.samples=1", "--set", "probe.shots=1")


def login(request):
    kind, _, value = request.headers["Authorization"].partition(" ") if request.headers["Authorization"] else "   "
    return base64.b64decode(value).decode() if kind == "Basic" else ""


def answer(request):
    if request.command == "GET":
        return 200, {"query": {"pages": [{"title": "Ada", "extract": "Ada wrote.", "lastrevid": 1}]}}, {}
    text = "True" if "True or False" in str(request.body) else "Lima"
    return *completion(request.path.partition("?")[0], *[text] * request.body.get("n", 1)), {}


def refuse(request):
    """As a gateway does, it quotes what it was sent."""
    said = f"No route to {request.path} for {login(request)}, {request.headers['Authorization']}"
    return 404, {"error": {"message": said}}, {}


@pytest.fixture
def said(tmp_path, monkeypatch, capfd, caplog):
    """A list for messages. At the end, they are searched along with the terminal, every log and every file."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    write_jsonl(Path("rows.jsonl"), ROWS)
    write_jsonl(Path("bios.jsonl"), [{"topic": "Ada", "output": "Ada wrote."}])
    caplog.set_level(logging.DEBUG)
    messages = []
    with mock.patch.dict(os.environ):
        yield messages
    found = {"messages": str(messages), "terminal": str(capfd.readouterr())}
    found["logs"] = str([record.getMessage() for record in caplog.get_records("call")])
    found |= {str(file): file.read_bytes().decode("latin-1") for file in tmp_path.rglob("*") if file.is_file()}
    forms = [SECRET, *(base64.b64encode(f"{user}:{SECRET}".encode()).decode() for user in ("", "me"))]
    assert not [where for where, text in found.items() if any(form in where + text for form in forms)]


@pytest.fixture
def run(said, monkeypatch, capfd):
    from factgap.cli import main

    log = logging.getLogger("factgap")
    for name in ("handlers", "level", "propagate"):
        monkeypatch.setattr(log, name, [] if name == "handlers" else getattr(log, name))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["factgap", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capfd.readouterr()
        said.extend([stop.value.code, output])
        return stop.value.code, output.out

    return run


def at(url, address):
    return url.format(host=address.removeprefix("http://"))


def commands(url):
    file = ("--server", url, "--data", "rows.jsonl", *QUICK)
    writer = ("--writer", "w", "--writer-server", url)
    parts = ("--judge", "j", "--judge-url", url, "--splitter", "s", "--splitter-url", url, "--knowledge", url)
    return [
        ("split", "--model", "m", *file, "--out", "out"),
        ("teach", "--model", "m", *file, *writer, "--out", "out"),
        ("check", "--base", "m", "--model", "t", *file, *writer, "--general", "common", "--sample", 3, "--out", "out"),
        ("factscore", "score", "bios.jsonl", *parts, "--out", "scores.json"),
    ]


@pytest.mark.parametrize("url", URLS)
def test_every_command(run, url):
    with recording(answer) as (address, requests):
        for command in commands(at(url, address)):
            assert run(*command)[0] == 0
    assert {SECRET in one.path + login(one) for one in requests if one.body} == {"#" not in url}


def test_every_failure(run):
    with recording(refuse) as (address, _):
        for command in commands(at(EVERY_WAY, address)):
            assert "[hidden]" in run(*command)[0]
    for url in ("ftp://:swordfish@host", "me:swordfish@host/v1", "http://me:swordfish/1@host", "http://[swordfish"):
        for command in commands(url)[:3]:
            assert "a URL is written as in" in run(*command)[0]
        assert run(*commands(url)[3])[0]
        with pytest.raises(ValueError, match="a URL is written as in") as error:
            Endpoint(url=url, model="m")
        assert SECRET not in str(error.value)
    assert "not YAML" in run(*commands("")[0], "--set", "probe.server={url: http://:swordfish@host")[0]


def test_a_printed_command_says_how_to_give_it_the_url(run, monkeypatch):
    with recording(answer) as (address, _):
        url = at(EVERY_WAY, address)
        printed = shlex.split(re.search("factgap (teach .*)", run(*commands(url)[0])[1])[1])
        for variable in hidden_urls():
            del os.environ[variable]  # as in the user's shell
        variable = re.search(r"environment variable (\w+)", run(*printed, *QUICK)[0])[1]
        os.environ[variable] = url
        assert run(*printed, *QUICK)[0] == 0


@pytest.mark.slow
def test_a_study(said, town_model, towns, tmp_path_factory):
    file = tmp_path_factory.mktemp("users-own") / "study.yaml"
    with recording(
        lambda request: (*completion("completions" if "prompt" in request.body else "chat/completions", "Peru"), {})
    ) as (address, requests):
        server = {"url": at(EVERY_WAY, address), "model": "m"}
        study = town_study(
            town_model,
            towns,
            arms=["all"],
            evaluation={"tasks": ["id_cot"], "untuned": False, "checkpoints": ["convergence"]},
        )
        study["training"]["epochs"] = 1
        study["probe"] = {"sets": 1, "samples": 0, "server": server}
        study["demonstrations"] = {"sets": 1, "shots": 1, "writer": server}
        study["factscore"] = {"judge": server, "knowledge": server["url"]}
        file.write_text(yaml.safe_dump(study))
        said.append(factgap.run(file, "out"))
    assert requests and "FACTGAP_URL_" in Path("out/study.json").read_text()


@pytest.mark.slow
def test_the_harness(said, monkeypatch):
    from lm_eval import evaluator
    from lm_eval.config import evaluate_config
    from lm_eval.tasks import TaskManager

    with mock.patch.dict(os.environ, FACTGAP_NO_HOOK="1"):  # the installed one may be older than this checkout's
        hook = runpy.run_path(str(Path(lm_eval_tasks.__file__).parent / "hook" / "factgap_hook.py"))
    for owner, name in ((evaluator, "simple_evaluate"), (evaluate_config.EvaluatorConfig, "_configure")):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    hook["_guard_command_line"](evaluate_config)
    hook["_guard_python_api"](evaluator)
    with recording(answer) as (address, requests):
        arguments = f"url={at(EVERY_WAY, address)},model=m"
        given = {"model": "factgap-server", "model_args": arguments, "tasks": ["eq_id"], "limit": 1}
        said.append(evaluate_config.EvaluatorConfig(**given)._configure())  # which the command line runs and prints
        manager = TaskManager(include_path=lm_eval_tasks.TASKS, include_defaults=False)
        said.append(evaluator.simple_evaluate(**given, task_manager=manager))
    assert said[-1]["config"]["model_args"]["model"] == "m" and SECRET in requests[0].path


@settings(max_examples=15)
@given(st.text("abcXYZ019-_.~!*", min_size=1).map("q{}".format), st.sampled_from(URLS))
def test_any_word_may_be_a_secret(secret, form):
    url = at(form, "host:80").replace(SECRET, secret)
    with mock.patch.dict(os.environ):
        hidden = hide_secrets(url)
        assert secret not in hidden and hide_secrets(hidden) == hidden and whole_url(hidden) == url
    with pytest.raises(FactgapError, match="was not stored"):
        whole_url(hidden)


@pytest.mark.parametrize("url", ["http://[::1]:8000/v1/", "https://host/api/v1", "https://host/w/api.php"])
def test_a_usual_url_stays_as_it_is(url):
    assert hide_secrets(url) == url
