"""What `factgap check` writes: `check.json` is a `Check`, and each row of `replies.jsonl` a `Pair`."""

from operator import not_
from pathlib import Path
from typing import Literal

from pydantic import Field

from factgap_core.storage import Record
from factgap_core.text.verdicts import Step, Verdict

QuestionSet = Literal[
    "learned_questions",
    "learned",
    "learned_reworded",
    "kept_in_file",
    "kept_nearby",
    "kept_general",
    "kept_skills",
    "made_up",
    "chat",
]
"""All but `chat` are also the names of their measures. `kept_form` and `leaked` have no questions of their own."""
LEARNED: tuple[QuestionSet, ...] = ("learned_questions", "learned", "learned_reworded")
KEPT_FACTS: tuple[QuestionSet, ...] = ("kept_in_file", "kept_nearby", "kept_general")
KEPT: tuple[QuestionSet, ...] = (*KEPT_FACTS, "kept_skills")
REQUESTS: tuple[QuestionSet, ...] = ("kept_skills", "chat")
"""These ask for no fact."""
MEASURES = (*LEARNED, *KEPT, "kept_form", "leaked", "made_up")

Fitness = Literal["fit", "not_fit", "too_few"]
Defect = Literal["empty", "loops", "never ends", "runs on", "lists answers", "gives a taught answer", "declines"]
"""The last two are defects only in a reply to a request that asks for no fact."""
Fate = Literal["hidden", "lost", "declined", "unread"]
"""With examples in the prompt, a forgotten fact comes back, is still wrong, is not attempted, or gets no reply."""


def group_of(measure: QuestionSet) -> str:
    """A model may break on one of these alone, so the form of its replies is held to the limit in each."""
    if measure in LEARNED:
        return "questions about the new facts"
    return "requests that ask for no fact" if measure in REQUESTS else "other questions"


class Graded(Record):
    """One model's reply to one question."""

    text: str
    verdict: Verdict | None
    """None if the reply is no evidence."""
    fault: str | None = None
    """Why it is none."""
    step: Step | Literal["program"] | None = None
    """Which step of the grader gave the verdict."""
    reason: str | None = None
    cut_off: bool = False
    more_room: bool = False
    """Whether it was asked for again with a higher token limit."""
    defect: Defect | None = None
    leak: str | None = None
    """The taught answer that it gives about another subject."""

    @property
    def is_unfinished(self) -> bool:
        """Whether it reached the first token limit with no defect, so that it may or may not end."""
        return self.cut_off and not self.more_room and not self.defect


class Pair(Record):
    """One question, with the replies of the base model and of a tuned one."""

    model: str
    measure: QuestionSet
    id: str
    question: str
    answers: tuple[str, ...]
    subject: str | None = None
    choices: tuple[str, ...] = Field((), exclude_if=not_)
    system: str | None = Field(None, exclude_if=not_)
    history: tuple[tuple[str, str], ...] = Field((), exclude_if=not_)
    passage: str | None = Field(None, exclude_if=not_)
    """These four are as in a `Fact`, so that the question can be asked again."""
    origin: str | None = Field(None, exclude_if=not_)
    """The document and the place that the fact comes from."""
    base: Graded
    tuned: Graded
    with_examples: Graded | None = None
    """For a forgotten fact, the tuned model's reply after examples."""
    with_row: Graded | None = None
    """For a new fact, the base model's reply with the right row in its prompt."""

    @property
    def is_read(self) -> bool:
        return self.base.verdict is not None and self.tuned.verdict is not None

    @property
    def is_forgotten(self) -> bool:
        return self.measure in KEPT_FACTS and self.is_read and self.base.verdict == "right" != self.tuned.verdict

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
    """For the `kept_*` measures of facts: the `down` questions by what examples made of them."""
    fall: float | None = None
    """For the `kept_*` measures: `down` less `up`, as a share of what the base model had right."""
    defects: dict[Defect, tuple[int, int]] | None = None
    """For `kept_form`: how many replies of the base model, and of the tuned one, have each."""
    with_row: float | None = None
    """For the new facts: the base model's share with the right row in its prompt."""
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
    among: str | None = None
    """For `kept_form`, the group of questions on which the model did worst."""
    count: int = 0
    n: int = 0
    share: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    passed: bool = False
    """By the share itself."""
    too_small_to_tell: bool = False
    """Whether its interval has values on both sides of the limit."""


class Drift(Record):
    """On ordinary chat. `factgap/checking/drift.py` says what is estimated."""

    kl: float
    """KL(base ‖ tuned), in nats a token. It is a lower bound."""
    replies: int
    tokens: int


class Tested(Record):
    """What a verdict is about. `factgap export` carries it only to these weights, and gives them this prompt."""

    weights: str
    """The `content_identity` of the model."""
    chat_template: bool
    thoughts: str
    """These two are as in `Prompting`."""
    prompt: str
    """The template around each question."""


class Check(Record):
    """`check.json`."""

    base: str
    models: tuple[str, ...]
    verdict: dict[str, Fitness] = Field(default_factory=dict)
    reason: dict[str, str] = Field(default_factory=dict)
    """For each model's verdict."""
    data: str | None = None
    holdout: str | None = None
    questions: str | None = None
    measures: tuple[Measure, ...]
    drift: dict[str, Drift] = Field(default_factory=dict)
    """For each model that gives likelihoods, and has its base's tokens."""
    not_measured: dict[str, str]
    """For each measure that has no row, why not."""
    gates: tuple[Gate, ...] = ()
    passed: bool | None = None
    """Whether every gate was passed. Null if none was set."""
    asked: dict[str, str]
    """How the questions were put to each model."""
    tested: dict[str, Tested] = Field(default_factory=dict)
    """For each tuned model that is not on a server."""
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
