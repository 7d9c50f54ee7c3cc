"""How reading a file and writing its rows again scale: `python benchmarks/files.py [--json] [FORMAT ...]`.

Each run is a process of its own, which reads the file and writes every row once, half as `known` and half as `unknown`.
Time is the CPU time of that work, which other load disturbs less than the clock. Memory is the process's peak.
The smaller file is run before and after the larger one, and its figures are the mean of the two.
"""

import argparse
import csv
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
from pyarrow import parquet

from factgap_core.files import FactFile

HEADER = ("question", "answer", "relation")


def facts(count: int) -> Iterator[tuple[str, str, str]]:
    for n in range(count):
        yield f"In which district, today, does the town of Saint-Rémy {n} lie?", f"District {n * 7919}", f"P{n % 24}"


def chats(count: int) -> Iterator[dict[str, Any]]:
    for question, answer, _ in facts(count):
        said = {"system": "Answer in a few words.", "user": question, "assistant": answer}
        yield {"messages": [{"role": role, "content": text} for role, text in said.items()]}


def save_csv(path: Path, count: int) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([HEADER, *facts(count)])


def save_jsonl(path: Path, count: int) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in chats(count))


def save_json(path: Path, count: int) -> None:
    rows = [{"instruction": question, "input": "", "output": answer} for question, answer, _ in facts(count)]
    path.write_text(json.dumps(rows, ensure_ascii=False), encoding="utf-8")


def save_parquet(path: Path, count: int) -> None:
    parquet.write_table(pa.Table.from_pylist(list(chats(count))), path)


def save_xlsx(path: Path, count: int) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [HEADER, *facts(count)]:
        sheet.append(row)
    book.save(path)


FORMATS = {"csv": save_csv, "jsonl": save_jsonl, "json": save_json, "parquet": save_parquet, "xlsx": save_xlsx}


def divide(path: Path) -> dict[str, float]:
    start = time.process_time()
    file = FactFile(path)
    read = time.process_time()
    for offset, side in enumerate(("known", "unknown")):
        file.write(path.with_stem(side), file.rows[offset::2])
    end = time.process_time()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"rows": len(file.rows), "read_s": read - start, "write_s": end - read, "peak_gib": peak / 2**30}


def alone(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def measure(kind: str, count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        alone(FORMATS[kind], path := Path(folder) / f"facts.{kind}", count)
        return alone(divide, path) | {"file_mb": path.stat().st_size / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["csv", "jsonl"], help=f"Any of {', '.join(FORMATS)}.")
    parser.add_argument("--rows", type=int, default=1_000_000, help="In the larger file. The smaller has a tenth.")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    results = []
    for kind in arguments.formats:
        first, large, last = (measure(kind, arguments.rows // part) for part in (10, 1, 10))
        small = {key: (first[key] + last[key]) / 2 for key in first}
        before, after = (run["read_s"] + run["write_s"] for run in (small, large))
        results.append({"format": kind, "small": small, "large": large, "ratio": after / before})
        line = f"{kind}: {before:.1f} s, then {after:.1f} s ({after / before:.1f} times), {large['peak_gib']:.2f} GiB"
        print(line, file=sys.stderr if arguments.json else sys.stdout, flush=True)
    if arguments.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
