"""How long `factgap train` will take: the tokens that it has to read and write, at a speed that is timed here."""

import sys
import time
from collections.abc import Sequence

from factgap.job import Job
from factgap.splitting.teaching.anchors import bank
from factgap_core import added
from factgap_core.engines.allocator import release_memory
from factgap_core.engines.interface import Continuation, Engine
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec
from factgap_core.facts import Fact, sampled
from factgap_core.progress import time_in_words
from factgap_core.prompts import Prompt

_FIXED, _FOR_EACH_FACT, _FOR_EACH_TOKEN = 540_000, 5000, 150
"""A whole run, in tokens that are only read: what no file changes, and what each fact and each of its tokens adds.
They are fitted to runs of SmolLM2-135M-Instruct on 16 and 200 facts, on a CPU."""
_TIMED_ON_A_CPU, _TIMED_ON_A_GPU = 8, 64


def announce(job: Job, has_a_writer: bool) -> None:
    """Not for a run that has come as far as training, whose bars say what is left."""
    if not (job.workspace.root / added.TRAINING_FOLDER).exists():
        settings, facts = job.settings, job.file.facts
        engine = open_engine(ModelSpec(model=settings.model, precision=settings.precision, chat_template=False))
        expected = _expected(engine, facts) if facts else "no time"
        said = f"If all {len(facts):,} turns are new, this should take {expected}, give or take a half."
        writing = " The writer's work comes on top of that, and its bars say how long it takes."
        print(said + writing * has_a_writer, file=sys.stderr)
        del engine
        release_memory()


def _expected(engine: Engine, facts: Sequence[Fact]) -> str:
    count = _TIMED_ON_A_GPU if engine.on_gpu else _TIMED_ON_A_CPU
    texts = [" ".join(fact.question for fact in bank()[start::count][:4]) for start in range(count)]
    engine.likelihoods([Continuation(Prompt("Hello."), "Hello.")])  # which loads the model
    start = time.perf_counter()
    engine.likelihoods([Continuation(Prompt(text), "Yes.") for text in texts])
    a_token = (time.perf_counter() - start) / sum(engine.count_tokens(text) + 32 for text in texts)
    some = sampled(facts, 100, "duration")
    length = sum(engine.count_tokens(f"{fact.question} {fact.answer}") for fact in some) / len(some)
    seconds = a_token * (_FIXED + len(facts) * (_FOR_EACH_FACT + _FOR_EACH_TOKEN * length))
    return time_in_words(seconds)
