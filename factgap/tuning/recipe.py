"""The training run of `factgap train`: its settings, and the three files that it reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

from factgap.settings import merged, validated
from factgap.splitting.teaching.anchors import as_guarded
from factgap.training.settings import Training
from factgap_core.added import Added
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, number_repeats, sampled
from factgap_core.text.matching import question_key

DEFAULTS: dict[str, Any] = {
    "precision": "fastest",
    "probe": {"sets": 1, "samples": 0},
    "resources": {"save_minutes": 2},
}
"""Whatever the model does not answer is taught, so there is no need to tell Unknown rows from lucky ones."""
RECIPE: dict[str, Any] = {
    "batch_size": 8,
    "learning_rate": 4.5e-4,
    "warmup_steps": 3,
    "lora": {"rank": 32, "alpha": 32, "whitened": True},
    "guard": {},
    "until_learned": 0.75,
}
"""Chosen on facts of WikiBigEdit that the reported figures do not use."""
_MOST_SHOWINGS = 30
"""Of each fact, in any of its wordings."""
_FEWEST_STEPS, _SHORTEST_ROUND = 150, 16
_VALIDATED = 64
_COPIES = 4


def check_recipe(given: Mapping[str, Any], seed: int, sample: int) -> None:
    """Before any slow work."""
    if not validated(Training, merged(RECIPE, given), "factgap train").lora:
        raise FactgapError("`factgap train` writes an adapter.", "To tune every weight, use `training.finetune`.")
    if seed < 0 or sample < 1:
        raise FactgapError("--seed cannot be under 0, nor --sample under 1.", "Give a larger number.")


def one_of_each(facts: Sequence[Fact]) -> list[Fact]:
    """The first of those that ask one question in one context."""
    first: dict[object, Fact] = {}
    for fact in facts:
        first.setdefault((question_key(fact), fact.system, fact.history, fact.passage), fact)
    return list(first.values())


@dataclass(frozen=True)
class Course:
    taught: list[Fact]
    validation: list[Fact]
    guard: list[Fact]
    facts: int
    """The rows that are not other wordings of another."""

    @classmethod
    def of(cls, own: Sequence[Fact], new: Sequence[Fact], rows: Sequence[Added], is_a_chat: bool) -> "Course":
        """The user's `own` rows are trained as they are. A `new` one with no wording held back is its own test."""
        systems = {fact.id: fact.system for fact in own}

        def facts(some: Sequence[Added]) -> list[Fact]:
            return [row.with_system(systems.get(row.like or "")) for row in some]

        held_back = [row for row in rows if row.is_held_back]
        tested = {row.like for row in held_back}
        # A repeat of a tested row is trained on word for word, and would pass for a wording that was learned.
        questions = one_of_each([*(fact for fact in own if fact.id in tested), *new])
        validation = [*facts(held_back), *(fact for fact in questions if fact.id not in tested)]
        rehearsed, guard = as_guarded(facts([row for row in rows if row.role == "anchor"]), is_a_chat, len(own))
        added = [row for row in rows if row.role != "anchor" and not row.is_held_back]
        # Beside all the wordings, a row that stood only once would be shown too seldom to be learned or kept.
        unworded = [fact for fact in own if fact.id not in tested]
        copies = min(max(round(_COPIES * len(tested) / max(len(unworded), 1)), 1), _COPIES)
        worded = [fact for fact in own if fact.id in tested]
        taught = number_repeats([*worded * 2, *unworded * copies, *facts(added), *rehearsed])
        others = len(rehearsed) + sum(row.role in ("detail", "abstention") for row in added)
        return cls(taught, sampled(validation, _VALIDATED, "validation"), guard, len(own) + others // 4)

    def training(self, given: Mapping[str, Any]) -> Training:
        """A round shows each fact about once. What is `given` with `--set training.…` has the last word."""
        chosen = validated(Training, merged(RECIPE, given), "factgap train")
        a_showing = ceil(self.facts / chosen.batch_size)
        limit = {} if "epochs" in given else {"steps": max(_MOST_SHOWINGS * a_showing, _FEWEST_STEPS)}
        paced = limit | {"round_steps": max(a_showing, _SHORTEST_ROUND)}
        return validated(Training, merged(RECIPE, paced, given), "factgap train")
