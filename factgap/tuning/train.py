"""From a file's labels to an adapter: the material, the training run, and the adapter's place in the folder."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from factgap.analysis.checks.records import Check
from factgap.audit.review_page import PAGE
from factgap.audit.split import Labels
from factgap.job import Job
from factgap.splitting.settings import Asking
from factgap.teaching import struck
from factgap.teaching.teach import Lesson, additions_for
from factgap.training import settings
from factgap.training.folder import ADAPTER, RunFolder
from factgap.tuning.recipe import Course, one_of_each
from factgap.tuning.summary import Trained
from factgap_core import added
from factgap_core.engines.allocator import release_memory
from factgap_core.engines.models.commits import weights_identity
from factgap_core.engines.models.model_source import adapter_base
from factgap_core.engines.ray.workers import stop_workers
from factgap_core.errors import FactgapError
from factgap_core.files import FactFile
from factgap_core.prompts import without_reasoning
from factgap_core.protocol import AS_TRAINERS_RENDER, Prompting, Templates
from factgap_core.storage import digest, duplicate, read_json, read_jsonl, to_json
from factgap_core.workspace import Epoch, TrainingSummary, Workspace

FILE, CHECK, RUN = added.TRAINING_FILE, "check", added.TRAINING_FOLDER
_INPUTS = "inputs.json"
_FILES = {name: f"{name}.jsonl" for name in ("train", "validation", "guard")}


def check_can_train(asking: Asking, workspace: Workspace) -> None:
    """Before any slow work, such as writing the rows of documents. It writes nothing."""
    from factgap.training.adapters import check_has_narrowing_layers
    from factgap_core.engines.models.loading import check_model

    root, model = workspace.root, asking.model
    if root.is_file():
        raise FactgapError(f"{root} is a file.", "Name a folder for --out.")
    if workspace.design_file.exists():
        raise FactgapError(f"{root} holds a study.", "Choose another --out.")
    if asking.probe.server:
        raise FactgapError("A model on a server cannot be trained.", "Name its folder, or its name on the Hub.")
    if Path(model).is_dir() and Path(model).resolve().is_relative_to(root.resolve() / ADAPTER):
        raise FactgapError(f"The results would overwrite {model}.", "Choose another --out.")
    if adapter_base(model):
        raise FactgapError(
            f"{model} is an adapter, and no runtime puts one adapter on another.",
            "Train its base model on the old facts and the new together, or `factgap export` it and train that.",
        )
    check_model(model, for_training=True)
    check_has_narrowing_layers(model)
    workspace.check_unlocked()


def check_files(workspace: Workspace, given: Iterable[FactFile]) -> None:
    """None of the user's may be in the way of the results."""
    root = workspace.root
    for file in given:
        file.protect(root / FILE, root / ADAPTER, root / RUN, root / CHECK)
    in_the_run = (root / RUN / name for name in (added.FILE, struck.FILE, _INPUTS, *_FILES.values()))
    workspace.owned.check(root / FILE, *in_the_run, root / ADAPTER / "adapter_config.json", root / ADAPTER)


def train_adapter(job: Job, labels: Labels, lesson: Lesson, recipe: Mapping[str, Any], seed: int) -> Trained:
    """The result has no verdict yet. A run of the same inputs is gone on with, and one of others is replaced."""
    from factgap.training.launch import train

    workspace, root = job.workspace, job.workspace.root
    with Workspace.create(root).locked():
        additions, warnings = additions_for(job, labels, lesson, are_for_the_guard=True)
        new = additions.material.to_teach
        about = labels.summary.model_dump(include={"model", "data", "rows"})
        warnings = [*labels.summary.warnings, *warnings, *_contradictions(labels), *_left_out(job)]
        skipped = len(additions.material.others)
        trained = Trained(**about, new=len(one_of_each(new)), skipped=skipped, warnings=tuple(warnings))
        if not new:
            is_left = (root / ADAPTER).exists()
            left = [f"{root / ADAPTER} and {FILE} are an earlier run's, and stay as they were."] if is_left else []
            return trained.model_copy(update={"warnings": (*warnings, *left)})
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
        summary = read_json(folder.summary_file, TrainingSummary)
        too_long = f"Examples longer than `training.max_length`, which are not trained on: {summary.too_long:,}."
        figures = {
            "warnings": (*warnings, too_long) if summary.too_long else trained.warnings,
            "adapter": root / ADAPTER,
            "prompt": None if prompting.chat_template else prompting.templates.zero_shot,
            "wordings": sum(row.role in added.TEACHING and not row.is_held_back for row in rows),
            "guard_prompts": len(course.guard) if run.training.guard else 0,
            "abstentions": sum(row.role == "abstention" for row in rows),
            "steps": summary.steps,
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


def _contradictions(labels: Labels) -> list[str]:
    """The check takes any of such a question's answers for right, so its verdict does not show them."""
    summary = labels.summary
    return [
        f"Questions with answers that contradict each other, of which a model can learn only one: "
        f"{summary.contradicted:,}. The first is {first.question!r}, and {labels.folder / PAGE} lists them."
        for first in summary.contradictions[:1]
    ]


def _left_out(job: Job) -> list[str]:
    """What of the file is not trained on as it stands."""
    file = job.file
    texts = (str(fields) for _, fields in file.fields(lambda column: True))
    counts = {
        "Malformed rows, which are not trained on": len(file.malformed),
        "Turns with no text to learn, such as tool calls, which are not trained on": len(file.turns) - len(file.facts),
        "Rows with thoughts, of which only the answer is trained on": sum(without_reasoning(t) != t for t in texts),
        "Turns with choices, whose answers are taught as in `B:Lima`": sum(bool(fact.choices) for fact in file.facts),
        "Preferences, of which only the chosen reply is trained on": len(file.rows) * file.is_of_preferences,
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
        **{name: folder / _FILES[name] for name in files},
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
            owned.write_jsonl(folder / _FILES[name], facts)
        owned.write_text(folder / _INPUTS, inputs)
    return run


def _place_adapter(workspace: Workspace, trained: Path) -> None:
    with workspace.owned.replacing(workspace.root / ADAPTER) as scratch:
        duplicate(trained, scratch)
