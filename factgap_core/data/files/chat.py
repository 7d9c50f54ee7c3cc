"""Conversations: OpenAI's `messages`, ShareGPT's `from` and `value`, Gemini's `parts` and Bedrock's blocks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from factgap_core.data.files.limits import MESSAGES
from factgap_core.data.files.rendered import turns_in
from factgap_core.data.files.table import Fault
from factgap_core.data.files.turns import EMPTY, MEDIA, FoundReply, Place
from factgap_core.data.files.values import is_false, text_of, unpacked
from factgap_core.prompts import without_reasoning

_ROLES = {
    name: role
    for role, names in {
        "system": ("system", "developer"),
        "user": ("user", "human", "prompter"),
        "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "chatbot", "bing", "bard"),
        "call": ("function_call", "tool_call"),
        "tool": ("tool", "function", "observation", "ipython", "function_response", "tool_response"),
    }.items()
    for name in names
}
_PARTS = {
    name: kind
    for kind, names in {
        "text": ("text", "inputtext", "outputtext", "value"),
        "unspoken": ("thinking", "reasoning", "reasoningcontent", "redactedthinking", "cachepoint"),
        "call": ("tooluse", "toolcall", "functioncall"),
        "tool": ("toolresult", "toolresponse", "functionresponse"),
    }.items()
    for name in names
}
"""The parts of a message, by their `type` or else their key, in small letters and without `_`. Any other is media."""
_LOSS_FLAGS = ("loss", "train", "training", "loss_weight", "loss_mask", "step_loss_mask")
_CALLS = ("<tool_call>", "<functioncall>", "[TOOL_CALLS]")
_TAGGED_ANSWER = re.compile(r"<answer>(.*)</answer>", re.DOTALL)
_FORM = 'A message looks like {"role": "user", "content": "..."} or {"from": "human", "value": "..."}.'


@dataclass(slots=True)
class Message:
    role: str
    """`system`, `user`, `assistant`, `call` (the assistant calls a tool) or `tool` (its result)."""
    text: str
    place: Place = ()
    media: bool = False
    untrained: str | None = None
    """Why no loss is taken on it, if none is."""


def is_conversation(value: Any) -> bool:
    """A list of messages, or one alone."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, dict) and any(str(name).lower() in ("role", "from", "author") for name in first)


def messages_of(value: Any, column: str) -> list[Message]:
    value = unpacked(value)
    if isinstance(value, dict) and is_conversation(value):
        return [_message(value, (column,), 1)]
    if isinstance(value, str):
        return _rendered(value, column)
    if not isinstance(value, list | tuple):
        raise Fault(f"has no list of messages in `{column}`", _FORM)
    _check_length(len(value))
    return [_message(item, (column, index), index + 1) for index, item in enumerate(value)]


def _check_length(messages: int) -> None:
    if messages > MESSAGES:
        raise Fault(f"has more than the limit of {MESSAGES:,} messages", "Divide the conversation.")


def _rendered(text: str, column: str) -> list[Message]:
    turns = turns_in(text)
    if not turns:
        raise Fault(
            f"has no list of messages in `{column}`, nor a question and a reply in a template that factgap knows",
            "Give the rows as they were before a template was applied: as `messages`, or as `question` and `answer`.",
        )
    _check_length(len(turns))
    return [
        spoken(_role(speaker, number), text_of(text[span], column), (column, span))
        for number, (speaker, span) in enumerate(turns)
    ]


def _role(speaker: object, number: int) -> str:
    role = _ROLES.get(str(speaker).strip().lower())
    if role is None:
        found = "no role" if speaker is None else f"the unknown role `{str(speaker)[:40]}`"
        raise Fault(f"has {found} in message {number}", "The roles are system, user, assistant and tool.")
    return role


def _message(item: Any, place: Place, number: int) -> Message:
    column = str(place[0])
    if not isinstance(item, dict):
        raise Fault(f"has something other than a message at place {number} of `{column}`", _FORM)
    names = {str(name).lower(): name for name in item}
    role = _role(item.get(names.get("role")) or item.get(names.get("from")) or item.get(names.get("author")), number)
    if role == "assistant" and (item.get("tool_calls") or item.get("function_call")):
        role = "call"
    bodies = [names[name] for name in ("content", "value", "text", "parts") if name in names]
    if not bodies and role != "call":
        raise Fault(f"has no content in message {number}", _FORM)
    body = next((name for name in bodies if item[name] is not None), bodies[0] if bodies else "content")
    content = item.get(body)
    kinds = set(map(kind_of_part, content if isinstance(content, list | tuple) else [content]))
    role = "call" if "call" in kinds else "tool" if "tool" in kinds else role
    message = spoken(role, text_in(content, column), (*place, body))
    message.media = "media" in kinds or (role == "user" and bool(item.get("images")))
    if is_false(item.get("weight")):
        message.untrained = "the turn has weight 0, so it is not trained on"
    elif any(is_false(item.get(flag)) for flag in _LOSS_FLAGS) or item.get("masked") is True:
        message.untrained = "the turn is marked to take no loss"
    return message


def kind_of_part(part: Any) -> str:
    """`text`, `unspoken`, `call`, `tool` or `media`."""
    if not isinstance(part, dict):
        return "text"
    if part.get("thought"):  # Gemini
        return "unspoken"
    names = [part["type"]] if part.get("type") else [name for name, value in part.items() if value is not None]
    kinds = (_PARTS.get(str(name).lower().replace("_", "")) for name in names)
    return next(filter(None, kinds), "media" if names else "text")


def text_in(content: Any, column: str) -> str:
    """The words of a message's content, which is a text, a part, or a list of parts."""
    parts = [
        part for part in (content if isinstance(content, list | tuple) else [content]) if kind_of_part(part) == "text"
    ]
    words = (
        part.get("value" if part.get("text") is None else "text") if isinstance(part, dict) else part for part in parts
    )
    return "\n".join(filter(None, (text_of(text, column) for text in words)))


def spoken(role: str, text: str, place: Place) -> Message:
    if role == "assistant":
        text = final_answer(text)
        role = "call" if text.startswith(_CALLS) else role
    return Message(role, text, place)


def final_answer(text: str) -> str:
    """What follows the thoughts in a reply."""
    answer = without_reasoning(text).strip()
    tagged = _TAGGED_ANSWER.fullmatch(answer)
    return tagged[1].strip() if tagged else answer


def last_exchange(messages: list[Message]) -> int:
    """The index of the message after the user's last."""
    return max((index for index, message in enumerate(messages, 1) if message.role == "user"), default=0)


def completed(prompt: list[Message], completion: list[Message]) -> tuple[list[Message], int]:
    """The whole conversation, and the index from which on it is trained. A completion may repeat its prompt."""
    if not (prompt and prompt[-1].role == "user" and completion and completion[0].role in ("system", "user")):
        return prompt + completion, len(prompt)
    system = [] if completion[0].role == "system" else [message for message in prompt if message.role == "system"]
    return system + completion, last_exchange(system + completion)


def replies(messages: list[Message], first: int = 0) -> Iterator[FoundReply]:
    """Each assistant turn from message `first` on, with what came before it as context."""
    system, asked, said = "", "", ""
    history: tuple[tuple[str, str], ...] = ()
    answered = media = used_tool = False
    for index, message in enumerate(messages):
        media |= message.media
        if message.role == "system":
            system = _joined(system, message.text)
        elif message.role == "tool":
            used_tool = True
        elif message.role == "user":
            if answered:
                history += ((asked, said),) if asked and said else ()
                asked, said, answered, used_tool = "", "", False, False
            asked = _joined(asked, message.text)
        else:
            reasons = (
                (message.role == "call", "the turn calls a tool"),
                (used_tool, "the answer follows a tool's result"),
                (media, MEDIA),
                (not message.text, EMPTY),
                (not asked or said, "the turn answers no question"),
                (message.untrained, message.untrained),
            )
            if index >= first:
                reason = next((reason for applies, reason in reasons if applies), None)
                yield FoundReply(asked, (message.text,), (message.place,), system, history, reason=reason)
            answered = True
            if message.role == "assistant":
                said = _joined(said, message.text)


def _joined(first: str, second: str) -> str:
    return f"{first}\n\n{second}" if first and second else first or second
