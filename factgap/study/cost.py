"""Writes the study that measures a file's cost: the file as it is against the better one, on one recipe."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from factgap.audit.outputs import COST_STUDY, EARLIER
from factgap.audit.stored_labels import StoredLabels
from factgap.job import Job
from factgap.settings import merged
from factgap.study.grid import read_settings
from factgap.study.schema import Study
from factgap_core.errors import FactgapError
from factgap_core.files import FactFile
from factgap_core.workspace import Split, Workspace

_HEADING = (
    "# The file as it is against the better or the teaching one. Put your own recipe under `training`.\n"
    "# Another `factgap split` into this folder keeps your changes to everything above `model`.\n"
)
_YOURS: dict[str, Any] = {
    "training": {"lora": {}, "epochs": 3, "learning_rate": 2e-4, "batch_size": 8, "early_stop": "loss"},
    "seeds": [0],
    "resources": {},
    "sizes": {"validation": 100, "test": 500},
    "evaluation": {"tasks": ["id", "eq_id_fair"], "checkpoints": ["convergence"]},
    "templates": {"zero_shot": "{question}"},
}
_LABELLED_WITH = {"precision", "chat_template", "probe", "labelling", "factscore", "data_options"}


def write_study(job: Job, split: Split, rival: Path, overrides: Mapping[str, Any], name: str = "better") -> str:
    """Of the file against its `rival`, whose arm has the `name`. Returns the command that runs it."""
    workspace, settings = job.workspace, job.settings
    root, earlier = workspace.root.resolve(), _recipe_so_far(workspace.root)
    asked = settings.model_dump(mode="json", include={key: _keys(overrides[key]) for key in _YOURS if key in overrides})
    # Beside the study, so that the folder can be moved. A bare name could be taken for a data set's.
    data = f"./{Path(job.data).name}" if Path(job.data).parent == root else job.data
    ours = {
        "model": settings.model,
        "data": data,
        "arms": {name: {"facts": "file", "file": f"./{rival.name}"}, "as_is": {"facts": "file", "file": data}},
        "compare": [[name, "as_is"]],
        "decoding": split.prompting.decoding.model_dump(),
        "demonstrations": {"sets": 1, "shots": 1},  # each is withheld from training, and these tasks show none
        "labelling": {"file": f"./{workspace.labels_file.name}"},
    }
    elsewhere = {"probe": {"server"}, "labelling": {"file"}}  # the labels are there already, and training is local
    labelled = settings.model_dump(mode="json", include=_LABELLED_WITH, exclude=elsewhere, exclude_defaults=True)
    return _write(workspace, merged(_YOURS | earlier, asked, ours, labelled))


def _recipe_so_far(root: Path) -> dict[str, Any]:
    """That of the folder's study, or else of the last one that was set aside."""
    set_aside = sorted(root.glob(f"{EARLIER}*/{COST_STUDY}"), key=lambda file: (len(str(file)), file), reverse=True)
    file = next((file for file in (root / COST_STUDY, *set_aside) if file.exists()), None)
    return {key: value for key, value in read_settings(file).items() if key in _YOURS} if file else {}


def add_teaching_arm(job: Job, teaching: Path) -> str:
    """Returns the command that runs the study. A split has written one only for a better file."""
    workspace = job.workspace
    if not (workspace.root / COST_STUDY).exists():
        return write_study(job, workspace.split(), teaching, {}, "teach")
    settings = read_settings(workspace.root / COST_STUDY)
    settings["arms"]["teach"] = {"facts": "file", "file": f"./{teaching.name}"}
    settings["compare"] = [[arm, "as_is"] for arm in settings["arms"] if arm != "as_is"]
    return _write(workspace, settings)


def _write(workspace: Workspace, settings: Mapping[str, Any]) -> str:
    file = workspace.root / COST_STUDY
    workspace.owned.claim(file)
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None)
    workspace.owned.write_text(file, _HEADING + text)
    return shlex.join(["factgap", "run", _argument(file), "--out", _argument(workspace.root / "cost")])


def check_better_file_is_current(study: Study) -> None:
    """Refuse a study of a better file that was made from other rows, weights or corrections than are there now."""
    labels = StoredLabels(Path(study.labelling.file or ""))
    if not labels.are_of_a_file:
        return
    found, trained_on = labels.summary, {Path(arm.file).resolve() for arm in study.arms.values() if arm.file}
    if found.better is None or (labels.folder / found.better.path.name).resolve() not in trained_on:
        return
    # Neither another model nor another order of the rows makes the better file another.
    causes = {
        "weights": f"The files of {study.model} have changed since it labelled {found.data}.",
        "asking": f"{found.data} was not labelled in the way that {study.model} is asked now.",
        "corrections": f"{labels.corrections_not_applied} has corrections that the better file does not follow yet.",
        "rows": f"{study.data} does not have the rows that were labelled, "
        f"so {found.better.path.name} is not made from it.",
    }
    if not found.model_identity:  # the dates of files are too little to refuse on
        del causes["weights"]
    for stale in labels.why_stale(study.model, rows=FactFile(study.data, study.data_options)):
        if stale.part in causes:
            raise FactgapError(
                causes[stale.part],
                f"Run `factgap split` into {labels.folder} again, which keeps your recipe in {COST_STUDY}. "
                "Then run this study.",
            )


def _keys(settings: Any) -> Any:
    """Those that were given, as pydantic's `include` takes them."""
    return dict.fromkeys(settings, True) if isinstance(settings, Mapping) else True


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
