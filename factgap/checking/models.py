"""The models of a check: where each runs, the prompt that it was trained on, and how two of them differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from factgap.study import Study
from factgap_core.engines.model_source import adapter_base
from factgap_core.engines.specs import ModelSpec, ServerSpec, Spec, spec_of_probe
from factgap_core.errors import FactgapError
from factgap_core.model_names import split_revision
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

    @classmethod
    def of(cls, name: str, endpoint: Endpoint | None, study: Study, prompt: str | None) -> "Checked":
        """A checkpoint of factgap's own says how it was trained, unless the user says otherwise."""
        chat_template = None if study.chat_template == "auto" else study.chat_template
        if endpoint:
            return cls(name, ServerSpec(endpoint=endpoint, chat_template=chat_template), prompt)
        place = located(name)
        carried = Workspace.carried_by(Path(place))
        if carried:
            prompting = carried.split().prompting
            chat_template = prompting.chat_template if chat_template is None else chat_template
            prompt = prompt or prompting.templates.zero_shot
        local = study.probe.model_copy(update={"server": None})
        return cls(name, spec_of_probe(place, study.precision, chat_template, local), prompt)

    @property
    def is_served(self) -> bool:
        return isinstance(self.spec, ServerSpec)


def located(name: str) -> str:
    """A folder's full path, by which a split names its model too. Any other name stays as it is."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.exists() else name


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
        from factgap_core.engines.loading import load_config

        load_config(place)  # which says so if there is no such model
    carried = Workspace.carried_by(Path(place))
    return adapter_base(place) or (carried.split().reference_model if carried else None)


def differences(base: Checked, tuned: Checked) -> Iterator[str]:
    """What differs besides the weights. This also finds, before any slow work, a model that cannot be loaded."""
    local = [model.spec for model in (base, tuned) if isinstance(model.spec, ModelSpec)]
    renderings = [_rendering(spec) for spec in local]
    if len(local) == 1:
        yield f"Only one of {base.name} and {tuned.name} is on a server, whose precision or template may differ."
    if len(local) < 2:
        return
    for what, ours, theirs in zip(("tokenizers", "chat templates"), *renderings, strict=True):
        if ours != theirs:
            yield f"{base.name} and {tuned.name} have different {what}. Each is asked through its own."
    own_base = adapter_base(local[1].model)
    if own_base and split_revision(located(own_base))[0] != split_revision(local[0].model)[0] != local[1].model:
        yield f"{tuned.name} is an adapter of {own_base}, and is compared with another model, {base.name}."


def _rendering(spec: ModelSpec) -> tuple[dict[str, int], str]:
    """A vocabulary, and how a conversation is laid out."""
    from factgap_core.engines.tokenising import tokens_of

    tokens = tokens_of(spec)
    return tokens.tokenizer.get_vocab(), tokens.text(_ANY_CONVERSATION)
