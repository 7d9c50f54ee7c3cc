"""An export's result, for the terminal."""

from collections.abc import Iterator

from factgap.analysis.blocks import Line, Remark, Shown, Table
from factgap.exporting.records import Exported, Trial
from factgap_core.progress import size_in_words

_MOST_SHOWN = 3
_MOST_CHARACTERS = 160


def for_terminal(exported: Exported) -> Iterator[Shown | str]:
    if exported.trials:
        yield table_of(exported)
    for trial in exported.trials:
        yield from _faults(trial)
    yield from map(Remark, exported.warnings)
    for purpose, command in exported.commands:
        if purpose:
            yield Line(purpose)
        yield command


def table_of(exported: Exported) -> Table:
    """It has no text of the user's, and so is on the card too."""
    rows = [
        [
            trial.runtime,
            trial.precision,
            size_in_words(trial.size),
            "differs" if trial.misread else "same",
            f"{trial.known - trial.lost} of {trial.known}",
            f"{sum(reply.source == reply.export for reply in trial.replies)} of {len(trial.replies)}",
            "failed" if not trial.passed else "passed" if trial.known else "cannot tell",
        ]
        for trial in exported.trials
    ]
    header = ["Runtime", "Precision", "Size", "Prompt", "Kept", "Same words", "Result"]
    note = f"Kept counts the source's right answers. A file may lose {100 * exported.trials[0].max_lost:g}% of them."
    title = f"The export against its source, on {len(exported.trials[0].replies)} {exported.questions} questions"
    return Table("export", title, header, rows, labels=2, note=note)


def _faults(trial: Trial) -> Iterator[Line]:
    if trial.misread:
        yield Line(f"{trial.runtime} does not give {trial.precision} the tokens of {trial.misread[0]!r}.", "red")
    lost = [reply for reply in trial.replies if reply.is_lost]
    if lost:
        more = f" --json lists them all. The first {_MOST_SHOWN}:" if len(lost) > _MOST_SHOWN else ""
        yield Line(f"{trial.precision} lost {len(lost)}.{more}", "" if trial.passed else "red")
    for reply in lost[:_MOST_SHOWN]:
        yield Line(f"  {_short(reply.question)}")
        yield Line(f"    source: {_short(reply.source)}")
        yield Line(f"    export: {_short(reply.export)}" + (f" ({reply.fault})" if reply.fault else ""))
    if lost or trial.misread:
        yield Line()


def _short(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 1]}…"
