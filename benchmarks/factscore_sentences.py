"""The whole scorer on single sentences of several claims: as they are, and with one claim false.

- `three_facts`: three facts from a stand-in biography's lead, in one of five wordings. One is swapped for another
  person's, so the right score is 2/3.
- `wikipedia`: a later sentence of such a biography, as Wikipedia has it, with three names or years. One is swapped for
  another person's. The right score depends on how its facts are counted, but is neither 0 nor 1.
- `factcheck`: two claims of Factcheck-Bench (Wang et al. 2023) about one subject, joined by "and". Annotators found
  each supported by another passage. In the false sentences they found one claim false, so the right score is near 1/2.

People and subjects are divided by a hash: a third for development, the rest for test.
"""

import argparse
import json
import os
import re
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
from factscore_biographies import people

from factgap_core.intervals import mean_interval
from factgap_core.storage import digest, to_json
from factscore_ext.scorer import FactScorer, Response
from factscore_ext.words import name_of

Sentences = dict[str, list[Response]]
"""The `true` ones and the `false` ones."""

LEAD = re.compile(
    r"\([^()]*?(?P<born>\d{4})[^()]*?[-–][^()]*?(?P<died>\d{4})\) was an? (?P<nationality>[A-Z][a-z]+(?:an|ish|ch)) "
    r"(?P<job>(?:[a-z]+ )?[a-z]+(?:er|or|ist|ian))(?=[,.]| and | who )"
)
WORDINGS = (
    "{name} was a {nationality} {job} who died in {died}.",
    "Born in {born}, {name} was a {nationality} {job}.",
    "{name}, a {job}, was born in {born} and died in {died}.",
    "{name} was born in {born}, worked as a {job} and died in {died}.",
    "{name} was a {nationality} {job} born in {born}.",
)
DETAIL = re.compile(r"\b1\d{3}\b|(?<=[a-z,] )[A-Z][\w'-]+(?:(?: of| the)* [A-Z][\w'-]+)*")
MONTH = re.compile("January|February|March|April|May|June|July|August|September|October|November|December")
SUBJECT = re.compile(r"((?:[A-Z]\S* ?){1,4}(?= [a-z]+ed )|[A-Z][^,]{2,50}?(?= (?:is|was|are|were|has|had) )) (.*?)\.?")


def three_facts(data: Path, part: str, count: int) -> Sentences:
    leads = [(row, LEAD.search(row["text"][:250])) for row in people(data, part)]
    known = [(row, lead.groupdict()) for row, lead in leads if lead]
    found: Sentences = {"true": [], "false": []}
    for index, (row, facts) in enumerate(known[:count]):
        wording = WORDINGS[index % len(WORDINGS)]
        changed = re.findall(r"\{(\w+)\}", wording.replace("{name}", ""))[index % 3]
        others = (other[changed] for _, other in known[index + 1 :])
        swapped = next(value for value in others if value.split()[-1][:4] not in row["text"])
        for kind, values in (("true", facts), ("false", facts | {changed: swapped})):
            text = re.sub(r" a (?=[AEIOaeio])", " an ", wording.format(name=name_of(row["name"]), **values))
            found[kind].append(Response(row["name"], text, row["text"]))
    return found


def wikipedia(data: Path, part: str, count: int) -> Sentences:
    chosen = []
    for row in people(data, part):
        for sentence in re.findall(r"(?<=\. )(?:He|She) [^.()\"]{40,160}[a-z\d]{2}\.(?= [A-Z]|$)", row["text"]):
            if len(DETAIL.findall(sentence)) == 3 and not MONTH.search(sentence):
                chosen.append((row, sentence))
                break
    found: Sentences = {"true": [], "false": []}
    for index, (row, sentence) in enumerate(chosen[:count]):
        detail = list(DETAIL.finditer(sentence))[index % 3]
        others = (value for _, other in chosen[index + 1 :] for value in DETAIL.findall(other))
        swapped = next(v for v in others if v.isdigit() == detail[0].isdigit() and v not in row["text"])
        found["true"].append(Response(row["name"], sentence, row["text"]))
        falsified = sentence[: detail.start()] + swapped + sentence[detail.end() :]
        found["false"].append(Response(row["name"], falsified, row["text"]))
    return found


def factcheck(data: Path, part: str, count: int) -> Sentences:
    def rows(name: str) -> list[dict]:
        return list(map(json.loads, (data / "factcheck_bench/subtasks" / name).read_bytes().splitlines()))

    passages = defaultdict(list)
    for row in rows("subtask3_claim_evidence_stance.jsonl"):
        passages[row["claim"], row["stance"]].append(row["evidence"])
    by_subject = defaultdict(list)
    for row in rows("subtask4_claim_factuality.jsonl"):
        clause, support = SUBJECT.fullmatch(row["claim"]), passages[row["claim"], "completely-support"]
        against = [] if support else passages[row["claim"], "refute"] + passages[row["claim"], "irrelevant"]
        evidence = {"true": support, "false": against}.get(row["label"])
        if clause and evidence and (int(digest(clause[1]), 16) % 3 == 0) == (part == "development"):
            by_subject[clause[1]].append((clause[2], row["label"], evidence[0]))

    found: Sentences = {"true": [], "false": []}
    for subject in sorted(by_subject, key=digest):
        used: dict[str, set] = {"true": set(), "false": set()}
        for first, second in combinations(by_subject[subject], 2):
            kind = "true" if first[1] == second[1] else "false"
            if first[2] == second[2] or "true" not in (first[1], second[1]) or used[kind] & {first, second}:
                continue
            used[kind] |= {first, second}
            found[kind].append(Response(subject, f"{subject} {first[0]} and {second[0]}.", f"{first[2]}\n{second[2]}"))
    return {kind: sentences[:count] for kind, sentences in found.items()}


def measure(scores: list[float]) -> dict:
    mean = mean_interval(scores)
    return {
        "sentences": len(scores),
        "score": np.round([mean.value, mean.low, mean.high], 3).tolist(),
        "scored_0": scores.count(0),
        "scored_1": scores.count(1),
    }


def main() -> None:
    sets = {"three_facts": three_facts, "wikipedia": wikipedia, "factcheck": factcheck}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=os.environ.get("FACTGAP_DATA"), help="default: FACTGAP_DATA")
    parser.add_argument("--part", choices=["development", "test"], default="test")
    parser.add_argument("--sets", nargs="+", choices=sets, default=list(sets))
    parser.add_argument("--sentences", type=int, default=30, help="the most of each kind in each set")
    parser.add_argument("--splitter")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--out", type=Path, help="write every fact and verdict to this file")
    options = parser.parse_args()
    if options.data is None:
        parser.error("name the folder that holds wikibios_standin/ and factcheck_bench/, with --data or FACTGAP_DATA")

    scorer = FactScorer(cache=options.cache, **({"splitter": options.splitter} if options.splitter else {}))
    groups = {
        f"{name}, {kind}": sentences
        for name in options.sets
        for kind, sentences in sets[name](options.data, options.part, options.sentences).items()
    }
    scored = iter(scorer.score([sentence for group in groups.values() for sentence in group]).responses)
    results = {name: [next(scored) for _ in group] for name, group in groups.items()}
    if options.out:
        options.out.write_text(to_json(results), encoding="utf-8")
    print(to_json({name: measure([r.score or 0.0 for r in group]) for name, group in results.items()}, indent=2))


if __name__ == "__main__":
    main()
