"""A summary in words and tables, for the terminal and for its page. Both show users' text as text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from factgap.analysis.blocks import ABSENT, Table
from factgap.analysis.terminal import console, plain, print_table
from factgap.audit import evidence
from factgap.audit.summary import Example, Repeat, Summary
from factgap_core.facts import ABSTENTION

AFTER_TRAINING = "After training, see what the model learned, forgot and makes up with:"
TO_TEACH = "To teach the Unknown rows with less harm, instead of dropping them:"
_PRIVATE = (
    "Unknown rows include any private or recent facts that you mean to teach, and the better file no longer teaches "
    "them. Read the Unknown rows before you train, and protect such facts with --keep-where COLUMN=VALUE."
)
_TERMINAL_ROWS = {"groups": 20, "relations": 12, "unknown": 4, "known": 2, "contradictions": 3, "duplicates": 0}
_TERMINAL_CHARACTERS = 70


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


def warnings(summary: Summary) -> Iterator[str]:
    """What to know before trusting the labels."""
    yield from summary.warnings
    yield from summary.departures
    if summary.malformed:
        yield f"Malformed rows, which are in no output: {summary.malformed:,}."


def remarks(summary: Summary) -> Iterator[str]:
    within = " in the sample" * summary.sampled
    if summary.corrections:
        yield f"Turns that you corrected in {summary.corrections.path}: {summary.corrections.turns:,}."
    if summary.finer_labels:
        yield f"Finer labels: {listed(summary.finer_labels)}."
    if summary.reasons:
        yield f"Turns skipped: {listed(summary.reasons)}."
    if summary.guessable:
        yield f"Known turns that may be lucky guesses: {listed(summary.guessable)}."
    if summary.nearly_right:
        yield f"Unknown answers that the model gives among other words: {summary.nearly_right:,}. Try --lenient."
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
        "protected by --keep-where": summary.protected,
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


def breakdowns(summary: Summary, characters: int) -> Iterator[Table]:
    """The tables that have rows. No text in them is longer than `characters`."""
    if summary.groups:
        header = [shortened(summary.group_by, characters), "Rows", "Known", "Unknown", "Skipped", "Known share"]
        rows = []
        for group in summary.groups:
            labelled = group.known + group.unknown
            counts = (labelled + group.skipped, group.known, group.unknown, group.skipped)
            share = f"{group.known / labelled:.0%}" if labelled else ABSENT
            rows.append([shortened(group.value, characters) or "(none)", *(f"{n:,}" for n in counts), share])
        yield Table("groups", f"By {header[0]}", header, rows)
    if any(one.relation for one in summary.relations):
        rows = []
        for one in summary.relations:
            name, turns = shortened(one.relation or "(others)", characters), one.known + one.unknown
            rows.append([name, f"{turns:,}", f"{one.known:,}", f"{one.known / turns:.0%}"])
        yield Table("relations", "By relation", ["Relation", "Turns", "Known", "Share"], rows)
    if summary.contradictions:
        yield _repeats("contradictions", summary.contradictions, summary.unit, characters)
    if summary.duplicates:
        yield _repeats("duplicates", summary.duplicates, summary.unit, characters)


def first_rows(table: Table, most: int, the_others: str = "in summary.json") -> Table:
    more = len(table.rows) - most
    return replace(table, rows=table.rows[:most], note=f"And {more:,} more, {the_others}.") if more > 0 else table


def show(summary: Summary) -> None:
    """On standard output. The last line is the command that measures the cost."""
    out = console()
    out.print(plain(headline(summary), "bold"), soft_wrap=True)
    out.print(f"Known {summary.known:,}, Unknown {summary.unknown:,}, skipped {summary.skipped:,}.\n", highlight=False)
    for table in (*breakdowns(summary, _TERMINAL_CHARACTERS), *_examples(summary)):
        if table.rows and _TERMINAL_ROWS[table.name]:
            print_table(first_rows(table, _TERMINAL_ROWS[table.name]))
    page = f"Review the rows, and correct their labels, in {summary.page}." if summary.page else ""
    lines: list[tuple[str | None, str]] = [
        (text, "") for text in (*warnings(summary), *remarks(summary), page, outcome(summary))
    ]
    lines += [(caution(summary), "yellow"), (summary.teach_command and f"{TO_TEACH} {summary.teach_command}", "")]
    lines += [(summary.check_command and f"{AFTER_TRAINING} {summary.check_command}", "")]
    for text, style in [*lines, (next_step(summary), ""), (summary.command, "bold")]:
        if text:
            out.print(plain(text, style), soft_wrap=True)


def shortened(text: str | None, characters: int) -> str:
    text = " ".join((text or "").split())
    return text if len(text) <= characters else f"{text[: characters - 1]}…"


def listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _repeats(name: str, repeats: Sequence[Repeat], unit: str, characters: int) -> Table:
    texts = ((one.question, " / ".join(one.answers), ", ".join(map(str, one.lines))) for one in repeats)
    rows = [[shortened(text, characters) for text in row] for row in texts]
    return Table(name, name.capitalize(), ["Question", "Answers", f"{unit.capitalize()}s"], rows, labels=3)


def _examples(summary: Summary) -> Iterator[Table]:
    def row(shown: Example) -> list[str]:
        found, why = shown.finding, evidence.why(shown.finding)
        if found.reply and not found.evidence and evidence.reply_decided(found, shown.answer):
            why = f"The model says “{shortened(found.reply, _TERMINAL_CHARACTERS)}”. {why}"
        texts = (shortened(text, _TERMINAL_CHARACTERS) for text in (found.question, shown.answer))
        return [str(found.line), *texts, shortened(why, 3 * _TERMINAL_CHARACTERS)]

    header = [summary.unit.capitalize(), "Question", "The file says", "Why"]
    for label in ("unknown", "known"):
        rows = [row(shown) for shown in summary.examples if shown.finding.label == label][: _TERMINAL_ROWS[label]]
        yield Table(label, f"Some {label.capitalize()} turns", header, rows, len(header))
