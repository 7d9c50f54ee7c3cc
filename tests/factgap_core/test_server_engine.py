import threading
import time

import pytest

from factgap import FactgapError
from factgap_core.engines.interface import Reply, Request, Sampling
from factgap_core.engines.opening import open_engine
from factgap_core.engines.server.client import key_variable_of
from factgap_core.engines.specs import ServerSpec
from factgap_core.engines.store import Store
from factgap_core.prompts import Limits, Prompt
from factgap_core.protocol import Endpoint
from tests import mock_servers
from tests.loopback import completion, recording, serving
from tests.mock_servers import chat_reply, refusal

LIMITS, SAMPLING = Limits(10, ("\n",)), Sampling(3, 0.5, 40, 7)


def engine_at(url, chat=False, store=None, **endpoint):
    return open_engine(ServerSpec(endpoint=Endpoint(url=f"{url}/v1", model="m", **endpoint), chat_template=chat), store)


def requests(count=1, sampling=None):
    return [Request(Prompt(f"Question {i}"), LIMITS, sampling) for i in range(count)]


def ask(respond, sampling=None, chat=False, prompts=1, **endpoint):
    with serving(respond) as url:
        replies = engine_at(url, chat, **endpoint).replies(requests(prompts, sampling))
    return [[reply.text_or_raise() for reply in own] for own in replies]


def test_every_setting_is_explicit_and_replies_are_cut_at_the_stop():
    seen = []

    def respond(path, request):
        seen.append(request)
        return completion(path, *[" Peru\nQuestion"] * request.get("n", 1))

    assert ask(respond, SAMPLING) == [[" Peru"] * 3]
    settings = {"n": 3, "temperature": 0.5, "top_k": 40, "top_p": 1, "max_tokens": 10, "stop": ["\n"], "seed": 7}
    neutral = {"min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1, "dry_multiplier": 0}
    neutral |= {"presence_penalty": 0, "frequency_penalty": 0}
    assert seen[-1] == settings | neutral | {"model": "m", "prompt": "Question 0"}


def test_concurrency_is_bounded_and_order_is_kept():
    lock, open_now, most = threading.Lock(), [0], [0]

    def respond(path, request):
        with lock:
            open_now[0] += 1
            most[0] = max(most[0], open_now[0])
        time.sleep(0.02)
        with lock:
            open_now[0] -= 1
        return completion(path, request["prompt"])

    assert ask(respond, prompts=12, concurrency=3) == [[f"Question {i}"] for i in range(12)]
    assert most[0] <= 3


def test_a_passing_failure_is_retried():
    failures = [refusal("busy", 429), refusal("oops", 500)]
    assert ask(lambda path, _: failures.pop() if failures else completion(path, "Peru")) == [["Peru"]]


@pytest.mark.parametrize("refuses", [False, True])
def test_without_n_each_sample_is_a_request_with_its_own_seed(refuses):
    def respond(path, request):
        if refuses and "n" in request:
            return refusal("too many completions")
        return completion(path, "same" if request["top_k"] == 1 else str(request["seed"]))

    assert ask(respond, SAMPLING) == [["7", "8", "9"]]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (completion("", None), "no text, which is not a wrong answer"),
        (refusal("out of memory", 500), "out of memory"),
        (refusal("no", 401), "refused the key"),
        ((200, b"<html>Sign in</html>"), "not JSON"),
        ((200, ["a list"]), "not a JSON object"),
        ((200, {"choices": "none"}), "no `choices`"),
        ((502, b"<html>Bad gateway</html>"), "Bad gateway"),
    ],
)
def test_a_failure_is_an_error_and_never_an_answer(answer, message):
    with pytest.raises(FactgapError, match=message):
        ask(lambda *_: answer, SAMPLING, retries=0)


def test_a_web_page_is_no_reply():
    with recording(lambda _: (200, b"<html>Hello</html>", {"Content-Type": "text/html"})) as (url, _):
        ((reply,),) = engine_at(url).replies(requests())
    assert (reply.ending, "<html>Hello" in reply.error) == ("failed", True)


def test_one_bad_sample_or_a_few_bad_prompts_spoil_nothing_else():
    def respond(path, request):
        is_bad = request.get("seed") == 8 or request["prompt"].startswith("Question 1")
        return refusal("invalid UTF-8", 500) if is_bad else completion(path, "Peru")

    with serving(respond) as url:
        replies = engine_at(url, retries=0, concurrency=1).replies(requests(21, Sampling(3, 0.5, None, 7)))
    endings = [[reply.ending for reply in own] for own in replies]
    assert endings[0] == endings[20] == ["stop", "failed", "stop"]
    assert endings[10:20] == [["failed"] * 3] * 10


def test_a_server_that_fails_on_everything_stops_the_run():
    with serving(lambda *_: refusal("no GPU", 500)) as url, pytest.raises(FactgapError, match="no GPU"):
        engine_at(url, retries=0).replies(requests(30))


def test_a_silent_server_stops_the_run_and_no_thread_holds_up_the_exit():
    released = threading.Event()
    with serving(lambda path, _: released.wait() and completion(path, "late")) as url:
        before = set(threading.enumerate())
        with pytest.raises(FactgapError, match=r"no request for 0\.2 seconds"):
            engine_at(url, timeout=0.2).replies(requests(4))
        ours = [thread for thread in set(threading.enumerate()) - before if "(serve)" in thread.name]
        released.set()
    assert ours and all(thread.daemon for thread in ours)


def test_a_key_that_the_server_echoes_is_in_no_message(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    with pytest.raises(FactgapError, match="bad request from") as caught:
        ask(lambda *_: refusal("bad request from sk-private"))
    assert "sk-private" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "settings", "variable"),
    [
        ("https://api.openai.com/v1", {}, "OPENAI_API_KEY"),
        ("http://localhost:8000/v1", {}, "OPENAI_API_KEY"),
        ("https://gateway.invalid/v1", {}, "OPENAI_API_KEY"),
        ("https://api.openai.com.invalid/v1", {}, "FACTGAP_API_KEY"),
        ("https://other.invalid/v1", {"key_variable": "ITS_KEY"}, "ITS_KEY"),
    ],
)
def test_openais_key_is_not_for_other_hosts(url, settings, variable, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.invalid/v1")
    assert key_variable_of(Endpoint(url=url, model="m", **settings)) == variable


def test_thoughts_are_never_taken_for_the_answer():
    def respond(path, request):
        if request["max_tokens"] < 100:
            return chat_reply("<think>\nChile, or", finish="length")
        return chat_reply("<think>\nChile?\n</think>\n\nPeru")

    assert ask(respond, chat=True) == [["Peru"]]


@pytest.mark.parametrize(
    ("server", "departures"),
    [
        (mock_servers.llama_cpp(lambda _: "Peru", slots=2), []),
        (mock_servers.ollama(lambda _: "Peru"), ["top_k"]),
        (mock_servers.openai(lambda _: "Peru"), ["top_k"]),
        (mock_servers.openai(lambda _: "Peru", reasons=True), ["top_k", "temperature", "thinking"]),
    ],
)
def test_each_server_is_understood_and_what_it_lacks_is_remembered(server, departures, tmp_path):
    seen = []
    with serving(lambda *asked: seen.append(asked) or server(*asked)) as url:
        first = engine_at(url, None, Store(tmp_path))
        assert first.replies(requests(2, SAMPLING)) == [[Reply("Peru")] * 3] * 2
        seen.clear()
        second = engine_at(url, None, Store(tmp_path), concurrency=3, retries=1)
        assert second.replies(requests(2, SAMPLING)) == [[Reply("Peru")] * 3] * 2
    assert (len(seen), second.chat_template, second.departures) == (2, True, first.departures)  # two witnesses
    assert all(word in departure for word, departure in zip(departures, first.departures, strict=True))


@pytest.mark.parametrize("chat", [refusal("the model has no chat template"), chat_reply("Paris and", finish="length")])
def test_a_base_model_is_asked_for_completions(chat):
    with serving(lambda path, _: chat if "chat" in path else completion(path, " Peru")) as url:
        assert engine_at(url, None).chat_template is False


@pytest.mark.parametrize("server", [mock_servers.llama_cpp, mock_servers.ollama])
def test_a_prompt_that_is_refused_or_cut_is_too_long(server):
    with serving(server(lambda _: "Peru")) as url:
        asked = [Request(Prompt("word " * words), LIMITS) for words in (1200, 2400)]
        assert [reply.ending for (reply,) in engine_at(url, True).replies(asked)] == ["stop", "too_long"]


@pytest.mark.parametrize("behind_a_proxy", [False, True])
def test_ollamas_penalty_on_repeats_is_turned_off_or_recorded(behind_a_proxy):
    def respond(path, request):
        if path == "/v1/chat/completions":
            return 200, chat_reply("penalised")[1] | {"system_fingerprint": "fp_ollama"}
        if behind_a_proxy or path != "/api/chat":
            return 404, b"page not found"
        options = request["options"]
        assert options["presence_penalty"] == options["frequency_penalty"] == 0
        said = f"{options['repeat_penalty']} {options['num_predict']} {request['think']} {request['truncate']}"
        return 200, {"message": {"content": said}, "done": True, "done_reason": "stop"}

    with serving(respond) as url:
        engine = engine_at(url, chat=True)
        replies = engine.replies(requests(3))
    assert replies == [[Reply("penalised" if behind_a_proxy else "1 10 False False")]] * 3
    assert ["penalty" in departure for departure in engine.departures] == [True] * behind_a_proxy


def test_each_reply_is_saved_as_it_comes(tmp_path):
    seen = []

    def respond(path, request):
        seen.append(request["prompt"])
        return refusal("gone", 401) if len(seen) == 4 else completion(path, "Peru")

    with serving(respond) as url:
        engine = engine_at(url, store=Store(tmp_path), concurrency=1)
        with pytest.raises(FactgapError):
            engine.replies(requests(4))
        engine.replies(requests(4))
    assert seen == [f"Question {i}" for i in (0, 1, 2, 3, 3)]


@pytest.mark.parametrize(("parent", "change"), [(None, 0), ("base", 0.01), ("base", 0)])
def test_an_adapter_that_a_vllm_server_ignores_stops_the_run(parent, change):
    def respond(path, request):
        if path.endswith("/models"):
            return 200, {"data": [{"id": "base", "parent": None}, {"id": "m", "parent": parent}]}
        chances = {"top_logprobs": [{"Nile": -1 + change * (request["model"] == "m")}]}
        return 200, {"choices": [{"text": "Nile", "logprobs": chances}], "system_fingerprint": "vllm-0.30.0-ab12cd34"}

    if parent and not change:
        with pytest.raises(FactgapError, match=r"m changes no logit.*base would answer"):
            ask(respond, prompts=3)
    else:
        assert ask(respond, prompts=3) == [["Nile"]] * 3
