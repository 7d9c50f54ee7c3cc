"""Reads and checks all that a job names, before any weights are loaded."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch

from factgap.training.batches import Examples
from factgap.training.disk import free_bytes
from factgap.training.estimate import Shape, shape_of_config
from factgap.training.folder import FactsDigest, RunFolder, RunSettings, recorded_name
from factgap.training.settings import Job
from factgap_core.data import load_facts
from factgap_core.engines.loading import (
    best_device,
    check_quantization,
    context_length,
    load_config,
    load_tokenizer,
    settled_precision,
)
from factgap_core.engines.tokens import Tokens
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.progress import log
from factgap_core.protocol import TEMPLATE_METHOD
from factgap_core.storage import digest
from factgap_core.workspace import Workspace


@dataclass(frozen=True)
class Inputs:
    job: Job
    settings: RunSettings
    tokens: Tokens
    train: Examples
    validation: Examples
    max_length: int
    stored_dtype: torch.dtype
    """The precision in which the base model is published."""
    shape: Shape | None

    @classmethod
    def read(cls, job: Job) -> "Inputs":
        train, validation = (load_facts(str(file), **job.reading.model_dump()) for file in (job.train, job.validation))
        tokens = Tokens(load_tokenizer(job.model), job.prompting.chat_template)
        settings = RunSettings(
            model=recorded_name(job.model),
            train=_identify(train),
            validation=_identify(validation),
            seed=job.seed,
            precision=settled_precision(job.precision),
            prompting=job.prompting,
            training=job.training,
            template_method=None if tokens.reads_as_first_release else TEMPLATE_METHOD,
        )
        RunFolder(job.out).check(settings)
        if settings.precision == "float16" and best_device().type == "cpu":
            raise FactgapError("Training in float16 needs a GPU.", "Use float32 or bfloat16.")
        if job.workspace:
            Workspace.open(job.workspace).split()
        for tracker in job.resources.trackers:
            if find_spec(tracker) is None:  # accelerate would drop it without a word
                raise FactgapError(f"The tracker {tracker} is not installed.", f"Run `pip install {tracker}`.")

        config = load_config(job.model)
        check_quantization(job.model, for_training=True)
        context = context_length(config)
        limit = min(job.training.max_length, context or job.training.max_length)

        def encode(facts: list[Fact], file: Path) -> Examples:
            examples = Examples.encode(facts, tokens, job.prompting, limit)
            if not examples.by_id:
                raise FactgapError(
                    f"None of the {len(facts)} facts in {file} fits in {limit} tokens.",
                    "Raise `max_length`, or use shorter facts or a model with a longer context.",
                )
            return examples

        return cls(
            job=job,
            settings=settings,
            tokens=tokens,
            train=encode(train, job.train),
            validation=encode(validation, job.validation),
            max_length=limit,
            stored_dtype=config.dtype or torch.float32,
            shape=shape_of_config(config.to_dict()),
        )

    @property
    def longest(self) -> int:
        return max(len(example.inputs) for examples in (self.train, self.validation) for example in examples.kept)

    def report_too_long(self) -> None:
        for examples, file in ((self.train, self.job.train), (self.validation, self.job.validation)):
            if examples.too_long:
                log.warning(
                    "%d of the %d facts in %s are longer than %d tokens, and are left out.",
                    *(examples.too_long, len(examples.facts), file, self.max_length),
                )

    def check_disk(self) -> None:
        if self.shape is None:
            return
        needed, free = RunFolder(self.job.out).room_needed(self.shape, self.job.training), free_bytes(self.job.out)
        if free < needed:
            raise FactgapError(
                f"The checkpoints and the state for resuming need about {needed / 1e9:.3g} GB, "
                f"and the disk of {self.job.out} has {free / 1e9:.3g} GB free.",
                "Free some space, or name a folder on a larger disk.",
            )


def _identify(facts: list[Fact]) -> FactsDigest:
    return FactsDigest(facts=len(facts), digest=digest(sorted((f.id, f.question, f.choices, f.answers) for f in facts)))
