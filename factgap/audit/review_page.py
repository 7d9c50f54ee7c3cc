"""`summary.html`, where a user reviews a file's labels and corrects them.

This module decides what the page holds. `summary.html` and `summary.js`, among the report's templates, show it. The
turns are embedded as JSON and drawn as text, so nothing in a user's file can become markup.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import nsmallest
from operator import itemgetter
from typing import Any

from factgap.analysis.blocks import Section
from factgap.analysis.report.page import render_page
from factgap.audit import corrections, display
from factgap.audit.chosen_rows import ChosenRows, Findings, lot
from factgap.audit.summary import Summary
from factgap.splitting.turns.luck import is_lucky
from factgap_core.facts import LETTERS, Fact, Finding
from factgap_core.files import Row, Turn
from factgap_core.storage.spilling import in_order

PAGE = "summary.html"
MOST_TURNS = 20_000
MOST_CHARACTERS = 30_000_000
"""A page within these two limits still searches as one types."""
_TEXT_CHARACTERS = 4000
"""Of a question, a reply or a context, the middle is left out beyond this. An answer is always whole."""
_TABLE_ROWS = 200
_FOLDED_BEYOND = 12
_TABLE_CHARACTERS = 400
_FIRST_SHOWN = ("unknown", "known", "skipped")


def review_page(summary: Summary, chosen: ChosenRows, findings: Findings) -> str:
    turns = _turns_that_fit(chosen.rows, findings)
    tables = [display.first_rows(table, _TABLE_ROWS) for table in display.breakdowns(summary, _TABLE_CHARACTERS)]
    tables = [replace(table, folded=len(table.rows) > _FOLDED_BEYOND) for table in tables]
    in_force = [
        {"line": correction.model_dump(exclude_none=True), "turns": named}
        for correction, named in chosen.corrections.lines
    ]
    return render_page(
        "summary.html",
        title=f"What the model knows of {summary.data}",
        summary=summary,
        headline=display.headline(summary),
        warnings=list(display.warnings(summary)),
        remarks=list(display.remarks(summary)),
        outcome=display.outcome(summary),
        caution=display.caution(summary),
        no_cost=display.no_cost(summary),
        commands=display.commands(summary),
        groups=Section("groups", "Groups", blocks=[table for table in tables if table.name == "groups"]),
        breakdowns=Section("breakdowns", "Breakdowns", blocks=[table for table in tables if table.name != "groups"]),
        corrections_file=_where_to_save(summary),
        turns_in_all=len(findings),
        unknown_left_out=sum(one.label == "unknown" for one in findings.in_order)
        - sum(one["label"] == "unknown" for one in turns),
        limits={"turns": MOST_TURNS, "characters": MOST_CHARACTERS},
        review={
            "model": summary.model,
            "unit": summary.unit,
            "groupBy": summary.group_by,
            "fileName": summary.corrections.path.name if summary.corrections else corrections.FILE,
            "corrections": in_force,
            "turns": turns,
        },
    )


def _where_to_save(summary: Summary) -> str:
    return f"over {summary.corrections.path}" if summary.corrections else "in this page's folder"


def _turns_that_fit(chosen: Sequence[Row], findings: Findings) -> list[dict[str, Any]]:
    """Unknown turns first, then in the file's order. If they do not all fit, those left out are drawn at random."""

    def turns() -> Iterator[tuple[int, tuple[tuple[Row, Turn], Finding]]]:
        return enumerate(zip(((row, turn) for row in chosen for turn in row.turns), findings.in_order, strict=True))

    lots = ((_FIRST_SHOWN.index(found.label), lot(row, "page"), place) for place, ((row, _), found) in turns())
    ranks = {place: rank for rank, (_, _, place) in enumerate(nsmallest(MOST_TURNS, lots))}
    offered = ((ranks[place], _shown_turn(*turn, found)) for place, (turn, found) in turns() if place in ranks)
    shown, room = [], MOST_CHARACTERS
    for _, fields in in_order(offered, itemgetter(0)):
        size = len(str(fields))
        if size <= room:
            shown.append(fields)
            room -= size
    return sorted(shown, key=lambda one: (_FIRST_SHOWN.index(one["label"]), one["line"]))


def _shown_turn(row: Row, turn: Turn, finding: Finding) -> dict[str, Any]:
    """Without the fields that have no value, which would be much of a large page."""
    fact = turn.fact
    place = next(number for number, other in enumerate(row.turns, 1) if other is turn)
    choices = (f"{letter}: {choice}" for letter, choice in zip(LETTERS, fact.choices, strict=False))
    pieces = _pieces(fact.answer, finding.unknown_spans or ())
    fields = {
        "id": None if turn.reason else corrections.content_id(fact),  # without one, it cannot be corrected
        "line": row.line,
        "turn": f"turn {place} of {len(row.turns)}" if len(row.turns) > 1 else None,
        "label": finding.label,
        "rowLabel": finding.row_label if finding.row_label != finding.label else None,
        "correctedFrom": finding.corrected_from,
        "protected": finding.protected,
        "lucky": is_lucky(finding),
        "guessable": finding.label == "known" and bool(finding.guessable),
        "group": finding.group,
        "reason": finding.reason,
        "context": _cut(_context(fact)),
        "question": _cut("\n".join([fact.question, *choices])),
        "answer": pieces,
        "why": display.why_labelled(finding),
        "unsupported": [claim for claim in finding.unsupported or () if claim not in pieces[1::2]],
        "reply": _cut(display.reply_to_show(finding)),
        "replyIsAside": bool(finding.reply) and not display.reply_decided(finding, fact.answer),
    }
    return {name: value for name, value in fields.items() if value}


def _context(fact: Fact) -> str:
    parts = [f"System: {fact.system}"] if fact.system else []
    parts += [f"User: {asked}\nAssistant: {said}" for asked, said in fact.history]
    return "\n".join([*parts, fact.passage] if fact.passage else parts)


def _pieces(answer: str, spans: tuple[tuple[int, int], ...]) -> list[str]:
    """Unmarked and marked text in turn. The cuts are made here, as JavaScript counts some characters as two."""
    pieces, done = [], 0
    for start, end in sorted(spans):
        if end > done:
            pieces += [answer[done:start], answer[max(start, done) : end]]
            done = end
    return [*pieces, answer[done:]]


def _cut(text: str) -> str:
    if len(text) <= _TEXT_CHARACTERS:
        return text
    half = _TEXT_CHARACTERS // 2
    return f"{text[:half]} [… {len(text) - 2 * half:,} characters are left out …] {text[-half:]}"
