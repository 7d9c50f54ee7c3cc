"""The stages before training: each hands a study's settings to a part of `splitting`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from factgap.audit.stored_labels import StoredLabels, skipped_by_user
from factgap.splitting.arms import Candidates
from factgap.splitting.demonstrations import shown_facts
from factgap.splitting.labelling import Labeller, describe_file_split, describe_split, reference_engine
from factgap.splitting.perturbed import make_toy_pools, twins
from factgap.splitting.pool_labels import limited, make_split
from factgap.splitting.similarity import similarities
from factgap.splitting.teaching.arms import added_to_arm, rewordings_of
from factgap.splitting.writer import Writer, write_analyses, write_rephrasings
from factgap.study.plan import Plan
from factgap_core.added import added_in
from factgap_core.data.source import without_questions
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding
from factgap_core.files import FactFile
from factgap_core.progress import log
from factgap_core.protocol import TeachingArm
from factgap_core.text.matching import question_key
from factgap_core.workspace import Workspace
from lm_eval_tasks.documents import distant_facts


class Preparation:
    def __init__(self, plan: Plan, others: Sequence[Path]) -> None:
        """A fact that one of the `others` workspaces has probed in the same way is not probed again."""
        self.plan, self.study, self.workspace = plan, plan.study, plan.workspace
        self._store = Store(self.workspace.journal_folder, [Workspace(other).journal_folder for other in others])

    def split(self) -> None:
        if self.plan.has_own_rows:
            self._split_file()
        else:
            self._split_data_set()

    def _split_file(self) -> None:
        study, data = self.study, self.plan.source
        given = self._labels_in(Path(study.labelling.file)) if study.labelling.file else {}
        whole = self.plan.data.pools(never_asked=skipped_by_user(given))
        split = describe_file_split(study.asking, data, [*whole.train, *whole.validation, *whole.test], self._store)
        pools = limited(whole, study.sizes, data)
        label = Labeller(self._store, split, pools, given)
        make_split(self.workspace, pools, label, study.demonstrations, self.plan.scope)

    def _labels_in(self, file: Path) -> dict[str, Finding]:
        stored = StoredLabels(file)
        if not stored.are_of_a_file:
            raise FactgapError(
                f"`labelling.file` names {file}, which is missing or has no summary.json beside it.",
                "Name the labels.jsonl that `factgap split` wrote for a file, or remove that setting.",
            )
        return stored.findings_by(self.study.model)

    def _split_data_set(self) -> None:
        study, data, scope = self.study, self.plan.source, self.plan.scope
        pools = limited(data.pools(study.data_options), study.sizes, data)
        split = describe_split(study.asking, data, self._store, trains=self.plan.fixed_scope is None)
        if split.caveat:
            log.warning(split.caveat)
        if split.traits.is_multiple_choice and not split.probe.rotate:
            lucky = 100 * split.probe.guessers_chance
            log.warning("A guesser passes this probe %.0f%% of the time. `probe.rotate` is stricter.", lucky)
        if split.traits.uses_factscore:  # halves are of a whole pool, so it is cut to size and not probed bit by bit
            shown = 2 * study.demonstrations.sets * study.demonstrations.shots
            pools = replace(pools, train=pools.train[: study.sizes.arm and 2 * study.sizes.arm + shown])
            scope = replace(scope, train="all")
        log.info(
            "Probing %s %s its chat template.", study.model, "with" if split.prompting.chat_template else "without"
        )
        make_split(self.workspace, pools, Labeller(self._store, split, pools), study.demonstrations, scope)

    def analyses(self) -> None:
        write_analyses(self.workspace, self._writer())

    def rephrasings(self) -> None:
        write_rephrasings(self.workspace, self._writer())

    def _writer(self) -> Writer:
        return Writer.of(self.study.demonstrations.writer, self.workspace.split(), self._store)

    def toy_pools(self) -> None:
        make_toy_pools(self.workspace, reference_engine(self.workspace.split(), self._store))

    def similarity(self) -> None:
        study, own = self.study, f"{self.plan.source.family}_id"
        distant = {
            task: distant_facts(task, study.data_options)[: study.sizes.test] for task in self.plan.distant_tasks
        }
        rows = similarities(self.workspace.pool("train"), {own: self.workspace.pool("test")} | distant)
        self.workspace.owned.write_jsonl(self.workspace.similarity_file, rows)

    def arm(self, name: str) -> None:
        recipe, workspace = self.study.arms[name].recipe, self.workspace
        chooser = "test" if self.study.protocol == "paper" else "validation"
        if recipe.facts in ("clean", "perturbed"):
            facts, validation = workspace.pool("perturbed_train"), workspace.pool(f"perturbed_{chooser}")
            if recipe.facts == "perturbed":
                facts, validation = twins(facts), twins(validation)
        else:
            facts = self._own_facts(recipe.file) if recipe.file else self._candidates.arm(recipe)
            if recipe.teach:
                is_guarded = self.study.arms[name].training.guard is not None
                added, guard = self._added_to(facts, recipe.teach, is_guarded)
                facts += added
                if is_guarded:
                    workspace.owned.write_jsonl(workspace.guard_file(name), guard)
            validation = workspace.pool(chooser)
        if not facts:
            raise FactgapError(
                f"The arm {name} has no facts to train on.", "Raise its `fraction`, or give it more rows."
            )
        workspace.owned.write_jsonl(workspace.arm_file(name), facts)
        workspace.owned.write_jsonl(workspace.validation_file(name), validation)

    def _added_to(self, facts: list[Fact], settings: TeachingArm, is_guarded: bool) -> tuple[list[Fact], list[Fact]]:
        workspace, candidates = self.workspace, self._candidates
        held_out = [*workspace.pool("validation"), *workspace.pool("test"), *candidates.withheld]
        spare = without_questions(candidates.labelled, facts) if settings.true_anchors else []
        engine = reference_engine(workspace.split(), self._store)
        return added_to_arm(facts, spare, held_out, candidates.findings, settings, engine, is_guarded)

    def _own_facts(self, file: str) -> list[Fact]:
        facts = FactFile(file, self.study.data_options).facts
        held_out = [*self.workspace.pool("validation"), *self.workspace.pool("test")]
        held_out += rewordings_of(held_out, added_in([Path(file).parent]))
        asked = set(map(question_key, held_out))
        kept = [  # an earlier turn is trained on as context, answer and all
            fact
            for fact in without_questions(facts, [*held_out, *self._candidates.withheld])
            if not any(
                question_key(Fact(question=question, answers=[said])) in asked for question, said in fact.history
            )
        ]
        if len(kept) < len(facts):
            log.warning(
                "%s: %d rows are left out, as the study asks or shows their questions.", file, len(facts) - len(kept)
            )
        return kept

    @cached_property
    def _candidates(self) -> Candidates:
        workspace, split = self.workspace, self.workspace.split()
        withheld = shown_facts(workspace.demonstrations())
        return Candidates(workspace.pool("train"), workspace.findings(), withheld, split.per_relation, split.sizes.arm)
