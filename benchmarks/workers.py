"""Labelling on Ray: `speed` races two workers on two cores against one process on one, and `loss` kills a node.

    python benchmarks/workers.py speed --out runs/workers
    python benchmarks/workers.py loss --out runs/workers

Each is a whole `factgap split` of cities, Ray's start included, and must give the labels of a run without Ray.
`speed` wants two idle cores, and Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from factgap_core.data import SOURCES
from factgap_core.engines.ray.cluster import PRIVATE
from factgap_core.engines.store import Store
from factgap_core.facts import Finding
from factgap_core.protocol import DataOptions
from factgap_core.storage import read_jsonl, remove, write_jsonl
from factgap_core.workspace import Workspace


def start(options: argparse.Namespace, name: str, cores: list[int], *flags: str) -> subprocess.Popen:
    remove(options.out / name)
    command = [sys.executable, "-c", "from factgap.cli import main; main()", "split", "--model", options.model]
    command += [
        "--data",
        options.out / "cities.jsonl",
        "--out",
        options.out / name,
        "--set",
        f"probe.sets={options.sets}",
    ]
    return subprocess.Popen(
        [*command, *flags],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )


def finish(run: subprocess.Popen) -> None:
    if run.wait():
        sys.exit("A split failed.")


def agreement(out: Path, name: str) -> dict[str, int]:
    alone, shared = (read_jsonl(Workspace(out / one).labels_file, Finding) for one in ("alone", name))
    same = [(a.id, a.label, a.reply) == (b.id, b.label, b.reply) for a, b in zip(alone, shared, strict=True)]
    return {"rows": len(alone), "known": sum(one.label == "known" for one in alone), "same_label_and_reply": sum(same)}


def speed(options: argparse.Namespace, cores: list[int]) -> dict:
    seconds = {}
    for name, own, flags in (("alone", cores[:1], ()), ("two_workers", cores[:2], ("--workers", "2"))):
        began = time.perf_counter()
        finish(start(options, name, own, *flags))
        seconds[name] = round(time.perf_counter() - began)
    ratio = round(seconds["alone"] / seconds["two_workers"], 2)
    return {"seconds": seconds, "speed_up": ratio} | agreement(options.out, "two_workers")


def loss(options: argparse.Namespace, cores: list[int]) -> dict:
    os.environ.update(PRIVATE)
    from ray.cluster_utils import Cluster

    finish(start(options, "alone", cores))
    cluster, node = Cluster(), {"num_cpus": 1, "object_store_memory": 2**28}
    try:
        cluster.add_node(include_dashboard=False, **node)
        second = cluster.add_node(**node)
        run = start(options, "two_nodes", cores, "--ray-address", cluster.address)
        journal = Workspace(options.out / "two_nodes").journal_folder
        while run.poll() is None and not (journal.exists() and (stored := len(Store(journal).open()))):
            time.sleep(0.5)
        if run.poll() is not None:
            sys.exit("The run ended before a node could be killed.")
        cluster.remove_node(second, allow_graceful=False)
        finish(run)
    finally:
        cluster.shutdown()
    return {"findings_stored_at_the_loss": stored} | agreement(options.out, "two_nodes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", choices=["speed", "loss"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--rows", type=int, default=1024)
    parser.add_argument("--sets", type=int, default=10)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    facts = SOURCES["cities"].pools(DataOptions()).train[: options.rows]
    write_jsonl(options.out / "cities.jsonl", ({"question": fact.question, "answer": fact.answer} for fact in facts))
    trial = speed if options.trial == "speed" else loss
    print(json.dumps(trial(options, sorted(os.sched_getaffinity(0)))))


if __name__ == "__main__":
    main()
