"""The ways in which a checkpoint is questioned, read from the tasks' names."""

from dataclasses import dataclass, field, replace
from typing import Literal

from factgap_core.families import task_uses_factscore
from factgap_core.protocol import DemoSource, PromptStyle
from factgap_core.workspace import Scoring

Style = PromptStyle | Literal["fair"]
"""`fair` is the zero-shot task that an untuned model can answer too."""

STYLES: dict[Style, str] = {"zero_shot": "zero-shot", "fair": "fair zero-shot", "fewshot": "few-shot", "cot": "CoT"}
CHECKPOINT_NAMES = {"early_stop": "early stop", "convergence": "convergence"}
NEAR_TASKS = ("eq_ood", "pop_ood")
FAR_TASK = "mmlu_ood"
REPHRASED_TASKS = ("eq_rephrased_minor", "eq_rephrased_moderate", "eq_rephrased_radical")
CLEAN_TASK, PERTURBED_TASK = "eq_clean", "eq_perturbed"


@dataclass(frozen=True)
class Condition:
    """A task with its demonstrations. A source without a set stands for that source's sets together."""

    task: str
    demo_source: DemoSource | None = None
    demo_set: int | None = None
    has_long_answers: bool = field(default=False, compare=False)
    """Known once the task's logs have been read."""

    @classmethod
    def of(cls, scoring: Scoring) -> "Condition":
        return cls(scoring.task, scoring.demo_source, scoring.demo_set)

    @property
    def style(self) -> Style:
        return next((style for style in STYLES if self.task.endswith(f"_{style}")), "zero_shot")

    @property
    def is_zero_shot(self) -> bool:
        return self.style in ("zero_shot", "fair")

    @property
    def test_set(self) -> str:
        """The zero-shot task that asks the same questions."""
        return self.task.removesuffix(f"_{self.style}")

    @property
    def together(self) -> "Condition":
        return replace(self, demo_set=None)

    @property
    def order(self) -> tuple[bool, str, int, str, int]:
        style = list(STYLES).index(self.style)
        return not self.test_set.endswith("_id"), self.test_set, style, self.demo_source or "", self.demo_set or 0

    @property
    def prompt(self) -> str:
        source = ", Unknown examples" if self.demo_source == "unknown" else ""
        return STYLES[self.style] + source + (f", set {self.demo_set}" if self.demo_set else "")

    @property
    def metric(self) -> str:
        """The metric that decides."""
        if self.test_set == FAR_TASK and self.style != "fair":  # a model tuned on entities may never write a letter
            return "letter_match" if self.style == "cot" else "letter_likelihood"
        if self.has_long_answers:
            return "factuality"
        if self.test_set in (CLEAN_TASK, PERTURBED_TASK):
            return "contains"
        return "factscore" if task_uses_factscore(self.task) else "exact_match"


def prompted(test_set: str, style: PromptStyle, source: DemoSource = "known") -> Condition:
    if style == "zero_shot":
        return Condition(test_set)
    return Condition(f"{test_set}_{style}", source)
