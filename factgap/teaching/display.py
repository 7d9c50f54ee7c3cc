"""What `factgap teach` did, in words and tables, for the terminal and for its page. Both show users' text as text."""

from collections.abc import Iterator, Sequence

from factgap.analysis.blocks import Line, Remark, Section, Shown, Table
from factgap.analysis.report.page import render_page
from factgap.audit.display import AFTER_TRAINING, first_rows, shortened
from factgap.teaching.summary import FILE, Taught
from factgap_core import added
from factgap_core.added import Added

PAGE = "teaching.html"
_SOURCES = {"anchors file": "from --anchors", "model": "with the model's own replies"}
_BELIEFS = (
    "The model's anchors are what it says now, not checked facts. Some are false, and training on them keeps them so. "
    f"To strike out any added row, delete its line from {added.FILE}, and run this again."
)
_TO_COMPARE = "To train on both files here, and compare them:"
_MOST_ON_THE_PAGE = 2000
"""Of each role."""


def headline(taught: Taught) -> str:
    knows = f"{taught.model} does not know {taught.unknown:,} of the {taught.rows:,} rows of {taught.data}"
    knows += f", and knows {taught.lucky:,} more only by luck." if taught.lucky else "."
    has = f"{taught.path or 'The teaching file'} has all of them"
    return f"{knows} {has}, and {f'{taught.added:,} more' if taught.added else 'no more'}."


def reasons(taught: Taught) -> Iterator[str]:
    """What was added, and why."""
    if taught.anchors:
        sources = ", ".join(f"{count:,} {_SOURCES[source]}" for source, count in taught.anchors.items())
        yield (
            f"{sum(taught.anchors.values()):,} anchor rows ({sources}). They rehearse what the model says to other "
            "prompts, which learning new facts would change."
        )
    if taught.rewordings:
        yield f"{taught.rewordings:,} rewordings of the new facts, so that they can be asked in other words."
    if taught.abstentions:
        yield (
            f"{taught.abstentions:,} questions about invented subjects, which are declined, so that the model does not "
            "learn to answer everything. It may then also decline some that it could have answered."
        )


def cautions(taught: Taught) -> list[str]:
    return [*[_BELIEFS] * ("model" in taught.anchors), *taught.warnings]


def risks(taught: Taught) -> Table:
    header = ["Kind of question", "Risk", "Answered", "Lucky", "Unknown", "Anchors", "Rewordings"]
    rows = [
        [shortened(one.kind or "(others)", 70), one.risk, *(f"{n:,}" for n in counts)]
        for one in taught.kinds
        for counts in [(one.known - one.lucky, one.lucky, one.unknown, one.anchors, one.rewordings)]
    ]
    note = "The risk is to other questions of that kind, if the file is trained on as it is."
    if any(one.lucky for one in taught.kinds):
        note += " A lucky row is Known, but not answered when it is asked once. It is taught like an Unknown one."
    return Table("kinds", "The risk for each kind of question", header, rows, note=note)


def for_terminal(taught: Taught) -> Iterator[Shown]:
    """The last line is the command that checks the fine-tune."""
    yield Line(headline(taught), "bold")
    yield from (Line(f"- {reason}") for reason in reasons(taught))
    yield Line()
    if taught.kinds:
        yield first_rows(risks(taught), 12, f"in {FILE}")
    yield from map(Remark, cautions(taught))
    if taught.page and taught.added:
        yield Line(f"The added rows are listed in {taught.page}.")
    if taught.cost_command:
        yield Line(f"{_TO_COMPARE} {taught.cost_command}")
    if taught.check_command:
        yield Line(AFTER_TRAINING)
        yield Line(taught.check_command, "bold")


def page(taught: Taught) -> str:
    roles = {
        "anchor": "Anchors",
        "rewording": "Rewordings",
        "reversal": "Asked backwards",
        "detail": "Details of long answers",
        "abstention": "Questions to decline",
    }
    listed = [_listed(title, [row for row in taught.added_rows if row.role == role]) for role, title in roles.items()]
    sections = [
        Section("risk", "Risk", blocks=[risks(taught)]),
        Section("added", "Added rows", blocks=[table for table in listed if table.rows]),
    ]
    return render_page(
        PAGE,
        title=f"Teaching {taught.data}",
        sections=[section for section in sections if section.blocks],
        headline=headline(taught),
        reasons=list(reasons(taught)),
        cautions=cautions(taught),
        to_check=AFTER_TRAINING,
        command=taught.check_command,
    )


def _listed(title: str, rows: Sequence[Added]) -> Table:
    shown = {row.question: row for row in rows}
    cells = [
        [question, shortened(row.answer, 300), f"line {row.line}" if row.source == "file" else row.source]
        for question, row in shown.items()
    ]
    table = Table(title.lower().replace(" ", "-"), title, ["Question", "Answer", "From"], cells)
    return first_rows(table, _MOST_ON_THE_PAGE, f"in {added.FILE}")
