"""The command that a check's verdict leads to."""

import os
import shlex
from pathlib import Path

from factgap.analysis.checks.records import Check
from factgap.checking.inputs import CheckOptions, Inputs
from factgap_core.added import added_in, is_by_train
from factgap_core.engines.models.model_source import adapter_base
from factgap_core.file_options import as_flags
from factgap_core.files import FactFile
from factgap_core.protocol import Endpoint
from factgap_core.storage import to_json

_USUAL_SAMPLE = 400


def next_command(result: Check, model: str, wanted: CheckOptions, inputs: Inputs, out: Path) -> tuple[str, str] | None:
    """What it is for, and the command. There is none that could name rows which were given in memory."""
    verdict, data = result.verdict[model], Path(result.data or "")
    if verdict == "fit" and not wanted.server and Path(model).is_dir() and adapter_base(model):
        words = ["factgap", "export", model, "--check", str(out), "--out", str(out / "export")]
        return "To write it out with its model card:", shlex.join(words)
    is_harmed = any(row.is_worse for row in result.measures if row.model == model)
    can_be_taught = result.measure("learned", model) and data.is_file() and not added_in([data.parent])
    if verdict == "not_fit" and is_harmed and can_be_taught and not is_by_train(model):
        server = inputs.settings.probe.server
        words = ["factgap", "teach" if server else "train", "--model", result.base]
        words += ["--server", server.url] if server else []
        words += ["--data", str(data), *as_flags(wanted.reading), "--out", str(out if server else out / "train")]
        return "To teach the same facts with less harm:", shlex.join(words)

    changes: dict[str, object] = {}
    purpose = "Once you have trained it again:"
    if verdict == "fit":
        changes = {"tasks": wanted.tasks or "arc_easy", "limit": wanted.limit if wanted.tasks else 200}
        purpose = "To check the next checkpoint:" if wanted.tasks else "To score both models on a benchmark too:"
    elif verdict == "too_few":
        purpose = "To ask more questions:"
        if wanted.sample < _USUAL_SAMPLE:
            changes = {"sample": _USUAL_SAMPLE}
        else:
            purpose = "Put more questions in your files, or mend any failed requests, and then:"
    again = _this_command(model, wanted, inputs, changes)
    return None if again is None else (purpose, shlex.join([*again, "--out", str(out)]))


def _this_command(model: str, wanted: CheckOptions, inputs: Inputs, changes: dict[str, object]) -> list[str] | None:
    """A server's URL is its endpoint's, which has no password or key in it."""
    if "://" in to_json(wanted.overrides):  # which may have one
        return None
    base_server, judge = inputs.settings.probe.server, wanted.judge
    server = wanted.endpoint_of(model, wanted.server)
    flags = {
        "model": model,
        "base": wanted.base,
        "server": server and server.url,
        "base-server": wanted.base_server and (base_server.url if base_server else wanted.base_server),
        "data": wanted.data,
        "questions": wanted.questions,
        "holdout": wanted.holdout,
        "holdout-split": wanted.holdout_split,
        "labels": wanted.labels,
        "general": wanted.general,
        "sample": None if wanted.sample == _USUAL_SAMPLE else wanted.sample,
        "prompt": wanted.prompt and wanted.prompt.replace("\n", "\\n"),
        "writer": wanted.writer,
        "writer-server": inputs.writer.url if isinstance(inputs.writer, Endpoint) else None,
        "judge": judge.model if isinstance(judge, Endpoint) else judge,
        "judge-url": judge.url if isinstance(judge, Endpoint) else None,
        "tasks": wanted.tasks,
        "limit": wanted.limit,
        "max-forgotten": wanted.max_forgotten,
        "min-learned": wanted.min_learned,
        "set": [f"{key}={to_json(value)}" for key, value in wanted.overrides.items()],
    }
    words = ["factgap", "check"]
    for flag, given in (flags | changes).items():
        given = (given.names or given) if isinstance(given, FactFile) else given
        for value in given if isinstance(given, list) else [] if given is None else [given]:
            if not isinstance(value, str | os.PathLike | int | float):
                return None
            words += [f"--{flag}", str(value)]
    return [*words, *as_flags(wanted.reading)]
