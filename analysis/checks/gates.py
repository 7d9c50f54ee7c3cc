"""`--min-learned` and `--max-forgotten`: shares of the questions that could have gone that way.

Neither is a net figure, so what a model gains on some questions does not excuse what it loses on others.
"""

from collections.abc import Sequence
from typing import Literal

from factgap.analysis.checks.measures import cluster_of
from factgap.analysis.checks.records import KEPT, Gate, Pair
from factgap_core.intervals import mean_interval


def gates_of(model: str, pairs: Sequence[Pair], max_forgotten: float | None, min_learned: float | None) -> list[Gate]:
    read = [pair for pair in pairs if pair.is_read]
    gates = []
    if min_learned is not None:
        to_learn = [pair for pair in read if pair.measure == "learned" and pair.base.verdict != "right"]
        gates.append(_gate("--min-learned", min_learned, model, to_learn))
    if max_forgotten is not None:
        to_keep = ([pair for pair in read if pair.measure == name and pair.base.verdict == "right"] for name in KEPT)
        gates += [_gate("--max-forgotten", max_forgotten, model, own) for own in list(filter(None, to_keep)) or [[]]]
    return gates


def verdict_in_words(gate: Gate) -> str:
    setting = f"{gate.flag} {gate.limit:g}"
    if gate.share is None:
        lacking = "to learn" if gate.flag == "--min-learned" else "that the base model had right"
        return f"{gate.model} fails {setting}, since no fact {lacking} could be checked."
    counted = f"learned {gate.count:,} of the {gate.n:,} facts that the base model lacked"
    if gate.flag == "--max-forgotten":
        counted = f"forgot {gate.count:,} of the {gate.n:,} that the base model had right in {gate.measure}"
    verdict = f"{gate.model} {'passes' if gate.passed else 'fails'} {setting}: it {counted} ({gate.share:.1%})."
    if gate.too_small_to_tell:
        verdict += f" The sample is too small to tell: the 95% interval is {gate.ci_low:.1%} to {gate.ci_high:.1%}."
    return verdict


def _gate(flag: Literal["--max-forgotten", "--min-learned"], limit: float, model: str, pairs: Sequence[Pair]) -> Gate:
    if not pairs:
        return Gate(flag=flag, limit=limit, model=model, measure=None)
    is_a_floor = flag == "--min-learned"
    counted = [(pair.tuned.verdict == "right") == is_a_floor for pair in pairs]
    share = mean_interval(counted, [cluster_of(pair) for pair in pairs])
    at_the_ends = {(value >= limit if is_a_floor else value <= limit) for value in (share.low, share.high)}
    return Gate(
        flag=flag,
        limit=limit,
        model=model,
        measure=pairs[0].measure,
        count=sum(counted),
        n=len(pairs),
        share=share.value,
        ci_low=share.low,
        ci_high=share.high,
        passed=share.value >= limit if is_a_floor else share.value <= limit,
        too_small_to_tell=len(at_the_ends) == 2,
    )
