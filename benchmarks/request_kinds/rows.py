"""The rows that the classifier of requests is fitted on, and those that are held out to measure it.

Dolly (Conover et al. 2023, CC BY-SA 3.0) was written and categorised by Databricks employees. `written_fit.tsv` and
`written_test.tsv` are model-written and model-labelled.
"""

import argparse
import csv
import hashlib
import json
import os
from pathlib import Path


def data_folder(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("FACTGAP_DATA"),
        required="FACTGAP_DATA" not in os.environ,
        help="a folder with dolly/sample.jsonl (rows of databricks/databricks-dolly-15k) and entity_questions/",
    )
    return parser.parse_args().data


def dolly(data: Path, held_out: bool) -> list[dict[str, str]]:
    """A third is held out, by a hash of the instruction, so that a repeated instruction stays on one side."""
    with (data / "dolly" / "sample.jsonl").open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    return [row for row in rows if (hashlib.sha256(row["instruction"].encode()).digest()[0] % 3 == 0) == held_out]


def written(part: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(f"written_{part}.tsv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def entity_questions(data: Path, split: str, each: int) -> list[dict]:
    """The first rows of each relation."""
    files = sorted((data / "entity_questions" / "dataset" / split).glob("*.json"))
    return [row for file in files for row in json.loads(file.read_text(encoding="utf-8"))[:each]]
