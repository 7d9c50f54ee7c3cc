"""What `factgap data show` needs on a large file: `python benchmarks/streaming.py [--megabytes N] [FORMAT ...]`.

The file has long chats with emoji, which Python holds at four bytes a character. The command runs as a process of its
own, on that file and on a tenth of it. Time is its CPU time, which other load disturbs less than the clock.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from files import alone
from pyarrow import parquet

ROW_BYTES = 10_000


def chats(count: int) -> Iterator[dict[str, Any]]:
    for n in range(count):
        messages = [{"role": "system", "content": "Answer at length."}]
        for turn in range(2):
            reply = f"Saint-Rémy {n} lies in district {n * 7919 + turn}, by the river 🙂. " * 100
            messages.append({"role": "user", "content": f"Tell me about Saint-Rémy {n}, part {turn}."})
            messages.append({"role": "assistant", "content": reply[: int(0.455 * ROW_BYTES)]})
        yield {"messages": messages}


def save(path: Path, count: int) -> None:
    rows = chats(count)
    if path.suffix == ".parquet":
        with parquet.ParquetWriter(path, pa.Table.from_pylist(list(chats(1))).schema) as writer:
            while group := list(islice(rows, 10_000)):
                writer.write_table(pa.Table.from_pylist(group))
        return
    start, between, end = ("[", ", ", "]") if path.suffix == ".json" else ("", "\n", "\n")
    with path.open("w", encoding="utf-8") as file:
        file.writelines((between if n else start) + json.dumps(row, ensure_ascii=False) for n, row in enumerate(rows))
        file.write(end)


def measure(kind: str, count: int) -> tuple[float, float, float]:
    """The file's megabytes, and the command's CPU seconds and peak GiB."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"chats.{kind}"
        alone(save, path, count)
        command = [sys.executable, "-c", "from factgap.cli import main; main()", "data", "show", str(path)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            turns = sum(1 for _ in process.stdout)
            _, status, usage = os.wait4(process.pid, 0)
        if status or turns != 2 * count:
            sys.exit(f"{kind}: {turns} turns were shown, of {2 * count}.")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return path.stat().st_size / 1e6, usage.ru_utime + usage.ru_stime, peak / 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["jsonl"], help="Any of jsonl, json and parquet.")
    parser.add_argument("--megabytes", type=int, default=1000, help="Of text in the larger file.")
    arguments = parser.parse_args()
    rows = arguments.megabytes * 10**6 // ROW_BYTES
    for kind in arguments.formats:
        (_, before, small_peak), (size, after, peak) = measure(kind, rows // 10), measure(kind, rows)
        print(
            f"{kind}, {size:.0f} MB: {before:.1f} s, then {after:.1f} s ({after / before:.1f} times);",
            f"{small_peak:.2f} GiB, then {peak:.2f} GiB",
            flush=True,
        )


if __name__ == "__main__":
    main()
