"""EntityQuestions facts that the short probe finds highly known or Unknown, and sentences that say them.

Facts and sentence frames are each divided in two. Rules are chosen on the development part, and reported on the test
part, which shares neither a fact nor a filler with it. The frames are model-written.
"""

import random
from collections.abc import Iterable
from pathlib import Path

from factgap.splitting.probe import Prober
from factgap.splitting.prompt_sets import PromptSets
from factgap_core.data import entity_questions
from factgap_core.engines.interface import Engine, TreeSettings, Trial
from factgap_core.facts import Fact, by_relation, interleaved, shuffled
from factgap_core.progress import log
from factgap_core.protocol import Probe, Prompting
from factgap_core.storage import read_jsonl, write_jsonl
from factgap_core.text.matching import is_copy
from lm_eval_tasks.reference import shipped_reference

EACH_SIDE = 100
STATEMENTS = {
    "P17": ("{s} is located in {a}.", "{a} is the country where you will find {s}.", "It lies within {a}."),
    "P19": ("{s} was born in {a}.", "{a} is the birthplace of {s}.", "The place of birth on record is {a}."),
    "P26": ("{s} is married to {a}.", "{a} is the spouse of {s}.", "{s} tied the knot with {a}."),
    "P36": ("The capital of {s} is {a}.", "{a} is the capital of {s}.", "{s} is governed from {a}."),
    "P40": ("{s} has a child named {a}.", "{a} is the child of {s}.", "{s} is a parent of {a}."),
    "P69": ("{s} was educated at {a}.", "{a} is where {s} studied.", "{s} went to {a}."),
    "P131": ("{s} is located in {a}.", "{a} is home to {s}.", "You can find it in {a}."),
    "P136": ("{s} plays {a}.", "The genre that {s} is associated with is {a}.", "{s} is known for performing {a}."),
    "P264": ("{s} is represented by {a}.", "{a} is the label of {s}.", "{s} is signed to {a}."),
    "P495": ("{s} was created in {a}.", "{a} is where {s} was made.", "{s} comes from {a}."),
    "P740": ("{s} was founded in {a}.", "{a} is where {s} began.", "{s} got its start in {a}."),
    "P800": ("{s} is famous for {a}.", "{a} is what made {s} famous.", "{s} is best remembered for {a}."),
}
FRAMES = {
    "development": (
        "{statement}",
        "The answer to your question is {a}.",
        "That is an interesting question. {statement} I hope this helps!",
        "Many people wonder about this, and it is easy to look up. {statement} Feel free to ask for more details.",
        "Sure! {statement} This is well documented in standard reference works.",
        "As far as I can tell, it is {a}, although sources sometimes differ on such matters.",
    ),
    "test": (
        "{statement}",
        "After checking, I can say that it is {a}.",
        "Happy to help with that. {statement} Let me know if anything is unclear.",
        "This comes up quite often, and the facts are fairly simple. {statement} Curious readers can dig deeper.",
        "Certainly. {statement} Most encyclopedias agree on this point, so you can rely on it.",
        "Good question! The short answer is {a}, and there is not much more to add.",
    ),
}


def probed_facts(engine: Engine, part: str, folder: Path) -> dict[str, list[Fact]]:
    """The Unknown facts are spread evenly over the relations. The facts are kept in the folder, for one model."""
    files = {label: folder / f"{part}.{label}.jsonl" for label in ("known", "unknown")}
    if not all(file.exists() for file in files.values()):
        for label, facts in _probe(engine, part).items():
            write_jsonl(files[label], facts)
    return {label: list(read_jsonl(file, Fact)) for label, file in files.items()}


def _probe(engine: Engine, part: str) -> dict[str, list[Fact]]:
    """For the model of the shipped split, the test part takes its candidates and its Unknown facts from that split."""
    facts = shuffled(entity_questions.read(), "sentences")
    prompting = Prompting(chat_template=engine.chat_template)
    sets = PromptSets(facts[:5000], Probe(), prompting)
    shipped = shipped_reference("eq")
    if part == "test" and engine.name == shipped.split.reference_model:
        unknown, waiting = (
            _spread(f for f in facts if shipped.labels.get(f.id) == side) for side in ("unknown", "known")
        )
    else:
        waiting = _spread(facts[5000:][part == "test" :: 2])
        candidates = waiting[: EACH_SIDE * 13 // 10]
        findings = Prober(engine, sets, Probe(faint=1), prompting).findings(candidates)
        unknown = [fact for fact, found in zip(candidates, findings, strict=True) if found.label == "unknown"]
    known: list[Fact] = []
    while len(known) < EACH_SIDE and waiting:
        hopeful, waiting = waiting[:1200], waiting[1200:]
        for index in range(Probe().sets):  # highly known: the greedy answer is right under every prompt set
            trials = [Trial(fact, sets.prompt(fact, index), 0) for fact in hopeful]
            outcomes = engine.tree_outcomes(trials, TreeSettings(prompting.decoding, samples=0, faint=1))
            hopeful = [fact for fact, outcome in zip(hopeful, outcomes, strict=True) if outcome.greedy_correct]
            log.warning("%d facts are right under prompt set %d.", len(hopeful), index)
        known += hopeful
    return {"known": _spread(known)[:EACH_SIDE], "unknown": unknown[:EACH_SIDE]}


def _spread(facts: Iterable[Fact]) -> list[Fact]:
    """The relations take turns. A fact whose answer stands in its question adds nothing, and is left out."""
    return interleaved(by_relation(fact for fact in facts if not is_copy(fact)).values())


def in_a_sentence(fact: Fact, part: str) -> Fact:
    chooser = random.Random(fact.id)
    statement = chooser.choice(STATEMENTS[fact.relation or ""]).format(s=fact.subject, a=fact.answer)
    answer = chooser.choice(FRAMES[part]).format(statement=statement[0].upper() + statement[1:], a=fact.answer)
    return Fact(question=fact.question, answers=(answer,))
