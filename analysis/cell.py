"""Everything that was scored for one model and one data set, read from its workspace."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factgap.analysis.balance import BALANCED, Balance
from factgap.analysis.conditions import Condition, prompted
from factgap.analysis.other_tasks import Measurement, OtherScoring, is_our_task, measurements
from factgap.analysis.scores import FRACTION, UNBOUNDED, Mask, Scores, Values
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Label
from factgap_core.harness_logs import Log, Results, Sample, find_logs
from factgap_core.protocol import UNTUNED, Arm, PromptStyle
from factgap_core.storage import read_json, read_jsonl
from factgap_core.text.guessing import AnswerCounts
from factgap_core.workspace import Design, Epoch, Scoring, Split, TrainingSummary, Workspace

COUNTS = frozenset({"facts_per_response", "judge_errors"})
"""Metrics of factgap's tasks that are not fractions."""

FLOOR = 0.05
"""Two arms that are both within this of chance cannot be told apart."""
SHOWN_CHARACTERS = 300


@dataclass(frozen=True)
class Answers:
    """One scoring. Questions are numbered across the cell."""

    columns: list[int]
    texts: list[str]
    metrics: dict[str, list[tuple[int, float]]]
    version: str | None = None
    """The task's."""


@dataclass(frozen=True)
class TrainingRun:
    arm: str
    seed: int
    epochs: list[Epoch]
    summary: TrainingSummary | None


@dataclass
class Cell:
    workspace: Workspace
    design: Design
    split: Split
    facts: list[Fact] = field(default_factory=list)
    """Every question that any task asked. A perturbed or rephrased one shares its original's place."""
    labels: list[Label | None] = field(default_factory=list)
    columns: dict[str, int] = field(default_factory=dict)
    wordings: dict[tuple[str, int], str] = field(default_factory=dict)
    """By test set and column, where a question was put in other words than in `facts`."""
    answers: dict[Scoring, Answers] = field(default_factory=dict)
    """On factgap's own tasks."""
    others: dict[Scoring, OtherScoring] = field(default_factory=dict)
    """On the harness's other tasks and groups."""
    logs: dict[Scoring, Log] = field(default_factory=dict)
    """Those from which `answers` were read."""
    holes: list[Scoring] = field(default_factory=list)
    runs: list[TrainingRun] = field(default_factory=list)
    reference_models: set[str] = field(default_factory=set)
    """Those whose labels chose a task's questions or its demonstrations."""
    libraries: set[str] = field(default_factory=set)
    """With their versions."""
    _rows: dict[tuple[Scoring, str], Values] = field(default_factory=dict, init=False)
    _scores: dict[tuple[str, str, Condition, str | None], Scores] = field(default_factory=dict, init=False)
    _balances: dict[tuple[int, ...], Balance] = field(default_factory=dict, init=False)

    @classmethod
    def read(cls, workspace: Workspace) -> "Cell":
        cell = cls(workspace, workspace.design(), workspace.split())
        for scoring in dict.fromkeys((*cell.design.scorings, *cell.design.pending)):
            newest = {log.task: log for log in find_logs(workspace.score_folder(scoring))}
            if not newest or scoring in cell.design.pending:
                cell.holes.append(scoring)
                continue
            results = next(iter(newest.values())).results() or Results()
            libraries = {"lm-eval": results.lm_eval_version, "transformers": results.transformers_version}
            cell.libraries.update(f"{name} {version}" for name, version in libraries.items() if version)
            if scoring.task in newest and is_our_task(newest[scoring.task], results):
                cell._add(scoring, newest[scoring.task], results)
            else:
                cell.others[scoring] = OtherScoring.read(newest, results)
        planned = (*cell.answers, *cell.others, *cell.holes)
        for arm, seed in dict.fromkeys((s.arm, s.seed) for s in planned if s.seed is not None):
            curve, summary = (workspace.run_folder(arm, seed) / name for name in ("metrics.jsonl", "summary.json"))
            if curve.exists():
                ending = read_json(summary, TrainingSummary) if summary.exists() else None
                cell.runs.append(TrainingRun(arm, seed, read_jsonl(curve, Epoch), ending))
        return cell

    def _add(self, scoring: Scoring, log: Log, results: Results) -> None:
        answers, test_set = Answers([], [], {}, results.version(scoring.task)), Condition.of(scoring).test_set
        for sample in log.samples():
            column = self._column(sample.doc, log)
            if sample.doc["question"] != self.facts[column].question:
                self.wordings[test_set, column] = sample.doc["question"]
            answers.columns.append(column)
            answers.texts.append(_shown(sample))
            for metric in sample.metrics:
                if (value := sample.value(metric)) is not None:
                    answers.metrics.setdefault(metric, []).append((column, value))
        self.answers[scoring] = answers
        self.logs[scoring] = log
        if scoring.demo_source or test_set.endswith(("_known", "_unknown")):
            self.reference_models.update(filter(None, [results.metadata(scoring.task).get("reference_model")]))

    def _column(self, doc: dict[str, Any], log: Log) -> int:
        if not {"id", "question", "answers"} <= doc.keys():
            raise FactgapError(
                f"{log.path} was not written by a factgap task.", "Delete its folder, and run `factgap eval`."
            )
        if doc["id"] not in self.columns:
            self.columns[doc["id"]] = len(self.facts)
            fields = ("id", "question", "answers", "relation", "subject", "choices")
            self.facts.append(Fact(**{name: doc[name] for name in fields if doc.get(name)}))
            self.labels.append(None)
        column = self.columns[doc["id"]]
        self.labels[column] = self.labels[column] or doc.get("label")
        return column

    @property
    def name(self) -> str:
        return f"{self.design.model} on {self.design.data}"

    @cached_property
    def conditions(self) -> list[Condition]:
        """Those with at least one scoring, each demonstration set apart."""
        long = {scoring.task for scoring, answers in self.answers.items() if "factuality" in answers.metrics}
        found = {replace(Condition.of(scoring), has_long_answers=scoring.task in long) for scoring in self.answers}
        return sorted(found, key=lambda condition: condition.order)

    @cached_property
    def prompts(self) -> list[Condition]:
        """The same, with each source's sets together."""
        return list(dict.fromkeys(condition.together for condition in self.conditions))

    @cached_property
    def seeds(self) -> list[int]:
        """Those of which anything was scored."""
        return sorted({scoring.seed for scoring in (*self.answers, *self.others) if scoring.seed is not None})

    @cached_property
    def measurements(self) -> list[Measurement]:
        """Every metric of the other tasks and groups."""
        return list(measurements(self.others))

    @cached_property
    def scored_by(self) -> dict[str, dict[str | None, list[Scoring]]]:
        """For each task and each of its versions, what that version scored."""
        versions = {scoring: answers.version for scoring, answers in self.answers.items()}
        found: dict[str, dict[str | None, list[Scoring]]] = {}
        for scoring, version in versions.items():
            found.setdefault(scoring.task, {}).setdefault(version, []).append(scoring)
        for scoring, other in self.others.items():
            for task in other.names:
                found.setdefault(task, {}).setdefault(other.results.version(task), []).append(scoring)
        return found

    def task_versions(self, arms: Iterable[str], checkpoint: str, condition: Condition) -> frozenset[str]:
        """Those that scored these arms, over all seeds and demonstration sets."""
        scorings = (
            s for arm in arms for c in self.sets(condition, checkpoint) for s in self.scorings(arm, checkpoint, c)
        )
        return frozenset(filter(None, (self.answers[scoring].version for scoring in scorings)))

    def metric(self, condition: Condition) -> str:
        """The deciding one. For a user's file it depends on whether any of its answers is long."""
        return next((c for c in self.conditions if c.task == condition.task), condition).metric

    @property
    def test_pool(self) -> str:
        """The task that asks the whole test pool."""
        return f"{self.split.family}_id"

    @property
    def main_set(self) -> str:
        """The test pool, or failing that the first test set that was scored."""
        return self.conditions[0].test_set if self.conditions else self.test_pool

    def asked_with(self, test_set: str, style: PromptStyle) -> Condition:
        """A test set under a style of prompt, with Known demonstrations if that task has any."""
        usual = prompted(test_set, style)
        return Condition(usual.task) if Condition(usual.task) in self.conditions else usual

    @cached_property
    def subjects(self) -> NDArray[np.int64]:
        """Questions about one subject are a cluster."""
        return np.unique([f"s{f.subject}" if f.subject else f"q{f.id}" for f in self.facts], return_inverse=True)[1]

    @cached_property
    def relations(self) -> NDArray[np.int64]:
        return np.unique([fact.relation or "" for fact in self.facts], return_inverse=True)[1]

    def mask(self, keep: Callable[[Fact], bool]) -> Mask:
        return np.array([keep(fact) for fact in self.facts], dtype=bool)

    def arm_like(self, arm: Arm) -> str | None:
        return next((name for name, candidate in self.design.arms.items() if candidate == arm), None)

    @cached_property
    def known_and_unknown(self) -> tuple[str, str] | None:
        """The paper's two arms, whatever the study calls them. Matched arms stand in where it has no others."""
        for facts in ("balanced", "matched"):
            known, unknown = (self.arm_like(Arm(facts=facts, unknown_share=share)) for share in (0, 1))
            if known and unknown:
                return known, unknown
        return None

    @property
    def main_pair(self) -> tuple[str, str] | None:
        """The comparison that the report opens with."""
        pairs = self.design.comparisons
        return self.known_and_unknown if self.known_and_unknown in pairs else next(iter(pairs), None)

    @property
    def trained_pair(self) -> tuple[str, str] | None:
        """The main pair, or if the untuned model is one side of it, two arms that were trained."""
        pairs = [self.main_pair, *self.design.comparisons, self.known_and_unknown]
        return next((pair for pair in pairs if pair and UNTUNED not in pair), None)

    def stops_at_the_end(self, arms: Sequence[str]) -> bool:
        """Whether these arms' two checkpoints are the same weights."""
        endings = [run.summary for run in self.runs if run.arm in arms and run.summary]
        return bool(endings) and all(ending.early_stop_epoch == ending.epochs for ending in endings)

    def arm_facts(self, arm: str) -> list[Fact]:
        return self.workspace.arm(arm) if self.workspace.arm_file(arm).exists() else []

    @cached_property
    def training_answers(self) -> AnswerCounts:
        """Of the training pool, or without one of the arms."""
        if self.workspace.pool_file("train").exists():
            return AnswerCounts(self.workspace.pool("train"))
        return AnswerCounts([fact for arm in self.design.arms for fact in self.arm_facts(arm)])

    @cached_property
    def stand_ins(self) -> dict[str, float]:
        """By task, the share of the texts written for it that are a template's, because the writer's failed."""
        written = {f"{self.test_pool}_cot": [row.stand_in for row in self.workspace.analyses().values()]}
        for row in self.workspace.rephrasings():
            written.setdefault(f"eq_rephrased_{row.level}", []).append(row.stand_in)
        return {task: sum(flags) / len(flags) for task, flags in written.items() if any(flags)}

    @cached_property
    def _seeds(self) -> dict[tuple[str, str, Condition], list[Scoring]]:
        seeds: dict[tuple[str, str, Condition], list[Scoring]] = {}
        for scoring in self.answers:
            seeds.setdefault((scoring.arm, scoring.checkpoint, Condition.of(scoring)), []).append(scoring)
        return seeds

    def scorings(self, arm: str, checkpoint: str, condition: Condition) -> list[Scoring]:
        """One for each seed."""
        return self._seeds.get((arm, UNTUNED if arm == UNTUNED else checkpoint, condition), [])

    def sets(self, condition: Condition, checkpoint: str) -> list[Condition]:
        """The sets that a condition stands for: all of them, or under the paper's protocol the Unknown arm's best."""
        sets = [c for c in self.conditions if condition in (c, c.together)] or [condition]
        if self.design.protocol != "paper" or len(sets) == 1 or not self.design.comparisons:
            return sets
        judge = (self.known_and_unknown or self.design.comparisons[0])[1]
        scored = {c: scores.mean() for c in sets if (scores := self._of_set(judge, checkpoint, c, c.metric))}
        return [max(scored, key=scored.__getitem__)] if scored else sets

    def scores(self, arm: str, checkpoint: str, condition: Condition, metric: str | None = None) -> Scores:
        """By the deciding metric unless another is named. Several demonstration sets are averaged."""
        key = arm, checkpoint, condition, metric
        if key not in self._scores:
            sets = [self._of_set(arm, checkpoint, c, metric or c.metric) for c in self.sets(condition, checkpoint)]
            self._scores[key] = sets[0] if len(sets) == 1 else Scores.average(sets)
        return self._scores[key]

    def _of_set(self, arm: str, checkpoint: str, condition: Condition, metric: str) -> Scores:
        logged = condition.metric if metric == BALANCED else metric
        scored = [s for s in self.scorings(arm, checkpoint, condition) if logged in self.answers[s].metrics]
        if metric == BALANCED:
            scores = self._balanced(scored, logged)
        else:
            bounds = UNBOUNDED if metric in COUNTS else FRACTION
            scores = Scores({scoring.seed: self.row(scoring, metric) for scoring in scored}, self.subjects, bounds)
        return scores.for_each_seed(self.seeds) if arm == UNTUNED else scores

    def _balanced(self, scorings: Sequence[Scoring], metric: str) -> Scores:
        """Empty for biographies, which have no answers to balance, and where all the questions have one answer."""
        by_seed, heaviest = {}, None
        for scoring in scorings if metric != "factscore" else ():
            answers, row = self.answers[scoring], self.row(scoring, metric).copy()
            columns = np.flatnonzero(~np.isnan(row)).tolist()
            if tuple(columns) not in self._balances:
                self._balances[tuple(columns)] = Balance([self.facts[column] for column in columns])
            balance = self._balances[tuple(columns)]
            if balance.distinct_answers > 1:
                replies = dict(zip(answers.columns, answers.texts, strict=True))
                row[columns] = balance.scores(row[columns], [replies[column] for column in columns])
                by_seed[scoring.seed], heaviest = row, float(balance.weights.max())
        return Scores(by_seed, self.subjects, (-1.0, 1.0), heaviest)

    def row(self, scoring: Scoring, metric: str) -> Values:
        if (scoring, metric) not in self._rows:
            row = self._rows[scoring, metric] = np.full(len(self.facts), np.nan)
            for column, value in self.answers[scoring].metrics.get(metric, []):
                row[column] = value
        return self._rows[scoring, metric]

    def gap(self, pair: tuple[str, str], checkpoint: str, condition: Condition, metric: str | None = None) -> Scores:
        a, b = (self.scores(arm, checkpoint, condition, metric) for arm in pair)
        return a - b

    @cached_property
    def _chance(self) -> Values:
        return np.array([1 / len(fact.choices) if fact.choices else 0.0 for fact in self.facts])

    def at_floor(self, *arms: Scores) -> bool:
        """Whether every one of these scores is about what guessing gives."""
        return all(scores and scores.mean() < self._chance[scores.present].mean() + FLOOR for scores in arms)


def _shown(sample: Sample) -> str:
    """The answer that was read from a reply, or the reply itself if none was."""
    text = sample.answer if sample.answer and "responded" not in sample.metrics else sample.reply
    return (text or "").strip()[:SHOWN_CHARACTERS]
