"""The command line: one file a command. Each imports its work late, so that `--help` answers at once."""

import atexit
import errno
import gc
import logging
import os
import sys
from io import TextIOWrapper

import typer

from factgap.cli import (
    check,
    compare,
    data,
    demo,
    eval,
    examples,
    export,
    factscore,
    graph,
    report,
    run,
    split,
    studies,
    tasks,
    teach,
    train,
)
from factgap_core.engines.allocator import keep_freed_memory
from factgap_core.errors import FactgapError

app = typer.Typer(
    help="Measure what fine-tuning on facts a model does not know does to its factuality.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich would double the time that --help takes
)
app.command()(train.train)
app.command()(demo.demo)
app.command()(run.run)
app.command()(split.split)
app.command()(teach.teach)
app.command()(check.check)
app.command("eval")(eval.evaluate)
app.command()(report.report)
app.command()(compare.compare)
app.command()(graph.graph)
app.command()(export.export)
app.command()(tasks.tasks)
app.command()(studies.studies)
app.command()(examples.examples)
app.add_typer(data.app, name="data")
app.add_typer(factscore.app, name="factscore")


def main() -> None:
    keep_freed_memory()
    if isinstance(sys.stdout, TextIOWrapper):  # results are UTF-8 whatever the locale
        sys.stdout.reconfigure(encoding="utf-8")
    log = logging.getLogger("factgap")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app()
    except FactgapError as error:
        atexit.register(gc.freeze)  # a last search for garbage would be a fifth of the wait for an early error
        sys.exit(f"Error: {error}")
    except Exception as error:
        from factgap.training.disk import no_room_code

        if code := no_room_code(error):
            cause, remedy = "The disk is full.", "Free some space"
            if code == errno.EFBIG:
                cause, remedy = "A file is larger than its disk or `ulimit -f` allows.", "Raise that limit"
            sys.exit(f"Error: {cause}\n{remedy}, and run the command again: finished stages are kept.")
        if not isinstance(error, OSError) or error.filename is None:
            raise
        sys.exit(f"Error: {os.fsdecode(error.filename)}: {error.strerror}.\nCheck the path and its permissions.")
