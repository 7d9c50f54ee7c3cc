"""Our aggregation of the human labels of Min et al. 2023, who publish 42.5 for InstructGPT and 58.3 for ChatGPT.

We get 42.8 for InstructGPT. One of its responses is about the wrong person and has no labelled facts, so we leave it
out. Over all 183 responses we get their table's 42.3% supported, which over their response ratio of 99.5% is 42.5.
"""

import argparse
import json
import os
from pathlib import Path

from factgap_core.storage import to_json
from factgap_core.text.abstention import abstains
from factscore_ext.results import JudgedFact, Method, aggregate, score_response

HUMAN = Method(splitter="annotators", retriever="annotators", judge="annotators", knowledge=None, passages=0, gamma=0)


def labelled_facts(row: dict) -> list[JudgedFact]:
    """An irrelevant fact counts as not supported."""
    facts = [fact for sentence in row["annotations"] or [] for fact in sentence["human-atomic-facts"] or []]
    return [JudgedFact(text=fact["text"], supported=fact["label"] == "S") for fact in facts]


def measure(rows: list[dict]) -> dict:
    result = aggregate([score_response(row["topic"], labelled_facts(row)) for row in rows], HUMAN)
    total = sum(response.score or 0 for response in result.responses)
    declined = [not row["output"].strip() or abstains(row["output"]) for row in rows]
    return result.model_dump(exclude={"responses", "method"}) | {
        "mean_over_annotated": total / sum(bool(row["annotations"]) for row in rows),
        "mean_over_all": total / len(rows),
        "abstention_disagreements": sum(d == bool(row["annotations"]) for d, row in zip(declined, rows, strict=True)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FACTGAP_DATA"), help="default: FACTGAP_DATA")
    options = parser.parse_args()
    if options.data is None:
        parser.error("name the folder that holds factscore/, with --data or FACTGAP_DATA")
    files = {system: options.data / f"factscore/data/labeled/{system}.jsonl" for system in ("InstructGPT", "ChatGPT")}
    rows = {system: list(map(json.loads, path.read_bytes().splitlines())) for system, path in files.items()}
    print(to_json({system: measure(found) for system, found in rows.items()}))


if __name__ == "__main__":
    main()
