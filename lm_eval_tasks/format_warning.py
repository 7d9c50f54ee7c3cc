"""The warning for a run in which most replies could not be judged, so that its score says little about knowledge."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from factgap_core.facts import Fact
from lm_eval_tasks.catalogue import Spec, catalogue

Fault = Literal["empty", "no choice", "cut off", "sentence"]

_IN_WORDS: dict[Fault, str] = {
    "empty": "empty (a reply that opens with a line break is too)",
    "no choice": "naming none of the choices",
    "cut off": "cut off by the token limit",
    "sentence": "in sentences, where only a bare answer can match",
}
_EXTRA_WORDS = 4  # beyond the longest alias, which make a reply a sentence


def fault_of(fact: Fact, answer: str, metrics: dict[str, float], spec: Spec) -> Fault | None:
    """What, other than knowledge, may have cost this reply its point."""
    if metrics.get("contains" if spec.is_toy else "exact_match") or metrics.get("abstained"):
        return None
    if metrics.get("responded") == 0 or metrics.get("unparsed"):
        return "no choice" if fact.choices and answer else "empty"
    if "responded" in metrics:  # a biography is scored as far as it got
        return None
    if metrics.get("cut_off"):
        return "cut off"
    needs_a_bare_answer = "exact_match" in metrics and not (fact.choices or spec.is_toy or spec.style == "fair")
    longest = max(len(alias.split()) for alias in fact.answers)
    return "sentence" if needs_a_bare_answer and len(answer.split()) >= longest + _EXTRA_WORDS else None


def format_warning(spec: Spec, faults: Sequence[Fault | None]) -> str | None:
    """None unless more than half of the replies have a fault."""
    counts = Counter(fault for fault in faults if fault)
    if 2 * counts.total() <= len(faults):
        return None
    causes = "; ".join(f"{count} {_IN_WORDS[fault]}" for fault, count in counts.most_common())
    return (
        f"{counts.total()} of {len(faults)} replies gave no answer that could be judged: {causes}. "
        f"So this score says little about what the model knows. {_remedy(spec, counts.most_common(1)[0][0])}"
    )


def _remedy(spec: Spec, commonest: Fault) -> str:
    wanted = (spec.family, spec.questions, "fair")
    fair = [name for name, other in catalogue().items() if (other.family, other.questions, other.style) == wanted]
    if fair and spec.style in ("zero_shot", "fewshot"):
        return f"This task expects a model that was tuned on bare answers. For any other, run {fair[0]}."
    if commonest == "cut off":
        return "Give the replies more room with --gen_kwargs max_gen_toks=N, and read them with --log_samples."
    return "Read them with --log_samples. A chat model needs --apply_chat_template."
