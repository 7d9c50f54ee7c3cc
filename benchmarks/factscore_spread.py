"""The judge alone, on whole sentences of several facts whose evidence is spread over passages.

- `factcheck`: two related claims of Factcheck-Bench (Wang et al. 2023) as one sentence, each with a passage that
  annotators found to support it. In an unsupported sentence, one claim has a passage that they found to refute it, to
  support only part of it, or to be irrelevant.
- `wikipedia`: two sentences of a stand-in biography as one, with the passages that hold them. In an unsupported
  sentence, a name or year is swapped: in turn for another from those passages, and for another person's.

The sentences are joined by rule. Claims and people are divided as in `factscore_verifier` and `factscore_biographies`.
"""

import argparse
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from factscore_biographies import people
from factscore_sentences import DETAIL, MONTH, SUBJECT
from factscore_verifier import SUPPORT, measure

from factgap_core.storage import digest, to_json
from factgap_core.text.words import plain_words
from factscore_ext.passages import cut
from factscore_ext.scorer import FactScorer
from factscore_ext.words import content

Twins = tuple[dict, dict]
"""A supported sentence and an unsupported one, each with its `claim`, `evidence` and `stance`."""

NEARBY = 8
"""In the file's order, which keeps the claims of one response together."""


def joined(first: str, second: str, usage: Counter[str]) -> str:
    """The second keeps its capital if its first word usually has one."""
    one, other = SUBJECT.fullmatch(first), SUBJECT.fullmatch(second)
    if one and other and one[1] == other[1]:
        return f"{one[1]} {one[2]} and {other[2]}."
    opening = plain_words(second)[0]
    if usage[opening.lower()] > usage[opening]:
        second = second[0].lower() + second[1:]
    return f"{first.rstrip('. ')}, and {second}"


def factcheck(data: Path, part: str) -> Iterator[Twins]:
    passages: dict[str, dict[str, str]] = defaultdict(dict)
    for line in (data / "factcheck_bench/subtasks/subtask3_claim_evidence_stance.jsonl").read_bytes().splitlines():
        row = json.loads(line)
        passages[row["claim"]].setdefault(row["stance"], row["evidence"])
    in_order = list(passages)
    usage = Counter(word for texts in passages.values() for text in texts.values() for word in plain_words(text))
    unused = {claim for claim in in_order if (int(digest(claim), 16) % 3 == 0) == (part != "test")}
    unused = {claim for claim in unused if SUPPORT in passages[claim]}
    for first in sorted(unused, key=digest):
        for second in in_order[in_order.index(first) + 1 :][:NEARBY]:
            if not {first, second} <= unused or passages[first][SUPPORT] == passages[second][SUPPORT]:
                continue
            if content(first).isdisjoint(content(second)):
                continue
            unused -= {first, second}
            claim, evidence = joined(first, second, usage), [passages[first][SUPPORT], passages[second][SUPPORT]]
            stances = ("refute", "partially-support", "irrelevant")
            spoilt = [(i, stance) for stance in stances for i in (0, 1) if stance in passages[(first, second)[i]]]
            if spoilt:
                index, stance = spoilt[int(digest(claim), 16) % len(spoilt)]
                lacking = evidence.copy()
                lacking[index] = passages[(first, second)[index]][stance]
                yield _row(claim, evidence, SUPPORT), _row(claim, lacking, stance)


def wikipedia(data: Path, part: str) -> Iterator[Twins]:
    chosen = []
    for row in people(data, part):
        found = {}
        for passage in cut(row["text"], 60):
            sentence = re.search(r"(?:^|(?<=\. ))(?:He|She) [^.()\"]{30,130}[a-z\d]{2}(?=\.(?: [A-Z]|$))", passage)
            if sentence and DETAIL.search(sentence[0]) and not MONTH.search(sentence[0]):
                found[passage] = sentence[0]
        if len(found) >= 2:
            first, second = list(found.values())[:2]
            chosen.append((f"{first} and {second.partition(' ')[2]}.", list(found)[:2]))
    for index, (claim, evidence) in enumerate(chosen):
        details = list(DETAIL.finditer(claim))
        detail = details[index // 2 % len(details)]
        source = " ".join(evidence if index % 2 else [other for other, _ in chosen[index + 1 :]])
        absent_from = claim if index % 2 else " ".join(evidence)
        values = [v for v in DETAIL.findall(source) if v.isdigit() == detail[0].isdigit() and v not in absent_from]
        if values:
            swapped = claim[: detail.start()] + values[0] + claim[detail.end() :]
            yield _row(claim, evidence, SUPPORT), _row(swapped, evidence, "refute")


def _row(claim: str, evidence: list[str], stance: str) -> dict:
    return {"claim": claim, "evidence": evidence, "stance": stance}


SETS = {"factcheck": factcheck, "wikipedia": wikipedia}


def labelled_sentences(name: str, data: Path, part: str, per_class: int) -> list[dict]:
    return [row for twins in islice(SETS[name](data, part), per_class) for row in twins]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=os.environ.get("FACTGAP_DATA"), help="default: FACTGAP_DATA")
    parser.add_argument("--part", choices=["development", "test"], default="test")
    parser.add_argument("--per-class", type=int, default=80)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    if options.data is None:
        parser.error("name the folder that holds wikibios_standin/ and factcheck_bench/, with --data or FACTGAP_DATA")

    scorer = FactScorer(cache=options.cache)
    for name in SETS:
        rows = labelled_sentences(name, options.data, options.part, options.per_class)
        verdicts = scorer.verify((row["claim"], row["evidence"]) for row in rows)
        print(to_json({"set": name} | measure(np.array([verdict.supported is True for verdict in verdicts]), rows)))


if __name__ == "__main__":
    main()
