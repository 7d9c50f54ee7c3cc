"""Writes settings.md from the commands and from the schema of a study: `python docs/settings.py`."""

import json
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import get_args

import typer
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from factgap.cli import app
from factgap.study.schema import Study, StudyArm
from factgap_core.file_options import FileOptions
from factgap_core.protocol import Endpoint

PAGE = Path(__file__).with_name("settings.md")
OPENING = """# Flags and settings

<!-- `python docs/settings.py` writes this page from the code. -->

Every command's flags, then [those that several share](#shared-flags), then [the keys of a study file](#study-files),
which `--set KEY=VALUE` changes too. Defaults are in brackets."""
READING = """`columns.ROLE`, `sheet`, `split`, `subset`, `encoding`, `header` and `skip_malformed` are as
[the flags](#shared-flags)."""
AS_FLAGS = tuple(f"- `data_options.{key}" for key in FileOptions.model_fields)


def entry(name, default, meaning):
    shown = "" if default is None else f" (`{default}`)"
    return f"- `{name}`{shown}: {' '.join(meaning.split())}"


def commands(group, path="factgap"):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        elif not command.hidden:
            yield f"{path} {name}", command


def flags(command):
    for flag in command.params:
        if getattr(flag, "help", None) and not flag.hidden:
            is_option = flag.opts[0].startswith("-")
            name = f"{flag.opts[0]} {flag.metavar or ''}".strip() if is_option else flag.metavar or flag.name.upper()
            yield entry(name, flag.default or None, flag.help)


def flag_sections():
    """A flag that three commands have, in the same words, stands once."""
    everything, users = dict(commands(typer.main.get_command(app))), defaultdict(list)
    for name, command in everything.items():
        for flag in flags(command):
            users[flag].append(f"`{name.removeprefix('factgap ')}`")
    shared = sorted((flag for flag in users if len(users[flag]) > 2), key=users.get)
    for name, command in everything.items():
        yield f"## `{name}`"
        yield " ".join(command.help.partition("\n\n")[0].split())
        yield "\n".join(flag for flag in flags(command) if flag not in shared)
    yield "## Shared flags"
    for names, group in groupby(shared, users.get):
        yield f"For {', '.join(names)}:"
        yield "\n".join(group)


def keys(record, prefix=""):
    for name, field in record.model_fields.items():
        if name == "data_options":  # most of which say what the flags do
            yield entry(f"{name}.KEY", None, READING)
            yield from (line for line in keys(field.annotation, f"{name}.") if not line.startswith(AS_FLAGS))
        elif field.description:
            hidden = field.is_required() or isinstance(field.default, BaseModel) or field.default in (None, ())
            default = None if hidden else json.dumps(to_jsonable_python(field.default), ensure_ascii=False)
            yield entry(prefix + name, default, field.description)
        else:
            yield from keys(field.annotation, f"{prefix}{name}.")
        if name == "arms":
            yield from keys(StudyArm, "arms.NAME.")
        for part in filter(is_optional_part, get_args(field.annotation) if name != "arms" else ()):
            yield from keys(part, f"{prefix}{name}.")


def is_optional_part(kind):
    return isinstance(kind, type) and issubclass(kind, BaseModel) and kind is not Endpoint


def page():
    study = ["## Study files", "A data set may change [some defaults](method.md#the-protocol).", "\n".join(keys(Study))]
    server = ["## Servers", "Under any key that names [a server](models.md#servers):", "\n".join(keys(Endpoint))]
    return "\n\n".join(filter(None, [OPENING, *flag_sections(), *study, *server])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
