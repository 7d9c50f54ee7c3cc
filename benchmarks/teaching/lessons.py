"""The facts that the teaching benchmark teaches, and the questions that it then asks."""

import random
from dataclasses import dataclass
from pathlib import Path

import factgap
from factgap.splitting.questions.invented import invented_name, invented_questions
from factgap_core.data import SOURCES
from factgap_core.facts import Fact, shuffled
from factgap_core.protocol import DataOptions
from factgap_core.workspace import Workspace

MODEL = "HuggingFaceTB/SmolLM2-135M"
NAMES = ("cities", "invented", "eq")
UNSEEN_WORDINGS = {  # model-written, and unlike any that `factgap teach` adds
    "country": "{} is a place in which country?",
    "P17": "{} is a place in which country?",
    "P19": "Which town is {} a native of?",
    "P26": "Who did {} marry?",
    "P36": "{} has what city for its capital?",
    "P40": "{} is the parent of whom?",
    "P69": "Where did {} study?",
    "P131": "{} lies in what region?",
    "P136": "{} makes music of what genre?",
    "P264": "Under what label does {} record?",
    "P495": "{} comes from which country?",
    "P740": "{} was formed in what place?",
    "P800": "For what is {} best remembered?",
}
_QUESTIONS = 600
_MADE_UP = 100


@dataclass(frozen=True)
class Lesson:
    unknown: list[Fact]
    """The file."""
    known: list[Fact]
    """True facts of its kinds that the model knows. The file has none of them."""
    held_out: list[Fact]
    """Both pools, whole."""
    kept: list[Fact]
    """The held-out questions that are asked."""

    @property
    def questions(self) -> dict[str, list[Fact]]:
        reworded = [
            Fact(question=UNSEEN_WORDINGS[fact.relation].format(fact.subject), answers=fact.answers)
            for fact in self.unknown
        ]
        made_up = invented_questions([*self.unknown, *self.known], _MADE_UP, "check")
        return {"taught": self.unknown, "reworded": reworded, "kept": self.kept, "made_up": made_up}


def lesson_of(name: str, pool: str, demo: Path, out: Path, precision: str) -> Lesson:
    pools = SOURCES["eq" if name == "eq" else "cities"].pools(DataOptions())
    if name == "eq":
        unknown, known = _entity_questions(out / f"eq-{precision}", precision)
    else:
        unknown, known = Workspace(demo).arm("unknown"), Workspace(demo).arm("known")
    if name == "invented":
        unknown = invented_towns(like=unknown[:128])
    return Lesson(unknown, known, [*pools.validation, *pools.test], getattr(pools, pool)[:_QUESTIONS])


def _entity_questions(folder: Path, precision: str) -> tuple[list[Fact], list[Fact]]:
    """128 Unknown facts of 300, and the Known ones among those."""
    workspace = Workspace(folder)
    if not workspace.split_file.exists():
        sizes = {"train": 300, "validation": 1, "test": 1}
        settings = {"sizes": sizes, "precision": precision, "probe": {"sets": 3}, "demonstrations": {"sets": 1}}
        factgap.split(MODEL, "eq", folder, overrides=settings)
    findings = workspace.findings()
    unknown, known = (
        [fact for fact in workspace.pool("train") if findings[fact.id].label == label] for label in ("unknown", "known")
    )
    return unknown[:128], known


def invented_towns(like: list[Fact]) -> list[Fact]:
    countries = [fact.answer for fact in shuffled(like, "towns")]
    random.Random(0).shuffle(countries)
    towns = (invented_name("Town", f"town {number}") for number in range(len(like)))
    return [
        Fact(question=f"Which country is {town} located in?", answers=(country,), relation="country", subject=town)
        for town, country in zip(towns, countries, strict=True)
    ]
