import json
import subprocess
import sys

import pytest

from tests import mock_servers
from tests.loopback import completion, serving
from tests.mock_servers import chat_reply, last_turn

CAPITALS = {"Peru": "Lima", "Chile": "Santiago", "Ghana": "Accra", "Kenya": "Nairobi", "Nepal": "Kathmandu"}
CAPITALS |= {"Latvia": "Riga"}
QUICK = ("--set", "probe.sets=2", "--set", "probe.samples=5")


def knows_south_america(prompt):
    return "Lima" if "Peru" in prompt else "Santiago" if "Chile" in prompt else "Springfield"


@pytest.fixture
def split(command, tmp_path):
    def split(url, *flags, more=()):
        rows = [{"question": f"What is the capital of {land}?", "answer": city} for land, city in CAPITALS.items()]
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in [*rows, *more]))
        files = ("--data", tmp_path / "rows.jsonl", "--out", tmp_path / "out")
        status, output = command("split", "--server", f"{url}/v1", "--model", "m", *files, "--json", *QUICK, *flags)
        assert status == 0
        labels = (tmp_path / "out" / "labels.jsonl").read_text().splitlines()
        return json.loads(output), [json.loads(line) for line in labels]

    return split


@pytest.mark.parametrize(
    ("server", "departures"),
    [
        (mock_servers.llama_cpp(knows_south_america), 0),
        (mock_servers.ollama(knows_south_america), 1),
        (mock_servers.openai(knows_south_america), 1),
        (mock_servers.openai(knows_south_america, reasons=True), 3),
    ],
)
def test_each_server_needs_no_other_flag_and_another_concurrency_only_tests_it(split, server, departures, tmp_path):
    seen = []
    with serving(lambda *asked: seen.append(asked) or server(*asked)) as url:
        summary, labels = split(url)
        seen.clear()
        assert split(url, "--set", "probe.server.concurrency=2") == (summary, labels)
    # Each row is a witness twice: as the probe asks it, and as the file does.
    assert [request.get("temperature", 0) for _, request in seen] == [0] * 2 * len(CAPITALS)
    assert [row["label"] for row in labels] == ["known"] * 2 + ["unknown"] * 4
    assert len(summary["departures"]) == departures
    assert json.loads((tmp_path / "out" / "split.json").read_text()).get("departures", []) == summary["departures"]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (lambda n: chat_reply(*[""] * n), "empty"),
        (lambda n: chat_reply(*["That would be the city of"] * n, finish="length"), "cut off"),
        (lambda n: chat_reply(*[None] * n), "no reply"),
        (lambda n: mock_servers.refusal("invalid UTF-8", 500), "no reply"),
    ],
)
def test_a_reply_that_is_not_whole_makes_no_row_unknown(split, reply, reason):
    def respond(path, request):
        n = request.get("n", 1)
        return reply(n) if "Ghana" in last_turn(request) else completion(path, *["Lima"] * n)

    with serving(respond) as url:
        summary, labels = split(url, "--set", "probe.server.retries=0")
    assert [row["label"] for row in labels] == ["known", "unknown", "skipped", "unknown", "unknown", "unknown"]
    assert reason in labels[2]["reason"] and labels[2]["replies_unread"] == 12
    assert reason in summary["warnings"][0]


def test_a_row_too_long_for_the_server_is_skipped_by_name(split):
    with serving(mock_servers.llama_cpp(knows_south_america)) as url:
        _, labels = split(
            url, more=[{"system": "Be brief. " * 2000, "question": "Who wrote Emma?", "answer": "Austen"}]
        )
    assert (labels[-1]["line"], labels[-1]["reason"]) == (7, "too long for the model's context")
    assert labels[0]["label"] == "known"


@pytest.mark.slow
def test_torch_is_not_imported_where_no_reply_needs_the_judge(tmp_path):
    rows = [{"question": f"What is the capital of {land}?", "answer": city} for land, city in CAPITALS.items()]
    script = (
        "import factgap, json, sys; factgap.split('m', json.loads(sys.argv[1]), overrides=json.loads(sys.argv[2])); "
    )
    script += "assert not {'torch', 'transformers'} & set(sys.modules)"

    def knows_all(prompt):
        return max((prompt.rfind(land), city) for land, city in CAPITALS.items())[1]

    with serving(mock_servers.llama_cpp(knows_all)) as url:
        served = json.dumps({"probe": {"server": {"url": f"{url}/v1", "model": "m"}, "sets": 2}})
        subprocess.run([sys.executable, "-c", script, json.dumps(rows), served], check=True, cwd=tmp_path)
