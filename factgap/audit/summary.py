"""What `factgap split` found, as `summary.json` holds it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

from factgap.splitting.no_evidence import suspicions
from factgap.splitting.turns.luck import is_lucky
from factgap_core.facts import Fact, Finding, Label
from factgap_core.files import Row
from factgap_core.intervals import mean_interval
from factgap_core.prompts import is_long
from factgap_core.storage import Record, digest, model_identity, read_json
from factgap_core.storage.spilling import Spool, in_order, repeated, smallest_of_each
from factgap_core.text.matching import contains, is_correct, normal_forms, question_key
from factgap_core.workspace import Workspace

FILE = "summary.json"
EXAMPLES = 12
"""Of each label, and of the lucky turns."""
LISTED = 200
"""The most repeats and contradictions that are listed. All are counted."""
_KINDS_OF_EXAMPLES = ("unknown", False), ("known", True), ("known", False), ("skipped", False)
"""The label, and whether it is lucky."""


class Relation(Record):
    relation: str | None
    known: int
    lucky: int | None = None
    unknown: int


class Group(Record):
    """The rows that share a value in the column of `--group-by`."""

    value: str
    known: int
    lucky: int | None = None
    unknown: int
    skipped: int


class CorrectionsFile(Record):
    path: Path
    digest: str
    turns: int
    """How many turns have their label from it."""


class Example(Record):
    finding: Finding
    answer: str


class Repeat(Record):
    """A question that is asked more than once in the same context."""

    question: str
    answers: tuple[str, ...]
    lines: tuple[int, ...]


class BetterFile(Record):
    path: Path
    rows: int
    dropped: int
    abstaining: int
    unknown_kept: int


class Summary(Record):
    """The counts from `known` to `protected_lucky`, and the groups, are of rows. The others are of turns.

    Here, in a group and in a relation, `lucky` is a part of `known`. A data set's split has neither it nor `answered`.
    """

    model: str
    model_identity: str | None = None
    """For a folder, it changes with the weights."""
    data: str
    rows: int
    """In the whole file, whether or not a sample of them was labelled."""
    known: int
    unknown: int
    skipped: int
    answered: int | None = None
    """The Known rows that the model answers when it is asked once."""
    lucky: int | None = None
    """The other Known rows."""
    answered_share: float | None = None
    """Of the rows that are Known or Unknown, if there are any."""
    answered_ci_low: float | None = None
    answered_ci_high: float | None = None
    """With `answered_ci_low`, for a sample: the 95% interval of the whole file's share."""
    known_share: float | None
    """The same with the lucky rows, as the paper counts."""
    ci_low: float | None = None
    ci_high: float | None = None
    """With `ci_low`, the interval of `known_share`."""
    sampled: bool = False
    malformed: int = 0
    unit: Literal["line", "row"] = "row"
    protected: int = 0
    """Unknown rows that `--keep-where` protects."""
    protected_lucky: int = 0
    corrections: CorrectionsFile | None = None
    group_by: str | None = None
    groups: tuple[Group, ...] = ()
    """The largest first."""
    relations: tuple[Relation, ...]
    finer_labels: dict[str, int]
    reasons: dict[str, int]
    """Why turns were skipped."""
    guessable: dict[str, int]
    """Why turns that the model answers may be guesses all the same."""
    departures: tuple[str, ...] = ()
    """What the server could not do as the protocol asks."""
    warnings: tuple[str, ...] = ()
    """Signs that the labels may say more about how the model was asked than about what it knows."""
    nearly_right: int = 0
    """Unknown short answers that stand in the model's own reply, among other words."""
    duplicated: int = 0
    """Turns that repeat an earlier one."""
    duplicates: tuple[Repeat, ...] = ()
    contradicted: int = 0
    """Questions with short answers that disagree."""
    contradictions: tuple[Repeat, ...] = ()
    examples: tuple[Example, ...] = ()
    better: BetterFile | None = None
    """Only with `--cap-unknown` or `--abstain`."""
    page: Path | None = None
    command: str | None = None
    """Measures what the Unknown rows cost, if there is a better file."""
    train_command: str | None = None
    """Teaches the Unknown rows to a model that is not on a server."""
    teach_command: str | None = None
    """Writes a file that teaches the Unknown rows, if there are any."""
    check_command: str | None = None
    """Checks a model that was tuned on the file, once its name takes the place of TUNED."""

    @property
    def unknown_share(self) -> float | None:
        return self.unknown / (self.known + self.unknown) if self.known + self.unknown else None


def tally(model: str, data: str, row_labels: Iterable[Label], findings: Sequence[Finding]) -> Summary:
    rows, turns = Counter(row_labels), Counter[tuple[str | None, Label]]()
    finer, reasons, guessable = (Counter[str | None]() for _ in range(3))
    for finding in findings:
        turns[finding.relation, finding.label] += 1
        finer[finding.finer_label] += 1
        reasons[finding.reason] += 1
        guessable[finding.guessable if finding.label == "known" and not finding.lucky else None] += 1
    names = dict.fromkeys(relation for relation, label in turns if label != "skipped")
    relations = [Relation(relation=name, known=turns[name, "known"], unknown=turns[name, "unknown"]) for name in names]
    labelled = rows["known"] + rows["unknown"]
    return Summary(
        model=model,
        model_identity=model_identity(model),
        data=data,
        rows=rows.total(),
        known=rows["known"],
        unknown=rows["unknown"],
        skipped=rows["skipped"],
        known_share=rows["known"] / labelled if labelled else None,
        relations=sorted(relations, key=lambda one: (one.relation is None, -one.known - one.unknown, one.relation)),
        warnings=tuple(suspicions(findings)),
        finer_labels=_commonest_first(finer),
        reasons=_commonest_first(reasons),
        guessable=_commonest_first(guessable),
    )


def with_luck(summary: Summary, one_of_each_lucky_row: Sequence[Finding], findings: Sequence[Finding]) -> Summary:
    lucky, labelled = len(one_of_each_lucky_row), summary.known + summary.unknown
    turns = Counter(finding.relation for finding in findings if is_lucky(finding))
    return summary.model_copy(
        update={
            "answered": summary.known - lucky,
            "lucky": lucky,
            "answered_share": (summary.known - lucky) / labelled if labelled else None,
            "protected_lucky": sum(bool(finding.protected) for finding in one_of_each_lucky_row),
            "relations": tuple(one.model_copy(update={"lucky": turns[one.relation]}) for one in summary.relations),
        }
    )


def count_groups(one_of_each_row: Iterable[Finding], of_lucky_rows: Sequence[Finding] = ()) -> tuple[Group, ...]:
    lucky = Counter(finding.group for finding in of_lucky_rows)
    counts: dict[str, Counter[Label | None]] = defaultdict(Counter)
    for finding in one_of_each_row:
        if finding.group is not None:
            counts[finding.group][finding.row_label] += 1
    return tuple(
        Group(value=value, known=rows["known"], lucky=lucky[value], unknown=rows["unknown"], skipped=rows["skipped"])
        for value, rows in sorted(counts.items(), key=lambda group: (-group[1].total(), group[0]))
    )


def as_estimate(summary: Summary, rows: int) -> Summary:
    """The summary of a random sample from so many rows."""
    changes: dict[str, Any] = {"rows": rows, "sampled": True}
    labelled = summary.known + summary.unknown
    for prefix, count in {"": summary.known, "answered_": summary.answered}.items():
        if labelled and count is not None:
            estimate = mean_interval([1] * count + [0] * (labelled - count))
            changes |= {f"{prefix}ci_low": estimate.low, f"{prefix}ci_high": estimate.high}
    return summary.model_copy(update=changes)


def with_details(summary: Summary, rows: Sequence[Row], findings: Sequence[Finding]) -> Summary:
    def turns() -> Iterator[tuple[Fact, Finding]]:
        return zip((turn.fact for row in rows for turn in row.turns), findings, strict=True)

    keys, nearly_right = Spool[str](), 0
    for fact, found in turns():
        keys.append(
            "" if found.label == "skipped" else digest(question_key(fact), fact.system, fact.history, fact.passage)
        )
        if found.label == "unknown" and found.claims_supported is None and not fact.choices:
            nearly_right += contains(found.reply or "", fact.answers)
    duplicates, contradictions, duplicated = Spool[Repeat](), Spool[Repeat](), 0
    for group in _asked_more_than_once(keys, turns()):
        for same in _by_answer(group):
            if len(same) > 1:
                duplicates.append(_repeat(same))
                duplicated += len(same) - 1
        if _disagree([fact for fact, _ in group]):
            contradictions.append(_repeat(group))
    return summary.model_copy(
        update={
            "nearly_right": nearly_right,
            "duplicated": duplicated,
            "duplicates": tuple(duplicates[:LISTED]),
            "contradicted": len(contradictions),
            "contradictions": tuple(contradictions[:LISTED]),
            "examples": _examples(turns()),
        }
    )


def _asked_more_than_once(
    keys: Sequence[str], turns: Iterable[tuple[Fact, Finding]]
) -> Iterator[list[tuple[Fact, Finding]]]:
    """The turns that share a key, in the order in which each is first asked. An empty key is shared with none."""
    repeats, first_places = repeated(filter(None, keys)), dict[str, int]()
    pairs = zip(keys, turns, strict=True) if repeats else ()
    placed = ((first_places.setdefault(key, len(first_places)), turn) for key, turn in pairs if key in repeats)
    return ([turn for _, turn in group] for _, group in groupby(in_order(placed, itemgetter(0)), itemgetter(0)))


def earlier_summary(folder: Path) -> Summary | None:
    return read_json(folder / FILE, Summary) if (folder / FILE).is_file() else None


def holds_split_of_a_file(folder: Path) -> bool:
    """Such labels come with no training pool, as those of a study or a data set do."""
    workspace = Workspace(folder)
    return bool(workspace.owned.files(workspace.labels_file)) and not workspace.pool_file("train").exists()


def _commonest_first(counts: Counter[str | None]) -> dict[str, int]:
    return {name: count for name, count in counts.most_common() if name}


def _by_answer(group: list[tuple[Fact, Finding]]) -> list[list[tuple[Fact, Finding]]]:
    same = defaultdict(list)
    for fact, finding in group:
        same[normal_forms(fact.answer_text)[1]].append((fact, finding))
    return list(same.values())


def _disagree(facts: list[Fact]) -> bool:
    """Long answers may differ in their words alone, so they are not compared."""
    short = [fact for fact in facts if not is_long(fact)]
    if short and short[0].choices:
        return len({normal_forms(fact.answer_text)[1] for fact in short}) > 1
    return not all(any(is_correct(answer, short[0]) for answer in fact.answers) for fact in short)


def _repeat(group: list[tuple[Fact, Finding]]) -> Repeat:
    answers = tuple(same[0][0].answer for same in _by_answer(group))
    return Repeat(question=group[0][0].question, answers=answers, lines=[found.line or 0 for _, found in group])


def _examples(turns: Iterable[tuple[Fact, Finding]]) -> tuple[Example, ...]:
    """Drawn at random, so that they are typical."""

    def kind(turn: tuple[Fact, Finding]) -> int:
        return _KINDS_OF_EXAMPLES.index((turn[1].label, is_lucky(turn[1])))

    drawn = smallest_of_each(turns, kind, lambda turn: digest("example", turn[0].id), EXAMPLES)
    return tuple(Example(finding=finding, answer=fact.answer) for fact, finding in sorted(drawn, key=kind))
