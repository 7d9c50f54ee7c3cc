"""How long labelling will take: a few of the rows are labelled, just as the others will be, and timed.

In a run their findings are stored like any others, so that nothing is asked twice.
"""

import sys
import time
from collections.abc import Sequence
from itertools import chain, islice
from tempfile import TemporaryDirectory

from factgap.splitting.labelling import describe_file_split, reference_engine
from factgap.splitting.settings import Asking
from factgap.splitting.turns.labeller import TurnLabeller, Work, asks_for_sampling
from factgap_core.data import rows_in_memory
from factgap_core.engines.models.model_source import is_at_hand
from factgap_core.engines.store import Store
from factgap_core.facts import Fact
from factgap_core.progress import log, time_in_words, without_bars
from factscore_ext.settings import SENTENCES

_TIMED_ON_A_CPU, _TIMED_ON_A_GPU = 8, 256
"""Answers of each kind, for each copy of the model. A GPU shows its speed only in a large batch."""
_SHORT_JOB = 8
"""A run of no more than so many times the rows that would be timed just starts. Its bars soon show the time left."""


def announce(facts: Sequence[Fact], labeller: TurnLabeller) -> None:
    """Says what a run has left to ask, and how long that will take. If nothing is left, no model is loaded."""
    work = labeller.work_left(facts)
    if not (work.short or work.long):
        return
    labelling = f"Labelling {len(work.short):,} short and {len(work.long):,} long answers"
    if len(work.short) + len(work.long) > _SHORT_JOB * _how_many(labeller):
        labelling += f" should take {time_in_words(_seconds_for(work, labeller))}"
    print(f"{labelling}.", file=sys.stderr)  # as the bars are, whether or not logging is set up


def for_a_dry_run(work: Work, examples: Sequence[Fact], asking: Asking) -> float | None:
    """The seconds, with nothing stored. None unless that can be timed without a download or a server."""
    if not (work.short or work.long):
        return 0
    samples = bool(work.long) and asks_for_sampling(asking.labelling)
    models = [asking.probe.server or asking.model]
    if samples or asking.labelling.other_words:
        models.append(asking.factscore.judge)
    if samples and asking.factscore.splitter != SENTENCES:
        models.append(asking.factscore.splitter)
    if not all(model and isinstance(model, str) and is_at_hand(model) for model in models):
        return None
    with TemporaryDirectory() as folder:
        store = Store(folder)
        split = describe_file_split(asking, rows_in_memory([]), examples, store, trains=False)
        return _seconds_for(work, TurnLabeller(reference_engine(split, store), store, split, examples))


def _seconds_for(work: Work, labeller: TurnLabeller) -> float:
    log.info("Timing a few rows.")
    with without_bars():
        return sum(len(facts) * _seconds_each(facts, labeller) for facts in (work.short, work.long) if facts)


def _seconds_each(facts: Sequence[Fact], labeller: TurnLabeller) -> float:
    """Times facts of one relation, as they share their prompts in a run. The facts are in a random order."""

    def seconds_to_label(some: Sequence[Fact]) -> float:
        start = time.perf_counter()
        labeller(some, "Timing", asks_once=True)
        return time.perf_counter() - start

    copies, relation = labeller.engine.workers, facts[0].relation
    alike, others = (
        (one for one in facts if one.relation == relation),
        (one for one in facts if one.relation != relation),
    )
    few = list(islice(chain(alike, others), copies + _how_many(labeller)))
    first, timed = few[:copies], few[copies:]
    with_loading = seconds_to_label(first)  # one for each copy of the model, which has yet to be loaded
    return seconds_to_label(timed) / len(timed) if timed else with_loading / len(first)


def _how_many(labeller: TurnLabeller) -> int:
    if server := labeller.split.probe.server:
        return server.concurrency
    return labeller.engine.workers * (_TIMED_ON_A_GPU if labeller.engine.on_gpu else _TIMED_ON_A_CPU)
