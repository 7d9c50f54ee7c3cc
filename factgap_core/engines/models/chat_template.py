"""All that factgap knows of chat templates: how to ask through one, and what stands around a reply in it.

Nothing here names a model. A template is given a made-up exchange to render, and what it puts before and after the
reply is read from the result. The generation prompt alone would not do, since it may stop short of the reply's header
(gpt-oss) or open a thought (DeepSeek-R1). Nor would a rendered exchange alone, since some templates keep the system
prompt only while the user speaks last (Mistral). This module deals in text. `tokens.py` turns it into ids.
"""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from factgap_core.engines.prefix_groups import common_length
from factgap_core.errors import FactgapError
from factgap_core.prompts import Message
from factgap_core.protocol import AS_TRAINERS_RENDER, SWITCHED_OFF

PINNED_DATE = datetime(2026, 12, 1)
"""What a template is told of today's date. With the real one, a probe and its study would have different prompts."""

_SYSTEM, _QUESTION, _THOUGHT, _REPLY, _FOLLOW_UP = "Xsystem", "Xquestion", "Xthought", "Xreply", "Xfollowup"
_ASKED = {"role": "user", "content": _QUESTION}
_ANSWERED = {"role": "assistant", "content": _REPLY}

# What opens a thought, and what closes it.
_THOUGHT_MARKS = (
    (re.compile(r"<((?:\w+:)?(?:think|thinking|thought|reasoning))>\s*\Z"), r"</\1>"),
    (re.compile(r"\[THINK\]\s*\Z"), "[/THINK]"),
    (re.compile(r"<\|START_THINKING\|>\s*\Z"), "<|END_THINKING|>"),
    (re.compile(r"◁think▷\s*\Z"), "◁/think▷"),
    (re.compile(r"<\|channel>thought\s*\Z"), "<channel|>"),
)
_SPELT_MARKS = ("<think>", "<thinking>", "<thought>", "<reasoning>", "[THINK]", "◁think▷", "<|channel>thought")
"""Those that a model may write although its vocabulary has no one token for them."""

_TEXT_AS_PARTS = (
    "{% set given = namespace(turns=[]) %}{% for m in messages %}{% set given.turns = given.turns + "
    "[{'role': m['role'], 'content': [{'type': 'text', 'text': m['content']}]} if m['content'] is string else m] %}"
    "{% endfor %}{% set messages = given.turns %}\n"
)

# A template is a program, so it can fail in any of the ways that an expression can.
_TEMPLATE_FAILURES = (TemplateError, TypeError, ValueError, LookupError)


class AfterReply(NamedTuple):
    last: str
    """What follows a reply that ends the conversation."""
    before_next_turn: str
    """What stands between a reply and the text of the user's next turn."""


class ChatTemplate:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, thoughts: str = SWITCHED_OFF) -> None:
        """`thoughts` is as in `Prompting`."""
        self._tokenizer, self._thoughts = tokenizer, thoughts
        source = tokenizer.get_chat_template()
        self.prints_date = "strftime_now" in source
        self._source = _pinned_clock() + source if self.prints_date else source

    def prompt(self, messages: Sequence[Message]) -> str:
        """The conversation, and all that precedes the first word of a reply that has no thought, but for a space."""
        if messages[0]["role"] == "system" and not self._shows_system_turn:
            system, first, *rest = messages
            messages = [{"role": first["role"], "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        try:
            text = self._render(messages, True, self._wants_parts)
        except _TEMPLATE_FAILURES as error:
            raise FactgapError(
                f"The chat template of {self._tokenizer.name_or_path} refuses a conversation: {error}",
                "Mend the model's chat_template.jinja, or ask without it: --set chat_template=false.",
            ) from error
        return self._up_to_reply(text).rstrip(" ")

    @cached_property
    def source_as_asked(self) -> str:
        """A template that gives `prompt` to any program that serves the model. Most give it as they are."""
        source = _TEXT_AS_PARTS + self._source if self._wants_parts else self._source
        if self._thoughts != AS_TRAINERS_RENDER and "enable_thinking" in source:
            source = "{% set enable_thinking = false %}\n" + source  # not just a default: llama.cpp passes true
        given = self._after_question([_ASKED], True)
        wanted = self._up_to_reply(given).rstrip(" ")
        if given == wanted:
            return source
        shared = common_length(given, wanted)
        kept = f"whole[:-{len(given) - shared}]" if shared < len(given) else "whole"
        ending = f"({kept} + {json.dumps(wanted[shared:], ensure_ascii=False)}) if add_generation_prompt else whole"
        return "{% set whole %}\n" + source.removesuffix("\n") + "{% endset %}{{ " + ending + " }}"

    @cached_property
    def space_before_reply(self) -> str:
        """Tokenizers join a space to the word after it, so it is the reply's and not the prompt's."""
        text = self._up_to_reply(self._after_question([_ASKED], True))
        return text[len(text.rstrip(" ")) :]

    @cached_property
    def after_reply(self) -> AfterReply:
        last = self._after_question([_ASKED, _ANSWERED], False)
        going_on = self._after_question([_ASKED, _ANSWERED, {"role": "user", "content": _FOLLOW_UP}], True)
        return AfterReply(last.partition(_REPLY)[2], going_on.partition(_REPLY)[2].partition(_FOLLOW_UP)[0])

    @cached_property
    def thought_marks(self) -> tuple[str, ...]:
        """Whatever this model might open a thought with."""
        return tuple(dict.fromkeys([*_SPELT_MARKS, *filter(_end_of_thought, self._tokenizer.get_added_vocab())]))

    @cached_property
    def trainers_render_otherwise(self) -> bool:
        """Whether a trainer, which sets no switch, puts other text before a reply. It must leave no thought open."""
        switched, trained = (ChatTemplate(self._tokenizer, one) for one in (SWITCHED_OFF, AS_TRAINERS_RENDER))
        if _REPLY not in trained._after_question([_ASKED, _ANSWERED], False):
            return False
        ours, theirs = (template.prompt([Message(role="user", content=_QUESTION)]) for template in (switched, trained))
        return ours != theirs and not _end_of_thought(theirs)

    def _up_to_reply(self, generation_prompt: str) -> str:
        return generation_prompt.removesuffix(self._surplus) + self._opening

    @cached_property
    def _surplus(self) -> str:
        """The end of the generation prompt that a trainer never shows the model, such as an opened thought."""
        if self._thoughts != AS_TRAINERS_RENDER:
            return ""
        asking, answered = self._after_question([_ASKED], True), self._after_question([_ASKED, _ANSWERED], False)
        return asking[common_length(asking, answered.partition(_REPLY)[0]) :]

    @cached_property
    def _opening(self) -> str:
        """What must be added to the rest of the generation prompt for the reply to come next."""
        asking = self._after_question([_ASKED], True).removesuffix(self._surplus)
        header = self._header(asking, _ANSWERED) or ""
        if self._thoughts == AS_TRAINERS_RENDER:
            return header
        if end := _end_of_thought(asking + header):
            with_thought = self._header(asking + header, _ANSWERED | {"reasoning_content": _THOUGHT}) or ""
            return header + (with_thought.replace(_THOUGHT, "") if _THOUGHT in with_thought else end)
        if self._thoughts != SWITCHED_OFF:
            return f"{header}{self._thoughts}\n" + _end_of_thought(f"{self._thoughts}\n")
        return header

    def _header(self, asking: str, reply: dict[str, str]) -> str | None:
        """What a rendered reply has between `asking` and its text. None if it does not go on from `asking`."""
        before, found, _ = self._after_question([_ASKED, reply], False).partition(_REPLY)
        return before[len(asking) :] if found and before.startswith(asking) else None

    def _after_question(self, messages: Sequence[Any], generation_prompt: bool) -> str:
        return self._trial(messages, generation_prompt, self._wants_parts).partition(_QUESTION)[2]

    @cached_property
    def _shows_system_turn(self) -> bool:
        """Some templates refuse one, and some drop it without a word."""
        return _SYSTEM in self._trial([{"role": "system", "content": _SYSTEM}, _ASKED], True, self._wants_parts)

    @cached_property
    def _wants_parts(self) -> bool:
        """Some templates of models that see images print nothing for a turn whose content is a plain string."""
        return _QUESTION not in self._trial([_ASKED], True, False) and _QUESTION in self._trial([_ASKED], True, True)

    def _trial(self, messages: Sequence[Any], generation_prompt: bool, as_parts: bool) -> str:
        """Empty if the template refuses."""
        try:
            return self._render(messages, generation_prompt, as_parts)
        except _TEMPLATE_FAILURES:
            return ""

    def _render(self, messages: Sequence[Any], generation_prompt: bool, as_parts: bool) -> str:
        if as_parts:
            messages = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]
        switch: dict[str, Any] = {} if self._thoughts == AS_TRAINERS_RENDER else {"enable_thinking": False}
        return self._tokenizer.apply_chat_template(
            list(messages),
            chat_template=self._source,
            tokenize=False,
            add_generation_prompt=generation_prompt,
            **switch,
        )


def _end_of_thought(text: str) -> str:
    """What closes a thought that opens at the end of the text, as DeepSeek-R1 and Qwen3 close an empty one."""
    for opens, closes in _THOUGHT_MARKS:
        if thought := opens.search(text):
            return ("\n" if thought[0].endswith("\n") else "") + thought.expand(closes) + "\n\n"
    return ""


def _pinned_clock() -> str:
    """A macro that hides transformers' `strftime_now`, since a template cannot be handed a function."""
    fields = {f"%{letter}": PINNED_DATE.strftime(f"%{letter}") for letter in "aAbBcdfHIjmMpSwxXyYzZ"}
    fields |= {"%-d": str(PINNED_DATE.day), "%e": f"{PINNED_DATE.day:2}", "%-m": str(PINNED_DATE.month)}
    fields |= {"%F": PINNED_DATE.strftime("%Y-%m-%d"), "%T": PINNED_DATE.strftime("%H:%M:%S")}
    filters = "".join(f" | replace('{field}', '{text}')" for field, text in fields.items())
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n"
