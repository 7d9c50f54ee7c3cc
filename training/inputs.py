"""Reads and checks all that a job names, before any weights are loaded."""

from collections import Counter
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch

from factgap.training.batches import Example, Examples
from factgap.training.disk import free_bytes
from factgap.training.estimate import Shape, shape_of_config
from factgap.training.folder import FactsDigest, RunFolder, RunSettings, recorded_name
from factgap.training.settings import Job
from factgap_core.data import stream_turns
from factgap_core.engines.models.commits import commits_of
from factgap_core.engines.models.loading import (
    best_device,
    check_model,
    context_length,
    load_config,
    load_tokenizer,
    settled_precision,
)
from factgap_core.engines.models.tokens import Tokens
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.progress import log, size_in_words
from factgap_core.prompts import is_long
from factgap_core.protocol import TEMPLATE_METHOD
from factgap_core.storage import digest
from factgap_core.workspace import Workspace

_HALVES = (torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class Inputs:
    job: Job
    settings: RunSettings
    tokens: Tokens
    train: Examples
    validation: Examples
    guard: list[Example]
    not_facts: Counter[str]
    """The training file's turns that are no question with an answer, such as tool calls, by reason."""
    max_length: int | None
    stored_dtype: torch.dtype
    """That of the arithmetic, or the base model's if that is float32. A narrower one would round the training away."""
    shape: Shape | None

    @classmethod
    def read(cls, job: Job) -> "Inputs":
        reading = job.reading.model_dump()
        turns = {file: list(stream_turns(str(file), **reading)) for file in (job.train, job.validation)}
        facts = {file: [turn.fact for turn in turns[file] if turn.reason is None] for file in turns}
        tokens = Tokens(load_tokenizer(job.model), job.prompting.chat_template, job.prompting.thoughts)
        config = load_config(job.model)
        limit = min(filter(None, (job.training.max_length, context_length(config))), default=None)
        train, validation = (_encoded(facts[file], file, tokens, job, limit) for file in (job.train, job.validation))
        held = _guards_facts(job)
        guard = Examples.encode(held, tokens, job.prompting, limit).kept
        if job.training.guard and len(guard) < 2:
            raise FactgapError(
                "The guard has too few prompts.", "Give it a file of prompts with replies, such as `train` writes."
            )
        longest = max(len(example.inputs) + 1 for example in (*train.kept, *validation.kept, *guard))
        settings = RunSettings(
            model=recorded_name(job.model),
            commits=tuple(commits_of(job.model)),
            train=_identify(facts[job.train]),
            validation=_identify(facts[job.validation]),
            guard=_identify(held) if held else None,
            seed=job.seed,
            precision=settled_precision(job.precision),
            prompting=job.prompting,
            training=job.training.as_recorded(longest),
            template_method=TEMPLATE_METHOD if job.prompting.chat_template else None,
        )
        RunFolder(job.out).check(settings)
        if settings.precision == "float16" and best_device().type == "cpu":
            raise FactgapError("Training in float16 needs a GPU.", "Use float32 or bfloat16.")
        if job.workspace:
            Workspace.open(job.workspace).split()
        for tracker in job.resources.trackers:
            if find_spec(tracker) is None:  # accelerate would drop it without a word
                raise FactgapError(f"The tracker {tracker} is not installed.", f"Run `pip install {tracker}`.")

        check_model(job.model, for_training=True)
        return cls(
            job=job,
            settings=settings,
            tokens=tokens,
            train=train,
            validation=validation,
            guard=guard,
            not_facts=Counter(turn.reason for turn in turns[job.train] if turn.reason),
            max_length=limit,
            stored_dtype=getattr(torch, settings.precision) if config.dtype in _HALVES else torch.float32,
            shape=shape_of_config(config.to_dict()),
        )

    @property
    def longest(self) -> int:
        return max(len(example.inputs) for example in (*self.train.kept, *self.validation.kept, *self.guard))

    @property
    def stops_by_loss(self) -> bool:
        """No reply repeats a long answer word for word, so exact match cannot choose an epoch by such answers."""
        facts = self.validation.facts
        return self.job.training.early_stop == "loss" or 2 * sum(map(is_long, facts)) > len(facts)

    def report_left_out(self) -> None:
        for reason, count in self.not_facts.most_common():
            log.warning("Turns of %s that are not trained on (%s): %d.", self.job.train, reason, count)
        for examples, file in ((self.train, self.job.train), (self.validation, self.job.validation)):
            if examples.too_long:
                log.warning(
                    "%d of the %d facts in %s are longer than %d tokens, and are left out.",
                    *(examples.too_long, len(examples.facts), file, self.max_length),
                )

    def check_disk(self) -> None:
        if self.shape is None:
            return
        is_merged = self.job.writes == "checkpoints"
        needed = RunFolder(self.job.out).room_needed(self.shape, self.job.training, self.settings.precision, is_merged)
        free = free_bytes(self.job.out)
        if free < needed:
            raise FactgapError(
                f"The checkpoints and the state for resuming need about {size_in_words(needed)}, "
                f"and the disk of {self.job.out} has {size_in_words(free)} free.",
                "Free some space, or name a folder on a larger disk.",
            )


def _guards_facts(job: Job) -> list[Fact]:
    """The options for reading are those of the user's two files, and this one is seldom theirs."""
    turns = stream_turns(str(job.guard)) if job.guard and job.training.guard else []
    return [turn.fact for turn in turns if turn.reason is None]


def _encoded(facts: list[Fact], file: Path, tokens: Tokens, job: Job, limit: int | None) -> Examples:
    examples = Examples.encode(facts, tokens, job.prompting, limit)
    if not examples.by_id:
        raise FactgapError(
            f"None of the {len(facts)} facts in {file} fits in {limit} tokens.",
            "Raise `max_length`, or use shorter facts or a model with a longer context.",
        )
    if examples.too_long and not (job.training.max_length or job.workspace):  # a study reports what it left out
        first = next(fact for fact in facts if fact.id not in examples.by_id)
        flag = "--set training.max_length=" if job.writes == "adapter" else "--max-length "
        raise FactgapError(
            f"{examples.too_long} of the {len(facts)} facts in {file} are longer than the model's context of {limit} "
            f"tokens. The first asks {first.question[:60]!r}.",
            f"Shorten them, or drop them with {flag}{limit}.",
        )
    return examples


def _identify(facts: list[Fact]) -> FactsDigest:
    return FactsDigest(facts=len(facts), digest=digest(sorted((f.id, f.question, f.choices, f.answers) for f in facts)))
