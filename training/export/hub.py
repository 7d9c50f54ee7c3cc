"""The Hugging Face Hub: an upload, and the files that its leaderboards read."""

import shlex
from pathlib import Path

import yaml
from huggingface_hub import EvalResultEntry, HfApi, eval_result_entries_to_yaml
from huggingface_hub.errors import HFValidationError, HTTPError
from huggingface_hub.utils import validate_repo_id

from factgap.training.provenance import Score
from factgap_core.errors import FactgapError
from factgap_core.storage import write_text

# An lm-eval task and its main metric: the Hub's benchmark, and the task's id there.
BENCHMARKS = {
    ("mmlu_pro", "exact_match,custom-extract"): ("TIGER-Lab/MMLU-Pro", "mmlu_pro"),
    ("leaderboard_mmlu_pro", "acc,none"): ("TIGER-Lab/MMLU-Pro", "mmlu_pro"),
    ("gpqa_diamond_zeroshot", "acc,none"): ("Idavidrein/gpqa", "diamond"),
    ("gpqa_diamond_cot_zeroshot", "exact_match,flexible-extract"): ("Idavidrein/gpqa", "diamond"),
    ("leaderboard_gpqa_diamond", "acc_norm,none"): ("Idavidrein/gpqa", "diamond"),
    ("gsm8k", "exact_match,strict-match"): ("openai/gsm8k", "gsm8k"),
}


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


def write_benchmark_results(folder: Path, scores: list[Score]) -> None:
    """One file for each task that is a whole benchmark of the Hub's, whose leaderboards are in per cent."""
    entries: dict[str, list[EvalResultEntry]] = {}
    for score in scores:
        if (benchmark := BENCHMARKS.get((score.task, score.metric))) and not score.partial:
            notes = f"lm-eval {score.title}, {score.metric}"
            entry = EvalResultEntry(*benchmark, value=round(100 * score.value, 2), notes=notes)
            entries.setdefault(score.task, []).append(entry)
    for task, rows in entries.items():
        write_text(folder / ".eval_results" / f"{task}.yaml", yaml.safe_dump(eval_result_entries_to_yaml(rows)))
