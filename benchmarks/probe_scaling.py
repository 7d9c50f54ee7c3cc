"""The probe's time and memory at ten times the facts: `python benchmarks/probe_scaling.py --json`.

Each size runs in a process of its own, through the store, as `factgap split` does. One prompt set is enough, since
the sets run one after another.
"""

import argparse
import json
import multiprocessing
import tempfile

from measuring import measured, options, peak_memory_gib

from factgap.splitting.probe import Prober, stored_probe
from factgap.splitting.prompt_sets import PromptSets
from factgap_core.data import entity_questions
from factgap_core.engines.local.engine import LocalEngine
from factgap_core.engines.specs import ModelSpec
from factgap_core.engines.store import Store
from factgap_core.facts import by_relation
from factgap_core.protocol import DataOptions, Probe, Prompting


def probe(arguments: argparse.Namespace, count: int) -> dict[str, float]:
    train, settings = entity_questions.pools(DataOptions()).train, Probe(sets=1)
    facts = [fact for relation in ("P17", "P69") for fact in by_relation(train)[relation][: count // 2]]
    reference = LocalEngine(ModelSpec(model=arguments.model, precision=arguments.precision, chat_template=False))
    prober = Prober(reference, PromptSets(train, settings, Prompting()), settings, Prompting())
    prober.findings(train[-4:])  # warm-up
    with tempfile.TemporaryDirectory() as folder, measured(reference.copies[0]) as work:
        stored_probe(Store(folder), prober, prober.findings, "probe", {}).findings(facts, "Probing")
    return {"facts": len(facts), "seconds": work.seconds, "tokens": work.tokens, "peak_memory_gib": peak_memory_gib()}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--facts", type=int, default=256)
    arguments = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        few, many = (pool.apply(probe, (arguments, times * arguments.facts)) for times in (1, 10))
    growth = {key: round(many[key] / few[key], 2) for key in few}
    print(json.dumps({"growth": growth, "few": few, "many": many}, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
