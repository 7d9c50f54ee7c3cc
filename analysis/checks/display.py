"""A check as tables, for the terminal and for its page. Both show users' text as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from factgap.analysis.blocks import ABSENT, Entry, Line, Remark, Shown, Table, TableRow, number, points
from factgap.analysis.checks.gates import verdict_in_words
from factgap.analysis.checks.records import KEPT, LEARNED, Check, Counts, Graded, Measure, Pair
from factgap.analysis.checks.verdict import IN_WORDS
from factgap.analysis.report.page import render_page

_A_CHANGE = "against the base model's own steady answers: a change, not an error"
_STYLES = {"fit": "bold green", "not_fit": "bold red", "too_few": "bold yellow"}
_MOST_CHARACTERS = 600
MOST_ROWS = 20_000
"""On the page. `replies.jsonl` has them all."""


def for_terminal(check: Check) -> Iterator[Shown]:
    """Standard output opens with the verdicts, and ends with what to do next."""
    for model, verdict in check.verdict.items():
        yield Line(f"{IN_WORDS[verdict]}: {model}", _STYLES[verdict])
        yield Line(check.reason[model])
        yield Line()
    for model in check.models:
        yield Line(f"{model}, against {check.base}", "bold")
        yield from map(Line, check.summary[model])
        yield Line()
        yield from tables(check, model)
    yield from (Line(text, "dim") for text in provenance(check))
    yield from map(Remark, check.warnings)
    if check.page:
        yield Line(f"Every question and reply is in {check.page}.")
    yield from map(Line, check.next_steps)
    if check.command:
        yield Line(check.command, "bold")
    yield from (Remark(verdict_in_words(gate), style="") for gate in check.gates)


def page(check: Check, pairs: Sequence[Pair]) -> str:
    rows = sorted(map(_listed, pairs), key=lambda row: not row["outcomes"])
    return render_page(
        "check.html",
        title=f"What fine-tuning did to {check.base}",
        check=check,
        in_words=IN_WORDS,
        gates=[(gate.passed, verdict_in_words(gate)) for gate in check.gates],
        tables={model: list(tables(check, model)) for model in check.models},
        provenance=list(provenance(check)),
        listed={"models": check.models, "rows": rows[:MOST_ROWS], "written": _is_written(check)},
        left_out=max(len(rows) - MOST_ROWS, 0),
    )


def provenance(check: Check) -> Iterator[str]:
    yield from check.notes
    yield from (f"{model} was asked {way}." for model, way in check.asked.items())
    yield from (f"{name} was not measured, since {why}." for name, why in check.not_measured.items())


def tables(check: Check, model: str) -> Iterator[Table]:
    own = [row for row in check.measures if row.model == model and not row.is_task]
    header = ["Measure", "n", "Base", "Tuned", "Difference", "Up", "Down"]
    note = "Brackets hold 95% intervals. Up and Down count the questions that went each way."
    if own:
        marks = [_A_CHANGE if row.reference == "base model" else "" for row in own]
        rows = [[*_figures(row, 100, 1), ABSENT if row.fall is None else points(row.fall)] for row in own]
        more = " Fall is the net loss, of what the base model had right. For leaked and made_up, lower is better."
        if drift := check.drift.get(model):
            more += f" Drift on ordinary chat: a KL divergence of at least {drift.kl:.3f} nats a token."
        yield Table("measures", "Measures, in per cent", [*header, "Fall"], rows, note=note + more, marks=marks)
        yield Table(
            "replies",
            "Replies: right / wrong / not attempted",
            ["Measure", "Base", "Tuned", "Forgotten: lost", "only hidden", "declined"],
            [_replies(row) for row in own if row.name not in ("leaked", "kept_form")],
            note="Each forgotten fact is asked again after examples. One that then comes back was only hidden.",
        )
    form = check.measure("kept_form", model)
    if form and form.defects:
        rows = [[defect, *(f"{count:,}" for count in counts)] for defect, counts in form.defects.items() if any(counts)]
        if rows:
            yield Table("defects", "Replies with a defect of form", ["Defect", "Base", "Tuned"], rows)
    tasks = [row for row in check.measures if row.model == model and row.is_task]
    if tasks:
        scores, marks = [_figures(row, 1, 4) for row in tasks], [row.caution or "" for row in tasks]
        yield Table("tasks", "Harness tasks", ["Task", *header[1:]], scores, note=note, marks=marks)


def _figures(row: Measure, scale: int, digits: int) -> TableRow:
    def scaled(value: float) -> str:
        return points(value) if scale == 100 else number(value, digits)

    difference = Entry(scaled(row.difference))
    if row.ci_low is not None and row.ci_high is not None:
        is_clear = row.ci_low > 0 or row.ci_high < 0
        difference = Entry(difference.text, f"[{scaled(row.ci_low)}, {scaled(row.ci_high)}]", is_clear)
    ways = (ABSENT if count is None else f"{count:,}" for count in (row.up, row.down))
    return [row.name, f"{row.n:,}", scaled(row.base), scaled(row.tuned), difference, *ways]


def _replies(row: Measure) -> TableRow:
    def three(counts: Counts | None) -> str:
        return f"{counts.right:,} / {counts.wrong:,} / {counts.not_attempted:,}" if counts else ABSENT

    fates = row.forgotten
    forgotten = [fates["lost"], fates["hidden"], fates["declined"]] if fates else [ABSENT] * 3
    return [row.name, three(row.base_replies), three(row.tuned_replies), *map(str, forgotten)]


def _is_written(check: Check) -> bool:
    return any(row.reference == "base model" for row in check.measures)


def _listed(pair: Pair) -> dict[str, Any]:
    def reply(graded: Graded | None) -> list[str | None] | None:
        return (
            [_shortened(graded.text) or graded.fault, graded.verdict, graded.reason, graded.defect] if graded else None
        )

    return {
        "model": pair.model,
        "measure": pair.measure,
        "question": _shortened(pair.question),
        "answer": ""
        if pair.measure in ("made_up", "chat", "kept_skills")
        else _shortened(" / ".join(pair.answers[:4])),
        "origin": pair.origin and _shortened(pair.origin),
        "outcomes": _outcomes(pair),
        "base": reply(pair.base),
        "tuned": reply(pair.tuned),
        "again": reply(pair.with_examples),
        "withRow": reply(pair.with_row),
    }


def _outcomes(pair: Pair) -> list[str]:
    """The lists that the question is in, besides that of all questions."""
    if not pair.is_read:
        return ["unread"]
    outcomes: list[str] = []
    is_right, was_right = pair.tuned.verdict == "right", pair.base.verdict == "right"
    if pair.measure in LEARNED and not (is_right and was_right):
        outcomes.append("learned" if is_right else "missed")
    if pair.fate:
        outcomes.append(pair.fate)
    if pair.measure == "kept_skills" and was_right and not is_right:
        outcomes.append("lost")
    if pair.tuned.defect and not pair.base.defect:
        outcomes.append("broken")
    if pair.measure in KEPT and is_right and not was_right:
        outcomes.append("gained")
    if pair.tuned.leak:
        outcomes.append("leaked")
    if pair.measure == "made_up" and pair.tuned.verdict == "wrong":
        outcomes.append("made up")
    return outcomes


def _shortened(text: str) -> str:
    text = text.strip()
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 1]}…"
