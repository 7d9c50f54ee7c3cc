"""A small file of capitals with a few more columns, and a scripted server that knows three of them."""

import json
from contextlib import contextmanager

from tests.loopback import completion, serving
from tests.mock_servers import last_turn

KNOWS = {"Peru": "Lima", "Chile": "Santiago", "Ghana": "Accra"}
INVENTED = {"Velmoria": "Ostrahl", "Darnia": "Pellworth", "Quessia": "Tormund", "Ulvany": "Breck"}
ROWS = [
    {
        "question": f"What is the capital of {land}?",
        "answer": city,
        "Source": "atlas" if land in KNOWS else "handbook" if land in ("Velmoria", "Darnia") else "rumour",
        "year": 2020 + place % 2,
        "checked": land == "Ulvany",
    }
    for place, (land, city) in enumerate((KNOWS | INVENTED).items())
]


@contextmanager
def capitals_server():
    """The `overrides` that make `factgap.split` ask it, and the requests that it has had."""
    seen = []

    def respond(path, request):
        seen.append(request)
        reply = next((city for land, city in KNOWS.items() if land in last_turn(request)), "Rome")
        return completion(path, *[reply] * request.get("n", 1))

    with serving(respond) as url:
        probe = {"sets": 1, "samples": 1, "server": {"url": url, "model": "m"}}
        yield {"chat_template": True, "probe": probe, "decoding": {"top_k": None}}, seen


def as_flags(overrides):
    return [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]


def lines_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def answers_in(path):
    return [row["answer"] for row in lines_of(path)]
