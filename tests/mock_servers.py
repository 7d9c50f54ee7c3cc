"""Scripted servers with the manners of the real ones. Each takes `say(prompt text) -> reply` and gives a `respond`.

`openai` follows the published specification of OpenAI's API. The others follow what `make server-check` shows.
"""

OPENAI_CHAT_KEYS = {
    *("model", "messages", "frequency_penalty", "logit_bias", "logprobs", "top_logprobs", "max_completion_tokens"),
    *("max_tokens", "n", "presence_penalty", "reasoning_effort", "response_format", "seed", "stop", "stream"),
    *("temperature", "top_p", "tools", "tool_choice", "user"),
}


def refusal(message, status=400, param=None):
    return status, {"error": {"message": message, "type": "invalid_request_error", "param": param, "code": None}}


def chat_reply(*texts, finish="stop", usage=None, **more):
    choices = [
        {"index": index, "finish_reason": finish, "message": {"role": "assistant", "content": text, **more}}
        for index, text in enumerate(texts)
    ]
    return 200, {"object": "chat.completion", "choices": choices, "usage": usage}


def last_turn(request):
    return request["messages"][-1]["content"]


def openai(say, reasons=False):
    """With `reasons`, a model that always thinks for 300 hidden tokens, and takes no sampling settings."""

    def respond(path, request):
        if not path.endswith("/chat/completions"):
            return refusal("This is a chat model and not supported in the v1/completions endpoint.", 404, "model")
        for key in sorted(set(request) - OPENAI_CHAT_KEYS):
            return refusal(f"Unknown parameter: '{key}'.", param=key)
        texts = [say(last_turn(request))] * request.get("n", 1)
        if not reasons:
            return chat_reply(*texts)
        if "max_tokens" in request:
            return refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.", param="max_tokens")
        for key in ("temperature", "top_p", "stop", "reasoning_effort"):
            if key in request:
                return refusal(f"Unsupported value: '{key}' does not support that with this model.", param=key)
        limit = request["max_completion_tokens"]
        usage = {"completion_tokens_details": {"reasoning_tokens": min(limit, 300)}}
        if limit <= 300:
            return chat_reply(*[""] * len(texts), finish="length", usage=usage)
        return chat_reply(*texts, usage=usage)

    return respond


def ollama(say, context=2048):
    """Without its own API: it ignores `n` and `top_k`, thinks unless told not to, and cuts a long prompt."""

    def respond(path, request):
        usage = {"prompt_tokens": min(sum(len(turn["content"]) for turn in request["messages"]) // 4, context)}
        if request.get("reasoning_effort") != "none":
            return chat_reply("", finish="length", reasoning="Let me see", usage=usage)
        is_random = "at random" in last_turn(request)
        return chat_reply(str(request["seed"]) if is_random else say(last_turn(request)), usage=usage)

    return respond


def llama_cpp(say, slots=4, context=2048):
    def respond(path, request):
        if request.get("n", 1) > slots:
            return refusal("n_cmpl cannot be greater than the number of slots, please increase -np")
        if len(str(request["messages"])) // 4 > context:
            return refusal(f"request exceeds the available context size ({context} tokens), try increasing it")
        return chat_reply(*[say(last_turn(request))] * request.get("n", 1))

    return respond
