"""A task's questions and demonstrations, from its spec, its metadata and a reference split."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from factgap_core.data import entity_questions, mmlu, popqa
from factgap_core.data.perturbation import perturbed
from factgap_core.data.rephrasing import rephrased_template
from factgap_core.data.source import without_questions
from factgap_core.errors import FactgapError
from factgap_core.facts import Demonstration, Fact
from factgap_core.prompts import stand_in_analysis
from factgap_core.protocol import LEVELS, DataOptions, DemoSource, Pool
from factgap_core.text.leaks import discreet
from factscore_ext.settings import FactScoreSettings
from lm_eval_tasks.catalogue import Spec
from lm_eval_tasks.reference import Reference, find_reference, needs_workspace, shipped_analyses, shipped_reference


class Options(BaseModel):
    """What the tasks read from lm-eval's `--metadata`, into which the harness merges `--model_args`."""

    workspace: str | list[str] | None = Field(default_factory=lambda: os.environ.get("FACTGAP_WORKSPACE"))
    """One folder or several, as a list or joined as in PATH. A task takes the one of its own data set."""
    carried_split: bool = True
    """False passes over the split that a checkpoint carries, so that every model gets the same one."""
    as_trained: bool = True
    """False leaves the chat template to `--apply_chat_template`, even if the model was trained with it."""
    pool: Pool = "test"
    demo_source: DemoSource = "known"
    demo_set: Literal[1, 2, 3] = 1
    factscore: FactScoreSettings | None = None

    @classmethod
    def read(cls, metadata: dict[str, Any]) -> "Options":
        try:
            return cls.model_validate(metadata)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise FactgapError(f"The metadata's `{where}` is wrong: {first['msg']}.", "See docs/tasks.md.") from None


def distant_facts(name: str, options: DataOptions, seen: Sequence[Fact] = ()) -> list[Fact]:
    """The questions of `eq_ood`, `pop_ood` or `mmlu_ood`, none of which is among those `seen`."""
    if name == "mmlu_ood":
        return mmlu.out_of_distribution(seen)
    facts = entity_questions.out_of_distribution(options) if name == "eq_ood" else popqa.pools(options).test
    return without_questions(facts, seen)


@dataclass(frozen=True)
class Documents:
    spec: Spec
    options: Options
    reference: Reference

    @classmethod
    def find(cls, spec: Spec, options: Options, checkpoint: str | None) -> "Documents":
        if spec.asks_training_pool:  # the workspace is another data set's, and has no demonstrations for it
            return cls(spec, options, shipped_reference(spec.family))
        carrier = checkpoint if options.carried_split else None
        return cls(spec, options, find_reference(spec.family, options.workspace, carrier))

    @cached_property
    def facts(self) -> list[Fact]:
        """In a random order that is the same everywhere, so that `--limit` takes a fair sample."""
        if self.options.pool != "test" and (self.spec.is_ood or self.spec.is_toy):
            raise FactgapError(
                f"These questions have no {self.options.pool} pool.", "Leave `pool` out of the metadata."
            )
        if not (facts := self._select()):
            raise FactgapError(
                f"The {self.options.pool} pool of {self.reference.origin} has no {self.spec.questions} questions.",
                "Score the `_id` task, or make the split again with more questions.",
            )
        return facts

    def demonstrations(self, fact: Fact) -> list[Demonstration]:
        if not self.spec.has_demonstrations:
            return []
        offered = self._lists.get(None if self.spec.is_ood else fact.relation, self._lists[None])
        shots = self.reference.split.shots_from_asked
        return discreet(offered, fact, shots) if shots else offered

    @property
    def caveat(self) -> str | None:
        return None if self.spec.is_ood else self.reference.split.caveat

    @cached_property
    def stand_in_share(self) -> float:
        """Of the demonstrations that a chain-of-thought task shows, those for which nobody has written an analysis."""
        if self.spec.style != "cot":
            return 0.0
        shown = {one.fact.id for fact in self.facts for one in self.demonstrations(fact)}
        return len(shown - self._analyses.keys()) / max(len(shown), 1)

    def label(self, fact: Fact) -> str | None:
        return None if self.spec.is_ood else self.reference.labels.get(fact.id)

    def _select(self) -> list[Fact]:
        split, questions = self.reference.split, self.spec.questions
        if self.spec.is_ood:
            seen = self._shown
            if questions == "pop_ood" and self.reference.workspace:  # some of PopQA's questions are in EntityQuestions
                seen = [*seen, *entity_questions.pools(split.data_options).train]
            return distant_facts(questions, split.data_options, seen)[: split.sizes.test]
        if self.spec.is_toy:
            twins = [(fact, twin) for fact in self._toy_facts() if (twin := perturbed(fact))]
            return [twin if questions == "perturbed" else fact for fact, twin in twins]
        pool = without_questions(self.reference.pool(self.options.pool), [] if split.shots_from_asked else self._shown)
        if questions in LEVELS:
            written = {row.id: row.question for row in self.reference.rephrasings if row.level == questions}
            return [
                fact.model_copy(update={"question": written.get(fact.id) or rephrased_template(fact, questions)})
                for fact in pool
            ]
        if questions != "id" and not any(fact.id in self.reference.labels for fact in pool):
            raise needs_workspace(f"The {self.options.pool} pool has no labels in {self.reference.origin}.")
        if split.labelling:  # a user's file, whose skipped turns have no right answer to score
            pool = [fact for fact in pool if self.label(fact) != "skipped"]
        return [fact for fact in pool if questions == "id" or self.label(fact) == questions]

    def _toy_facts(self) -> list[Fact]:
        """Those of appendix B.3 if the workspace has made them, and otherwise the Known test facts."""
        workspace = self.reference.workspace
        if workspace and workspace.pool_file("perturbed_test").exists():
            return workspace.pool("perturbed_test")
        return [fact for fact in self.reference.pool("test") if self.label(fact) == "known"]

    @property
    def _shown(self) -> list[Fact]:
        return [fact for one in self.reference.demonstrations for fact in one.facts]

    @cached_property
    def _analyses(self) -> dict[str, str]:
        """A study with no `_cot` task wrote none. A fact that the shipped split shows too has one there."""
        own = {id_: analysis for id_, analysis in self.reference.analyses.items() if analysis}
        return shipped_analyses(self.spec.family) | own

    def _demonstration(self, fact: Fact) -> Demonstration:
        if self.spec.style != "cot":
            return Demonstration(fact=fact)
        return Demonstration(fact=fact, analysis=self._analyses.get(fact.id) or stand_in_analysis(fact))

    @cached_property
    def _lists(self) -> dict[str | None, list[Demonstration]]:
        source, number = self.options.demo_source, self.options.demo_set
        lists = {
            one.relation: [self._demonstration(fact) for fact in one.facts]
            for one in self.reference.demonstrations
            if (one.source, one.set) == (source, number)
        }
        if not lists:
            raise FactgapError(
                f"There is no set {number} of {source} demonstrations in {self.reference.origin}.",
                "Choose another `demo_set` or `demo_source`, or make a split with more facts.",
            )
        return lists
