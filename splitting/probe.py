"""Does the model know a fact? It does if any answer, greedy or sampled, to any few-shot prompt is right (B.1)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean

from transformers import PreTrainedModel

from factgap.splitting.reference_model import ReferenceModel
from factgap_core.engines.answer_tree import AnswerTree, Outcome, Question
from factgap_core.engines.generation import Sampling, cache_for, check_context, notice
from factgap_core.facts import LETTERS, Demonstration, Fact, Finding, FinerLabel, by_relation, shuffled
from factgap_core.matching import question_key, shows_knowledge
from factgap_core.prompts import Limits, Prompt, limits, render
from factgap_core.protocol import Probe, Prompting
from factgap_core.storage import digest


class PromptSets:
    """The probe's few-shot prompts. Examples share the question's relation, filled up from others if it has too few."""

    def __init__(self, examples: Sequence[Fact], probe: Probe, prompting: Prompting, per_relation: bool = True) -> None:
        self.probe, self.prompting = probe, prompting
        distinct = list({question_key(fact): fact for fact in shuffled(examples, "probe", probe.seed)}.values())
        needed = probe.sets * (probe.shots + 1)  # one spare in each set, for when an example is the question
        groups = by_relation(distinct) if per_relation else {}
        self._examples = {relation: facts[:needed] for relation, facts in groups.items()} | {None: distinct[:needed]}
        self._shown: dict[tuple[str | None, int], dict[tuple[str, ...], Demonstration]] = {}

    def prompt(self, fact: Fact, index: int) -> Prompt:
        if (fact.relation, index) not in self._shown:
            offered = self._shown.setdefault((fact.relation, index), {})
            for example in chain(self._window(fact.relation, index), self._window(None, index)):
                offered.setdefault(question_key(example), Demonstration(fact=example))
        asked = question_key(fact)
        shown = [example for key, example in self._shown[fact.relation, index].items() if key != asked]
        return render(fact, "fewshot", self.prompting, shown[: self.probe.shots][::-1])

    def _window(self, relation: str | None, index: int) -> list[Fact]:
        examples, size = self._examples.get(relation, []), self.probe.shots + 1
        if len(examples) < self.probe.sets * size:  # too few for sets that do not overlap
            return shuffled(examples, "probe", self.probe.seed, index)[:size]
        return examples[index * size : (index + 1) * size]

    def fingerprint(self) -> str:
        return digest([[fact.answer, fact.id] for facts in self._examples.values() for fact in facts])


@dataclass(frozen=True)
class Trial:
    fact: Fact
    prompt: Prompt
    seed: int


@dataclass(frozen=True)
class Prober:
    model: ReferenceModel
    prompt_sets: PromptSets
    probe: Probe
    prompting: Prompting
    _trees: dict[PreTrainedModel, AnswerTree] = field(default_factory=dict)

    def findings(self, facts: Sequence[Fact], advance: Callable[[int], object] = lambda sets: None) -> list[Finding]:
        """Label the facts. `advance` is told how many prompt sets, summed over facts, have been settled."""
        outcomes: dict[str, list[Outcome]] = {fact.id: [] for fact in facts}
        waiting = list(facts)
        for index in range(self.probe.sets):
            for fact, outcome in zip(waiting, self._run_set(waiting, index), strict=True):
                outcomes[fact.id].append(outcome)
            asked = len(waiting)
            if not self.probe.full:
                waiting = [fact for fact in waiting if not _succeeded(outcomes[fact.id][-1])]
            advance(asked + (asked - len(waiting)) * (self.probe.sets - index - 1))
            if not waiting:
                break
        return [self._finding(fact, outcomes[fact.id]) for fact in facts]

    def _run_set(self, facts: list[Fact], index: int) -> list[Outcome]:
        forms = [rotations(fact) if self.probe.rotate and fact.choices else [fact] for fact in facts]
        trials = [
            Trial(form, self.prompt_sets.prompt(form, index), int(digest(self.probe.seed, form.id, index), 16))
            for form in chain.from_iterable(forms)
        ]
        outcomes = iter(self._outcomes(trials))
        return [_under_every_rotation([next(outcomes) for _ in group]) for group in forms]

    def _outcomes(self, trials: Sequence[Trial]) -> list[Outcome]:
        if self.model.is_local and self.probe.method == "tree":
            if self.model.tokens.pieces is None:
                notice("The answer tree cannot read this tokenizer's bytes")
            elif self.prompting.decoding.top_k is None:
                notice("The answer tree needs `top_k`")
            elif None not in (outcomes := self.model.spread(self._by_tree, trials)):
                return [outcome for outcome in outcomes if outcome]
        return self._by_sampling(trials)

    def _by_tree(self, model: PreTrainedModel, trials: Sequence[Trial]) -> list[Outcome | None]:
        tokens = self.model.tokens
        prompts = tokens.prompts([trial.prompt for trial in trials])
        check_context(model, tokens, prompts, self._limits)
        tree = self._trees.get(model)
        if (cache := cache_for(model, prompts, self._limits, tree.cache if tree else None)) is None:
            return [None]
        tree = tree or AnswerTree(cache, tokens, self.prompting.decoding, self.probe.samples, self.probe.faint)
        self._trees[model] = tree
        return [*tree.outcomes([Question(t.fact, ids, t.seed) for t, ids in zip(trials, prompts, strict=True)])]

    def _by_sampling(self, trials: Sequence[Trial]) -> list[Outcome]:
        prompts, decoding, n = [trial.prompt for trial in trials], self.prompting.decoding, self.probe.samples
        greedy = self.model.replies(prompts, self._limits)
        sampling = Sampling(n, decoding.temperature, decoding.top_k, trials[0].seed % 2**30)
        sampled = self.model.replies(prompts, self._limits, sampling) if n else [[] for _ in trials]
        outcomes = []
        for trial, (reply,), samples in zip(trials, greedy, sampled, strict=True):
            right = sum(shows_knowledge(sample, trial.fact) for sample in samples)
            outcomes.append(Outcome(shows_knowledge(reply, trial.fact), right, right / max(n, 1)))
        return outcomes

    @property
    def _limits(self) -> Limits:
        return limits("fewshot", self.prompting)

    def _finding(self, fact: Fact, outcomes: list[Outcome]) -> Finding:
        return Finding(
            id=fact.id,
            question=fact.question,
            label="known" if any(map(_succeeded, outcomes)) else "unknown",
            relation=fact.relation,
            p_correct=round(min(fmean(outcome.p_correct for outcome in outcomes), 1.0), 6),
            p_unexplored=round(fmean(outcome.p_unexplored for outcome in outcomes), 6),
            sets_run=len(outcomes),
            greedy_correct=sum(outcome.greedy_correct for outcome in outcomes),
            samples_correct=sum(outcome.samples_correct for outcome in outcomes),
            finer_label=finer_label(outcomes) if self.probe.full else None,
        )


def finer_label(outcomes: Sequence[Outcome]) -> FinerLabel:
    """Gekhman et al. (2024), from the outcomes of every prompt set."""
    if all(outcome.greedy_correct for outcome in outcomes):
        return "highly_known"
    if any(outcome.greedy_correct for outcome in outcomes):
        return "maybe_known"
    return "weakly_known" if any(outcome.samples_correct for outcome in outcomes) else "unknown"


def rotations(fact: Fact) -> list[Fact]:
    """The fact with its right choice under each letter in turn."""
    right, count = LETTERS.index(fact.answer[0]), len(fact.choices)
    return [
        fact.model_copy(
            update={
                "choices": fact.choices[shift:] + fact.choices[:shift],
                "answers": (f"{LETTERS[(right - shift) % count]}:{fact.choices[right]}",),
            }
        )
        for shift in range(count)
    ]


def _under_every_rotation(outcomes: list[Outcome]) -> Outcome:
    """Lucky samples do not count: they are how a guesser passes."""
    if len(outcomes) == 1:
        return outcomes[0]
    return Outcome(
        greedy_correct=all(outcome.greedy_correct for outcome in outcomes),
        p_correct=fmean(outcome.p_correct for outcome in outcomes),
        p_unexplored=fmean(outcome.p_unexplored for outcome in outcomes),
    )


def _succeeded(outcome: Outcome) -> bool:
    return outcome.greedy_correct or outcome.samples_correct > 0
