"""The schema of a study. docs/settings.md is made from it."""

import re
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from factgap.settings import Evaluation
from factgap.splitting.settings import Asking
from factgap.training.settings import Resources, Training
from factgap_core.protocol import (
    UNTUNED,
    Arm,
    Checkpoint,
    DataOptions,
    Decoding,
    Demonstrations,
    Labelling,
    Precision,
    Probe,
    Sizes,
    Templates,
)
from factgap_core.storage import Record
from factscore_ext.settings import FactScoreSettings

PRESET_ARMS: dict[str, dict[str, Any]] = {
    "known": {},
    "unknown": {"unknown_share": 1},
    "random": {"facts": "random"},
    "matched_known": {"facts": "matched"},
    "matched_unknown": {"facts": "matched", "unknown_share": 1},
    "teach": {"unknown_share": 1, "teach": {}},
    "guarded": {"unknown_share": 1, "teach": {}, "training": {"guard": {}}},
    "all": {"facts": "all"},
    "clean": {"facts": "clean"},
    "perturbed": {"facts": "perturbed"},
}


class StudyArm(Arm):
    """An arm, and where it departs from the rest of the study."""

    training: Training = Training()
    """Any of the study's `training` settings, for this arm alone."""
    tasks: tuple[str, ...] = ()
    """Instead of `evaluation.tasks`."""
    checkpoints: tuple[Checkpoint, ...] = ()
    """Instead of `evaluation.checkpoints`."""

    @property
    def recipe(self) -> Arm:
        return Arm(**self.model_dump(include=set(Arm.model_fields)))


class Splits(Record):
    """The data's own splits. Each is a file, a glob, or the name of a split of the folder or Hub data set in `data`."""

    train: str | None = Field(None, min_length=1)
    """The rows to train on: a file, a glob, or the name of a split of `data`. By default, `data` itself."""
    validation: str | None = Field(None, min_length=1)
    """The same for the questions that choose the early stop. By default, a tenth of the training questions."""
    test: str | None = Field(None, min_length=1)
    """The same for the questions that are scored. By default, a fifth of the training questions."""


class Study(Record):
    """One model on one data set. A file that lists several is a grid of these."""

    model: str = Field(min_length=1)
    """A Hugging Face name or a folder, or a list of them."""
    data: str = Field(min_length=1)
    """`eq`, `popqa`, `mmlu`, `wikibios`, `cities`, a file or a glob, or a list of them."""
    splits: Splits = Field(Splits(), exclude_if=lambda splits: splits == Splits())
    seeds: tuple[NonNegativeInt, ...] = Field((0,), min_length=1)
    """Each arm is trained once for each. They share the split."""
    protocol: Literal["disjoint", "paper"] = "disjoint"
    """`paper` chooses the early stop and the best demonstration set on the test questions, as the paper does."""
    precision: Precision = "auto"
    """`auto` is bfloat16 on a GPU that has it, and otherwise float32. `fastest` takes bfloat16 on a CPU that has it
    too, where a few answers then depend on the batch."""
    chat_template: bool | Literal["auto"] = "auto"
    """`auto` uses the tokenizer's chat template, unless a trial shows a base model."""
    arms: dict[str, StudyArm] = Field(min_length=1)
    """A list of presets, or names with their settings. By default `known`, `unknown` and `random`."""
    compare: tuple[tuple[str, str], ...] = ()
    """Pairs to report, of arms or `untuned`. By default each Known arm with its twin, and the first arm with every
    other."""
    sizes: Sizes = Sizes()
    probe: Probe = Probe()
    labelling: Labelling = Labelling()
    demonstrations: Demonstrations = Demonstrations()
    templates: Templates = Templates()
    decoding: Decoding = Decoding()
    training: Training = Training()
    resources: Resources = Resources()
    evaluation: Evaluation = Evaluation()
    factscore: FactScoreSettings = FactScoreSettings()
    data_options: DataOptions = DataOptions()

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(seeds))

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        for name in self.arms:
            if name == UNTUNED or not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
                raise ValueError(f"an arm cannot be called {name!r}: use small letters, digits, `_` and `-`")
        for name, arm in self.arms.items():
            if arm.training.guard and not arm.teach:
                raise ValueError(f"the arm {name} has `training.guard`, whose prompts come from `teach`: add that")
        compared = {name for pair in self.compare for name in pair}
        if UNTUNED in compared and not self.evaluation.untuned:
            raise ValueError("`compare` names untuned, which `evaluation.untuned: false` leaves unscored")
        if missing := compared - {*self.arms, UNTUNED}:
            raise ValueError(f"`compare` names {', '.join(sorted(missing))}, and the arms are {', '.join(self.arms)}")
        if max(self.evaluation.demo_sets) > self.demonstrations.sets:
            raise ValueError("`evaluation.demo_sets` names a set beyond `demonstrations.sets`")
        return self

    @property
    def asking(self) -> Asking:
        return Asking(**{key: getattr(self, key) for key in Asking.model_fields})

    @property
    def tasks(self) -> list[str]:
        """Those of any arm."""
        return list(dict.fromkeys(task for arm in self.arms.values() for task in arm.tasks))


def default_comparisons(arms: list[str]) -> list[tuple[str, str]]:
    twins = [("known", "unknown"), ("matched_known", "matched_unknown"), ("clean", "perturbed")]
    pairs = [pair for pair in twins if set(pair) <= set(arms)]
    first = "known" if "known" in arms else arms[0]
    return pairs + [(first, name) for name in arms if name != first and not any(name in pair for pair in pairs)]
