"""The time and the peak memory of the first process of `factgap split`, whose workers have the model and the judge.

    python benchmarks/scale.py 40000 --out runs/scale --json

Both cost next to nothing here. Every question is different. Half of the answers are, too, and one row in a hundred is
repeated. The probe runs one prompt set. Each round is a whole command in a fresh folder, from reading the file to
writing the page. What the command takes for a small file, in imports and in starting Ray, is taken off.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from planted import save_tiny_judge
from scipy import stats

from factgap_core.storage import remove, write_jsonl
from tests.towns import save_town_model, town_facts

SETTINGS = ["--set", "probe.sets=1", "--set", "probe.shots=1"]
SMALL = 200
COMMAND = """
import atexit, resource, time
from factgap.cli import main
atexit.register(lambda: print(time.process_time(), time.thread_time(), resource.getrusage(resource.RUSAGE_SELF)[2]))
main()
"""


def rows(count: int) -> Iterator[dict[str, str]]:
    towns = town_facts()
    for place in range(count):
        number = place - 1 if place % 100 == 99 else place
        town = towns[number % len(towns)]
        ending = "".join("aeioklmnpr"[int(digit)] for digit in f"{number // len(towns):04}")
        name = f"{town.subject}{ending}"
        yield {"question": f"Where is {name}?", "answer": town.answer if number % 2 else f"{name[::-1].title()}ia"}


def measure(count: int, out: Path, workers: int) -> np.ndarray:
    """The CPU seconds of the first process and of its main thread, and its peak in KiB. The other threads are Ray's."""
    file, folder = out / f"{count}.jsonl", out / str(count)
    write_jsonl(file, rows(count))
    remove(folder)
    models = ["--model", out / "model", "--judge", out / "judge", "--workers", str(workers)]
    command = [sys.executable, "-c", COMMAND, "split", *models, *SETTINGS, "--data", file, "--out", folder]
    said = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return np.array(said.splitlines()[-1].split(), float)


def with_interval(values: np.ndarray) -> list[float]:
    interval = stats.ttest_1samp(values, 0).confidence_interval() if len(values) > 1 else ()
    return np.round([values.mean(), *interval], 2).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=int)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not (options.out / "judge").exists():
        save_town_model(options.out / "model")
        save_tiny_judge(options.out / "model", options.out / "judge")
    to_start = measure(SMALL, options.out, options.workers)
    rounds = np.array([measure(options.rows, options.out, options.workers) for _ in range(options.rounds)])
    whole, main_thread, _ = (1000 * (rounds - to_start) / (options.rows - SMALL)).T
    summary = json.loads((options.out / str(options.rows) / "summary.json").read_bytes())
    result = {name: summary[name] for name in ("rows", "known", "unknown", "skipped", "duplicated")} | {
        "ms_a_row, low, high": with_interval(whole),
        "in_the_main_thread": with_interval(main_thread),
        "seconds_to_start": round(to_start[0]),
        "peak_mib": round(rounds[:, 2].max() / 1024),
    }
    print(json.dumps(result) if options.json else "\n".join(f"{key}: {value}" for key, value in result.items()))


if __name__ == "__main__":
    main()
