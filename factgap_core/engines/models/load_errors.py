"""The libraries' long errors on loading a model or a data set, each turned into a cause and a remedy."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import transformers
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError, RevisionNotFoundError
from safetensors import SafetensorError

from factgap_core.errors import FactgapError
from factgap_core.model_names import TRUST_VARIABLE, split_revision


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """transformers draws one for each model loaded or saved, which would bury ours. Downloads keep theirs."""
    set_hook = getattr(transformers.logging, "set_tqdm_hook", lambda hook: None)  # early releases of 5 have none
    usual = set_hook(lambda factory, arguments, options: factory(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        set_hook(usual)


@contextmanager
def explain_load_errors(name: str) -> Iterator[None]:
    """Around any load of the model or data set `name`: turn the libraries' long errors into a cause and a remedy."""
    try:
        with without_progress_bars():
            yield
    except ImportError as error:
        raise FactgapError(
            f"{name} needs a library that is not installed: {' '.join(str(error).split())}",
            "Install it, and run the command again.",
        ) from error
    except SafetensorError as error:
        raise FactgapError(f"The weights in {name} are damaged: {error}", "Copy or train it again.") from error
    except (OSError, ValueError) as error:
        chain = list(_causes(error))
        repository, revision = split_revision(name)
        if "trust_remote_code=True" in str(error):
            raise FactgapError(
                f"{name} comes with code of its own, which must be run to load it.",
                f"If you have read that code and trust it, add --trust-remote-code, or set {TRUST_VARIABLE}=1.",
            ) from error
        if any(isinstance(link, RevisionNotFoundError) for link in chain):
            raise FactgapError(
                f"{repository} has no revision {revision}.", "Name one of its branches, tags or commits."
            ) from error
        if any(getattr(link, "errno", None) == errno.ENOSPC for link in chain):
            raise FactgapError(
                f"The disk filled up while {name} was downloading.", "Free some space, or set HF_HOME to a larger disk."
            ) from error
        if any(isinstance(link, GatedRepoError) for link in chain):
            raise FactgapError(
                f"{name} is gated, and this account has no access to it.",
                f"Accept its terms at https://huggingface.co/{repository}, then run `hf auth login`.",
            ) from error
        if any(isinstance(link, RepositoryNotFoundError | HFValidationError) for link in chain):
            raise FactgapError(
                f"{name} is neither a folder here nor a repository on the Hugging Face Hub.",
                "Check its spelling. If it is private, run `hf auth login`.",
            ) from error
        reason = str(chain[-1]).strip().partition("\n")[0]
        if Path(name).exists():
            raise FactgapError(
                f"{name} cannot be loaded: {reason}", "Name a folder written by `save_pretrained`, with its tokenizer."
            ) from error
        raise FactgapError(
            f"{name} cannot be loaded from the Hugging Face Hub or its cache: {reason}",
            "Check its spelling and the network connection, or name a local folder that holds it.",
        ) from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
