"""Labels the turns of a user's file. Each is skipped, or asked of the model as a short answer or as a long one.

A short answer goes through the probe, and then the grader. A long one is labelled by the probabilities of what it
adds to its question where the engine gives them, and otherwise by sampling and judging.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from heapq import nlargest
from itertools import filterfalse, groupby
from math import ceil

from factgap.splitting.local_parts import all_parts
from factgap.splitting.probe import Prober, stored_probe
from factgap.splitting.prompt_sets import MANY, PromptSets
from factgap.splitting.stored_findings import StoredFindings
from factgap.splitting.turns.answer_chances import ChanceProber
from factgap.splitting.turns.grouping import Groups
from factgap.splitting.turns.long_answers import LongProber
from factgap.splitting.turns.second_look import SecondLook
from factgap.splitting.turns.short_answers import ShortProber
from factgap.splitting.turns.skipping import SortedOut, askable, skipped, sorted_out
from factgap_core import migrate
from factgap_core.engines.interface import Engine
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding, sampled
from factgap_core.prompts import is_long
from factgap_core.protocol import Decoding, Labelling
from factgap_core.storage.spilling import Shelf, Spool, in_order
from factgap_core.text.guessing import AnswerCounts
from factgap_core.text.words import language_of
from factgap_core.workspace import Split
from factscore_ext.settings import DEFAULT_JUDGE, FactScoreSettings
from factscore_ext.settings import METHOD_VERSION as FACTSCORE_VERSION
from factscore_ext.support import loaded_scorer

NOT_ENGLISH = "the default judge reads only English"
METHOD_VERSION = 3
"""Raise it when the same settings give other labels."""
_LONG_TOKENS = 96, 1024
"""The least and the most room for a long reply."""


@dataclass
class Work:
    """What is still to be asked of the model."""

    short: Sequence[Fact]
    long: Sequence[Fact]

    @classmethod
    def of(cls, facts: Iterable[Fact]) -> "Work":
        """Copies of a fact are asked once, so that they share their label. The file's order decides nothing."""
        short, long = Spool[Fact](), Spool[Fact]()
        for id_, copies in groupby(in_order(facts, key=lambda fact: (_first_id(fact), fact.id)), _first_id):
            fact = next(copies)
            (long if is_long(fact) else short).append(fact if fact.id == id_ else fact.model_copy(update={"id": id_}))
        return cls(short, long)


def in_groups(facts: Sequence[Fact], settings: Labelling) -> SortedOut:
    """In the same order. Only the questions that may be asked are grouped."""
    turns = sorted_out(facts, settings)
    groups = Groups(turns.askable())
    return SortedOut((fact if fact.id in turns.reasons else groups.placed(fact) for fact in turns), turns.reasons)


def fitted(decoding: Decoding, facts: Iterable[Fact], count_tokens: Callable[[str], int]) -> Decoding:
    """Limits that hold every short answer, and half as much again as 19 long answers in 20, of askable facts."""

    def tokens(answer: str) -> int:
        return count_tokens(f" {answer}")

    def size(answers: tuple[str, ...]) -> int:
        return len(answers[0].encode())

    of_short, of_long = Spool[tuple[str, ...]](), Spool[tuple[str, ...]]()
    for fact in facts:
        (of_long if is_long(fact) else of_short).append(fact.answers)
    short = nlargest(1000, enumerate(of_short), key=lambda pair: (size(pair[1]), pair[0]))
    long = Spool(in_order(of_long, key=size))
    needed = max((tokens(min(answers, key=len)) + 2 for _, answers in short), default=0)
    long_tokens = None
    if long:
        wanted = 32 * ceil(1.5 * tokens(long[len(long) * 19 // 20][0]) / 32)
        long_tokens = decoding.long_tokens or min(max(wanted, _LONG_TOKENS[0]), _LONG_TOKENS[1])
    return decoding.model_copy(
        update={"answer_tokens": max(decoding.answer_tokens, needed), "long_tokens": long_tokens}
    )


def asks_for_sampling(settings: Labelling) -> bool:
    """Someone who has changed a setting of that method means to use it."""
    usual = Labelling()
    is_changed = (settings.long_samples, settings.long_threshold) != (usual.long_samples, usual.long_threshold)
    return settings.long_method == "sampling" or (settings.long_method == "auto" and is_changed)


class TurnLabeller:
    def __init__(
        self,
        engine: Engine,
        store: Store,
        split: Split,
        examples: Sequence[Fact],
        given: Mapping[str, Finding] | None = None,
    ) -> None:
        """The probe's prompts are drawn from `examples`. Findings that are `given` are taken as they are."""
        self.split, self.engine = split, engine
        self.settings, self.factscore = split.labelling or Labelling(), FactScoreSettings(**split.factscore or {})
        self._given = given or {}
        short = Spool(filterfalse(is_long, askable(examples, self.settings)))
        self._answers = AnswerCounts(short if len(short) <= MANY else sampled(short, MANY, "usual answers"))
        sets = PromptSets(short, split.probe, split.prompting, discreet=True)
        self.short = ShortProber(Prober(engine, sets, split.probe, split.prompting), self.settings.other_words)
        self._store = store
        self._first_work: tuple[SortedOut, Work] | None = None

        kind = "short answers, also reworded" if self.settings.other_words else "short answers"
        kept = migrate.journal_findings(store, split, sets.fingerprint())
        stored = stored_probe(store, self.short.prober, self.short.findings, kind, kept)
        self._short = stored if engine.on_gpu else replace(stored, chunk=64)  # so that the bar moves

    @cached_property
    def samples_long_answers(self) -> bool:
        if asks_for_sampling(self.settings):
            return True
        if self.settings.long_method == "probabilities" and not self.engine.gives_likelihoods:
            raise FactgapError(
                f"`labelling.long_method` is `probabilities`, and the server of {self.engine.name} gives none.",
                "Leave that setting out, so that replies are sampled and judged, or run the model locally.",
            )
        return not self.engine.gives_likelihoods

    @cached_property
    def _long(self) -> StoredFindings[Fact]:
        engine, split, settings = self.engine, self.split, self.settings
        asking = [METHOD_VERSION, engine.identity, split.prompting]
        if not self.samples_long_answers:
            examine = ChanceProber(engine, split.prompting).findings
            return StoredFindings(self._store, ["chances", asking], engine, examine, 2, 2048 if engine.on_gpu else 32)
        prober = LongProber(engine, split.prompting, settings, partial(loaded_scorer, self.factscore), split.probe.seed)
        asking += [split.probe.seed, settings.long_samples, settings.long_threshold]
        judging = self.factscore.identity, all_parts(self.factscore, self._store), FACTSCORE_VERSION
        chunk = 512 if engine.on_gpu else 8
        return StoredFindings(self._store, ["long answers", asking, judging], engine, prober.findings, 1, chunk)

    def __call__(self, facts: Sequence[Fact], description: str, asks_once: bool = False) -> Sequence[Finding]:
        """With `asks_once`, each turn is also asked as a user would ask it: see `luck.py`."""
        turns, by_id = sorted_out(facts, self.settings), Shelf[Finding]()
        work, look = self._work(turns), SecondLook(self.engine, self.split, self.factscore.judge, asks_once)
        by_id.update((one.id, one) for one in look.after(self._short, work.short, description))
        if work.long:
            by_id.update((one.id, one) for one in look.after(self._long, work.long, "Judging long answers"))

        def finding(fact: Fact) -> Finding:
            own = {"id": fact.id, "relation": fact.relation}
            if fact.id in self._given:
                return self._given[fact.id].model_copy(update=own)
            if reason := self._reason(fact, turns):
                return skipped(fact, reason)
            guessable = None if is_long(fact) else self._answers.why_guessable(fact, not self.split.probe.rotate)
            return by_id[_first_id(fact)].model_copy(update=own | {"guessable": guessable})

        return Spool(map(finding, turns))

    def work_left(self, facts: Sequence[Fact]) -> Work:
        work = self._work(sorted_out(facts, self.settings))
        return Work(Spool(self._short.missing(work.short)), Spool(self._long.missing(work.long) if work.long else ()))

    def _work(self, turns: SortedOut) -> Work:
        """The first is remembered, as a run asks what is left of it before it starts."""
        if self._first_work and self._first_work[0] is turns:
            return self._first_work[1]
        work = Work.of(fact for fact in turns if fact.id not in self._given and not self._reason(fact, turns))
        self._first_work = self._first_work or (turns, work)
        return work

    def _reason(self, fact: Fact, turns: SortedOut) -> str | None:
        return turns.reasons.get(fact.id) or self._obstacle(fact)

    def _obstacle(self, fact: Fact) -> str | None:
        is_judged = is_long(fact) and self.samples_long_answers
        return NOT_ENGLISH if is_judged and not self._judge_can_read(fact) else None

    def _judge_can_read(self, fact: Fact) -> bool:
        """A judge that the user has chosen is trusted with any language."""
        return self.factscore.judge != DEFAULT_JUDGE or (language_of(fact.question) == language_of(fact.answer) == "en")


def _first_id(fact: Fact) -> str:
    """Without the suffix that numbers a repeat."""
    return fact.id.partition("-")[0]
