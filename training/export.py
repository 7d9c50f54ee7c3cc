"""A checkpoint as leaderboards want it: a folder of safetensors that loads without remote code, with its card."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import HfApi
from huggingface_hub.errors import HFValidationError, HTTPError
from huggingface_hub.utils import validate_repo_id
from peft import PeftConfig, PeftModel
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from factgap.training.card import write_benchmark_results, write_card
from factgap.training.checkpoints import save_model
from factgap.training.disk import writing_to
from factgap.training.private import clean_configs, write_public_workspace
from factgap.training.provenance import Provenance
from factgap_core.engines.loading import explain_load_errors
from factgap_core.engines.tokens import Tokens
from factgap_core.errors import FactgapError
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
    base_model = (
        PeftConfig.from_pretrained(str(checkpoint)).base_model_name_or_path if is_adapter else origin.base_model
    )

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


def _write_model(checkpoint: Path, adapter_base: str | None, chat_template: bool, folder: Path) -> None:
    model = _load(adapter_base or str(checkpoint))
    if adapter_base:
        model = PeftModel.from_pretrained(model, checkpoint, torch_device="cpu").merge_and_unload()
    has_tokenizer = (checkpoint / "tokenizer_config.json").is_file()
    with explain_load_errors(source := adapter_base if adapter_base and not has_tokenizer else str(checkpoint)):
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    ends = model.generation_config.eos_token_id
    save_model(model, Tokens(tokenizer, chat_template), folder, [ends] if isinstance(ends, int) else ends or ())


def _load(name: str) -> PreTrainedModel:
    """As a leaderboard would. transformers only warns of a missing weight, and fills it with random numbers."""
    try:
        with explain_load_errors(name):
            model, report = AutoModelForCausalLM.from_pretrained(
                name, dtype="auto", trust_remote_code=False, output_loading_info=True
            )
    except SafetensorError as error:
        raise FactgapError(f"The weights in {name} are damaged: {error}", "Copy or train it again.") from error
    if missing := sorted(report["missing_keys"]):
        raise FactgapError(f"{name} lacks {len(missing)} weights, such as {missing[0]}.", "Copy or train it again.")
    return model
