"""The grader against the people who judged the replies of EVOUNA (Wang et al. 2023) and NQ301 (Kamalloo et al. 2023).

Questions are divided by a hash, in the same way for both sets: a third for development, which chose the grader's
thresholds, and the rest for test. `--release` names a checkout of release 0.2, whose rules are run on the same replies.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import factgap
from factgap_core.storage import digest, to_json
from factgap_core.text.matching import contains, exact_match

SYSTEMS = ("fid", "gpt35", "chatgpt", "gpt4", "newbing")
RULES_OF_0_2 = """
import json, sys
from factgap_core.facts import Fact
from factgap_core.grading import verdict_of
rows = json.load(sys.stdin)
print(json.dumps([verdict_of(r["reply"], Fact(question=r["question"], answers=r["answers"])) for r in rows]))
"""


def is_in(part: str, question: str) -> bool:
    return (int(digest(question.rstrip("?")), 16) % 3 == 0) == (part == "development")


def row(question: str, answers: list[str], reply: str, is_right: bool) -> dict:
    """The questions were typed into a search box, and most have no question mark."""
    return {"question": f"{question.rstrip('?')}?", "answers": answers, "reply": reply, "is_right": is_right}


def evouna(data: Path, part: str, questions: int) -> list[dict]:
    given = map(json.loads, (data / "evouna/nq.jsonl").read_bytes().splitlines())
    proper = [one for one in given if not one["improper"] and is_in(part, one["question"])]
    proper.sort(key=lambda one: digest("order", one["question"]))
    return [
        row(one["question"], answers, one[f"answer_{name}"] or "", bool(one[f"judge_{name}"]))
        for one in proper[:questions]
        for answers in [[answer for answer in one["golden_answer"].split("/") if answer.strip()]]
        for name in SYSTEMS
        if one[f"judge_{name}"] in (True, False)
    ]


def nq301(data: Path, part: str) -> list[dict]:
    folder = data / "nq301/data"
    lines = (folder / "model_outputs/NQ301_text-davinci-003_zeroshot.jsonl").read_bytes().splitlines()
    gold = {one["question"]: one["answer"] for one in map(json.loads, lines)}
    with (folder / "NQ301_human.tsv").open(encoding="utf-8", newline="") as file:
        judged = [one for one in csv.DictReader(file, delimiter="\t") if is_in(part, one["Question"])]
    return [
        row(one["Question"], gold[one["Question"]], one["Model answer"], one["Acceptable?"] == "Yes") for one in judged
    ]


def by_release(folder: Path, rows: list[dict]) -> list[bool]:
    """In a process of its own, since its packages have the names of ours."""
    environment = os.environ | {"PYTHONPATH": str(folder.resolve())}
    command = [sys.executable, "-c", RULES_OF_0_2]
    said = subprocess.check_output(command, input=json.dumps(rows), text=True, cwd=folder, env=environment)
    return [verdict == "right" for verdict in json.loads(said)]


def measure(rows: list[dict], accepted: dict[str, list[bool]]) -> dict:
    """Each 95% interval is a bootstrap over questions, since a question's replies are not independent."""
    truth = np.array([one["is_right"] for one in rows])
    questions, place = np.unique([one["question"] for one in rows], return_inverse=True)
    count = len(questions)
    weights = np.random.default_rng(0).multinomial(count, np.ones(count) / count, 2000)[:, place]

    def share(values: np.ndarray, among: np.ndarray | slice = slice(None)) -> str:
        low, high = np.percentile(weights[:, among] @ values[among] / weights[:, among].sum(axis=1), [2.5, 97.5])
        return f"{values[among].mean():.1%} [{100 * low:.1f}, {100 * high:.1f}]"

    found: dict = {"replies": len(rows), "questions": count}
    agrees = {name: (np.array(said) == truth).astype(float) for name, said in accepted.items()}
    for name, said in accepted.items():
        right, wrong = (share(np.array(said, dtype=float), among) for among in (truth, ~truth))
        found[name] = {"agrees": share(agrees[name]), "right_accepted": right, "wrong_accepted": wrong}
    if "release 0.2" in agrees:
        found["gain"] = share(agrees["grader"] - agrees["release 0.2"])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FACTGAP_DATA"), help="default: FACTGAP_DATA")
    parser.add_argument("--part", choices=["development", "test"], default="test")
    parser.add_argument("--questions", type=int, default=300, help="how many of EVOUNA's, each with five replies")
    parser.add_argument("--release", type=Path)
    parser.add_argument("--judge")
    parser.add_argument("--judge-url")
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    if options.data is None:
        parser.error("name the folder that holds evouna/ and nq301/, with --data or FACTGAP_DATA")

    judge = {"url": options.judge_url, "model": options.judge} if options.judge_url else options.judge
    sets = {"NQ301": nq301(options.data, options.part), "EVOUNA": evouna(options.data, options.part, options.questions)}
    for name, rows in sets.items():
        accepted = {
            "exact match": [exact_match(one["reply"], one["answers"]) for one in rows],
            "containment": [contains(one["reply"], one["answers"]) for one in rows],
        }
        if options.release:
            accepted["release 0.2"] = by_release(options.release, rows)
        start = time.process_time()
        grades = factgap.grade(rows, judge=judge, cache=options.cache)
        cost = {"cpu_seconds_a_reply": round((time.process_time() - start) / len(rows), 3)}
        accepted["grader"] = [grade.verdict == "right" for grade in grades]
        steps = Counter(f"{grade.step}: {grade.verdict}" for grade in grades)
        print(to_json({name: measure(rows, accepted) | cost | {"steps": steps}}, indent=2), flush=True)


if __name__ == "__main__":
    main()
