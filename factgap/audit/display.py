"""A summary in words and tables, for the terminal and for its page. Both show users' text as text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from factgap.analysis.blocks import ABSENT, Line, Remark, Shown, Table
from factgap.audit.summary import Example, Repeat, Summary
from factgap.splitting.turns.luck import is_lucky
from factgap_core.facts import ABSTENTION, Finding
from factgap_core.text.matching import contains

AFTER_TRAINING = "After training, see what the model learned, forgot and makes up with:"
_TO_TEACH = "To get a file for your own trainer, which teaches the Unknown rows and protects what the model knows:"
_TO_TRAIN = "To teach the model those rows here, and check the result:"
_TO_MEASURE = "To measure what the Unknown rows cost, fine-tune on both files (the recipe is yours to edit) with:"
_PRIVATE = (
    "Unknown rows include any private or recent facts that you mean to teach, and the better file no longer teaches "
    "them. Read the Unknown rows before you train, and protect such facts with --keep-where COLUMN=VALUE."
)
_TERMINAL_ROWS = {"groups": 20, "relations": 12, "contradictions": 3, "duplicates": 0}
_TERMINAL_ROWS |= {"unknown": 4, "lucky": 2, "answered": 2}
_TERMINAL_CHARACTERS = 70


def headline(summary: Summary) -> str:
    if summary.known_share is None:
        return f"No row {'in the sample ' * summary.sampled}of {summary.data} could be labelled."
    labelled = f"of the {summary.known + summary.unknown:,} labelled rows"
    if summary.answered is None:  # a data set, which has the paper's labels
        return f"{summary.model} knows {summary.known:,} {labelled} of {summary.data} ({summary.known_share:.1%})."
    answers = f"Asked once, {summary.model} answers {summary.answered:,} {labelled}"
    if not summary.sampled:
        return f"{answers} of {summary.data} ({summary.answered_share:.1%})."
    return (
        f"{answers} in a sample of {summary.data}: {summary.answered_share:.1%} of its {summary.rows:,} rows, with a "
        f"95% interval of {summary.answered_ci_low:.1%} to {summary.answered_ci_high:.1%}."
    )


def _counts(summary: Summary) -> str:
    known = f"Answered {summary.answered or 0:,}, Known only by luck {summary.lucky or 0:,}"
    if summary.answered is None:
        known = f"Known {summary.known:,}"
    return f"{known}, Unknown {summary.unknown:,}, skipped {summary.skipped:,}."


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
        yield f"Right answers that may be guesses all the same: {listed(summary.guessable)}."
    if summary.nearly_right:
        yield f"Unknown answers that stand in a reply which was not counted as right: {summary.nearly_right:,}."
    if summary.duplicated or summary.contradicted:
        yield (
            f"Turns that repeat an earlier one{within}: {summary.duplicated:,}. "
            f"Questions with answers that contradict each other: {summary.contradicted:,}."
        )


def outcome(summary: Summary) -> str:
    """What became of the rows."""
    if summary.sampled:
        return "Without --sample, every row is labelled."
    if not (better := summary.better):
        return "No row was dropped or changed." if summary.page else ""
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


def no_cost(summary: Summary) -> str:
    if summary.command or not summary.better:
        return ""
    why = "no Known row is left to train on" if summary.better.dropped else "no row was changed"
    return f"There is no cost to measure, since {why}."


def commands(summary: Summary) -> list[tuple[str, str]]:
    """Each with the words that lead to it. The one to run next is the last."""
    every = {AFTER_TRAINING: summary.check_command, _TO_TEACH: summary.teach_command}
    every |= {_TO_TRAIN: summary.train_command, _TO_MEASURE: summary.command}
    return [(words, command) for words, command in every.items() if command]


def breakdowns(summary: Summary, characters: int) -> Iterator[Table]:
    """The tables that have rows. No text in them is longer than `characters`."""
    if summary.groups:
        header = [shortened(summary.group_by, characters), "Rows", "Answered", "Lucky", "Unknown", "Skipped"]
        rows = []
        for group in summary.groups:
            labelled, lucky = group.known + group.unknown, group.lucky or 0
            counts = (labelled + group.skipped, group.known - lucky, lucky, group.unknown, group.skipped)
            share = f"{(group.known - lucky) / labelled:.0%}" if labelled else ABSENT
            rows.append([shortened(group.value, characters) or "(none)", *(f"{n:,}" for n in counts), share])
        yield Table("groups", f"By {header[0]}", [*header, "Share answered"], rows)
    if any(one.relation for one in summary.relations):
        header = ["Known", "Share"] if summary.answered is None else ["Answered", "Lucky", "Share answered"]
        rows = []
        for one in summary.relations:
            name, turns = shortened(one.relation or "(others)", characters), one.known + one.unknown
            right = [one.known] if one.lucky is None else [one.known - one.lucky, one.lucky]
            rows.append([name, *(f"{n:,}" for n in (turns, *right)), f"{right[0] / turns:.0%}"])
        yield Table("relations", "By relation", ["Relation", "Turns", *header], rows)
    if summary.contradictions:
        yield _repeats("contradictions", summary.contradictions, summary.unit, characters)
    if summary.duplicates:
        yield _repeats("duplicates", summary.duplicates, summary.unit, characters)


def first_rows(table: Table, most: int, the_others: str = "in summary.json") -> Table:
    more = len(table.rows) - most
    return replace(table, rows=table.rows[:most], note=f"And {more:,} more, {the_others}.") if more > 0 else table


def for_terminal(summary: Summary) -> Iterator[Shown]:
    """The last line is the command to run next."""
    yield Line(headline(summary), "bold")
    yield Line(_counts(summary))
    yield Line()
    for table in (*breakdowns(summary, _TERMINAL_CHARACTERS), *_examples(summary)):
        if table.rows and _TERMINAL_ROWS[table.name]:
            yield first_rows(table, _TERMINAL_ROWS[table.name])
    yield from map(Remark, warnings(summary))
    yield from map(Line, remarks(summary))
    if summary.page:
        yield Line(f"Review the rows, and correct their labels, in {summary.page}.")
    fates = Line(outcome(summary)), Line(caution(summary), "yellow"), Line(no_cost(summary))
    yield from (line for line in fates if line.text)
    for words, command in commands(summary):
        yield Line(words)
        yield Line(command, "bold")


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
        found, why = shown.finding, why_labelled(shown.finding)
        if found.reply and not found.evidence and reply_decided(found, shown.answer):
            why = f"The model says “{shortened(found.reply, _TERMINAL_CHARACTERS)}”. {why}"
        texts = (shortened(text, _TERMINAL_CHARACTERS) for text in (found.question, shown.answer))
        return [str(found.line), *texts, shortened(why, 3 * _TERMINAL_CHARACTERS)]

    header = [summary.unit.capitalize(), "Question", "The file says", "Why"]
    titles = {"unknown": "Some Unknown turns", "lucky": "Some lucky turns", "answered": "Some answered turns"}
    for name, title in titles.items():
        rows = [row(shown) for shown in summary.examples if _kind_of(shown.finding) == name][: _TERMINAL_ROWS[name]]
        yield Table(name, title, header, rows, len(header))


def _kind_of(finding: Finding) -> str:
    if finding.label != "known":
        return finding.label
    return "lucky" if is_lucky(finding) else "answered"


def why_labelled(finding: Finding) -> str:
    """What decided the label that factgap gave, for a corrected turn too.

    A labeller may say so itself, in `Finding.evidence`. Without that, the sentence is made from its counts.
    """
    label = finding.corrected_from or finding.label
    if finding.evidence:
        sentence = finding.evidence
    elif label == "skipped":
        sentence = ""
    elif finding.claims_supported is not None:
        sentence = f"The model's replies support {finding.claims_supported:.0%} of the answer's claims."
    elif finding.reworded:
        sentence = "The model's reply is right in other words."
    elif label == "unknown":
        sentence = f"No reply was right, under {_prompts(finding)}."
    elif finding.greedy_correct:
        sentence = f"The model's likeliest reply was right under {finding.greedy_correct} of {_prompts(finding)}."
    else:
        chance = f" The chance of a right sample is {finding.p_correct:.1%}." if finding.p_correct else ""
        sentence = f"The model's likeliest reply was wrong, but a sampled one was right.{chance}"
    if (
        finding.label == "skipped"
        and finding.corrected_from in (None, "skipped")
        and f"{finding.reason}" not in sentence
    ):
        sentence = f"Skipped: {finding.reason}. {sentence}"
    if label == "known" and finding.guessable and not finding.lucky:
        sentence += f" It may be a guess: {finding.guessable}."
    return sentence.strip()


def reply_to_show(finding: Finding) -> str:
    """The model's reply, unless the evidence quotes it already."""
    return "" if f"“{finding.reply}”" in (finding.evidence or "") else finding.reply or ""


def reply_decided(finding: Finding, answer: str) -> bool:
    """Only the model's first reply is kept. A turn may be Known by a later one, and then the first is no evidence."""
    if (finding.corrected_from or finding.label) != "known" or finding.reworded or finding.lucky is not None:
        return True
    return finding.greedy_correct == finding.sets_run > 0 or contains(finding.reply or "", [answer])


def _prompts(finding: Finding) -> str:
    return f"{finding.sets_run} {'prompt' if finding.sets_run == 1 else 'prompts'}"
