"""The tasks as their YAML files describe them. This reads the files without importing the harness."""

from difflib import get_close_matches
from functools import cache
from typing import Any, Literal

import yaml

from factgap_core.errors import FactgapError
from factgap_core.families import FAMILIES, Family, Traits
from factgap_core.prompts import Style
from factgap_core.protocol import Level
from factgap_core.storage import Record
from lm_eval_tasks import TASKS


class Spec(Record):
    """A task's `metadata.factgap`, and its `metadata.version`."""

    description: str
    family: Family
    """Whose split gives the task its templates and demonstrations."""
    questions: Literal["id", "known", "unknown", "eq_ood", "pop_ood", "mmlu_ood", "clean", "perturbed"] | Level
    style: Style = "zero_shot"
    version: float = 1.0
    """The whole number rises when the deciding score is redefined, and the tenths when a rare error is mended."""

    @classmethod
    def of(cls, metadata: dict[str, Any]) -> "Spec":
        return cls(**metadata["factgap"], version=metadata.get("version", 1.0))

    @property
    def traits(self) -> Traits:
        return FAMILIES[self.family]

    @property
    def asks_training_pool(self) -> bool:
        """Whether its own family's arms train on its questions. It then serves only studies of other data sets."""
        return self.questions == self.traits.trains_on

    @property
    def has_demonstrations(self) -> bool:
        return self.style in ("fewshot", "cot")

    @property
    def is_ood(self) -> bool:
        return self.questions.endswith("_ood")

    @property
    def is_toy(self) -> bool:
        """Whether it belongs to section 7's toy example, which is scored by containment."""
        return self.questions in ("clean", "perturbed")


@cache
def catalogue() -> dict[str, Spec]:
    configs = (yaml.safe_load(file.read_bytes()) for file in sorted(TASKS.glob("*/*.yaml")))
    return {config["task"]: Spec.of(config["metadata"]) for config in configs}


def spec_of(task: str) -> Spec:
    if task not in catalogue():
        nearest = "".join(f"Did you mean {name}? " for name in get_close_matches(task, catalogue(), 1))
        raise FactgapError(f"factgap has no task named {task}.", f"{nearest}`factgap tasks` lists them.")
    return catalogue()[task]
