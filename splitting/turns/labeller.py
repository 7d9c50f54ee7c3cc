"""Labels the turns of a user's file. Each is skipped, probed, or judged by its claims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import ceil
from pathlib import Path

from transformers import PreTrainedTokenizerBase

from factgap.splitting.journal import Journal
from factgap.splitting.local_parts import local_parts
from factgap.splitting.probe import Prober
from factgap.splitting.reference_model import ReferenceModel
from factgap.splitting.turns.grouping import grouped
from factgap.splitting.turns.long_answers import LongProber
from factgap.splitting.turns.rewording import reconsidered
from factgap.splitting.turns.short_answers import EXAMPLE_CHARACTERS, DiscreetPromptSets, ShortProber
from factgap.splitting.turns.skipping import reason_to_skip
from factgap_core.engines.loading import best_device, load_config
from factgap_core.facts import Fact, Finding
from factgap_core.guessing import AnswerCounts
from factgap_core.prompts import is_long, long_limits
from factgap_core.protocol import Decoding, Labelling
from factgap_core.storage import digest, model_identity
from factgap_core.workspace import Split, Workspace
from factscore_ext.settings import DEFAULT_JUDGE, METHOD_VERSION, FactScoreSettings
from factscore_ext.support import loaded_scorer

TOO_LONG = "too long for the model's context"
NOT_ENGLISH = "the default judge reads only English"
_LONG_TOKENS = 96, 1024
"""The least and the most room for a long reply."""


@dataclass
class Work:
    """What is still to be asked of the model."""

    short: list[Fact] = field(default_factory=list)
    long: list[Fact] = field(default_factory=list)


def skipped(fact: Fact, reason: str) -> Finding:
    return Finding(id=fact.id, question=fact.question, relation=fact.relation, label="skipped", reason=reason)


def in_groups(facts: Sequence[Fact]) -> list[Fact]:
    """In the same order. Only the questions that may be asked are grouped."""
    moved = {fact.id: fact for fact in grouped([fact for fact in facts if not reason_to_skip(fact)])}
    return [moved.get(fact.id, fact) for fact in facts]


def fitted(decoding: Decoding, facts: Sequence[Fact], tokenizer: PreTrainedTokenizerBase | None) -> Decoding:
    """Limits that hold every short answer, and half as much again as 19 long answers in 20."""

    def tokens(text: str) -> int:  # a server's tokenizer is not known, so err on the side of room
        return len(tokenizer.encode(f" {text}", add_special_tokens=False)) if tokenizer else len(text.encode()) // 2

    asked = sorted((fact for fact in facts if not reason_to_skip(fact)), key=lambda fact: len(fact.answer.encode()))
    short, long = [fact for fact in asked if not is_long(fact)], [fact for fact in asked if is_long(fact)]
    needed = max((tokens(min(fact.answers, key=len)) + 2 for fact in short[-1000:]), default=0)
    long_tokens = None
    if long:
        wanted = 32 * ceil(1.5 * tokens(long[len(long) * 19 // 20].answer) / 32)
        long_tokens = decoding.long_tokens or min(max(wanted, _LONG_TOKENS[0]), _LONG_TOKENS[1])
    return decoding.model_copy(
        update={"answer_tokens": max(decoding.answer_tokens, needed), "long_tokens": long_tokens}
    )


class TurnLabeller:
    def __init__(
        self,
        workspace: Workspace,
        split: Split,
        examples: Sequence[Fact],
        given: Mapping[str, Finding] | None = None,
        others: Sequence[Path] = (),
    ) -> None:
        """The probe's prompts are drawn from `examples`. Findings that are `given` are taken as they are.

        `others` are other workspaces' journals.
        """
        self.split, self.model = split, ReferenceModel.of(split)
        self.settings, self.factscore = split.labelling or Labelling(), FactScoreSettings(**split.factscore or {})
        self._given = given or {}
        self._reasons: dict[str, str | None] = {}
        short = [fact for fact in examples if not is_long(fact) and not reason_to_skip(fact)]
        self._answers = AnswerCounts(short)
        scorer, sets = partial(loaded_scorer, self.factscore), DiscreetPromptSets(short, split.probe, split.prompting)
        self.short = ShortProber(Prober(self.model, sets, split.probe, split.prompting))
        self.long = LongProber(self.model, split.prompting, self.settings, scorer)

        asked = model_identity(split.reference_model), split.precision, split.prompting, split.probe
        short_key = digest(asked, sets.fingerprint())
        long_key = digest(
            asked, self.factscore, local_parts(self.factscore), self.settings.long_samples, METHOD_VERSION
        )
        folder, per_save = workspace.journal_folder, 512 if best_device().type == "cuda" else 64
        self._short = Journal(folder / short_key, self.short.findings, split.probe.sets, others=others)
        self._long = Journal(folder / long_key, self.long.findings, 1, chunk=per_save, others=others)

    def __call__(self, facts: Sequence[Fact], description: str) -> list[Finding]:
        work = self._sorted(facts)
        found = self._short.findings(work.short, description)
        if self.settings.lenient:
            found = reconsidered(work.short, found, loaded_scorer(self.factscore).judge)
        found += map(self.long.decided, self._long.findings(work.long, "Judging long answers"))
        by_id = {finding.id: finding for finding in found}

        def finding(fact: Fact) -> Finding:
            own = {"id": fact.id, "relation": fact.relation}
            if fact.id in self._given:
                return self._given[fact.id].model_copy(update=own)
            if reason := self._reason(fact):
                return skipped(fact, reason)
            guessable = None if is_long(fact) else self._answers.why_guessable(fact, not self.split.probe.rotate)
            return by_id[_first_id(fact)].model_copy(update=own | {"guessable": guessable})

        return list(map(finding, facts))

    def work_left(self, facts: Sequence[Fact]) -> Work:
        work = self._sorted(facts)
        return Work([f for f in work.short if not self._short.has(f)], [f for f in work.long if not self._long.has(f)])

    def _sorted(self, facts: Sequence[Fact]) -> Work:
        """Copies of a fact are asked once, so that they share their label. The file's order decides nothing."""
        work, asked = Work(), (fact for fact in facts if fact.id not in self._given and not self._reason(fact))
        for id_, fact in {_first_id(f): f for f in sorted(asked, key=lambda fact: fact.id, reverse=True)}.items():
            (work.long if is_long(fact) else work.short).append(fact.model_copy(update={"id": id_}))
        return work

    def _reason(self, fact: Fact) -> str | None:
        if fact.id not in self._reasons:
            self._reasons[fact.id] = reason_to_skip(fact) or self._obstacle(fact)
        return self._reasons[fact.id]

    def _obstacle(self, fact: Fact) -> str | None:
        if is_long(fact) and self.factscore.judge == DEFAULT_JUDGE:
            letters = [char for char in fact.answer if char.isalpha()]
            if 2 * sum(map(str.isascii, letters)) < len(letters):
                return NOT_ENGLISH
        return None if self._fits(fact) else TOO_LONG

    def _fits(self, fact: Fact) -> bool:
        if self._context is None:
            return True
        limits = long_limits("fewshot", self.split.prompting) if is_long(fact) else self.short.limits
        room, probe = self._context - limits.max_tokens, self.split.probe
        if len(fact.model_dump_json().encode()) + (probe.shots + 1) * EXAMPLE_CHARACTERS < room:  # a token is a byte up
            return True
        sets = self.short.prober.prompt_sets
        prompts = [self.long.prompt(fact)] if is_long(fact) else [sets.prompt(fact, i) for i in range(probe.sets)]
        return all(len(self.model.tokens.prompt(prompt)) <= room for prompt in prompts)

    @cached_property
    def _context(self) -> int | None:
        """A server is left to say for itself."""
        if self.split.probe.server:
            return None
        return getattr(load_config(self.split.reference_model).get_text_config(), "max_position_embeddings", None)


def _first_id(fact: Fact) -> str:
    """Without the suffix that numbers a repeat."""
    return fact.id.partition("-")[0]
