import threading
import time

import pytest

from factgap import FactgapError
from factgap_core.engines.generation import Sampling
from factgap_core.engines.samplers import ServerSampler
from factgap_core.engines.server import Server
from factgap_core.prompts import Limits, Prompt
from factgap_core.protocol import Endpoint
from tests.loopback import completion, serving

LIMITS, SAMPLING = Limits(10, ("\n",)), Sampling(3, 0.5, 40, 0)


def ask(respond, sampling=None, chat=False, prompts=1, **endpoint):
    with serving(respond) as url:
        sampler = ServerSampler(Server(Endpoint(url=f"{url}/v1", model="m", **endpoint)), chat)
        return sampler([Prompt(f"Question {i}") for i in range(prompts)], LIMITS, sampling)


def refusal(message, status=400):
    return status, {"error": {"message": message}}


def test_every_setting_is_explicit_and_replies_are_cut_at_the_stop():
    requests = []

    def respond(path, request):
        requests.append(request)
        return completion(path, *[" Peru\nQuestion"] * request["n"])

    assert ask(respond, SAMPLING) == [[" Peru"] * 3]
    settings = {"n": 3, "temperature": 0.5, "top_k": 40, "top_p": 1, "max_tokens": 10, "stop": ["\n"], "seed": 0}
    assert requests[-1] == settings | {"model": "m", "prompt": "Question 0"}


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


@pytest.mark.parametrize(
    ("respond", "message"),
    [
        (lambda path, request: completion(path, "Peru"), "does not honour `n`"),
        (lambda path, request: refusal("Only n = 1 is supported"), "does not honour `n`"),
        (lambda path, request: refusal("Unrecognized request argument: top_k"), "does not honour `top_k`"),
        (lambda path, request: completion(path, *[str(request["seed"])] * request["n"]), "does not honour `top_k`"),
        (lambda path, request: completion(path, None), "no text, which is not a wrong answer"),
        (lambda path, request: refusal("out of memory", 500), "out of memory"),
        (lambda path, request: refusal("no", 401), "refused the key"),
    ],
)
def test_a_failure_is_an_error_and_never_an_answer(respond, message):
    with pytest.raises(FactgapError, match=message):
        ask(respond, SAMPLING, retries=1)


def test_a_key_that_the_server_echoes_is_in_no_message(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    with pytest.raises(FactgapError, match="bad request from") as caught:
        ask(lambda *_: refusal("bad request from sk-private"))
    assert "sk-private" not in str(caught.value)
    assert caught.value.__suppress_context__


def test_thinking_is_turned_off_where_it_can_be_and_never_taken_for_the_answer():
    asked = []

    def respond(path, request):
        asked.append(request.get("chat_template_kwargs"))
        if "chat_template_kwargs" in request:
            return refusal("Unknown parameter: chat_template_kwargs")
        return completion(path, "<think>\nChile?\n</think>\n\nPeru")

    assert ask(respond, chat=True) == [["Peru"]]
    assert asked == [{"enable_thinking": False}, None]


def test_a_model_that_rejects_temperature_is_asked_without_it():
    def respond(path, request):
        return refusal("Unsupported value: 'temperature'") if "temperature" in request else completion(path, " Yes ")

    with serving(respond) as url:
        assert Server(Endpoint(url=url, model="m")).reply(Prompt("?").messages(), 5) == "Yes"
