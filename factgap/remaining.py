"""What a study has left to do, once its own finished stages and those that `reuse` will take over are counted out.

The runner learns what it can take over only as it goes. This foresees it, and writes nothing: a stage will be taken
over if another workspace has finished it, and every stage before it, as this study would. A stage whose inputs turn
out the same after a different split is taken over too, but cannot be foreseen, and counts as still to do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from factgap.plan import Plan
from factgap.runner import Runner
from factgap.stages import Ledger, Stage
from factgap_core.workspace import Scoring, Workspace

StageOf = Callable[[Plan], Stage | None]
"""Picks one stage out of a plan, whichever workspace the plan is for."""


@dataclass(frozen=True)
class Remaining:
    plan: Plan
    reuse: Path | None = None

    def done_in(self, stage_of: StageOf) -> Workspace | None:
        """The workspace that has the stage's result: this study's own, or else the one that it will come from."""
        own = stage_of(self.plan)
        if own is None or Ledger(self.plan.workspace.root).is_settled(own):
            return self.plan.workspace
        for other in self._others:
            if self._will_give(Ledger(other.workspace.root), own, stage_of(other) or own):
                return other.workspace
        return None

    def scored_in(self, scoring: Scoring) -> Workspace | None:
        return self.done_in(partial(Plan.scoring, scoring=scoring))

    def trained_in(self, arm: str, seed: int) -> Workspace | None:
        """None also for a finished run that must be repeated, since a checkpoint still to be scored was deleted."""
        home = self.done_in(partial(Plan.training, arm=arm, seed=seed))
        if home is None:
            return None
        folder = home.run_folder(arm, seed)
        kept = {weights.parent.name for weights in folder.glob("*/*.safetensors")}
        deleted = [scoring for scoring in self.plan.scorings(arm, seed) if scoring.checkpoint not in kept]
        return home if all(map(self.scored_in, deleted)) else None

    def _will_give(self, other: Ledger, own: Stage, theirs: Stage) -> bool:
        """`theirs` is the same stage as `own`, with its files in the other workspace."""
        if all(map(Ledger(self.plan.workspace.root).is_settled, own.after)):  # so its inputs are known already
            theirs = replace(theirs, inputs=own.inputs, unrecorded=own.unrecorded)
        elif not all(self._will_give(other, *pair) for pair in zip(own.after, theirs.after, strict=True)):
            return False
        return other.is_done(theirs) and not other.by_older_methods(theirs)

    @cached_property
    def _others(self) -> list[Plan]:
        """This study's plan, as it would be in each workspace that may serve it."""
        others = map(Workspace, Runner(self.plan, self.reuse).ledger.others)
        return [
            replace(self.plan, workspace=other)
            for other in others
            if other.split_file.exists() and other.split().family == self.plan.source.family
        ]
