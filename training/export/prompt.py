"""The chat template that an export is served with. Every runtime's prompt is derived from it, and held against it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from factgap_core.engines.models.chat_template import ChatTemplate
from factgap_core.engines.models.tokens import Tokens
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.prompts import Message, Prompt, render
from factgap_core.protocol import SWITCHED_OFF, Prompting, Templates

BARE = "{question}"
_ANY_QUESTION = Fact(question="What's new (since 1987) in the café's v2.10?", answers=("Tea.",))
_EARLIER = (("Who is it?", "It's Zoë."), ("Where?", "In 東京."))
TRIALS = [
    Prompt(_ANY_QUESTION.question, examples, system=system).messages()
    for examples in ((), _EARLIER)
    for system in (None, "Be brief.")
]
"""Conversations on which a wrong template or a wrong tokenizer shows."""
_SET_BY_LLAMA_CPP = {"date_string": "today", "enable_thinking": True}


@dataclass(frozen=True)
class Way:
    """How a model was trained, or asked by its check."""

    chat_template: bool
    thoughts: str = SWITCHED_OFF
    prompt: str = BARE
    """The template around each question."""


class ServedPrompt:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, way: Way | None) -> None:
        """Where the `way` is not known, the model's template stays as it is, and one that has none gets bare text."""
        self.tokenizer, self.is_known = tokenizer, way is not None
        self.way = way or Way(bool(tokenizer.chat_template))
        self.tokens = Tokens(tokenizer, self.way.chat_template, self.way.thoughts)
        self.template = tokenizer.get_chat_template() if self.way.chat_template else _plain_template(self.way.prompt)
        if self.way.chat_template and (self.is_known or not self._shows_first_turn(TRIALS[0])):
            self.template = ChatTemplate(tokenizer, self.way.thoughts).source_as_asked
        if self.is_known:
            self._make_exact()

    @cached_property
    def added_bos(self) -> str:
        """The token that the tokenizer itself puts before a text, if it does."""
        is_added = self.tokenizer.encode("a")[0] == self.tokenizer.bos_token_id
        return self.tokenizer.bos_token if is_added else ""

    @cached_property
    def takes_system_turn(self) -> bool:
        """Some templates refuse one, and some drop it."""
        return self._shows_first_turn(TRIALS[1])

    @property
    def template_for_llama_cpp(self) -> str:
        """It sets variables that transformers leaves unset. Those that would change the prompt get other names."""
        template = self.template
        for name, value in _SET_BY_LLAMA_CPP.items():
            if self._rendered(TRIALS[0], **{name: value}) != self._rendered(TRIALS[0]):
                template = re.sub(rf"\b{name}\b", f"own_{name}", template)
        return template

    @property
    def trials(self) -> list[list[Message]]:
        return [trial for trial in TRIALS if self.takes_system_turn or trial[0]["role"] != "system"]

    def messages(self, fact: Fact) -> list[Message]:
        """What a client sends. A template that stands in for none puts the trained prompt around the question."""
        return self._folded(_asked(fact, self.way.prompt if self.way.chat_template else BARE).messages())

    def text(self, messages: Sequence[Message]) -> str:
        return self._rendered(self._folded(messages))

    def ids(self, messages: Sequence[Message]) -> list[int]:
        return self.tokens.encode(self.text(messages))

    def _folded(self, messages: Sequence[Message]) -> list[Message]:
        """As in training, a system prompt that the template does not take opens the first question."""
        if messages[0]["role"] != "system" or self.takes_system_turn:
            return list(messages)
        system, first, *rest = messages
        return [Message(role="user", content=f"{system['content']}\n\n{first['content']}"), *rest]

    def _shows_first_turn(self, messages: Sequence[Message]) -> bool:
        try:
            return messages[0]["content"] in self._rendered(messages)
        except FactgapError:
            return False

    def _rendered(self, messages: Sequence[Message], **variables: object) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                list(messages), chat_template=self.template, tokenize=False, add_generation_prompt=True, **variables
            )
        except (TemplateError, TypeError, LookupError) as error:
            raise FactgapError(
                f"The chat template of {self.tokenizer.name_or_path} refuses a conversation: {error}",
                "Mend the model's chat_template.jinja.",
            ) from error

    def _make_exact(self) -> None:
        """In training the tokenizer adds its BOS, and maybe a space. In a served chat, only the template can."""
        messages, trained = self.messages(_ANY_QUESTION), _asked(_ANY_QUESTION, self.way.prompt)
        template = self.template
        for opening in ("", "{{ bos_token }}", "{{ bos_token + ' ' }}"):
            self.template = opening + template
            if self.tokenizer.encode(self.text(messages), add_special_tokens=False) == self.tokens.prompt(trained):
                return
        raise FactgapError(
            f"The chat template of {self.tokenizer.name_or_path} cannot be made to give the trained prompt, "
            f"{self.tokens.text(trained)!r}.",
            "Mend its chat_template.jinja so that it does, and check the model again.",
        )


def _asked(fact: Fact, template: str) -> Prompt:
    return render(fact, "zero_shot", Prompting(templates=Templates(zero_shot=template)))


def _plain_template(prompt: str) -> str:
    """A chat template that lays a conversation out as `Prompt.text` does."""
    around = prompt.format(question="\0", choices="").split("\0")
    question = " + m['content'] + ".join(json.dumps(text, ensure_ascii=False) for text in around)
    separator = json.dumps(Templates().separator)
    return (
        "{% for m in messages %}"
        "{% if m['role'] == 'user' %}{{ " + question + " }}"
        "{% elif m['role'] == 'assistant' %}{{ ' ' + m['content'] + " + separator + " }}"
        "{% else %}{{ m['content'] + " + separator + " }}{% endif %}"
        "{% endfor %}"
    )
