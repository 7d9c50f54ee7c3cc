"""Conversations, as OpenAI-style `messages` or ShareGPT's `from` and `value`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from factgap_core.data.files.limits import MESSAGES
from factgap_core.data.files.table import Fault
from factgap_core.data.files.turns import EMPTY, MEDIA, Place, Reply
from factgap_core.data.files.values import text_of, unpacked

_ROLES = {
    name: role
    for role, names in {
        "system": ("system", "developer"),
        "user": ("user", "human", "prompter"),
        "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "bing", "bard"),
        "call": ("function_call", "tool_call"),
        "tool": ("tool", "function", "observation", "ipython", "function_response", "tool_response"),
    }.items()
    for name in names
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_THOUGHT_PARTS = ("thinking", "reasoning")
_FORM = 'A message looks like {"role": "user", "content": "..."} or {"from": "human", "value": "..."}.'


@dataclass(slots=True)
class Message:
    role: str
    """`system`, `user`, `assistant`, `call` (the assistant calls a tool) or `tool` (its result)."""
    text: str
    place: Place = ()
    media: bool = False
    trained: bool = True
    """False if its `weight` is 0."""


def is_conversation(value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else None
    return isinstance(first, dict) and any(str(name).lower() in ("role", "from") for name in first)


def messages_of(value: Any, column: str) -> list[Message]:
    value = unpacked(value)
    if not isinstance(value, list | tuple):
        raise Fault(f"has no list of messages in `{column}`", _FORM)
    if len(value) > MESSAGES:
        raise Fault(f"has more than the limit of {MESSAGES:,} messages", "Divide the conversation.")
    return [_message(item, column, index) for index, item in enumerate(value)]


def _message(item: Any, column: str, index: int) -> Message:
    if not isinstance(item, dict):
        raise Fault(f"has something other than a message at place {index + 1} of `{column}`", _FORM)
    names = {str(name).lower(): name for name in item}
    speaker = item.get(names.get("role")) or item.get(names.get("from"))
    role = _ROLES.get(str(speaker).strip().lower())
    if role is None:
        found = "no role" if speaker is None else f"the unknown role `{str(speaker)[:40]}`"
        raise Fault(f"has {found} in message {index + 1}", "The roles are system, user, assistant and tool.")
    if role == "assistant" and (item.get("tool_calls") or item.get("function_call")):
        role = "call"
    body = names.get("content") or names.get("value") or names.get("text")
    if body is None and role != "call":
        raise Fault(f"has no content in message {index + 1}", _FORM)
    message = Message(role, "", (column, index, body or "content"), trained=item.get("weight") not in (0, "0", "0.0"))
    content, texts = item.get(body), []
    for part in content if isinstance(content, list | tuple) else [content]:
        kind = part.get("type", "text" if "text" in part else None) if isinstance(part, dict) else "text"
        if kind in _TEXT_PARTS:
            texts.append(text_of(part.get("text") if isinstance(part, dict) else part, column))
        elif kind in ("tool_use", "tool_result"):
            message.role = "call" if kind == "tool_use" else "tool"
        elif kind not in _THOUGHT_PARTS:
            message.media = True
    message.text = "\n".join(filter(None, texts))
    if message.role == "assistant" and message.text.startswith(("<tool_call>", "<functioncall>", "[TOOL_CALLS]")):
        message.role = "call"
    return message


def replies(messages: list[Message], first: int = 0) -> Iterator[Reply]:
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
                (not message.trained, "the turn has weight 0, so it is not trained on"),
            )
            if index >= first:
                reason = next((reason for applies, reason in reasons if applies), None)
                yield Reply(asked, (message.text,), (message.place,), system, history, reason=reason)
            answered = True
            if message.role == "assistant":
                said = _joined(said, message.text)


def _joined(first: str, second: str) -> str:
    return f"{first}\n\n{second}" if first and second else first or second
