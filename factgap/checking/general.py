"""The questions of `kept_general`: an equal share from each source, and none of a kind that the file trains on.

By default the one source is `common`, which comes with factgap, so that every machine asks the same questions.
"""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from factgap.splitting.questions.subjects import shared_templates, template_of
from factgap_core.data import SOURCES, load_facts
from factgap_core.data.source import without_questions
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, interleaved, shuffled
from factgap_core.protocol import DataOptions
from factgap_core.storage import read_jsonl

COMMON = "common"
"""Model-written questions of common knowledge, of which even a small model knows many."""
_COMMON_FILE = Path(__file__).with_name("common.jsonl")


def general_facts(
    sources: Sequence[str], taken: Sequence[Fact], kinds: Sequence[Fact], read_file: Callable[[str], list[Fact]]
) -> tuple[list[Fact], list[str]]:
    """The facts in the order in which to take them, and the sources that gave any.

    None asks a question that is `taken`, or follows a template that the facts in `kinds` share.
    """
    trained = set(shared_templates(kinds))
    groups = {}
    for name in dict.fromkeys(sources):
        facts = without_questions(_facts_of(name, read_file), taken)
        groups[name] = shuffled((fact for fact in facts if template_of(fact) not in trained), "general")
    distinct = {fact.question: fact for fact in interleaved(groups.values())}
    return list(distinct.values()), [name for name, facts in groups.items() if facts]


@cache
def common_facts() -> tuple[Fact, ...]:
    return tuple(read_jsonl(_COMMON_FILE, Fact))


def _facts_of(name: str, read_file: Callable[[str], list[Fact]]) -> list[Fact]:
    if name == COMMON:
        return list(common_facts())
    if name not in SOURCES:
        return read_file(name)
    if SOURCES[name].traits.uses_factscore:
        raise FactgapError(f"{name} has biographies, and no answers to grade.", "Score it with --tasks instead.")
    return load_facts(name) if name == "cities" else SOURCES[name].pools(DataOptions()).test
