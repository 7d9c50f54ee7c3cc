"""Does the model know a fact? It does if any answer, greedy or sampled, to any few-shot prompt is right (B.1)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from factgap.splitting import no_evidence
from factgap.splitting.prompt_sets import PromptSets
from factgap.splitting.stored_findings import Examine, StoredFindings
from factgap_core.engines.allocator import seldom_collected
from factgap_core.engines.interface import Engine, Outcome, Reply, Request, Sampling, TreeSettings, Trial
from factgap_core.engines.store import Store
from factgap_core.facts import LETTERS, Fact, Finding, FinerLabel
from factgap_core.prompts import limits
from factgap_core.protocol import Probe, Prompting
from factgap_core.storage import digest
from factgap_core.text.matching import shows_knowledge


@dataclass(frozen=True)
class Prober:
    engine: Engine
    prompt_sets: PromptSets
    probe: Probe
    prompting: Prompting

    def findings(self, facts: Sequence[Fact], advance: Callable[[int], object] = lambda sets: None) -> list[Finding]:
        """Label the facts. `advance` is told how many prompt sets, summed over facts, have been settled."""
        outcomes: dict[str, list[Outcome]] = {fact.id: [] for fact in facts}
        waiting = list(facts)
        for index in range(self.probe.sets):
            for fact, outcome in zip(waiting, self._run_set(waiting, index), strict=True):
                outcomes[fact.id].append(outcome)
            asked = len(waiting)
            waiting = [fact for fact in waiting if not self._is_settled(outcomes[fact.id])]
            advance(asked + (asked - len(waiting)) * (self.probe.sets - index - 1))
            if not waiting:
                break
        return [self._finding(fact, outcomes[fact.id]) for fact in facts]

    def _is_settled(self, outcomes: list[Outcome]) -> bool:
        """A question that has had no reply under the first two prompt sets is given up."""
        hopeless = (no_evidence.TOO_LONG, no_evidence.FAILED)
        if len(outcomes) == 2 and all(outcome.fault in hopeless for outcome in outcomes):
            return True
        return _succeeded(outcomes[-1]) and not self.probe.full

    def _run_set(self, facts: list[Fact], index: int) -> list[Outcome]:
        forms = [rotations(fact) if self.probe.rotate and fact.choices else [fact] for fact in facts]
        found = self._by_tree(list(chain.from_iterable(forms)), index)
        by_sampling = iter(self._by_sampling([one for one in found if isinstance(one, Trial)]))
        outcomes = (next(by_sampling) if isinstance(one, Trial) else one for one in found)
        return [_under_every_rotation([next(outcomes) for _ in group]) for group in forms]

    @seldom_collected()
    def _by_tree(self, facts: list[Fact], index: int) -> list[Outcome | Trial]:
        """Each fact's outcome, or its trial if the tree cannot take it."""
        trials = [
            Trial(fact, self.prompt_sets.prompt(fact, index), int(digest(self.probe.seed, fact.id, index), 16))
            for fact in facts
        ]
        settings = TreeSettings(self.prompting.decoding, self.probe.samples, self.probe.faint)
        outcomes = self.engine.tree_outcomes(trials, settings)
        return [outcome or trial for trial, outcome in zip(trials, outcomes, strict=True)]

    def _by_sampling(self, trials: Sequence[Trial]) -> list[Outcome]:
        decoding, until, n = self.prompting.decoding, limits("fewshot", self.prompting), self.probe.samples
        requests = []
        for trial in trials:  # a trial's two requests go together, so that a server may still hold their prompt
            requests.append(Request(trial.prompt, until))
            if n:
                sampling = Sampling(n, decoding.temperature, decoding.top_k, trial.seed % 2**30)
                requests.append(Request(trial.prompt, until, sampling))
        replies = iter(self.engine.replies(requests))
        return [self._judged(trial.fact, next(replies)[0], next(replies) if n else []) for trial in trials]

    def _judged(self, fact: Fact, greedy: Reply, samples: list[Reply]) -> Outcome:
        right = [shows_knowledge(reply.text, fact) for reply in (greedy, *samples)]
        faults = [
            None if is_right else no_evidence.fault_of_short(reply, self.engine)
            for reply, is_right in zip((greedy, *samples), right, strict=True)
        ]
        return Outcome(
            greedy_correct=right[0],
            samples_correct=sum(right[1:]),
            p_correct=sum(right[1:]) / max(len(samples), 1),
            fault=no_evidence.prevailing(faults),
            replies_unread=sum(map(bool, faults)),
        )

    def _finding(self, fact: Fact, outcomes: list[Outcome]) -> Finding:
        about = {"id": fact.id, "question": fact.question, "relation": fact.relation, "sets_run": len(outcomes)}
        about["replies_unread"] = sum(outcome.replies_unread for outcome in outcomes) or None
        is_known = any(map(_succeeded, outcomes))
        fault = no_evidence.prevailing([outcome.fault for outcome in outcomes])
        if fault and not is_known:
            return Finding(**about, label="skipped", reason=fault)
        return Finding(
            **about,
            label="known" if is_known else "unknown",
            p_correct=round(min(fmean(outcome.p_correct for outcome in outcomes), 1.0), 6),
            p_unexplored=round(fmean(outcome.p_unexplored for outcome in outcomes), 6),
            greedy_correct=sum(outcome.greedy_correct for outcome in outcomes),
            samples_correct=sum(outcome.samples_correct for outcome in outcomes),
            finer_label=finer_label(outcomes) if self.probe.full else None,
        )


def stored_probe(
    store: Store, prober: Prober, examine: Examine[Fact], kind: str, given: dict[str, Finding]
) -> StoredFindings[Fact]:
    """`examine`, which runs the prober, behind the store. `kind` tells it from others that do."""
    engine, probe = prober.engine, prober.probe
    context = [kind, engine.identity, prober.prompting, probe.questioning, prober.prompt_sets.fingerprint()]
    chunk = 64 if not engine.knows_tokens else 16384 if engine.on_gpu else 512  # a few minutes' work at most
    return StoredFindings(store, context, engine, examine, probe.sets, chunk, given)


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
        fault=next((outcome.fault for outcome in outcomes if outcome.fault), None),
        replies_unread=sum(outcome.replies_unread for outcome in outcomes),
    )


def _succeeded(outcome: Outcome) -> bool:
    return outcome.greedy_correct or outcome.samples_correct > 0
