"""A checkpoint as leaderboards want it: a folder of safetensors that loads without remote code, with its card."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import yaml
from huggingface_hub import EvalResult, EvalResultEntry, HfApi, ModelCardData, eval_result_entries_to_yaml
from huggingface_hub.errors import HFValidationError, HTTPError
from huggingface_hub.utils import validate_repo_id
from transformers import CONFIG_MAPPING, AutoTokenizer, PreTrainedModel

from factgap.training.checkpoints import save_model
from factgap.training.disk import writing_to
from factgap.training.private import clean_configs, is_hub_id, public_name, write_public_workspace
from factgap.training.provenance import Provenance, Score
from factgap_core.engines.models.loading import load_config, load_model, load_plain_weights, load_tokenizer
from factgap_core.engines.models.model_source import adapter_base, read_model_json
from factgap_core.engines.models.tokens import Tokens
from factgap_core.errors import FactgapError
from factgap_core.model_names import ADAPTER_CONFIG, recorded_base, split_revision
from factgap_core.progress import log
from factgap_core.storage import to_json, write_text
from factgap_core.workspace import Workspace

# An lm-eval task and its main metric: the Hub's benchmark, and the task's id there.
BENCHMARKS = {
    ("mmlu_pro", "exact_match,custom-extract"): ("TIGER-Lab/MMLU-Pro", "mmlu_pro"),
    ("leaderboard_mmlu_pro", "acc,none"): ("TIGER-Lab/MMLU-Pro", "mmlu_pro"),
    ("gpqa_diamond_zeroshot", "acc,none"): ("Idavidrein/gpqa", "diamond"),
    ("gpqa_diamond_cot_zeroshot", "exact_match,flexible-extract"): ("Idavidrein/gpqa", "diamond"),
    ("leaderboard_gpqa_diamond", "acc_norm,none"): ("Idavidrein/gpqa", "diamond"),
    ("gsm8k", "exact_match,strict-match"): ("openai/gsm8k", "gsm8k"),
}
_CHECKPOINTS = {"early_stop": "the best on the validation questions", "convergence": "the last"}


def export(checkpoint: Path, out: Path, results: Sequence[Path] = (), with_questions: bool = False) -> str:
    """Write `out` from a model's folder, or a peft adapter's. Returns the command for the leaderboard's tasks."""
    if not any((checkpoint / file).is_file() for file in (ADAPTER_CONFIG, "config.json")):
        inner = sorted(str(file.parent) for file in checkpoint.glob("*/config.json"))
        remedy = f"Name one of: {', '.join(inner)}." if inner else "Name a run's early_stop or convergence folder."
        raise FactgapError(f"{checkpoint} holds neither a model nor an adapter.", remedy)
    _check_empty(out)
    origin = Provenance.of(checkpoint, results)
    base_model = recorded_base(checkpoint) or origin.base_model
    _check_needs_no_code(adapter_base(str(checkpoint)) or str(checkpoint))

    with writing_to(out), _filling(out.resolve()) as folder:
        log.info("Writing %s.", out)
        _write_model(str(checkpoint), origin.chat_template, folder)
        clean_configs(folder)
        _as_stored(str(folder))  # which refuses it unless it loads whole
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


def _write_model(checkpoint: str, chat_template: bool, folder: Path) -> None:
    model, tokenizer = _as_stored(checkpoint), load_tokenizer(checkpoint)
    ends = model.generation_config.eos_token_id
    save_model(model, Tokens(tokenizer, chat_template), folder, [ends] if isinstance(ends, int) else ends or ())


def _as_stored(name: str) -> PreTrainedModel:
    """In its own precision. A quantised model stays so, unless an adapter has to be added into it."""
    config = load_config(name)
    dtype = config.dtype or torch.float32
    if getattr(config, "quantization_config", None) and not adapter_base(name):
        return load_model(name, str(dtype).removeprefix("torch."))
    return load_plain_weights(name, dtype)


def write_card(folder: Path, name: str, base_model: str | None, origin: Provenance) -> None:
    scores = [score for score in origin.scores if not score.in_group]
    metadata = ModelCardData(
        model_name=name,
        base_model=split_revision(base_model)[0] if base_model and is_hub_id(base_model) else None,
        library_name="transformers",
        pipeline_tag="text-generation",
        tags=["factgap"],
        eval_results=[_index_entry(score) for score in scores] or None,
    )
    lines = ["---", metadata.to_yaml(), "---", "", f"# {_literal(name)}", ""]
    lines += [f"- {label}: {_literal(text)}" for label, text in _description(base_model, origin)]
    if origin.settings:
        settings = origin.settings.model_dump(include={"seed", "precision", "training"})
        settings["prompt"] = origin.settings.prompting.templates.zero_shot
        settings["chat_template"] = origin.chat_template
        lines += ["", "## Training settings", "", "```json", to_json(settings, indent=2), "```"]
    if scores:
        lines += ["", "## Results from lm-eval", "", "| task | metric | value |", "|---|---|---|"]
        lines += [
            f"| {_literal(_title(s))} | {_literal(s.metric.removesuffix(',none'))} | {s.value:.4f} |" for s in scores
        ]
    write_text(folder / "README.md", "\n".join(lines) + "\n")


def write_benchmark_results(folder: Path, scores: list[Score]) -> None:
    """One file for each task that is a whole benchmark of the Hub's, whose leaderboards are in per cent."""
    entries: dict[str, list[EvalResultEntry]] = {}
    for score in scores:
        if (benchmark := BENCHMARKS.get((score.task, score.metric))) and not score.partial:
            notes = f"lm-eval {_title(score)}, {score.metric}"
            entry = EvalResultEntry(*benchmark, value=round(100 * score.value, 2), notes=notes)
            entries.setdefault(score.task, []).append(entry)
    for task, rows in entries.items():
        write_text(folder / ".eval_results" / f"{task}.yaml", yaml.safe_dump(eval_result_entries_to_yaml(rows)))


def _description(base_model: str | None, origin: Provenance) -> list[tuple[str, str]]:
    rows = [("Base model", public_name(base_model) if base_model else "not recorded")]
    rows.append(("Data", origin.public_data or ("a private file of facts" if origin.split else "not recorded")))
    if origin.split and origin.split.caveat:
        rows.append(("Note", origin.split.caveat))
    if origin.arm:
        rows.append(("Arm", origin.arm))
    if origin.summary and origin.checkpoint:
        summary = origin.summary
        epoch = summary.early_stop_epoch if origin.checkpoint == "early_stop" else summary.epochs
        rows.append(("Checkpoint", f"epoch {epoch} of {summary.epochs}, {_CHECKPOINTS[origin.checkpoint]}"))
        ending = f"{summary.train_accuracy:.0%} learned by the last epoch" + (
            "" if summary.converged else ", not converged"
        )
        rows.append(("Training facts", f"{summary.examples}, with {ending}"))
    return rows


def _index_entry(score: Score) -> EvalResult:
    metric, _, kind = score.metric.partition(",")
    return EvalResult(
        task_type="text-generation",
        dataset_type=score.task,
        dataset_name=_title(score),
        dataset_config=_title(score),
        metric_type=metric,
        metric_config=None if kind == "none" else kind,
        metric_value=score.value,
    )


def _title(score: Score) -> str:
    notes = ", ".join(filter(None, (score.variant, "some questions only" if score.partial else "")))
    return f"{score.task} ({notes})" if notes else score.task


def _literal(text: str) -> str:
    """Text that Markdown shows as it is, on one line. An underscore within a word is harmless."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
