"""From a file's labels to an adapter: the material, the training run, and the adapter's place in the folder."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from factgap.analysis.checks.records import Check
from factgap.audit.split import Labels
from factgap.job import Job
from factgap.teaching import struck
from factgap.teaching.teach import Lesson, additions_for
from factgap.training import settings
from factgap.training.folder import ADAPTER, RunFolder
from factgap.tuning.recipe import Course
from factgap.tuning.summary import Trained
from factgap_core import added
from factgap_core.engines.allocator import release_memory
from factgap_core.engines.models.commits import weights_identity
from factgap_core.engines.models.model_source import adapter_base
from factgap_core.engines.ray.workers import stop_workers
from factgap_core.errors import FactgapError
from factgap_core.files import FactFile
from factgap_core.protocol import AS_TRAINERS_RENDER, Prompting, Templates
from factgap_core.storage import digest, duplicate, read_json, read_jsonl, to_json
from factgap_core.workspace import Epoch, TrainingSummary, Workspace

FILE, CHECK, RUN = added.TRAINING_FILE, "check", added.TRAINING_FOLDER
_INPUTS = "inputs.json"


def check_can_train(job: Job, others: Iterable[FactFile]) -> None:
    """Before any slow work. It writes nothing."""
    from factgap_core.engines.models.loading import check_model

    root, model = job.workspace.root, job.settings.model
    if root.is_file():
        raise FactgapError(f"{root} is a file.", "Name a folder for --out.")
    if job.workspace.design_file.exists():
        raise FactgapError(f"{root} holds a study.", "Choose another --out.")
    if job.settings.probe.server:
        raise FactgapError("A model on a server cannot be trained.", "Name its folder, or its name on the Hub.")
    if Path(model).is_dir() and Path(model).resolve().is_relative_to(root.resolve() / ADAPTER):
        raise FactgapError(f"The results would overwrite {model}.", "Choose another --out.")
    if adapter_base(model):
        raise FactgapError(
            f"{model} is an adapter, and no runtime puts one adapter on another.",
            "Train its base model on the old facts and the new together, or `factgap export` it and train that.",
        )
    check_model(model, for_training=True)
    job.workspace.check_unlocked()
    files = [root / FILE, root / RUN / added.FILE, root / RUN / struck.FILE]
    for file in (job.file, *others):
        file.protect(*files, root / ADAPTER, root / RUN, root / CHECK)
    job.workspace.owned.check(*files, root / ADAPTER / "adapter_config.json", root / ADAPTER)


def train_adapter(job: Job, labels: Labels, lesson: Lesson, recipe: Mapping[str, Any], seed: int) -> Trained:
    """The result has no verdict yet. A run of the same inputs is gone on with, and one of others is replaced."""
    from factgap.training.launch import train

    workspace, root = job.workspace, job.workspace.root
    with Workspace.create(root).locked():
        additions, warnings = additions_for(job, labels, lesson, are_for_the_guard=True)
        new = additions.material.to_teach
        about = labels.summary.model_dump(include={"model", "data", "rows"})
        trained = Trained(**about, new=len(new), warnings=(*labels.summary.warnings, *warnings, *_left_out(job)))
        if not new:
            return trained
        rows = additions.rows()
        struck.write_added(workspace.owned, root / RUN, rows, additions.struck)
        prompting = _prompting(job, labels)
        course = Course.of(job.file.facts, new, rows, prompting.chat_template)
        del additions
        stop_workers()
        release_memory()

        run = _prepared(job, course, prompting, course.training(recipe), seed)
        train(run)
        folder = RunFolder(run.out)
        rounds = read_jsonl(folder.metrics_file, Epoch)
        figures = {
            "adapter": root / ADAPTER,
            "prompt": None if prompting.chat_template else prompting.templates.zero_shot,
            "wordings": sum(row.role in added.TEACHING and not row.is_held_back for row in rows),
            "guard_prompts": len(course.guard),
            "abstentions": sum(row.role == "abstention" for row in rows),
            "steps": read_json(folder.summary_file, TrainingSummary).steps,
            "held_back_learned": rounds[-1].validation_learned,
            "drift": rounds[-1].drift,
            "seconds": round(sum(one.seconds for one in rounds), 1),
        }
        trained = trained.model_copy(update=figures)
        workspace.owned.write_json(root / FILE, trained)  # no earlier verdict may stand beside the new adapter
        _place_adapter(workspace, run.out / ADAPTER)
    return trained


def concluded(workspace: Workspace, trained: Trained, check: Check) -> Trained:
    (verdict,) = check.verdict.values()
    trained = trained.model_copy(update={"verdict": verdict, "check": check})
    workspace.owned.write_json(workspace.root / FILE, trained)
    return trained


def _left_out(job: Job) -> list[str]:
    file = job.file
    counts = {
        "Malformed rows, which are not trained on": len(file.malformed),
        "Turns with no text to learn, such as tool calls, which are not trained on": len(file.turns) - len(file.facts),
    }
    return [f"{what}: {count:,}." for what, count in counts.items() if count]


def _prompting(job: Job, labels: Labels) -> Prompting:
    """A chat model is given just the question, and any other has it after `Question:`."""
    from factgap_core.engines.models.loading import load_tokenizer
    from factgap_core.engines.models.tokens import Tokens

    asked = Workspace(labels.folder).split().prompting
    if not asked.chat_template:
        return Prompting(templates=Templates(zero_shot=Templates().fewshot))
    is_rendered_otherwise = Tokens(load_tokenizer(job.settings.model), True).trainers_render_otherwise
    thoughts = AS_TRAINERS_RENDER if is_rendered_otherwise else asked.thoughts
    return Prompting(chat_template=True, thoughts=thoughts, templates=Templates(zero_shot="{question}"))


def _prepared(job: Job, course: Course, prompting: Prompting, training: settings.Training, seed: int) -> settings.Job:
    owned, folder = job.workspace.owned, job.workspace.root / RUN
    files = {"train": course.taught, "validation": course.validation, "guard": course.guard}
    run = settings.Job(
        model=job.settings.model,
        **{name: folder / f"{name}.jsonl" for name in files},
        out=folder / "run",
        writes="adapter",
        seed=seed,
        precision=job.settings.precision,
        prompting=prompting,
        training=training,
        resources=job.settings.resources,
    )
    decisive = run.model_dump(include={"model", "seed", "precision", "prompting", "training"})
    ids = [sorted(fact.id for fact in facts) for facts in files.values()]
    inputs = to_json(digest(weights_identity(run.model), decisive, ids))
    if not (folder / _INPUTS).exists() or (folder / _INPUTS).read_text() != inputs:
        RunFolder(run.out).owned.remove_all()
        for name, facts in files.items():
            owned.write_jsonl(folder / f"{name}.jsonl", facts)
        owned.write_text(folder / _INPUTS, inputs)
    return run


def _place_adapter(workspace: Workspace, trained: Path) -> None:
    with workspace.owned.replacing(workspace.root / ADAPTER) as scratch:
        duplicate(trained, scratch)
