"""What each family of tasks is like.

A family is the prefix of some tasks (`eq` in `eq_id`), and a data set names the family whose tasks can ask its facts.
Code that must treat one family differently from another reads a field of this table, and never tests a family's name.
How a data set is read, divided and prompted is not here: that stands in its own file under `factgap_core/data`.
"""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator


@dataclass(frozen=True, kw_only=True)
class Traits:
    data_set: str | None
    """The data set that the tasks ask when no workspace is named. Without one, they always need a workspace."""
    has_shipped_labels: bool = False
    """Whether `lm_eval_tasks/reference` holds a measured split of that data set."""
    uses_factscore: bool = False
    """Answers are biographies. FActScore scores them, and the better half of each pool is labelled Known."""
    is_multiple_choice: bool = False
    """Answers are letters, so a guesser can pass the probe unless it rotates the choices."""
    per_relation: bool = True
    """Whether demonstrations are chosen, and arms balanced, within each relation."""
    has_perturbed_arms: bool = False
    """Whether the clean and perturbed arms of section 7 can be made from its facts."""
    trains_on: str | None = None
    """An out-of-distribution test set that is drawn from this family's training pool, and so cannot test its arms."""
    example_tokens: int = 20
    """About how many tokens a question and its answer have, for estimates that read no data."""
    test_questions: int | None = None
    """The size of the test pool, for the same estimates."""


CUSTOM = "custom"
"""The family of users' own files, and of any data set that has no tasks of its own."""

FAMILIES = {
    "eq": Traits(data_set="eq", has_shipped_labels=True, has_perturbed_arms=True, test_questions=2000),
    "popqa": Traits(data_set="popqa", has_shipped_labels=True, test_questions=2858),
    "mmlu_qa": Traits(
        data_set="mmlu",
        has_shipped_labels=True,
        is_multiple_choice=True,
        per_relation=False,
        trains_on="mmlu_ood",
        example_tokens=130,
        test_questions=1531,
    ),
    "wikibios": Traits(data_set="wikibios", uses_factscore=True, example_tokens=45, test_questions=500),
    CUSTOM: Traits(data_set=None),
}


def _check_family(name: str) -> str:
    if name not in FAMILIES:
        raise ValueError(f"the family is one of {', '.join(FAMILIES)}")
    return name


Family = Annotated[str, AfterValidator(_check_family)]
"""A key of `FAMILIES`."""


def task_uses_factscore(task: str) -> bool:
    """For the analysis, which knows a task only by its name."""
    return any(traits.uses_factscore and task.startswith(f"{name}_") for name, traits in FAMILIES.items())
