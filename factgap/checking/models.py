"""The models of a check: where each runs, the prompt that it was trained on, and how two of them differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from factgap.splitting.settings import Asking
from factgap_core.engines.models.model_source import adapter_base, model_file, on_base
from factgap_core.engines.specs import ModelSpec, ServerSpec, Spec, spec_of_probe
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.model_names import NamesNoBase, recorded_base, split_revision
from factgap_core.prompts import Prompt
from factgap_core.protocol import Endpoint
from factgap_core.workspace import Workspace

LOCAL = "local"
"""As `base_server`, it loads the base model here though the others are served."""
_ANY_CONVERSATION = Prompt("Why?", (("What?", "That."),))


@dataclass(frozen=True)
class Checked:
    name: str
    """As the user gave it."""
    spec: Spec
    trained_prompt: str | None
    """The template in which it was trained, if that is known."""
    own_prompt: str | None = None
    """One that the fine-tunes had in place of a chat template."""

    @classmethod
    def of(
        cls, name: str, endpoint: Endpoint | None, asking: Asking, prompt: str | None, base: str | None = None
    ) -> "Checked":
        """A checkpoint of factgap's own says how it was trained, unless the user says otherwise.

        An adapter whose own base cannot be had is put on `base`.
        """
        chat_template = asking.given_chat_template
        if endpoint:
            return cls(name, ServerSpec(endpoint=endpoint, chat_template=chat_template), prompt)
        place = located(name)
        if base and _has_lost_its_base(place):
            place = on_base(place, located(base))
        carried = Workspace.carried_by(Path(place))
        thoughts = None
        if carried:
            prompting = carried.split().prompting
            chat_template = prompting.chat_template if chat_template is None else chat_template
            thoughts = prompting.thoughts if prompting.chat_template else None
            prompt = prompt or prompting.templates.zero_shot
        local = asking.probe.model_copy(update={"server": None})
        return cls(name, spec_of_probe(place, asking.precision, chat_template, local, thoughts), prompt)

    def tuned_on(self, own_prompt: str) -> "Checked":
        """With no chat template, unless it is a checkpoint of ours that says it had just this prompt inside one."""
        if own_prompt == self.trained_prompt:
            return self
        spec = self.spec.model_copy(update={"chat_template": False})
        return replace(self, spec=spec, trained_prompt=own_prompt, own_prompt=own_prompt)

    def spec_after(self, base_chats: bool, taught: Sequence[Fact]) -> Spec:
        """The fine-tune of a chat model is one too. Left to a trial, a broken one would pass for a base model."""
        if base_chats and self.spec.chat_template is None and _has_a_template(self.spec):
            return self.spec.model_copy(update={"chat_template": True})
        return self.spec.model_copy(update={"taught": tuple(taught)})

    def prompt(self, chat_template: bool) -> str | None:
        """A base model that chats is asked in its own way, since it never saw the fine-tunes' prompt."""
        return self.trained_prompt or (None if chat_template else self.own_prompt)

    @property
    def is_served(self) -> bool:
        return isinstance(self.spec, ServerSpec)


def located(name: str) -> str:
    """A folder's full path, by which a split names its model too. Any other name stays as it is."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.exists() else name


def _has_a_template(spec: Spec) -> bool:
    """A server is taken to have one."""
    if isinstance(spec, ServerSpec):
        return True
    from factgap_core.engines.local.tokenising import tokens_of

    return tokens_of(spec).chat_template


def _has_lost_its_base(model: str) -> bool:
    try:
        base = adapter_base(model)
    except NamesNoBase:
        return True
    return base is not None and model_file(base, "config.json") is None


def base_of(models: Sequence[str], are_served: bool) -> str:
    """The model that all of these say they were tuned from."""
    bases = set() if are_served else {_tuned_from(model) for model in models}
    if len(bases) != 1 or None in bases:
        why = "names another base model than the others" if len(bases - {None}) > 1 else "is not an adapter"
        why = "is on a server" if are_served else why
        which = models[0] if len(models) == 1 else "One of the models"
        raise FactgapError(f"{which} {why}, so there is nothing to compare it with.", "Name that model with --base.")
    return str(bases.pop())


def _tuned_from(model: str) -> str | None:
    place = located(model)
    if not (Path(place).is_dir() and adapter_base(place)):
        from factgap_core.engines.models.loading import load_config

        load_config(place)  # which says so if there is no such model
    carried = Workspace.carried_by(Path(place))
    recorded = recorded_base(Path(place)) or adapter_base(place)  # merged weights may have their adapter beside them
    return recorded or (carried.split().reference_model if carried else None)


def differences(base: Checked, tuned: Checked) -> Iterator[str]:
    """What differs besides the weights. This also finds, before any slow work, a model that cannot be loaded."""
    local = [model.spec for model in (base, tuned) if isinstance(model.spec, ModelSpec)]
    renderings = [_rendering(spec) for spec in reversed(local)]  # an adapter says best what is wrong with its base
    if len(local) == 1:
        yield f"Only one of {base.name} and {tuned.name} is on a server, whose precision or template may differ."
    if len(local) < 2:
        return
    for what, ours, theirs in zip(("tokenizers", "chat templates"), *renderings, strict=True):
        if ours != theirs and (what == "tokenizers" or not tuned.own_prompt):
            yield f"{base.name} and {tuned.name} have different {what}. Each is asked through its own."
    if local[1].model != located(tuned.name):
        yield f"The base model that {tuned.name} names cannot be had, so the adapter is put on {base.name}."
    own_base = adapter_base(local[1].model) and (recorded_base(Path(local[1].model)) or adapter_base(local[1].model))
    if own_base and split_revision(located(own_base))[0] != split_revision(local[0].model)[0] != local[1].model:
        yield f"{tuned.name} is an adapter of {own_base}, and is compared with another model, {base.name}."


def _rendering(spec: ModelSpec) -> tuple[dict[str, int], str]:
    """A vocabulary, and how a conversation is laid out."""
    from factgap_core.engines.local.tokenising import tokens_of
    from factgap_core.engines.models.loading import check_model

    check_model(spec.model)
    tokens = tokens_of(spec)
    return tokens.tokenizer.get_vocab(), tokens.text(_ANY_CONVERSATION)
