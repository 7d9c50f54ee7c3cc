"""An exported model's card, and its entries for the Hub's leaderboards."""

import re
from pathlib import Path

import yaml
from huggingface_hub import EvalResult, EvalResultEntry, ModelCardData, eval_result_entries_to_yaml

from factgap.training.private import is_hub_id, public_name
from factgap.training.provenance import Provenance, Score
from factgap_core.model_names import split_revision
from factgap_core.storage import to_json, write_text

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
