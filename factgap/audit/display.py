"""A summary in words and tables, for the terminal and for its page. Both show users' text as text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from factgap.analysis.blocks import Table
from factgap.analysis.report.page import render_page
from factgap.analysis.terminal import console, plain, print_table
from factgap.audit.summary import Example, Repeat, Summary
from factgap_core.facts import ABSTENTION
from factgap_core.storage import write_text

PAGE = "summary.html"
_PRIVATE = (
    "Unknown rows include any private or recent facts that you mean to teach, and the better file no longer teaches "
    "them. Read the Unknown rows before you train."
)
_TERMINAL_ROWS = {"relations": 12, "unknown": 4, "known": 2, "skipped": 0, "contradictions": 3, "duplicates": 0}
_CHARACTERS = {"terminal": 70, "page": 400}


def headline(summary: Summary) -> str:
    if summary.known_share is None:
        return f"No row {'in the sample ' * summary.sampled}of {summary.data} could be labelled."
    knows = f"{summary.model} knows {summary.known:,} of the {summary.known + summary.unknown:,} labelled rows"
    if not summary.sampled:
        return f"{knows} of {summary.data} ({summary.known_share:.1%})."
    return (
        f"{knows} in a sample of {summary.data}: {summary.known_share:.1%} of its {summary.rows:,} rows, with a 95% "
        f"interval of {summary.ci_low:.1%} to {summary.ci_high:.1%}."
    )


def remarks(summary: Summary) -> Iterator[str]:
    within = " in the sample" * summary.sampled
    yield from summary.warnings
    yield from summary.departures
    if summary.malformed:
        yield f"Malformed rows, which are in no output: {summary.malformed:,}."
    if summary.finer_labels:
        yield f"Finer labels: {_listed(summary.finer_labels)}."
    if summary.reasons:
        yield f"Turns skipped: {_listed(summary.reasons)}."
    if summary.guessable:
        yield f"Known turns that may be lucky guesses: {_listed(summary.guessable)}."
    if summary.nearly_right:
        yield f"Unknown answers that the model gives among other words: {summary.nearly_right:,}. --lenient takes them."
    if summary.duplicated or summary.contradicted:
        yield (
            f"Turns that repeat an earlier one{within}: {summary.duplicated:,}. "
            f"Questions with answers that contradict each other: {summary.contradicted:,}."
        )


def outcome(summary: Summary) -> str:
    """What became of the rows, and what to do next."""
    if not (better := summary.better):
        return "Without --sample, every row is labelled and a better file is written." if summary.sampled else ""
    fates = {
        "dropped": better.dropped,
        f"answered “{ABSTENTION}”": better.abstaining,
        "kept as they are": better.unknown_kept,
    }
    unknown = f" Unknown rows: {', '.join(f'{n:,} {fate}' for fate, n in fates.items() if n)}." * bool(summary.unknown)
    return f"{better.path} has {better.rows:,} of the {summary.rows:,} rows, with every skipped one.{unknown}"


def caution(summary: Summary) -> str:
    return _PRIVATE if summary.better and (summary.better.dropped or summary.better.abstaining) else ""


def next_step(summary: Summary) -> str:
    if summary.command:
        return "To measure what the Unknown rows cost, fine-tune on both files (the recipe is yours to edit) with:"
    if not summary.better:
        return ""
    why = "no Known row is left to train on" if summary.better.dropped else "no row was changed"
    return f"There is no cost to measure, since {why}."


def tables(summary: Summary, characters: int) -> Iterator[Table]:
    def short(text: str | None) -> str:
        text = " ".join((text or "").split())
        return text if len(text) <= characters else f"{text[: characters - 1]}…"

    def example(shown: Example) -> list[str]:
        found = shown.finding
        said = [found.reason or ""] if found.label == "skipped" else [short(found.reply), _evidence(shown)]
        return [str(found.line), short(found.question), short(shown.answer), *said]

    def repeats(name: str, title: str, listed: Sequence[Repeat]) -> Table:
        rows = [
            [short(one.question), short(" / ".join(one.answers)), short(", ".join(map(str, one.lines)))]
            for one in listed
        ]
        return Table(name, title, ["Question", "Answers", f"{unit}s"], rows, labels=3)

    unit = summary.unit.capitalize()
    if any(one.relation for one in summary.relations):
        counts = [(short(one.relation or "(others)"), one.known, one.known + one.unknown) for one in summary.relations]
        rows = [[name, f"{total:,}", f"{known:,}", f"{known / total:.0%}"] for name, known, total in counts]
        yield Table("relations", "By relation", ["Relation", "Turns", "Known", "Share"], rows)
    for label in ("unknown", "known", "skipped"):
        header = [unit, "Question", "The file says", *(["Why"] if label == "skipped" else ["The model says", "Found"])]
        rows = [example(shown) for shown in summary.examples if shown.finding.label == label]
        yield Table(
            label, f"Some {label.capitalize() if label != 'skipped' else label} turns", header, rows, len(header)
        )
    yield repeats("contradictions", "Contradictions", summary.contradictions)
    yield repeats("duplicates", "Duplicates", summary.duplicates)


def show(summary: Summary) -> None:
    """On standard output. The last line is the command that measures the cost."""
    out = console()
    out.print(plain(headline(summary), "bold"), soft_wrap=True)
    out.print(f"Known {summary.known:,}, Unknown {summary.unknown:,}, skipped {summary.skipped:,}.\n", highlight=False)
    for table in tables(summary, _CHARACTERS["terminal"]):
        if rows := table.rows[: _TERMINAL_ROWS[table.name]]:
            more = (
                f"And {len(table.rows) - len(rows):,} more." if table.name == "relations" and rows != table.rows else ""
            )
            print_table(replace(table, rows=rows, note=more))
    page = f"More is in {summary.page}." if summary.page else ""
    lines = [*((text, "") for text in (*remarks(summary), page, outcome(summary))), (caution(summary), "yellow")]
    for text, style in [*lines, (next_step(summary), ""), (summary.command or "", "bold")]:
        if text:
            out.print(plain(text, style), soft_wrap=True)


def write_page(summary: Summary, path: Path) -> None:
    page = render_page(
        "summary.html",
        summary=summary,
        headline=headline(summary),
        remarks=list(remarks(summary)),
        tables=[table for table in tables(summary, _CHARACTERS["page"]) if table.rows],
        outcome=outcome(summary),
        caution=caution(summary),
        next_step=next_step(summary),
    )
    write_text(path, page)


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _evidence(shown: Example) -> str:
    found = shown.finding
    if found.claims_supported is not None:
        return f"{found.claims_supported:.0%} of claims"
    if found.reworded:
        return "right in other words"
    if found.label == "unknown":
        return "no exact match"
    return ("right" if found.greedy_correct == found.sets_run else "right on another try") + (
        ", guessable" if found.guessable else ""
    )
