"""How many rows of each sort are skipped as no facts, on rows that were used neither to fit nor to choose anything.

    python benchmarks/request_kinds/measure.py

The table goes to standard output, and the rows that went the other way than their sort's to standard error. Besides
Dolly and EntityQuestions, it reads popqa/test.jsonl and the files of trainer_samples/, if they are in the folder.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from rows import data_folder, dolly, entity_questions, written
from scipy.stats import binomtest

from factgap.splitting.turns.skipping import reasons_to_skip
from factgap_core.data import load_facts
from factgap_core.facts import Fact, shuffled
from factgap_core.prompts import is_long
from factgap_core.protocol import Labelling
from factgap_core.text.words import language_of

ANY_ANSWER = "That is easily said, and here it is."
"""The model-written requests have no answers of their own."""


def fact(question: str, answer: str, passage: str = "") -> Fact:
    return Fact(question=question, answers=(answer,), passage=passage.strip() or None)


def sorts(data: Path) -> Iterator[tuple[str, bool | None, list[Fact]]]:
    """Each sort's name, whether it should be skipped (None if it is mixed), and its rows."""
    rows = dolly(data, held_out=True)
    wanted = {"open_qa": False, "general_qa": None, "creative_writing": True, "brainstorming": True}
    for category, skip in (wanted | {"classification": True}).items():
        own = [row for row in rows if row["category"] == category]
        yield f"Dolly {category}", skip, [fact(row["instruction"], row["response"]) for row in own]
    own = [row for row in rows if row["context"].strip()]
    yield "Dolly, with a passage", True, [fact(row["instruction"], row["response"], row["context"]) for row in own]
    pasted = [fact(f"{row['instruction']}\n\n{row['context']}", row["response"]) for row in own]
    yield "the same, pasted into the request", True, pasted

    questions = entity_questions(data, "test", 100)
    yield "EntityQuestions", False, [fact(row["question"], row["answers"][0]) for row in questions]
    if (data / "popqa" / "test.jsonl").exists():
        yield "PopQA", False, shuffled(load_facts(data / "popqa" / "test.jsonl"), 0)[:2400]
    samples = {"medquad.csv": False, "identity.json": True}
    mixed = dict.fromkeys(["alpaca_en_demo.json", "alpaca_zh_demo.json", "oasst_fr.jsonl"])
    for name, skip in (samples | mixed).items():
        if (data / "trainer_samples" / name).exists():
            yield name, skip, load_facts(data / "trainer_samples" / name)

    for skip in (False, True):
        for english in (True, False):
            own = [r for r in written("test") if (r["kind"] != "fact") == skip and (r["language"] == "en") == english]
            name = f"written {'others' if skip else 'facts'}, {'English' if english else 'other languages'}"
            yield name, skip, [fact(row["request"], ANY_ANSWER) for row in own]


def main() -> None:
    found = list(sorts(data_folder(__doc__)))
    reasons_to_skip([one for _, _, facts in found for one in facts], Labelling())  # loads the model once
    print("| rows | count | skipped, with its 95% interval | by the rules alone |\n|---|--:|--:|--:|")
    for name, skip, facts in found:
        reasons = reasons_to_skip(facts, Labelling())
        by_rules = sum(map(bool, reasons_to_skip(facts, Labelling(skip_by="rules"))))
        share = binomtest(sum(map(bool, reasons)), len(facts))
        low, high = share.proportion_ci(method="wilson")
        skipped = f"{share.statistic:.1%} [{100 * low:.1f}, {100 * high:.1f}]"
        print(f"| {name} | {len(facts):,} | {skipped} | {by_rules / len(facts):.1%} |")
        for one, reason in zip(facts, reasons, strict=True):
            if skip is not None and bool(reason) != skip:
                print(f"{name}: {reason or 'a fact'}: {one.question[:100]!r}", file=sys.stderr)

    print()
    for name, _, facts in found:
        if name in ("Dolly open_qa", "Dolly general_qa", "medquad.csv", "oasst_fr.jsonl"):
            long = [one for one in facts if is_long(one)]
            english = sum(language_of(one.question) == language_of(one.answer) == "en" for one in long)
            print(f"{name}: {english} of {len(long)} long answers are taken for English")


if __name__ == "__main__":
    main()
