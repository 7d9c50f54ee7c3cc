"""`factgap factscore`: FActScore for any generations, and its judge alone."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from factgap.cli.file_options import Encoding
from factgap.cli.options import Judge, JudgeUrl, model_of
from factgap_core.errors import FactgapError

if TYPE_CHECKING:
    from factscore_ext.results import FactScore
    from factscore_ext.scorer import FactScorer


class _ScoreByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args if args and args[0] in self.commands else ["score", *args])


_VERDICT_KEYS = ["supported", "probability", "error", "judge"]

app = typer.Typer(cls=_ScoreByDefault, help="Score long-form answers by FActScore, or verify claims against evidence.")

KeyVariable = Annotated[str, typer.Option(help="The environment variable that holds the servers' key.")]
Concurrency = Annotated[int, typer.Option(min=1, help="Requests open at once on a server.")]
Threshold = Annotated[float | None, typer.Option(help="The probability from which a local judge says supported.")]
CacheFolder = Annotated[Path | None, typer.Option(help="Where finished work is kept. By default, the user's cache.")]


@app.command(epilog="`factgap factscore verify FILE` runs the judge alone.")
def score(
    file: Annotated[Path, typer.Argument(help="JSON Lines of `topic`, `output` and, optionally, `evidence`.")],
    knowledge: Annotated[
        str | None,
        typer.Option(help="A FActScore .db, JSON Lines of `title` and `text`, a folder of text files, or `wikipedia`."),
    ] = None,
    splitter: Annotated[
        str | None, typer.Option(help="A local instruct model, a model's name at --splitter-url, or `sentences`.")
    ] = None,
    splitter_url: Annotated[str | None, typer.Option(help="An OpenAI-compatible server that splits.")] = None,
    retriever: Annotated[str, typer.Option(help="`bm25`, or a sentence-transformers model.")] = "bm25",
    passages: Annotated[int, typer.Option(help="Passages retrieved for each fact.")] = 5,
    judge: Judge = None,
    judge_url: JudgeUrl = None,
    threshold: Threshold = None,
    gamma: Annotated[float, typer.Option(help="Penalise responses with fewer facts. The original uses 10.")] = 0,
    skip_missing: Annotated[bool, typer.Option("--skip-missing", help="Skip and count topics with no page.")] = False,
    key_variable: KeyVariable = "OPENAI_API_KEY",
    concurrency: Concurrency = 8,
    cache: CacheFolder = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every fact, verdict and passage as JSON.")] = False,
    out: Annotated[Path | None, typer.Option(help="Write that JSON to this file.")] = None,
    encoding: Encoding = None,
) -> None:
    """Score each response by the share of its atomic facts that its topic's page supports."""
    from factgap.cli.printer import ERROR, Result, end, in_columns
    from factgap_core.storage import write_json
    from factscore_ext.rows import read_rows

    _check_output(out, _holds_scores, file, knowledge)
    responses = [
        (row.text("topic"), row.text("output"), "\n".join(row.texts("evidence")) if "evidence" in row.fields else None)
        for row in read_rows(file, encoding)
    ]
    server = {"key_variable": key_variable, "concurrency": concurrency}
    scorer = _scorer(
        cache,
        splitter=model_of("splitter", splitter, splitter_url, server),
        judge=model_of("judge", judge, judge_url, server),
        retriever=retriever,
        knowledge=knowledge,
        passages=passages,
        threshold=threshold,
        gamma=gamma,
        encoding=encoding,
    )
    result = scorer.score(responses, skip_missing=skip_missing)
    if out:
        write_json(out, result)
    end(
        Result(in_columns(_summary(result).items()), result, ERROR if result.failed and not result.scored else 0),
        as_json,
    )


@app.command()
def verify(
    file: Annotated[Path, typer.Argument(help="JSON Lines of `claim` and `evidence` (a text, or a list of texts).")],
    judge: Judge = None,
    judge_url: JudgeUrl = None,
    threshold: Threshold = None,
    key_variable: KeyVariable = "OPENAI_API_KEY",
    concurrency: Concurrency = 8,
    cache: CacheFolder = None,
    out: Annotated[Path | None, typer.Option(help="Write the rows to this file instead of printing them.")] = None,
    encoding: Encoding = None,
) -> None:
    """Print each row with `supported`: true, false, or null with an `error`."""
    from factgap.cli.printer import ERROR, Result, end
    from factgap_core.storage import to_json, write_jsonl
    from factscore_ext.rows import read_rows

    _check_output(out, _holds_verdicts, file)
    rows = list(read_rows(file, encoding))
    pairs = [(row.text("claim"), row.texts("evidence")) for row in rows]
    server = {"key_variable": key_variable, "concurrency": concurrency}
    scorer = _scorer(cache, judge=model_of("judge", judge, judge_url, server), threshold=threshold)
    verdicts = scorer.verify(pairs)
    judged = [
        {key: value for key, value in row.fields.items() if key not in _VERDICT_KEYS}
        | vars(verdict)
        | {"judge": scorer.judge.name}
        for row, verdict in zip(rows, verdicts, strict=True)
    ]
    if out:
        write_jsonl(out, judged)
    status = ERROR if all(verdict.supported is None for verdict in verdicts) else 0
    end(Result([] if out else map(to_json, judged), status=status))


def _scorer(cache: Path | None, **settings: Any) -> "FactScorer":
    from factscore_ext.scorer import FactScorer

    return FactScorer(cache=cache, **{key: value for key, value in settings.items() if value is not None})


def _check_output(out: Path | None, is_ours: Callable[[bytes], bool], *inputs: Path | str | None) -> None:
    """A single file has no record beside it, so its content has to show that this command wrote it."""
    if out is None:
        return
    if out.is_dir() or any(parent.is_file() for parent in out.parents):
        raise FactgapError(f"--out {out} is a folder, or lies under a file.", "Name a file to write.")
    for source in (Path(source).expanduser() for source in inputs if source):
        if out.exists() and source.exists() and (out.samefile(source) or _is_page_in(out, source)):
            raise FactgapError(f"--out {out} would overwrite an input.", "Name another file.")
    if out.exists() and (not out.is_file() or (out.stat().st_size and not is_ours(out.read_bytes()))):
        raise FactgapError(
            f"--out {out} exists, and is not the output of an earlier run of this command.",
            "Name another file, or move that one away.",
        )


def _holds_scores(content: bytes) -> bool:
    from factscore_ext.results import FactScore

    try:
        FactScore.model_validate_json(content)
    except ValueError:
        return False
    return True


def _holds_verdicts(content: bytes) -> bool:
    """`verify` writes its four keys last, so a column that a user has added since shows."""
    try:
        rows = [json.loads(line) for line in content.splitlines()]
    except ValueError:
        return False
    return all(isinstance(row, dict) and list(row)[-len(_VERDICT_KEYS) :] == _VERDICT_KEYS for row in rows)


def _is_page_in(file: Path, folder: Path) -> bool:
    return file.suffix.lower() in (".txt", ".md") and folder.resolve() in file.resolve().parents


def _summary(result: "FactScore") -> dict[str, str]:
    def number(value: float | None, form: str) -> str:
        return "none" if value is None else format(value, form)

    method = result.method
    interval = "" if result.score is None else f" (95% interval {result.ci_low:.3f} to {result.ci_high:.3f})"
    return {
        "FActScore": number(result.score, ".3f") + interval,
        "responses": f"{result.scored} scored, {result.abstained} abstained, {result.skipped} skipped, "
        f"{result.failed} failed",
        "response ratio": number(result.response_ratio, ".3f"),
        "facts per response": number(result.facts_per_response, ".1f"),
        "facts": f"{result.facts}, of which {result.errors} with errors and {result.fallbacks} sentences judged whole",
        "splitter": method.splitter,
        "retriever": f"{method.retriever}, {method.passages} passages",
        "judge": method.judge,
        "knowledge": method.knowledge or "the rows' own evidence",
        "method version": str(method.version),
        "length penalty": f"gamma {method.gamma:g}" if method.gamma else "off",
    }
