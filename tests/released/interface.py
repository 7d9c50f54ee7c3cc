"""The names that users type. `python -m tests.released.interface` prints them, for a new release's folder."""

import typer

import factgap
from factgap.cli import app
from factgap.study.grid import study_keys
from lm_eval_tasks.catalogue import catalogue
from training import finetune


def flags(command, name):
    yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts if flag.startswith("--"))
    for word, below in getattr(command, "commands", {}).items():
        yield f"{name} {word}"
        yield from flags(below, f"{name} {word}")


def interface():
    names = [f"python {name}" for name in factgap.__all__]
    names += [f"task {name}" for name in catalogue()]
    names += [f"study {key}" for key in study_keys()]
    for name, commands in (("factgap", app), ("training.finetune", finetune.app)):
        names += flags(typer.main.get_command(commands), name)
    return sorted(names)


if __name__ == "__main__":
    print("\n".join(interface()))
