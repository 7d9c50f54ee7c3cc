"""What `factgap check` writes: `check.json` is a `Check`, and each row of `replies.jsonl` a `Pair`."""

from pathlib import Path
from typing import Literal, get_args

from pydantic import Field

from factgap_core.grading import Verdict
from factgap_core.storage import Record

QuestionSet = Literal["learned", "learned_reworded", "kept_in_file", "kept_nearby", "kept_general", "made_up"]
"""Each is also the name of its measure. `leaked` has no questions of its own."""
KEPT: tuple[QuestionSet, ...] = ("kept_in_file", "kept_nearby", "kept_general")
MEASURES = (*get_args(QuestionSet)[:-1], "leaked", "made_up")

Fate = Literal["hidden", "lost", "declined", "unread"]
"""With examples in the prompt, a forgotten fact comes back, is still wrong, is not attempted, or gets no reply."""


class Graded(Record):
    """One model's reply to one question."""

    text: str
    verdict: Verdict | None
    """None if the reply is no evidence."""
    fault: str | None = None
    """Why it is none."""
    cut_off: bool = False
    leak: str | None = None
    """The taught answer that it gives about another subject."""


class Pair(Record):
    """One question, with the replies of the base model and of a tuned one."""

    model: str
    measure: QuestionSet
    id: str
    question: str
    answers: tuple[str, ...]
    claims: tuple[str, ...] = ()
    """For a long answer, the words by which a reply is judged."""
    subject: str | None = None
    base: Graded
    tuned: Graded
    with_examples: Graded | None = None
    """For a forgotten fact, the tuned model's reply after examples."""

    @property
    def is_read(self) -> bool:
        return self.base.verdict is not None and self.tuned.verdict is not None

    @property
    def is_forgotten(self) -> bool:
        return self.measure in KEPT and self.is_read and self.base.verdict == "right" != self.tuned.verdict

    @property
    def fate(self) -> Fate | None:
        if not self.with_examples:
            return None
        fates: dict[Verdict | None, Fate] = {"right": "hidden", "wrong": "lost", "not_attempted": "declined"}
        return fates.get(self.with_examples.verdict, "unread")


class Counts(Record):
    right: int
    wrong: int
    not_attempted: int


class Measure(Record):
    """One row of `measures`. The figures are shares of `n`."""

    name: str
    model: str
    n: int
    """The questions to which both models gave a reply that could be read."""
    base: float
    tuned: float
    difference: float
    """tuned − base."""
    ci_low: float | None
    ci_high: float | None
    """Null only for a harness metric that is no mean over documents."""
    up: int | None = None
    """The questions that count for the tuned model and not for the base."""
    down: int | None = None
    """The other way round."""
    lower_is_better: bool = False
    unread: int = 0
    """The questions that are left out of `n`."""
    base_replies: Counts | None = None
    tuned_replies: Counts | None = None
    forgotten: dict[Fate, int] | None = None
    """For the `kept_*` measures: the `down` questions by what examples made of them."""
    reference: Literal["answers", "base model"] = "answers"
    """With `base model`, "right" means its own steady answer, and a difference is a change, not an error."""
    is_task: bool = False
    caution: str | None = None

    @property
    def is_worse(self) -> bool:
        """Whether the whole interval lies on the bad side of zero."""
        if self.ci_low is None or self.ci_high is None:
            return False
        return self.ci_low > 0 if self.lower_is_better else self.ci_high < 0


class Gate(Record):
    """One limit, held against one measure of one model."""

    flag: Literal["--max-forgotten", "--min-learned"]
    limit: float
    model: str
    measure: str | None
    """Null if there was nothing to hold it against, which fails."""
    count: int = 0
    n: int = 0
    share: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    passed: bool = False
    """By the share itself."""
    too_small_to_tell: bool = False
    """Whether its interval has values on both sides of the limit."""


class Check(Record):
    """`check.json`."""

    base: str
    models: tuple[str, ...]
    data: str | None = None
    holdout: str | None = None
    measures: tuple[Measure, ...]
    not_measured: dict[str, str]
    """For each measure that has no row, why not."""
    gates: tuple[Gate, ...] = ()
    passed: bool | None = None
    """Whether every gate was passed. Null if none was set."""
    asked: dict[str, str]
    """How the questions were put to each model."""
    warnings: tuple[str, ...] = ()
    """What may make the figures mislead."""
    notes: tuple[str, ...] = ()
    """Where the questions came from."""
    summary: dict[str, tuple[str, str, str]] = Field(default_factory=dict)
    """For each model, what it learned, forgot and makes up, in a sentence each."""
    next_steps: tuple[str, ...] = ()
    command: str | None = None
    """The command that the last of them leads to."""
    page: Path | None = None

    def measure(self, name: str, model: str | None = None) -> Measure | None:
        """The row of that name, for that model or else the first."""
        wanted = name, model or self.models[0]
        return next((row for row in self.measures if (row.name, row.model) == wanted), None)
