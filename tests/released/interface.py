"""The names that users type. `python -m tests.released.interface` prints them, for a new release's folder."""

import typer
from pydantic import BaseModel

import factgap
from factgap.cli import app
from factgap.study import Study
from lm_eval_tasks.catalogue import catalogue


def flags(command, name):
    yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts if flag.startswith("--"))
    for word, below in getattr(command, "commands", {}).items():
        yield f"{name} {word}"
        yield from flags(below, f"{name} {word}")


def keys(record, prefix):
    for name, field in record.model_fields.items():
        yield f"{prefix}{name}"
        if isinstance(field.default, BaseModel):
            yield from keys(type(field.default), f"{prefix}{name}.")


def interface():
    python, tasks = (f"python {name}" for name in factgap.__all__), (f"task {name}" for name in catalogue())
    return sorted([*python, *tasks, *flags(typer.main.get_command(app), "factgap"), *keys(Study, "study ")])


if __name__ == "__main__":
    print("\n".join(interface()))
