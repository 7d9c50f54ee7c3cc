"""`factgap export`."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from factgap.cli.file_options import (
    Column,
    Encoding,
    NoHeader,
    Sheet,
    SkipMalformed,
    Split,
    Subset,
    file_settings,
    one_or_several,
)
from factgap.cli.options import Judge, JudgeUrl, judge_of


def export(
    checkpoint: Annotated[
        Path, typer.Argument(help="The --out of `factgap train`, or the folder of a peft adapter or of a model.")
    ],
    out: Annotated[Path, typer.Option(help="The folder to write. It must be new or empty.")],
    to: Annotated[
        Literal["transformers", "ollama", "gguf"],
        typer.Option(help="What will run it. vLLM reads transformers' folder, and llama.cpp reads gguf."),
    ] = "transformers",
    quantize: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also write and test q8_0 or q4_K_M. May repeat.")
    ] = None,
    check: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A check of these weights, for its verdict, its prompt and its questions."),
    ] = None,
    data: Annotated[list[str] | None, typer.Option(help="The taught facts to ask, in place of a check's.")] = None,
    sample: Annotated[int, typer.Option(metavar="N", min=0, help="The most questions to ask. 0 tests nothing.")] = 50,
    max_lost: Annotated[
        float,
        typer.Option(metavar="SHARE", min=0, max=1, help="Exit with status 3 if it lost more of the source's answers."),
    ] = 0.05,
    results: Annotated[
        list[Path] | None,
        typer.Option(help="An lm-eval results file or folder for this checkpoint, to list in the card. May repeat."),
    ] = None,
    with_questions: Annotated[
        bool,
        typer.Option("--with-questions", help="Keep a study's test questions, though they are from your own file."),
    ] = False,
    push: Annotated[
        str | None, typer.Option(metavar="REPO", help="Upload to this repository on the Hub. A new one is private.")
    ] = None,
    judge: Judge = None,
    judge_url: JudgeUrl = None,
    column: Column = None,
    sheet: Sheet = None,
    split: Split = None,
    subset: Subset = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    skip_malformed: SkipMalformed = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result, with every question and reply.")] = False,
) -> None:
    """Write a trained model for transformers, vLLM, Ollama or llama.cpp, and test that it still knows its facts."""
    from factgap.cli.printer import GATE_FAILED, Result, end
    from factgap.exporting import export as job
    from factgap.exporting.display import for_terminal
    from factgap.training.export import hub
    from factgap_core.progress import log

    if push is not None:
        hub.check_repository(push)
    # So that a `kill` too stops the servers that the job has started, and removes its scratch files.
    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        exported = job.export(
            checkpoint,
            out,
            results or (),
            with_questions,
            to=to,
            quantize=quantize or (),
            check=check,
            data=one_or_several(data) if data else None,
            reading=file_settings(column, sheet, split, subset, skip_malformed, encoding, no_header),
            sample=sample,
            max_lost=max_lost,
            judge=judge_of(judge, judge_url),
        )
    finally:
        signal.signal(signal.SIGTERM, usual)
    has_failed = exported.passed is False
    if push is not None and has_failed:
        log.warning("Nothing is uploaded, since the export failed its test.")
    end(Result(for_terminal(exported), exported, GATE_FAILED if has_failed else 0), as_json)  # an upload may fail
    if push is not None:
        log.info("Uploading to %s.", push)
        address = hub.push(out, push)
        end(Result([] if as_json else [address]))
