"""Exact match, the rules for other words and `--lenient`'s judge, against the people who judged NQ301's answers
for Kamalloo et al. (2023).

Questions are divided by a hash: a third for development, which chose the judge's rule and threshold, and the rest for
test.
"""

import argparse
import csv
import json
import os
from pathlib import Path

import numpy as np

from factgap.splitting.turns.rewording import THRESHOLD, agreement
from factgap_core.facts import Fact
from factgap_core.matching import contains, is_correct
from factgap_core.other_words import part_of_answer, same_answer
from factgap_core.storage import digest, to_json
from factscore_ext.scorer import FactScorer


def judged_answers(data: Path, part: str) -> tuple[list[Fact], list[str], np.ndarray]:
    folder = data / "nq301/data"
    lines = (folder / "model_outputs/NQ301_text-davinci-003_zeroshot.jsonl").read_bytes().splitlines()
    gold = {row["question"]: row["answer"] for row in map(json.loads, lines)}
    with (folder / "NQ301_human.tsv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    rows = [row for row in rows if (int(digest(row["Question"]), 16) % 3 == 0) == (part == "development")]
    # The questions were typed into a search box, and have no question marks.
    facts = [Fact(question=f"{row['Question']}?", answers=gold[row["Question"]]) for row in rows]
    return facts, [row["Model answer"] for row in rows], np.array([row["Acceptable?"] == "Yes" for row in rows])


def same_or_part(reply: str, answer: str, question: str) -> bool:
    """Whether the row is kept, as Known or as unsure."""
    return same_answer(reply, answer, question) or part_of_answer(reply, answer, question)


def measure(said: np.ndarray, truth: np.ndarray, facts: list[Fact]) -> dict:
    """The 95% interval is a bootstrap over questions, since a question's answers are not independent."""
    questions, place = np.unique([fact.question for fact in facts], return_inverse=True)
    count = len(questions)
    weights = np.random.default_rng(0).multinomial(count, np.ones(count) / count, 2000)[:, place]
    return {
        "accuracy": round((said == truth).mean(), 3),
        "interval": np.percentile(weights @ (said == truth) / weights.sum(axis=1), [2.5, 97.5]).round(3).tolist(),
        "right_accepted": round(said[truth].mean(), 3),
        "wrong_accepted": round(said[~truth].mean(), 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FACTGAP_DATA"), help="default: FACTGAP_DATA")
    parser.add_argument("--part", choices=["development", "test"], default="test")
    parser.add_argument("--judge")
    parser.add_argument("--no-judge", action="store_true", help="measure only the rules, which need no model")
    options = parser.parse_args()
    if options.data is None:
        parser.error("name the folder that holds nq301/, with --data or FACTGAP_DATA")

    facts, replies, truth = judged_answers(options.data, options.part)
    scorer = FactScorer(**({"judge": options.judge} if options.judge else {}))
    pairs = list(zip(facts, replies, strict=True))
    verdicts = {
        "exact match": np.array([is_correct(reply, fact) for fact, reply in pairs]),
        "containment": np.array([contains(reply, fact.answers) for fact, reply in pairs]),
    }
    thresholds = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9) if options.part == "development" else (THRESHOLD,)
    for name, rule in (("other words", same_answer), ("other words or a part", same_or_part)):
        verdicts[name] = np.array([any(rule(reply, one, f.question) for one in f.answers) for f, reply in pairs])
    if not options.no_judge:
        scores = np.array(agreement(facts, replies, scorer.judge))
        verdicts |= {f"judge at {threshold}": scores >= threshold for threshold in thresholds}
    sizes = {"judge": scorer.settings.judge, "answers": len(facts), "questions": len({f.question for f in facts})}
    print(to_json(sizes | {name: measure(said, truth, facts) for name, said in verdicts.items()}, indent=2))


if __name__ == "__main__":
    main()
