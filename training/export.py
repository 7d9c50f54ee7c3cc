"""A checkpoint as leaderboards want it: a folder of safetensors that loads without remote code, with its card."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from huggingface_hub import HfApi
from huggingface_hub.errors import HFValidationError, HTTPError
from huggingface_hub.utils import validate_repo_id
from peft import PeftConfig
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from factgap.training.card import write_benchmark_results, write_card
from factgap.training.checkpoints import save_model
from factgap.training.disk import writing_to
from factgap.training.private import clean_configs, write_public_workspace
from factgap.training.provenance import Provenance
from factgap_core.engines.loading import (
    explain_load_errors,
    load_config,
    load_plain_weights,
    load_tokenizer,
    with_adapter,
)
from factgap_core.engines.model_source import adapter_base, read_model_json
from factgap_core.engines.tokens import Tokens
from factgap_core.errors import FactgapError
from factgap_core.model_names import split_revision
from factgap_core.progress import log
from factgap_core.workspace import Workspace


def export(checkpoint: Path, out: Path, results: Sequence[Path] = (), with_questions: bool = False) -> str:
    """Write `out` from a model's folder, or a peft adapter's. Returns the command for the leaderboard's tasks."""
    is_adapter = (checkpoint / "adapter_config.json").is_file()
    if not is_adapter and not (checkpoint / "config.json").is_file():
        inner = sorted(str(file.parent) for file in checkpoint.glob("*/config.json"))
        remedy = f"Name one of: {', '.join(inner)}." if inner else "Name a run's early_stop or convergence folder."
        raise FactgapError(f"{checkpoint} holds neither a model nor an adapter.", remedy)
    _check_empty(out)
    origin = Provenance.of(checkpoint, results)
    base_model = origin.base_model
    if is_adapter:
        base_model = (
            adapter_base(str(checkpoint)) or PeftConfig.from_pretrained(str(checkpoint)).base_model_name_or_path
        )
    _check_needs_no_code(base_model if is_adapter and base_model else str(checkpoint))

    with writing_to(out), _filling(out.resolve()) as folder:
        log.info("Writing %s.", out)
        _write_model(checkpoint, base_model if is_adapter else None, origin.chat_template, folder)
        clean_configs(folder)
        _load(str(folder))
        AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if carried := Workspace.carried_by(checkpoint):
            if origin.public_data or with_questions:
                write_public_workspace(carried, folder / carried.root.name)
            else:
                log.warning(
                    "The test questions come from your own file, and are left out. --with-questions keeps them."
                )
        write_card(folder, out.resolve().name, base_model, origin)
        write_benchmark_results(folder, origin.scores)

    command = ["lm_eval", "--model", "hf", "--model_args", f"pretrained={out}", "--tasks", "leaderboard"]
    command += ["--batch_size", "8", "--output_path", f"{out}-results"]
    return shlex.join([*command, "--apply_chat_template"] if origin.chat_template else command)


def check_repository(repository: str) -> None:
    try:
        validate_repo_id(repository)
    except HFValidationError:
        raise FactgapError(f"{repository} cannot name a repository on the Hub.", "Give it as OWNER/NAME.") from None


def push(folder: Path, repository: str) -> str:
    """Upload an export, and return its address. A new repository is private."""
    hub = HfApi()
    try:
        address = hub.create_repo(repository, private=True, exist_ok=True)
        hub.upload_folder(repo_id=address.repo_id, folder_path=folder)
    except (OSError, ValueError, HTTPError) as error:
        reason = str(error).strip().partition("\n")[0]
        again = shlex.join(["hf", "upload", repository, str(folder), "--private"])
        raise FactgapError(
            f"{folder} is written, but its upload to {repository} failed: {reason}",
            f"Check the network and `hf auth login`, then run: {again}",
        ) from error
    return str(address)


def _check_needs_no_code(model: str) -> None:
    config = read_model_json(model, "config.json")
    if config.get("auto_map") and config.get("model_type") not in CONFIG_MAPPING:
        raise FactgapError(
            f"{model} cannot be loaded without its custom code, which leaderboards do not run.",
            "Share the checkpoint's folder as it is.",
        )


def _check_empty(out: Path, own: Path | None = None) -> None:
    if out.is_dir():
        others = sorted(path.name for path in out.iterdir() if path != own)
        if others:
            raise FactgapError(
                f"{out} is not an empty folder: it has {others[0]}.", "Name a new or empty one as --out."
            )
    elif out.exists():
        raise FactgapError(f"{out} is a file, and not an empty folder.", "Name a new or empty one as --out.")


@contextmanager
def _filling(out: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files become those of `out` if the block succeeds. Nothing is ever replaced.

    An `out` that exists is kept, since it may be the working directory or a mount point.
    """
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".partial", f".{out.name}.", dir=out if out.is_dir() else out.parent) as holder:
        scratch = Path(holder, "export")
        scratch.mkdir()
        yield scratch
        _check_empty(out, own=Path(holder))  # a large model takes minutes to write
        if out.is_dir():
            for path in list(scratch.iterdir()):
                path.rename(out / path.name)
        else:
            scratch.rename(out)


def _write_model(checkpoint: Path, base_model: str | None, chat_template: bool, folder: Path) -> None:
    """`base_model` is given if the checkpoint is an adapter."""
    if base_model is None:
        model = _load(str(checkpoint))
    else:
        config = load_config(base_model)
        is_quantised = getattr(config, "quantization_config", None)  # an adapter cannot be added into such weights
        base = load_plain_weights(base_model, config.dtype or torch.float32) if is_quantised else _load(base_model)
        model = with_adapter(base, str(checkpoint), checkpoint).merge_and_unload()
    tokenizer = load_tokenizer(str(checkpoint))
    ends = model.generation_config.eos_token_id
    save_model(model, Tokens(tokenizer, chat_template), folder, [ends] if isinstance(ends, int) else ends or ())


def _load(name: str) -> PreTrainedModel:
    """As a leaderboard would. transformers only warns of a missing weight, and fills it with random numbers."""
    repository, revision = split_revision(name)
    with explain_load_errors(name):
        model, report = AutoModelForCausalLM.from_pretrained(
            repository, revision=revision, dtype="auto", trust_remote_code=False, output_loading_info=True
        )
    if missing := sorted(report["missing_keys"]):
        raise FactgapError(f"{name} lacks {len(missing)} weights, such as {missing[0]}.", "Copy or train it again.")
    return model
