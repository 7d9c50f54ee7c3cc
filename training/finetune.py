"""One fine-tuning run without a study: `accelerate launch -m training.finetune --help`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from factgap.training.disk import writing_to
from factgap.training.folder import RunFolder, RunSettings
from factgap.training.settings import Guard, Job, Resources, Training
from factgap_core.engines.allocator import keep_freed_memory
from factgap_core.errors import FactgapError
from factgap_core.file_options import columns_named
from factgap_core.model_flags import Model, Revision, TrustRemoteCode
from factgap_core.model_names import trusting_remote_code, with_revision
from factgap_core.progress import log_to_standard_error
from factgap_core.protocol import AS_TRAINERS_RENDER, Prompting
from factgap_core.storage import read_json
from factgap_core.workspace import Workspace

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
_TRAINING, _RESOURCES = Training(), Resources()
_GROUPS = ("training", "resources", "reading")
"""The parts of a job whose names are no part of their flags."""


def _like(field: str) -> typer.models.OptionInfo:
    return typer.Option(help=(Training.model_fields | Resources.model_fields)[field].description)


@app.command()
def finetune(
    model: Model,
    train: Annotated[Path, typer.Option(help="The facts to learn, in any file that `factgap data show` reads.")],
    validation: Annotated[Path, typer.Option(help="The facts that choose the early stop.")],
    out: Annotated[Path, typer.Option(help="The run's folder. An unfinished run in it is resumed.")],
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE=NAME", help="Name a column of both files, as in question=Frage. May repeat."),
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of both workbooks.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The encoding of both files, such as cp1250.")] = None,
    no_header: Annotated[bool, typer.Option("--no-header", help="Neither table has a header.")] = False,
    skip_malformed: Annotated[bool, typer.Option("--skip-malformed", help="Leave out malformed rows.")] = False,
    epochs: Annotated[int, _like("epochs")] = _TRAINING.epochs,
    steps: Annotated[int | None, _like("steps")] = None,
    batch_size: Annotated[int, _like("batch_size")] = _TRAINING.batch_size,
    learning_rate: Annotated[float, _like("learning_rate")] = _TRAINING.learning_rate,
    weight_decay: Annotated[float, _like("weight_decay")] = _TRAINING.weight_decay,
    schedule: Annotated[str, typer.Option(help="constant or cosine, after the warm-up.")] = _TRAINING.schedule,
    warmup_steps: Annotated[int, _like("warmup_steps")] = _TRAINING.warmup_steps,
    early_stop: Annotated[str, typer.Option(help="exact_match or loss, on validation.")] = _TRAINING.early_stop,
    target_loss: Annotated[float | None, _like("target_loss")] = None,
    max_length: Annotated[int | None, _like("max_length")] = None,
    lora_rank: Annotated[int | None, typer.Option(help="Train LoRA adapters of this rank.")] = None,
    lora_alpha: Annotated[float | None, typer.Option(help="Their scale, times the rank. By default 32.")] = None,
    guard: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Hold the model to what it was, on these prompts and replies.")
    ] = None,
    guard_weight: Annotated[float, typer.Option(help="Of the guard's loss.")] = Guard().weight,
    seed: Annotated[int, typer.Option(help="Decides the order of the facts, and the adapters' first values.")] = 0,
    precision: Annotated[str, typer.Option(help="auto, fastest, float32, bfloat16 or float16.")] = "auto",
    chat_template: Annotated[bool, typer.Option("--chat-template", help="Ask through the chat template.")] = False,
    workspace: Annotated[
        Path | None, typer.Option(help="Use this workspace's prompts, and put its split into the checkpoints.")
    ] = None,
    micro_batch_size: Annotated[int | None, _like("micro_batch_size")] = None,
    gradient_checkpointing: Annotated[bool, _like("gradient_checkpointing")] = False,
    save_minutes: Annotated[float, _like("save_minutes")] = _RESOURCES.save_minutes,
    trackers: Annotated[list[str] | None, typer.Option("--tracker", help="tensorboard or wandb. May repeat.")] = None,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Fine-tune a model on facts, and write its early_stop and convergence checkpoints."""
    lora = {name: value for name, value in (("rank", lora_rank), ("alpha", lora_alpha)) if value is not None}
    training = {
        "epochs": epochs,
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "weight_decay": weight_decay,
        "schedule": schedule,
        "warmup_steps": warmup_steps,
        "early_stop": early_stop,
        "target_loss": target_loss,
        "max_length": max_length,
        "lora": lora or None,
        "guard": {"weight": guard_weight} if guard else None,
    }
    resources = {
        "micro_batch_size": micro_batch_size,
        "gradient_checkpointing": gradient_checkpointing,
        "save_minutes": save_minutes,
        "trackers": trackers or (),
    }
    paths = {"train": train, "validation": validation, "guard": guard, "out": out, "workspace": workspace}
    reading = {"sheet": sheet, "encoding": encoding, "header": not no_header, "skip_malformed": skip_malformed}
    try:
        settings = {"seed": seed, "precision": precision, "prompting": _prompting(workspace, chat_template)}
        groups = {
            "training": training,
            "resources": resources,
            "reading": reading | {"columns": columns_named(column or [])},
        }
        with writing_to(out), trusting_remote_code(trust_remote_code):
            job = _job({"model": with_revision(model, revision)} | paths | settings | groups)
            _run(_as_trainers_render(job) if chat_template and workspace is None else job)
    except FactgapError as error:
        typer.echo(str(error), err=True)
        raise typer.Exit(1) from None
    if os.environ.get("RANK", "0") == "0":
        typer.echo((out / "summary.json").read_text(encoding="utf-8"), nl=False)


def _prompting(workspace: Path | None, chat_template: bool) -> Prompting:
    if workspace is None:
        return Prompting(chat_template=chat_template)
    prompting = Workspace.open(workspace).split().prompting
    if chat_template and not prompting.chat_template:
        raise FactgapError(f"{workspace} puts its questions without a chat template.", "Leave out --chat-template.")
    return prompting


def _as_trainers_render(job: Job) -> Job:
    """Its checkpoints carry no split, so they will be asked like any trainer's. A run that has begun keeps its way."""
    from factgap_core.engines.models.loading import load_tokenizer
    from factgap_core.engines.models.tokens import Tokens

    begun = RunFolder(job.out).settings_file
    if begun.is_file():
        thoughts = read_json(begun, RunSettings).prompting.thoughts
    elif Tokens(load_tokenizer(job.model), chat_template=True).trainers_render_otherwise:
        thoughts = AS_TRAINERS_RENDER
    else:
        return job
    return job.model_copy(update={"prompting": job.prompting.model_copy(update={"thoughts": thoughts})})


def _job(fields: dict[str, object]) -> Job:
    try:
        return Job.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        names = [name for name in first["loc"] if isinstance(name, str) and name not in _GROUPS]
        flag = "-".join(names).replace("_", "-").replace("trackers", "tracker")
        raise FactgapError(
            f"--{flag} cannot be {first['input']}.", f"{first['msg'].removeprefix('Value error, ')}."
        ) from None


def _run(job: Job) -> None:
    from factgap.training.inputs import Inputs
    from factgap.training.loop import fine_tune
    from factgap_core import migrate

    migrate.training_run(job.out)
    inputs, folder = Inputs.read(job), RunFolder(job.out)
    if not folder.is_finished():
        folder.discard(folder.stop_file)
        fine_tune(inputs)


def main() -> None:
    keep_freed_memory()
    log_to_standard_error()
    app()


if __name__ == "__main__":
    main()
