"""Translates between OpenAI's API and Ollama's own, which factgap prefers once it has seen that a server is Ollama.

Ollama's imitation of OpenAI's API takes no `top_k`, cuts a long prompt silently, and cannot turn off a default penalty
on repeated words. That penalty changes even greedy replies, since it counts against any answer that an example has.
"""

from typing import Any

_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "repeat_penalty", "seed", "stop")


def is_ollama(answer: dict[str, Any]) -> bool:
    return answer.get("system_fingerprint") == "fp_ollama"


def native_request(base_url: str, body: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The URL and the body that ask Ollama's own API for one reply."""
    root = base_url.rstrip("/").removesuffix("/v1")
    options = {"top_k": 0, "num_predict": body["max_tokens"]} | {key: body[key] for key in _OPTIONS if key in body}
    shared = {"model": body["model"], "options": options, "stream": False, "truncate": False}
    if "messages" in body:
        return f"{root}/api/chat", shared | {"messages": body["messages"], "think": False}
    return f"{root}/api/generate", shared | {"prompt": body["prompt"], "raw": True}


def as_openai(answer: dict[str, Any]) -> dict[str, Any]:
    """It has no choices if it did not come from Ollama."""
    message = answer.get("message")
    choice = {
        "finish_reason": answer.get("done_reason"),
        "text": answer.get("response"),
        "message": message | {"reasoning": message.get("thinking")} if isinstance(message, dict) else None,
    }
    usage = {"prompt_tokens": answer.get("prompt_eval_count")}
    return {"choices": [choice] if answer.get("done") else [], "usage": usage}
