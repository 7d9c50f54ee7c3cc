"""`--min-learned` and `--max-forgotten`: shares of the questions that could have gone that way.

Neither is a net figure, so what a model gains on some questions does not excuse what it loses on others.
"""

from collections.abc import Sequence

from factgap.analysis.checks.measures import harms_in, share_learned, to_learn
from factgap.analysis.checks.records import Gate, Pair
from factgap_core.intervals import Estimate


def gates_of(model: str, pairs: Sequence[Pair], max_forgotten: float | None, min_learned: float | None) -> list[Gate]:
    gates = []
    if min_learned is not None:
        new = to_learn(pairs)
        gate = Gate(flag="--min-learned", limit=min_learned, model=model, measure=new[0].measure if new else None)
        gates.append(_held_against(gate, share_learned(new)) if new else gate)
    if max_forgotten is not None:
        harms = harms_in(pairs)
        kept = [harm for harm in harms if harm.measure != "kept_form"]
        of_form = [harm for harm in harms if harm.measure == "kept_form"]
        gate = Gate(flag="--max-forgotten", limit=max_forgotten, model=model, measure=None)
        gates += [] if kept else [gate]
        for harm in kept + sorted(of_form, key=lambda harm: -harm.share_lost.value)[:1]:
            named = gate.model_copy(update={"measure": harm.measure, "among": harm.among})
            gates.append(_held_against(named, harm.share_lost))
    return gates


def verdict_in_words(gate: Gate) -> str:
    setting = f"{gate.flag} {gate.limit:g}"
    if gate.share is None:
        lacking = "to learn" if gate.flag == "--min-learned" else "that the base model had right"
        return f"{gate.model} fails {setting}, since no fact {lacking} could be checked."
    counted = f"learned {gate.count:,} of the {gate.n:,} facts that the base model lacked"
    if gate.measure == "learned_questions":
        counted = f"answers {gate.count:,} of the {gate.n:,} --questions that the base model missed"
    elif gate.measure == "kept_form":
        counted = f"broke {gate.count:,} of the base model's {gate.n:,} well-formed replies to {gate.among}"
    elif gate.flag == "--max-forgotten":
        counted = f"forgot {gate.count:,} of the {gate.n:,} that the base model had right in {gate.measure}"
    verdict = f"{gate.model} {'passes' if gate.passed else 'fails'} {setting}: it {counted} ({gate.share:.1%})."
    if gate.too_small_to_tell:
        verdict += f" The sample is too small to tell: the 95% interval is {gate.ci_low:.1%} to {gate.ci_high:.1%}."
    return verdict


def _held_against(gate: Gate, share: Estimate) -> Gate:
    def passes(value: float) -> bool:
        return value >= gate.limit if gate.flag == "--min-learned" else value <= gate.limit

    figures = {"count": round(share.value * share.n), "n": share.n, "share": share.value}
    interval = {"ci_low": share.low, "ci_high": share.high}
    outcome = {"passed": passes(share.value), "too_small_to_tell": passes(share.low) != passes(share.high)}
    return gate.model_copy(update=figures | interval | outcome)
