"""Conversations: OpenAI's `messages`, ShareGPT's `from`, Gemini's `parts`, Bedrock's blocks and XTuner's pairs.

A template may have made one into a single text already, as in a `text` column.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from factgap_core.files.columns import REPLIES, USUAL, key
from factgap_core.files.limits import MESSAGES
from factgap_core.files.table import Fault
from factgap_core.files.turns import EMPTY, MEDIA, FoundReply, Place
from factgap_core.files.values import is_false, text_of, unpacked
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
_LOSS_FLAGS = ("loss", "train", "training", "loss_weight", "loss_mask", "step_loss_mask", "output_with_loss")
_IN_A_PAIR = {
    "system": USUAL["system"],
    "user": (*USUAL["question"], "human"),
    "assistant": (*REPLIES, "answer", "bot", "gpt"),
}
"""The keys of one object that holds a whole exchange."""
_CALLS = ("<tool_call>", "<functioncall>", "[TOOL_CALLS]")
_TAGGED_ANSWER = re.compile(r"<answer>(.*)</answer>", re.DOTALL)
_FORM = 'A message looks like {"role": "user", "content": "..."} or {"from": "human", "value": "..."}.'
_TOKEN = r"<[|｜][^<>\s]+[|｜]>|</?s>|<(?:bos|eos|end_of_turn)>"
_LEADING = re.compile(rf"(?:\s|{_TOKEN})*")
_TRAILING = re.compile(rf"(?:(?:{_TOKEN})\s*)+\Z")
_COLON = "[:：]"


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
    messages: list[Message] = []
    for index, item in enumerate(value):
        pair = _pair(item, (column, index))
        told = {message.text for message in messages if message.role == "system"} if pair else ()
        pair = [message for message in pair if message.role != "system" or message.text not in told]  # said once
        messages += pair or [_message(item, (column, index), index + 1)]
    return messages


def _pair(item: Any, place: Place) -> list[Message]:
    """The messages of `{"system": ..., "input": ..., "output": ...}`, or none if the item is no such pair."""
    if not isinstance(item, dict) or is_conversation(item):
        return []
    names = {role: [name for name in item if key(name) in usual] for role, usual in _IN_A_PAIR.items()}
    if not (names["user"] or names["assistant"]):
        return []
    if not (names["user"] and names["assistant"]):
        missing = "reply" if names["user"] else "question"
        raise Fault(f"has a pair with no {missing}", 'A pair looks like {"input": "...", "output": "..."}.')
    if len(names["assistant"]) > 1:
        raise Fault(f"has several replies in one pair: `{'`, `'.join(names['assistant'])}`", "Keep one of them.")
    column = str(place[0])
    messages = [spoken(role, text_in(item[name], column), (*place, name)) for role in names for name in names[role]]
    messages[-1].untrained = _why_untrained(item)
    return messages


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
    message.untrained = _why_untrained(item)
    return message


def _why_untrained(item: dict[str, Any]) -> str | None:
    if is_false(item.get("weight")):
        return "the turn has weight 0, so it is not trained on"
    if any(is_false(item.get(flag)) for flag in _LOSS_FLAGS) or item.get("masked") is True:
        return "the turn is marked to take no loss"
    return None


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


def _labelled(asking: str, replying: str) -> str:
    """A label opens a line, perhaps in Markdown. That of a reply may also follow the question on its line."""
    place = rf"(?:^[ \t]*(?:\#+ )?|(?:(?<=[?.!])[ \t]+|(?<=[？。])[ \t]*)(?=\**(?:{replying})))"
    return rf"(?im){place}(?:\*\*)?({asking}|{replying})(?:{_COLON}\*\*|\*\*{_COLON}|{_COLON})"


_TEMPLATES = [
    re.compile(opening)
    for opening in (
        r"<\|im_start\|>(\w+)(?:<\|im_sep\|>)?",  # ChatML
        r"<\|start_(?:header_id|of_role)\|>(\w+)<\|end_(?:header_id|of_role)\|>",  # Llama 3, Granite
        r"<start_of_turn>(\w+)",  # Gemma
        r"<[|｜]((?i:system|user|assistant|prompter|observation))[|｜]>",  # Zephyr, Phi-3, DeepSeek
        r"(\[/?INST\]|<</?SYS>>|\[/?SYSTEM_PROMPT\])",  # Llama 2, Mistral
        r"### (Instruction|Input|Context|Response):",  # Alpaca
        r"### (System|Human|User|Assistant):",  # Guanaco
        r"(?<!\w)(SYSTEM|USER|ASSISTANT):",  # Vicuna
        r"(?m)^(System|Human|User|Assistant):",
        _labelled("System|Human|User", "Assistant|AI|Bot"),
        _labelled("Question|Q", "Answer"),
        _labelled("Question|Q", rf"A(?!{_COLON}.*\s[Bb]{_COLON})"),  # an A that a B follows is a choice
        _labelled("Instruction|Input|Prompt", "Response|Output|Completion"),
        _labelled("问|问题", "答|答案|回答"),
    )
]
"""What opens a turn in each. The first with a question and a reply is the text's, so a reply may quote a later one."""
_SPEAKERS = {
    **dict.fromkeys(("<<sys>>", "[system_prompt]"), "system"),
    **dict.fromkeys(("[inst]", "<</sys>>", "[/system_prompt]", "instruction", "input", "context", "question"), "user"),
    **dict.fromkeys(("q", "prompt", "问", "问题"), "user"),
    **dict.fromkeys(("[/inst]", "response", "answer", "model"), "assistant"),
    **dict.fromkeys(("a", "ai", "bot", "output", "completion", "答", "答案", "回答"), "assistant"),
}


def turns_in(text: str) -> list[tuple[str, slice]]:
    """Each turn's speaker, and where its words stand. Empty, if the text has no reply in a template that is known."""
    unasked: list[tuple[str, slice]] = []
    for template in _TEMPLATES:
        openings = list(template.finditer(text))
        speakers = [_SPEAKERS.get(opening[1].lower(), opening[1].lower()) for opening in openings]
        if "assistant" in speakers:
            starts = [0, *(opening.end() for opening in openings)]
            ends = [*(opening.start() for opening in openings), len(text)]
            spans = [_without_tokens(text, start, end) for start, end in zip(starts, ends, strict=True)]
            turns = list(zip(["system", *speakers], spans, strict=True))  # what precedes the first turn instructs
            if not {"user", "human", "prompter"}.isdisjoint(speakers):
                return turns
            unasked = unasked or turns
    return unasked


def _without_tokens(text: str, start: int, end: int) -> slice:
    start = _LEADING.match(text, start, end).end()  # type: ignore[union-attr]
    trailing = _TRAILING.search(text, max(start, end - 200), end)
    return slice(start, trailing.start() if trailing else end)
