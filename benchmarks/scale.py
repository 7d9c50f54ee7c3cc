"""The peak memory and the time of `factgap split` on files of several sizes, with a model that costs next to nothing.

    python benchmarks/scale.py 100000 1000000 --out runs/scale

Every question is different. Half of the answers are, too, and one row in a hundred is repeated. The probe runs one
prompt set. Each size is a whole command in a fresh folder, from reading the file to writing the page.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from factgap_core.storage import remove, write_jsonl
from tests.towns import save_town_model, town_facts

SETTINGS = ["--set", "probe.sets=1", "--set", "probe.shots=1"]


def rows(count: int) -> Iterator[dict[str, str]]:
    towns = town_facts()
    for place in range(count):
        number = place - 1 if place % 100 == 99 else place
        town = towns[number % len(towns)]
        ending = "".join("aeioklmnpr"[int(digit)] for digit in f"{number // len(towns):04}")
        name = f"{town.subject}{ending}"
        yield {"question": f"Where is {name}?", "answer": town.answer if number % 2 else f"{name[::-1].title()}ia"}


def measure(model: str, count: int, out: Path) -> dict[str, float]:
    file, folder = out / f"{count}.jsonl", out / str(count)
    write_jsonl(file, rows(count))
    remove(folder)
    command = [sys.executable, "-c", "from factgap.cli import main; main()", "split", "--model", model, *SETTINGS]
    start = time.perf_counter()
    process = subprocess.Popen([*command, "--data", file, "--out", folder], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"The split of {count:,} rows failed.")
    summary = json.loads((folder / "summary.json").read_bytes())
    return {name: summary[name] for name in ("rows", "known", "unknown", "skipped", "duplicated")} | {
        "seconds": round(time.perf_counter() - start),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime),
        "peak_mib": usage.ru_maxrss // 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="+", type=int)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    model = options.out / "model"
    if not model.exists():
        save_town_model(model)
    for count in options.sizes:
        print(json.dumps(measure(str(model), count, options.out)), flush=True)


if __name__ == "__main__":
    main()
