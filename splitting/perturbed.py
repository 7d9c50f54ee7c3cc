"""The arms of the paper's toy example (appendix B.3): facts that the model answers until their subject is perturbed."""

from collections.abc import Sequence

from factgap.splitting.arms import FEWEST
from factgap.splitting.demonstrations import shown_facts
from factgap_core.data.perturbation import perturbed
from factgap_core.data.source import without_questions
from factgap_core.engines.interface import Engine
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.progress import progress_bar
from factgap_core.prompts import limits, render
from factgap_core.protocol import Prompting
from factgap_core.text.matching import contains
from factgap_core.workspace import Workspace

_WAVE = 512


def make_toy_pools(workspace: Workspace, engine: Engine) -> None:
    """Writes `perturbed_train`, `_validation` and `_test`. They hold the clean facts, whose twins follow from them."""
    split, shown = workspace.split(), shown_facts(workspace.demonstrations())
    wanted = {"train": split.sizes.arm or 2000, "validation": 500, "test": 1000}
    for pool, count in wanted.items():
        facts = _fragile(without_questions(workspace.pool(pool), shown), count, engine, split.prompting, pool)
        if len(facts) < (FEWEST if pool == "train" else 1):
            raise FactgapError(
                f"Only {len(facts)} facts of the {pool} pool are answered as they are and missed when perturbed.",
                "Use a model that answers plain questions, such as an instruct model, or a larger pool.",
            )
        workspace.owned.write_jsonl(workspace.pool_file(f"perturbed_{pool}"), facts)


def twins(facts: Sequence[Fact]) -> list[Fact]:
    return [twin for fact in facts if (twin := perturbed(fact))]


def _fragile(facts: list[Fact], count: int, engine: Engine, prompting: Prompting, pool: str) -> list[Fact]:
    def answered(asked: list[Fact]) -> set[str]:
        prompts = [render(fact, "zero_shot", prompting) for fact in asked]
        replies = engine.texts(prompts, limits("zero_shot", prompting, anywhere=True))
        return {fact.id for fact, reply in zip(asked, replies, strict=True) if contains(reply, fact.answers)}

    found: list[Fact] = []
    with progress_bar(f"Perturbing the {pool} pool", count, "fact") as bar:
        for start in range(0, len(facts), _WAVE):
            wave = [fact for fact in facts[start : start + _WAVE] if perturbed(fact)]
            known = answered(wave)
            fragile = known - answered(twins([fact for fact in wave if fact.id in known]))
            new = [fact for fact in wave if fact.id in fragile][: count - len(found)]
            found += new
            bar.update(len(new))
            if len(found) == count:
                break
    return found
