"""Times `factgap split` on random rows of Dolly, today and at the first release, each in a process of its own.

The rows come from the odd lines of the sample, on which no rule was chosen. Times are CPU seconds of one thread, with
starting up and loading the models, and without any download. The release is slow, so `--stop-at 10` ends it once it
has taken ten times as long as today's code. `--rows` can take the first few rows, and `--only` can time one side.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

REPOSITORY = Path(__file__).parents[1]
RELEASE = "1bad882"


def dolly_rows(data: Path, count: int) -> list[str]:
    held_out = (data / "dolly/sample.jsonl").read_text(encoding="utf-8").split("\n")[1:-1:2]
    return random.Random(0).sample(held_out, 100)[:count]


def released_code(folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def timed_split(code: Path, model: str, rows: Path, out: Path, most_seconds: int = resource.RLIM_INFINITY) -> dict:
    """FActScore's own cache starts empty."""
    command = [sys.executable, "-c", "from factgap.cli import main; main()", "split", "--model", model]
    environment = os.environ | {"PYTHONPATH": str(code), "OMP_NUM_THREADS": "1", "HF_HUB_CACHE": HF_HUB_CACHE}
    environment["XDG_CACHE_HOME"] = f"{out}.cache"
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    limit = partial(resource.setrlimit, resource.RLIMIT_CPU, (most_seconds, most_seconds))
    command += ["--data", str(rows), "--out", str(out)]
    done = subprocess.run(command, cwd=code, env=environment, stdout=sys.stderr, preexec_fn=limit, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = round(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, 1)
    if done.returncode and seconds >= most_seconds - 2 > 0:
        return {"cpu_seconds": seconds, "finished": False}
    done.check_returncode()
    labels = Counter(json.loads(line)["label"] for line in (out / "labels.jsonl").read_bytes().splitlines())
    return {"cpu_seconds": seconds, **labels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FACTGAP_DATA"), help="default: FACTGAP_DATA")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--only", choices=["release", "today"])
    parser.add_argument("--stop-at", type=float, metavar="RATIO")
    parser.add_argument("--out", type=Path, required=True, help="a new folder, for the rows and their labels")
    options = parser.parse_args()
    if options.data is None:
        parser.error("name the folder that holds dolly/, with --data or FACTGAP_DATA")

    out = options.out.resolve()
    out.mkdir(parents=True)
    rows = out / "dolly.jsonl"
    rows.write_text("".join(f"{row}\n" for row in dolly_rows(options.data, options.rows)), encoding="utf-8")
    result, most = {}, resource.RLIM_INFINITY
    if options.only != "release":
        result["today"] = timed_split(REPOSITORY, options.model, rows, out / "today")
        most = round(options.stop_at * result["today"]["cpu_seconds"]) + 2 if options.stop_at else most
    if options.only != "today":
        result["release"] = timed_split(released_code(out / "code"), options.model, rows, out / "release", most)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
