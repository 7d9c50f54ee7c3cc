"""What a task can learn about the model under test, to which the harness gives it no access, from `--model_args`."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM

from factgap_core import migrate
from factgap_core.engines.models.loading import context_length, load_config, load_tokenizer
from factgap_core.engines.models.model_source import model_file
from factgap_core.engines.models.tokens import Tokens
from factgap_core.engines.way_of_asking import thoughts_of
from factgap_core.errors import FactgapError
from factgap_core.model_names import at_revision, remote_code_is_trusted, split_revision, trusting_remote_code
from factgap_core.prompts import Prompt
from factgap_core.protocol import SWITCHED_OFF
from factgap_core.workspace import Split, Workspace


class ScoredModel:
    """Behind a server there may be no tokenizer to ask. The checks that need one are then left to the server."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = arguments
        self.pretrained = self._at_revision(self._named("pretrained"), "revision")
        adapter = self._at_revision(self._named("peft"), "revision") or self._named("lora_local_path")
        name = adapter or self.pretrained
        self.folder = _folder_of(*split_revision(name)) if name else None
        """Where to look for the split that a checkpoint of ours carries."""
        self._was_tried = False

    def _named(self, key: str) -> str | None:
        return value if isinstance(value := self.arguments.get(key), str) else None

    def _at_revision(self, name: str | None, key: str) -> str | None:
        return name and at_revision(name, self.arguments.get(key))

    @property
    def _trusts_remote_code(self) -> bool:
        return self.arguments.get("trust_remote_code") is True

    @cached_property
    def _tokens(self) -> Tokens | None:
        revision = "tokenizer_revision" if "tokenizer_revision" in self.arguments else "revision"
        name = self._at_revision(self._named("tokenizer"), revision) or self.pretrained
        with trusting_remote_code(self._trusts_remote_code):
            return _tokens_of(name, remote_code_is_trusted()) if name else None

    @cached_property
    def _chat(self) -> Tokens | None:
        """None if prompts are left to the harness, as when the user has made a choice about thinking."""
        chosen = self.arguments.keys() & {"enable_thinking", "chat_template_args", "think_end_token"}
        if chosen or not (self.pretrained and self._tokens):
            return None
        thoughts = self.trained_on.prompting.thoughts if self.trained_on else SWITCHED_OFF
        return Tokens(self._tokens.tokenizer, True, thoughts)

    @cached_property
    def trained_on(self) -> Split | None:
        """None unless it is one of our checkpoints."""
        carried = Workspace.carried_by(Path(self.folder)) if self.folder else None
        return carried.split() if carried else None

    @property
    def warnings_about_its_training(self) -> list[str]:
        if not (self.trained_on and self.pretrained):
            return []
        with trusting_remote_code(self._trusts_remote_code):
            return migrate.warnings_about(self.trained_on, self.pretrained)

    @property
    def lacks_chat_template(self) -> bool:
        return bool(self.pretrained and self._tokens and not self._tokens.tokenizer.chat_template)

    @property
    def needs_the_harness_for_chat(self) -> bool:
        """Whether a chat's prompts can only be written, or checked against the back end's tokenizer, with its help."""
        return self._chat is None or bool(
            find_spec("mistral_common") and model_file(str(self.pretrained), "tekken.json")
        )

    def through_chat_template(self, prompt: Prompt, harness_template: Callable[..., Any] | None) -> Any:
        """As in training, for a reply with no thought, unless the user has made a choice about that.

        The result is a plain `str`, except for a chat server, whose back end keeps the messages in a type of its own.
        """
        if self._chat is None:
            assert harness_template
            return harness_template(prompt.messages())
        back_end = getattr(harness_template, "__self__", None)
        _check_reads_control_tokens(getattr(back_end, "tokenizer", None))
        if not (self.trained_on or self._was_tried) and isinstance(back_end, TemplateLM):
            self._chat, self._was_tried = _without_thoughts(self._chat, back_end), True
        return self._chat.text(prompt)

    def ask_as_in(self, split: Split) -> None:
        """Keep thoughts off in the split's way, where the harness hands over no back end to try the model on."""
        assert self._chat
        self._chat = Tokens(self._chat.tokenizer, True, split.prompting.thoughts)

    @property
    def space_before_chat_reply(self) -> str:
        return self._chat.space_before_reply if self._chat else ""

    @property
    def chat_stop_strings(self) -> tuple[str, ...]:
        return self._chat.stop_strings if self._chat else ()

    def share_cut_off(self, replies: Sequence[str], limit: int) -> float | None:
        """Metrics are not told why a reply ended. One that used all of its tokens was cut off."""
        if (tokens := self._tokens) is None:
            return None
        return fmean(len(tokens.tokenizer.encode(reply, add_special_tokens=False)) >= limit for reply in replies)

    @cached_property
    def _own_context(self) -> int | None:
        with trusting_remote_code(self._trusts_remote_code):
            return context_length(load_config(str(self.pretrained)))

    def check_context(self, task: str, prompts: Sequence[tuple[str, str]], limit: int) -> None:
        """The harness would cut a long prompt on the left, demonstrations first, and carry on."""
        if not (self._tokens and self.pretrained):
            return
        context = self.arguments.get("max_length") or self.arguments.get("max_model_len") or self._own_context
        for question, prompt in prompts:
            if context and 0 < context < (length := len(self._tokens.encode(prompt))) + limit:
                raise FactgapError(
                    f"{task}: the prompt for {question[:60]!r} has {length} tokens and needs {limit} for the reply, "
                    f"which is more than the model's context of {context}.",
                    "Raise max_length in --model_args, lower --num_fewshot, or use a model with a longer context.",
                )


def _without_thoughts(chat: Tokens, back_end: TemplateLM) -> Tokens:
    """The probe's trial, put to the model that the harness has loaded."""

    def logprobs(thoughts: str, prompt: Prompt, texts: list[str]) -> list[float]:
        tokens = Tokens(chat.tokenizer, True, thoughts)
        pairs = [(tokens.text(prompt), tokens.space_before_reply + text) for text in texts]
        requests = [Instance("loglikelihood", doc={}, arguments=pair, idx=0) for pair in pairs]
        return [logprob for logprob, _ in back_end.loglikelihood(requests, disable_tqdm=True)]

    return Tokens(chat.tokenizer, True, thoughts_of(chat, logprobs))


def _check_reads_control_tokens(back_ends_tokenizer: Any) -> None:
    if type(back_ends_tokenizer).__name__ in ("MistralCommonBackend", "MistralTokenizer"):
        raise FactgapError(
            "The back end has loaded mistral-common's tokenizer, which reads a chat template's [INST] as plain text.",
            "Use --model factgap in place of --model hf. With --model vllm, add tokenizer_mode=hf to --model_args.",
        )


def _folder_of(name: str, revision: str | None) -> str | None:
    return name if Path(name).is_dir() else _carried_on_the_hub(name, revision)


@lru_cache(maxsize=4)
def _carried_on_the_hub(name: str, revision: str | None) -> str | None:
    """A back end fetches only weights and a tokenizer, and `factgap export --push` uploads the split beside them."""
    try:
        hf_hub_download(name, "factgap/workspace.json", revision=revision)
        return snapshot_download(name, revision=revision, allow_patterns="factgap/*")
    except (OSError, ValueError):  # not one of ours, or no repository at all: a back end may mean anything by it
        return None


@lru_cache(maxsize=4)
def _tokens_of(name: str, trusted: bool) -> Tokens | None:
    """`trusted` only keeps a refusal to run a model's code from being remembered after the user has allowed it."""
    try:
        return Tokens(load_tokenizer(name), chat_template=False)
    except FactgapError:  # not a Hugging Face model: a back end may mean anything by `pretrained`
        return None
