"""How OpenAI-compatible servers differ, and the request that suits one of them. Nothing here calls a server.

A request starts with every setting that the protocol needs. What a server refuses or ignores is noted in its `Dialect`,
which shapes later requests, and which tells the user where the protocol could not be kept.
"""

import re
from typing import Any

from factgap_core.engines.interface import Continuation, Ending, Reply, Request, ScoredToken, Verbatim
from factgap_core.engines.server.client import RequestFailed
from factgap_core.prompts import without_reasoning
from factgap_core.storage import Record

CHAT, COMPLETIONS = "/chat/completions", "/completions"
THINKING_TOKENS = 4096
"""Added to the limit of a model that cannot be kept from thinking, since its thoughts count against it."""

# Servers have defaults of their own for these, or take them from the model's files. OpenAI's API has the first two.
_NO_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0}
_NEUTRAL_SAMPLING = {"min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1, "dry_multiplier": 0}
_BEYOND_OPENAI = (*_NEUTRAL_SAMPLING, "top_k", "chat_template_kwargs")
_OF_OPENAI = (*_NO_PENALTIES, "n", "temperature", "top_p", "seed", "stop", "max_tokens", "reasoning_effort")
_OPTIONAL = (*_BEYOND_OPENAI, *_OF_OPENAI)
_TOO_LONG = re.compile(
    r"(?i)context[ _-](?:length|size|window)|maximum (?:context|model)|max_model_len|too many tokens|too long"
)
_OLLAMAS_PENALTIES = ("repeat_penalty", "presence_penalty", "frequency_penalty")
_OLLAMAS_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "seed", "stop", *_OLLAMAS_PENALTIES)


class Dialect(Record):
    """What is known of one model on one server."""

    refused: frozenset[str] = frozenset()
    """Settings that are left out. With `max_tokens` among them, `max_completion_tokens` is sent."""
    honours_top_k: bool | None = None
    """None until it has been tried."""
    is_chat_model: bool | None = None
    gives_likelihoods: bool | None = None
    has_ollamas_api: bool | None = None
    thinks_by_default: bool = False
    """It is then asked not to with `reasoning_effort`, for servers that ignore the template's switch."""
    always_thinks: bool = False

    @property
    def departures(self) -> tuple[str, ...]:
        said = []
        if "top_k" in self.refused or self.honours_top_k is False:
            said.append("The server does not take `top_k`, so samples were drawn with its own default.")
        if self.has_ollamas_api is False:
            said.append("Ollama's own API is out of reach, so its default penalty on repeated words applied.")
        if "temperature" in self.refused:
            said.append("The server does not take a temperature, so no reply is greedy, and samples have its default.")
        if self.always_thinks:
            said.append("The model cannot be kept from thinking before it answers. Its thoughts were not judged.")
        return tuple(said)


def is_chat(request: Request, chat_template: bool) -> bool:
    return request.prompt.messages is not None if isinstance(request.prompt, Verbatim) else chat_template


def body_of(request: Request, chat: bool, dialect: Dialect) -> dict[str, Any]:
    """A request's JSON, but for the model's name."""
    prompt, limits, sampling = request.prompt, request.limits, request.sampling
    body: dict[str, Any] = {"max_tokens": limits.max_tokens, "temperature": 0, "top_p": 1}
    body |= _NO_PENALTIES | _NEUTRAL_SAMPLING
    if sampling:
        body |= {"temperature": sampling.temperature, "seed": sampling.seed}
        body |= {"n": sampling.n} if sampling.n > 1 else {}
        body |= {"top_k": sampling.top_k} if sampling.top_k else {}
    if isinstance(prompt, Continuation):
        assert not chat, "a chat endpoint cannot go on from a reply"
        prompt = Verbatim(text="".join(written_out(prompt)))
    if chat:  # stop strings are applied to the reply, since a server would apply them inside the thoughts
        body["messages"] = prompt.messages if isinstance(prompt, Verbatim) else prompt.messages()
        body["chat_template_kwargs"] = {"enable_thinking": False}
        body |= {"reasoning_effort": "none"} if dialect.thinks_by_default else {}
        body["max_tokens"] += THINKING_TOKENS if dialect.always_thinks else 0
    else:
        body["prompt"] = prompt.text if isinstance(prompt, Verbatim) else prompt.text()
        body |= {"stop": list(limits.stop)} if limits.stop else {}
    if "max_tokens" in dialect.refused:
        body["max_completion_tokens"] = body["max_tokens"]
    return {key: value for key, value in body.items() if key not in dialect.refused}


def written_out(continuation: Continuation) -> tuple[str, str]:
    """The prompt and the text as a base model reads them, with a space before the text if one is needed."""
    prompt, text = continuation.prompt, continuation.text
    if isinstance(prompt, Verbatim):
        return prompt.text or "", text
    return prompt.text(), text if prompt.text()[-1:].isspace() else f" {text}"


def is_too_long(failure: RequestFailed) -> bool:
    return failure.status == 413 or (failure.status in (400, 422, 500) and bool(_TOO_LONG.search(failure.message)))


def ran_out_while_thinking(failure: RequestFailed) -> bool:
    """OpenAI's API may report this as an error, where others send an empty reply."""
    return failure.status == 400 and "output limit was reached" in failure.message


def blamed(failure: RequestFailed, body: dict[str, Any]) -> set[str]:
    """The settings to try without. Where the server names none, the likeliest are dropped in turn."""
    if failure.status not in (400, 422) or ran_out_while_thinking(failure):
        return set()
    sent = [setting for setting in _OPTIONAL if setting in body]
    if failure.setting in sent:
        return {str(failure.setting)}
    # The backslash keeps the "\n" of a quoted text from being read as the setting `n`.
    named = {setting for setting in sent if re.search(rf"(?<![\\\w]){setting}\b", failure.message)}
    return named or {"n"} & set(sent) or set(_BEYOND_OPENAI) & set(sent) or set(_NO_PENALTIES) & set(sent)


def choices_of(answer: dict[str, Any]) -> list[dict[str, Any]]:
    choices = answer.get("choices")
    return [choice for choice in choices if isinstance(choice, dict)] if isinstance(choices, list) else []


def shows_thought(answer: dict[str, Any]) -> bool:
    """Whether any of a chat reply's tokens went on thinking. An empty reply that reached the limit has hidden them."""
    if _field(answer, "usage", "completion_tokens_details", "reasoning_tokens"):
        return True
    for choice in choices_of(answer):
        content = _content(choice) or ""
        apart = _field(choice, "message", "reasoning_content") or _field(choice, "message", "reasoning")
        inline = re.sub(r"<think>\s*</think>", "", content)
        spent = choice.get("finish_reason") == "length" and not content
        if str(apart or "").strip() or without_reasoning(inline) != inline or spent:
            return True
    return False


def reply_of(choice: dict[str, Any], request: Request, chat: bool, url: str) -> Reply:
    text = _content(choice) if chat else choice.get("text")
    reason = choice.get("finish_reason")
    if not isinstance(text, str) or reason == "content_filter":
        return Reply("", "failed", f"The server at {url} sent a reply with no text, which is not a wrong answer.")
    if chat:
        text = without_reasoning(text).lstrip()
        if reason == "length" and not text:
            return Reply("", "failed", f"The model at {url} used all of its tokens without beginning an answer.")
    kept = request.limits.cut(text)
    ending: Ending = "length" if reason == "length" and kept == text else "stop"
    return Reply(kept, ending)


def prompt_tokens(answer: dict[str, Any]) -> int:
    """How many tokens of the prompt the server says that it read, or 0."""
    count = _field(answer, "usage", "prompt_tokens")
    return count if isinstance(count, int) else 0


def echoed_tokens(answer: dict[str, Any], text: str) -> list[ScoredToken] | None:
    """The last tokens of an echoed prompt, which spell `text`. None if the server did not echo their probabilities."""
    echoed = _field((choices_of(answer) or [{}])[0], "logprobs")
    columns = [_field(echoed, key) for key in ("tokens", "token_logprobs", "top_logprobs")]
    if not all(isinstance(column, list) and column for column in columns):
        return None
    # The first token has no probability, and the last is the one that the server wrote.
    rows = list(zip(*columns, strict=False))[1 : prompt_tokens(answer) or -1]
    tokens: list[ScoredToken] = []
    covered = 0
    while covered < len(text):
        if not rows:
            return None
        token, logprob, best = rows.pop()
        likeliest = tuple(sorted(best.items(), key=lambda pair: -pair[1]))
        tokens.append(ScoredToken(token, logprob, likeliest[0][1], likeliest))
        covered += len(token)
    return tokens[::-1]


def _content(choice: dict[str, Any]) -> str | None:
    content = _field(choice, "message", "content")
    if isinstance(content, list):  # Mistral's API sends parts, with the thoughts among them
        return "".join(str(_field(part, "text") or "") for part in content if _field(part, "type") == "text")
    return content if isinstance(content, str) else None


def _field(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def is_vllm(answer: dict[str, Any]) -> bool:
    return "kv_transfer_params" in answer or str(answer.get("system_fingerprint")).startswith("vllm-")


def is_ollama(answer: dict[str, Any]) -> bool:
    return answer.get("system_fingerprint") == "fp_ollama"


def native_request(body: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The path beside the server's /v1, and the body, that ask Ollama's own API for one reply.

    Its imitation of OpenAI's API takes no `top_k`, cuts a long prompt silently, and cannot turn off a default penalty
    on repeated words. That penalty changes even greedy replies, since it counts against any answer that an example has.
    """
    options = {"top_k": 0, "num_predict": body["max_tokens"]} | {
        key: body[key] for key in _OLLAMAS_OPTIONS if key in body
    }
    shared = {"model": body["model"], "options": options, "stream": False, "truncate": False}
    if "messages" in body:
        return "/api/chat", shared | {"messages": body["messages"], "think": False}
    return "/api/generate", shared | {"prompt": body["prompt"], "raw": True}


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
