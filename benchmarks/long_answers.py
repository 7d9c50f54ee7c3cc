"""How well long answers are labelled, on three sets of model-written rows, each with a development and a test part.

`famous`: true answers about famous things should be Known, and Unknown with one detail falsified.
`sentences`: EntityQuestions facts, said in a sentence or among filler, should keep the short probe's label.
`invented`: answers about famous things should be Known, and those about invented things, or wholly false, Unknown.
Every second row of a file is for development. `--show` prints each label that is not the expected one.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from probed_facts import in_a_sentence, probed_facts

from factgap.splitting.turns.answer_chances import ChanceProber
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec
from factgap_core.engines.store import Store
from factgap_core.facts import Fact
from factgap_core.intervals import mean_interval
from factgap_core.protocol import Prompting
from factgap_core.storage import to_json

Case = tuple[Fact, str, str]
"""A fact, the label that it should get, and its kind."""


def rows_of(name: str, part: str) -> list[dict]:
    lines = Path(__file__).with_name(name).read_bytes().splitlines()
    return list(map(json.loads, lines))[part == "test" :: 2]


def famous(part: str) -> Iterator[Case]:
    for row in rows_of("famous_answers.jsonl", part):
        for detail, label in (("true", "known"), ("false", "unknown")):
            yield Fact(question=row["question"], answers=(row["answer"].format(row[detail]),)), label, row["kind"]


def invented(part: str) -> Iterator[Case]:
    for row in rows_of("long_answers.jsonl", part):
        label = "known" if row["kind"] == "famous" else "unknown"
        yield Fact(question=row["question"], answers=(row["answer"],)), label, row["kind"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", choices=["famous", "sentences", "invented"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--part", choices=["development", "test"], default="test")
    parser.add_argument("--out", type=Path, required=True, help="a folder for this model's probed facts and replies")
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()

    engine = open_engine(ModelSpec(model=options.model, precision=options.precision), Store(options.out / "store"))
    prober = ChanceProber(engine, Prompting(chat_template=engine.chat_template))
    for name in options.sets:
        if name == "sentences":
            sides = probed_facts(engine, options.part, options.out)
            cases = [(in_a_sentence(f, options.part), label, f.relation) for label in sides for f in sides[label]]
        else:
            cases = list({"famous": famous, "invented": invented}[name](options.part))
        agrees: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
        findings = prober.findings([fact for fact, _, _ in cases], lambda steps: None)
        for (fact, label, kind), finding in zip(cases, findings, strict=True):
            agrees[label][kind].append(finding.label == label)
            if options.show and finding.label != label:
                print(f"{finding.label}: {fact.question} {fact.answer!r} {finding.evidence or finding.reason}")
        for label, kinds in agrees.items():
            every = [agreed for of_kind in kinds.values() for agreed in of_kind]
            share = mean_interval(every)
            result = {"set": name, "expected": label, "agree": f"{sum(every)} of {len(every)}"}
            by_kind = {kind: f"{sum(agreed)} of {len(agreed)}" for kind, agreed in kinds.items()}
            print(to_json(result | {"interval": [round(share.low, 3), round(share.high, 3)]} | by_kind), flush=True)


if __name__ == "__main__":
    main()
