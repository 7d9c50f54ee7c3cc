"""The schema of a study. docs/studies.md is made from it."""

import re
from operator import not_
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from factgap.training.settings import Resources, Training
from factgap_core.protocol import (
    CHECKPOINTS,
    UNTUNED,
    Arm,
    Checkpoint,
    DataOptions,
    Decoding,
    Demonstrations,
    DemoSource,
    Labelling,
    Pool,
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


class Evaluation(Record):
    """What lm-eval scores, and how."""

    tasks: tuple[str, ...] = Field(("id", "id_fewshot", "id_cot"), min_length=1)
    """factgap's tasks, and any task, group or tag of lm-eval. `id`, `known_cot` and the like stand for those of the
    study's own data set."""
    include_path: tuple[str, ...] = Field((), exclude_if=not_)
    """A folder of lm-eval tasks of your own, or a list of them."""
    checkpoints: tuple[Checkpoint, ...] = Field(CHECKPOINTS, min_length=1)
    """Which of each arm's checkpoints to score."""
    untuned: bool = True
    """Score the model before fine-tuning too."""
    pool: Pool = "test"
    """Score `validation` while a recipe is being settled, so that the test pool stays unseen."""
    demo_sources: tuple[DemoSource, ...] = Field(("known",), min_length=1)
    """Whether the demonstrations are Known facts, Unknown ones, or each in turn."""
    demo_sets: tuple[Literal[1, 2, 3], ...] = Field((1,), min_length=1)
    """Which demonstration sets to score. `protocol: paper` makes the default all three."""
    rephrase_with: Literal["templates", "writer"] = "templates"
    """For `eq_rephrased_*`: the shipped wording of each relation, or one from the writer for each question."""
    backend: Literal["auto", "factgap", "hf", "vllm"] = "auto"
    """`auto` is `vllm` where that is installed and there is a GPU, and otherwise `factgap`."""
    batch_size: PositiveInt = 32
    """For `hf`, and for what `factgap` hands to it. The same for every arm."""
    margin: float = Field(0.02, gt=0, lt=1)
    """A gap has vanished if its whole interval lies within this of zero."""
    keep_checkpoints: bool = True
    """If false, checkpoints are deleted once they are scored."""

    @field_validator("include_path", mode="before")
    @classmethod
    def _one_or_several(cls, folders: Any) -> Any:
        return [folders] if isinstance(folders, str) else folders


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
    """`auto` uses the tokenizer's chat template if it has one."""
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
        compared = {name for pair in self.compare for name in pair}
        if UNTUNED in compared and not self.evaluation.untuned:
            raise ValueError("`compare` names untuned, which `evaluation.untuned: false` leaves unscored")
        if missing := compared - {*self.arms, UNTUNED}:
            raise ValueError(f"`compare` names {', '.join(sorted(missing))}, and the arms are {', '.join(self.arms)}")
        if max(self.evaluation.demo_sets) > self.demonstrations.sets:
            raise ValueError("`evaluation.demo_sets` names a set beyond `demonstrations.sets`")
        return self

    @property
    def tasks(self) -> list[str]:
        """Those of any arm."""
        return list(dict.fromkeys(task for arm in self.arms.values() for task in arm.tasks))


def default_comparisons(arms: list[str]) -> list[tuple[str, str]]:
    twins = [("known", "unknown"), ("matched_known", "matched_unknown"), ("clean", "perturbed")]
    pairs = [pair for pair in twins if set(pair) <= set(arms)]
    first = "known" if "known" in arms else arms[0]
    return pairs + [(first, name) for name in arms if name != first and not any(name in pair for pair in pairs)]
