"""What a task can learn about the model under test, to which the harness gives it no access, from `--model_args`."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download

from factgap_core.engines.loading import load_config, load_tokenizer
from factgap_core.engines.tokens import Tokens
from factgap_core.errors import FactgapError
from factgap_core.prompts import Prompt
from factgap_core.workspace import Split, Workspace


class ScoredModel:
    """Behind a server there may be no tokenizer to ask. The checks that need one are then left to the server."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = arguments
        self.pretrained = self._named("pretrained")
        name = self._named("peft") or self._named("lora_local_path") or self.pretrained
        self.folder = _folder_of(name, arguments.get("revision")) if name else None
        """Where to look for the split that a checkpoint of ours carries."""

    def _named(self, key: str) -> str | None:
        return value if isinstance(value := self.arguments.get(key), str) else None

    @cached_property
    def _tokens(self) -> Tokens | None:
        name = self._named("tokenizer") or self.pretrained
        return _tokens_of(name) if name else None

    @cached_property
    def trained_on(self) -> Split | None:
        """None unless it is one of our checkpoints."""
        carried = Workspace.carried_by(Path(self.folder)) if self.folder else None
        return carried.split() if carried else None

    def through_chat_template(self, prompt: Prompt, harness_template: Callable[..., Any]) -> Any:
        """As in training, with thinking off, unless the user has made a choice about that.

        The result is a plain `str`, except for a chat server, whose back end keeps the messages in a type of its own.
        """
        chosen = self.arguments.keys() & {"enable_thinking", "chat_template_args", "think_end_token"}
        if self.pretrained and self._tokens and not chosen:
            return Tokens(self._tokens.tokenizer, chat_template=True).text(prompt)
        return harness_template(prompt.messages())

    def share_cut_off(self, replies: Sequence[str], limit: int) -> float | None:
        """Metrics are not told why a reply ended. One that used all of its tokens was cut off."""
        if (tokens := self._tokens) is None:
            return None
        return fmean(len(tokens.tokenizer.encode(reply, add_special_tokens=False)) >= limit for reply in replies)

    def check_context(self, task: str, prompts: Sequence[tuple[str, str]], limit: int) -> None:
        """The harness would cut a long prompt on the left, demonstrations first, and carry on."""
        if not (self._tokens and self.pretrained):
            return
        context = (
            self.arguments.get("max_length") or self.arguments.get("max_model_len") or _context_of(self.pretrained)
        )
        for question, prompt in prompts:
            if context and 0 < context < (length := len(self._tokens.encode(prompt))) + limit:
                raise FactgapError(
                    f"{task}: the prompt for {question[:60]!r} has {length} tokens and needs {limit} for the reply, "
                    f"which is more than the model's context of {context}.",
                    "Raise max_length in --model_args, lower --num_fewshot, or use a model with a longer context.",
                )


def _folder_of(name: str, revision: object) -> str | None:
    return name if Path(name).is_dir() else _carried_on_the_hub(name, None if revision is None else str(revision))


@lru_cache(maxsize=4)
def _carried_on_the_hub(name: str, revision: str | None) -> str | None:
    """A back end fetches only weights and a tokenizer, and `factgap export --push` uploads the split beside them."""
    try:
        hf_hub_download(name, "factgap/workspace.json", revision=revision)
        return snapshot_download(name, revision=revision, allow_patterns="factgap/*")
    except (OSError, ValueError):  # not one of ours, or no repository at all: a back end may mean anything by it
        return None


@lru_cache(maxsize=4)
def _tokens_of(name: str) -> Tokens | None:
    try:
        return Tokens(load_tokenizer(name), chat_template=False)
    except FactgapError:  # not a Hugging Face model: a back end may mean anything by `pretrained`
        return None


def _context_of(name: str) -> int | None:
    return getattr(load_config(name).get_text_config(), "max_position_embeddings", None)
