"""Recognises factgap's files in a folder that has no record of them, as release 0.1 left its folders.

A name alone is not enough. Each file must be vouched for by one whose content only factgap writes: a stage's entry, a
report's or a split's summary, a training run's settings. `ownership.py` asks once, and keeps the answer.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from factgap_core.harness_logs import is_log

_POOLS = ("train", "validation", "test")
_SIDES = ("known", "unknown", "skipped")
_STAGE_OUTPUTS = {
    "split": ["split.json", "labels.jsonl", "demonstrations.jsonl", *(f"pools/{pool}.jsonl" for pool in _POOLS)],
    "perturbed": [f"pools/perturbed_{pool}.jsonl" for pool in _POOLS],
    "similarity": ["similarity.jsonl"],
}
_CHECKPOINT_FILE = re.compile(
    r"(generation_)?config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?"
    r"|(tokenizer(_config)?|special_tokens_map|added_tokens|vocab|tekken)\.json|(tokenizer|spiece)\.model"
    r"|(merges|vocab)\.txt|(chat_template|additional_chat_templates/.*)\.jinja"
    r"|factgap/((workspace|split)\.json|(labels|demonstrations|analyses|rephrasings|pools/(perturbed_)?test)\.jsonl)"
)


@dataclass
class Recognised:
    files: list[Path] = field(default_factory=list)
    claimed: list[Path] = field(default_factory=list)
    """Files that users may have edited, and working folders."""


def recognise(folder: Path) -> Recognised:
    found = Recognised()
    _add_report(folder, found)
    _add_training_run(folder, found)
    if _object(folder / "workspace.json", "format"):
        _add_study(folder, found)
        _add_split_of_a_file(folder, found)
    found.files = [file for file in found.files if file.is_file()]
    return found


def _add_report(folder: Path, found: Recognised) -> None:
    if not _object(folder / "report.json", "summary", "holes", "verdicts", "gaps"):
        return
    found.files += [folder / "report.json", folder / "report-files" / "gaps.csv"]
    page = _text(folder / "report.html")
    if "<title>The factuality gap" in page:
        linked = re.findall(r'href="(report-files/[\w.-]+)"', page)
        found.files += [folder / name for name in ("report.html", *linked)]


def _add_training_run(folder: Path, found: Recognised) -> None:
    if not _object(folder / "settings.json", "model", "train", "validation", "prompting", "training"):
        return
    found.files += [folder / name for name in ("settings.json", "metrics.jsonl", "summary.json")]
    found.claimed.append(folder / ".resume")
    found.files += folder.glob("tensorboard/factgap/events.out.tfevents.*")
    for checkpoint in (folder / "early_stop", folder / "convergence"):
        for file in checkpoint.rglob("*"):
            if _CHECKPOINT_FILE.fullmatch(file.relative_to(checkpoint).as_posix()):
                found.files.append(file)


def _add_study(folder: Path, found: Recognised) -> None:
    if _object(folder / "study.json", "model", "data", "arms", "templates", "resources", "data_options"):
        found.claimed.append(folder / "study.json")
    if _object(folder / "design.json", "arms", "scorings"):
        found.files += [folder / "design.json", folder / "embeddings.npz"]
    elif (folder / "stages" / "split.json").exists():  # `factgap split` on a data set
        found.files += [folder / "known.jsonl", folder / "unknown.jsonl"]
    for entry in (folder / "stages").rglob("*.json"):
        if not _object(entry, "inputs", "finished"):
            continue
        stage = entry.relative_to(folder / "stages").as_posix().removesuffix(".json")
        if stage in ("analyses", "rephrasings"):
            found.claimed.append(folder / f"{stage}.jsonl")
        elif stage.startswith("arms/"):
            found.files += [folder / f"{stage}.jsonl", folder / f"{stage}.validation.jsonl"]
        elif stage.startswith("scores/"):
            found.files += filter(is_log, (folder / stage).glob("*"))
        else:
            found.files += [folder / name for name in _STAGE_OUTPUTS.get(stage, ())]


def _add_split_of_a_file(folder: Path, found: Recognised) -> None:
    summary = _object(folder / "summary.json", "model", "known_share", "finer_labels")
    if not summary:
        return
    found.files += [folder / "summary.json", folder / "labels.jsonl"]
    if "<title>What the model knows of" in _text(folder / "summary.html"):
        found.files.append(folder / "summary.html")
    study = _text(folder / "cost.yaml")
    if study.startswith("# The file as it is against the better one."):
        found.claimed.append(folder / "cost.yaml")
    # Each file that was split here left all three sides, with its own suffix.
    for known in folder.glob("known*"):
        suffix = known.name.removeprefix("known")
        if not all((folder / f"{side}{suffix}").exists() for side in _SIDES):
            continue
        names = [*_SIDES] if summary.get("sampled") else [*_SIDES, "better"]
        if str(summary.get("data")).startswith("The "):  # rows in memory, which were written as `as_is`
            names.append("as_is")
        for name in names:
            written = folder / f"{name}{suffix}"
            found.files += written.rglob("*") if written.is_dir() else [written]


def _object(file: Path, *keys: str) -> dict[str, Any] | None:
    """The file's JSON object, if it has all these keys."""
    try:
        value = json.loads(_text(file))
    except ValueError:
        return None
    return value if isinstance(value, dict) and set(keys) <= value.keys() else None


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
