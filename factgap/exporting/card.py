"""An export's model card. It has verdicts and figures, and no question, answer, reply or file name of the user's."""

import re
from collections.abc import Iterator, Sequence

from huggingface_hub import EvalResult, ModelCardData

from factgap.analysis.blocks import Table
from factgap.analysis.checks.display import tables
from factgap.analysis.checks.verdict import IN_WORDS
from factgap.exporting.display import table_of
from factgap.exporting.records import Exported
from factgap.exporting.source import Source
from factgap.training.export.prompt import BARE
from factgap.training.private import is_hub_id, public_name
from factgap.training.provenance import Score
from factgap_core.model_names import split_revision
from factgap_core.storage import to_json

_CHECKPOINTS = {"early_stop": "the best on the validation questions", "convergence": "the last"}


def card(source: Source, exported: Exported) -> str:
    origin, base_model, name = source.origin, source.base_model, exported.folder.resolve().name
    scores = [score for score in origin.scores if not score.in_group]
    metadata = ModelCardData(
        model_name=name,
        base_model=split_revision(base_model)[0] if base_model and is_hub_id(base_model) else None,
        library_name="gguf" if exported.is_gguf else "transformers",
        pipeline_tag="text-generation",
        tags=["factgap"],
        eval_results=[_index_entry(score) for score in scores] or None,
    )
    lines = ["---", metadata.to_yaml(), "---", "", f"# {_literal(name)}", ""]
    lines += [f"- {label}: {_literal(text)}" for label, text in _description(source)]
    if source.check and source.checked_as:
        check, model = source.check, source.checked_as
        lines += ["", f"## Verdict: {IN_WORDS[check.verdict[model]]}", "", _literal(check.reason[model]), ""]
        lines.append(f"`factgap check` compared the weights, before export, with {_literal(public_name(check.base))}.")
        for table in tables(check, model):
            lines += _table(table) if table.name in ("measures", "tasks") else []
    if exported.trials:
        lines += ["", "## After export" + (": a file failed its test" if exported.passed is False else "")]
        lines += _table(table_of(exported))
    if origin.settings:
        settings = origin.settings.model_dump(include={"seed", "precision", "training"})
        settings["prompt"] = origin.settings.prompting.templates.zero_shot
        settings["chat_template"] = origin.settings.prompting.chat_template
        lines += ["", "## Training settings", "", "```json", to_json(settings, indent=2), "```"]
    if scores:
        rows = [[score.title, score.metric.removesuffix(",none"), f"{score.value:.4f}"] for score in scores]
        lines += ["", "## Results from lm-eval", "", *_rows(["task", "metric", "value"], rows)]
    return "\n".join(lines) + "\n"


def _table(table: Table) -> Iterator[str]:
    yield from ["", f"{_literal(table.title)}:", "", *_rows(table.header, table.rows), "", _literal(table.note)]
    if table.name == "measures":  # a task's caution may name a file
        yield from (_literal(f"{row[0]} is {mark}.") for row, mark in zip(table.rows, table.marks, strict=True) if mark)


def _rows(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    first, *rest = (f"| {' | '.join(_literal(str(cell)) for cell in row)} |" for row in [header, *rows])
    return [first, "|---" * len(header) + "|", *rest]


def _description(source: Source) -> list[tuple[str, str]]:
    origin, base_model = source.origin, source.base_model
    rows = [("Base model", public_name(base_model) if base_model else "not recorded")]
    is_private = origin.split or (source.checked_as and source.check and source.check.data)
    rows.append(("Data", origin.public_data or ("a private file of facts" if is_private else "not recorded")))
    if source.way and source.way.prompt != BARE:
        who = "Put this around each question" if source.way.chat_template else "Its chat template gives this"
        rows.append(("Prompt", f"{who}: {source.way.prompt!r}"))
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
        dataset_name=score.title,
        dataset_config=score.title,
        metric_type=metric,
        metric_config=None if kind == "none" else kind,
        metric_value=score.value,
    )


def _literal(text: str) -> str:
    """Text that Markdown shows as it is, on one line. An underscore within a word is harmless."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
