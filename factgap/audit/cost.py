"""Writes the study that measures a file's cost: the file as it is against the better one, on one recipe."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from factgap.audit import summary
from factgap.earlier_labels import weights_have_changed
from factgap.grid import merged, read_settings
from factgap.study import Study
from factgap_core.data.files import FactFile
from factgap_core.errors import FactgapError
from factgap_core.facts import Finding
from factgap_core.storage import read_json, read_jsonl
from factgap_core.workspace import Split, Workspace

FILE = "cost.yaml"
_HEADING = (
    "# The file as it is against the better or the teaching one. Put your own recipe under `training`.\n"
    "# Another `factgap split` into this folder keeps your changes to everything above `model`.\n"
)
_YOURS: dict[str, Any] = {
    "training": {"lora": {}, "epochs": 3, "learning_rate": 2e-4, "batch_size": 8, "early_stop": "loss"},
    "seeds": [0],
    "resources": {},
    "sizes": {"validation": 100, "test": 500},
    "evaluation": {"tasks": ["id", "eq_id"], "checkpoints": ["convergence"]},
    "templates": {"zero_shot": "{question}"},
}
_LABELLED_WITH = {"precision", "chat_template", "probe", "labelling", "factscore", "data_options"}


def write_study(
    workspace: Workspace, study: Study, split: Split, rival: Path, overrides: Mapping[str, Any], name: str = "better"
) -> str:
    """Of the file against its `rival`, whose arm has the `name`. Returns the command that runs it."""
    file, root = workspace.root / FILE, workspace.root.resolve()
    earlier = {key: value for key, value in read_settings(file).items() if key in _YOURS} if file.exists() else {}
    asked = study.model_dump(mode="json", include={key: _keys(overrides[key]) for key in _YOURS if key in overrides})
    # Beside the study, so that the folder can be moved. A bare name could be taken for a data set's.
    data = f"./{Path(study.data).name}" if Path(study.data).parent == root else study.data
    ours = {
        "model": study.model,
        "data": data,
        "arms": {name: {"facts": "file", "file": f"./{rival.name}"}, "as_is": {"facts": "file", "file": data}},
        "compare": [[name, "as_is"]],
        "decoding": split.prompting.decoding.model_dump(),
        "demonstrations": {"sets": 1, "shots": 1},  # each is withheld from training, and these tasks show none
        "labelling": {"file": f"./{workspace.labels_file.name}"},
    }
    elsewhere = {"probe": {"server"}, "labelling": {"file"}}  # the labels are there already, and training is local
    labelled = study.model_dump(mode="json", include=_LABELLED_WITH, exclude=elsewhere, exclude_defaults=True)
    return _write(workspace, merged(_YOURS | earlier, asked, ours, labelled))


def add_teaching_arm(workspace: Workspace, study: Study, teaching: Path) -> str:
    """Returns the command that runs the study. A split has written none if no Known row was left to train on."""
    if not (workspace.root / FILE).exists():
        return write_study(workspace, study, workspace.split(), teaching, {}, "teach")
    settings = read_settings(workspace.root / FILE)
    settings["arms"]["teach"] = {"facts": "file", "file": f"./{teaching.name}"}
    settings["compare"] = [[arm, "as_is"] for arm in settings["arms"] if arm != "as_is"]
    return _write(workspace, settings)


def _write(workspace: Workspace, settings: Mapping[str, Any]) -> str:
    file = workspace.root / FILE
    workspace.owned.claim(file)
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None)
    workspace.owned.write_text(file, _HEADING + text)
    return shlex.join(["factgap", "run", _argument(file), "--out", _argument(workspace.root / "cost")])


def check_better_file_is_current(study: Study) -> None:
    """Refuse a study of a better file that was made from other rows, weights or corrections than are there now."""
    labels = Path(study.labelling.file or "")
    if not (labels.is_file() and labels.with_name(summary.FILE).is_file()):
        return
    found = read_json(labels.with_name(summary.FILE), summary.Summary)
    trained_on = {Path(arm.file).resolve() for arm in study.arms.values() if arm.file}
    if found.better is None or labels.with_name(found.better.path.name).resolve() not in trained_on:
        return
    remedy = f"Run `factgap split` into {labels.parent} again, which keeps your recipe in {FILE}. Then run this study."
    if (
        found.model == study.model
        and found.model_identity
        and weights_have_changed(found.model, found.model_identity, labels)
    ):
        raise FactgapError(f"The files of {study.model} have changed since it labelled {found.data}.", remedy)
    corrected = summary.corrections_not_applied(found, labels.parent)
    if corrected:
        raise FactgapError(f"{corrected} has corrections that the better file does not follow yet.", remedy)
    labelled = {finding.id for finding in read_jsonl(labels, Finding)}
    if labelled != {turn.fact.id for turn in FactFile(study.data, study.data_options).turns}:
        raise FactgapError(
            f"{study.data} does not have the rows that were labelled, so {found.better.path.name} is not made from it.",
            remedy,
        )


def _keys(settings: Any) -> Any:
    """Those that were given, as pydantic's `include` takes them."""
    return dict.fromkeys(settings, True) if isinstance(settings, Mapping) else True


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
