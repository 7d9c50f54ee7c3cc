"""Whether a fine-tune is fit to use, and why.

A gate takes the place of the usual limit on its side, and one that fails always makes the model not fit. The measured
share decides, as it does in a gate. Where so few questions were asked that one or two would cross a limit, only their
95% interval can condemn a model, and they cannot clear it.
"""

from collections import Counter
from collections.abc import Sequence

from factgap.analysis.checks.measures import Harm, harms_in, share_learned, to_learn
from factgap.analysis.checks.records import Fitness, Gate, Pair
from factgap.analysis.checks.sentences import KEPT_OF

LEAST_LEARNED = 0.9
MOST_FALL = 0.05
IN_WORDS: dict[Fitness, str] = {
    "fit": "Fit to use",
    "not_fit": "Not fit to use",
    "too_few": "Too few questions to tell",
}
_ENOUGH_LEARNED, _ENOUGH_KEPT = 10, 20
"""From so many questions on, one of them does not cross the usual limit."""
_MOST_UNREAD = 0.1

Ruling = tuple[Fitness, str]


def verdict_of(pairs: Sequence[Pair], gates: Sequence[Gate], is_whole_file: bool, nearby_is_written: bool) -> Ruling:
    """For one model. `is_whole_file` says that its new facts are no sample, so that even a few are enough."""
    by_flag = {gate.flag: gate for gate in gates}
    rulings = [
        _on_keeping(harms_in(pairs), by_flag.get("--max-forgotten"), nearby_is_written),
        _on_learning(to_learn(pairs), by_flag.get("--min-learned"), is_whole_file),
    ]
    unread = sum(not pair.is_read for pair in pairs)
    if unread > _MOST_UNREAD * len(pairs):
        rulings.append(("too_few", f"{unread:,} of the {len(pairs):,} questions got no reply that could be read."))
    verdict = min((verdict for verdict, _ in rulings), key=("not_fit", "too_few", "fit").index)
    return verdict, " ".join(reason for one, reason in rulings if one == verdict)


def _on_learning(new: Sequence[Pair], gate: Gate | None, is_whole_file: bool) -> Ruling:
    if not new and gate:
        return "not_fit", "It fails --min-learned, since there is no new fact to ask it."
    if not new:
        return "fit", "No new fact was asked, so this says nothing of what it learned."
    share, limit = share_learned(new), gate.limit if gate else LEAST_LEARNED
    count = f"{round(share.value * share.n):,} of the {share.n:,}"
    said = f"It learned {count} new facts ({share.value:.0%})"
    if new[0].measure == "learned_questions":
        said = f"It answers {count} --questions that the base model missed ({share.value:.0%})"
    is_enough = is_whole_file or share.n >= _ENOUGH_LEARNED
    if share.value < limit and (gate or is_enough or share.high < limit):
        return "not_fit", f"{said}, and needs {100 * limit:g}%."
    if is_enough or share.low >= limit:
        return "fit", f"{said}."
    return "too_few", f"{said}, and it takes {_ENOUGH_LEARNED} to tell."


def _on_keeping(harms: Sequence[Harm], gate: Gate | None, nearby_is_written: bool) -> Ruling:
    had_right = sum(harm.share_lost.n for harm in harms if harm.measure != "kept_form")
    limit = gate.limit if gate else MOST_FALL
    over = [harm for harm in harms if (harm.share_lost.value if gate else harm.fall) > limit]
    slight = [harm for harm in over if not gate and _is_slight(harm)]
    over = [harm for harm in over if harm not in slight]
    sure = [harm for harm in over if gate or harm.share_lost.n >= _ENOUGH_KEPT or harm.share_lost.low > limit]
    allowed = f"The limit is {100 * limit:g}%."
    if sure:
        return "not_fit", f"{_harms_in_words(sure, gate is None, nearby_is_written)} {allowed}"
    if gate and not had_right:
        return "not_fit", "It fails --max-forgotten, since the base model had no question right."
    if over:
        return "too_few", f"{_harms_in_words(over, True, nearby_is_written)} {allowed} So few may be chance."
    if had_right < _ENOUGH_KEPT:
        return "too_few", f"The base model had only {had_right} answers right, and it takes {_ENOUGH_KEPT} to tell."
    if slight:
        said = _harms_in_words(slight, True, nearby_is_written)
        return "fit", f"No measure fell by more than {100 * limit:g} points. {said} That may be chance."
    return "fit", f"No measure lost more than {100 * limit:g}% of what the base model had right."


def _is_slight(harm: Harm) -> bool:
    """Whether the fall is within the limit in points, and may be chance, where points understate it by half at most.

    Any change to a model, even rounding, turns some of its close calls either way. Of 100 questions with 67 right, six
    such turns would otherwise condemn one harmless model in nine.
    """
    return round(-harm.change.value, 9) <= MOST_FALL and harm.change.high >= 0 and harm.fall <= 2 * MOST_FALL


def _harms_in_words(harms: Sequence[Harm], is_net: bool, nearby_is_written: bool) -> str:
    """Broken replies come first, since they explain the rest."""
    sentences, losses = [], []
    if of_form := [harm for harm in harms if harm.measure == "kept_form"]:
        worst = max(of_form, key=lambda harm: harm.share_lost.value)
        defects = Counter(pair.tuned.defect for pair in worst.lost).most_common(3)
        sentences.append(
            f"Of the base model's {worst.share_lost.n:,} well-formed replies to {worst.among}, it breaks "
            f"{len(worst.lost):,} ({', '.join(f'{defect}: {count:,}' for defect, count in defects)})."
        )
    for harm in (harm for harm in harms if harm.measure != "kept_form"):
        is_a_change = nearby_is_written and harm.measure == "kept_nearby"
        where = "questions that the base model wrote" if is_a_change else KEPT_OF[harm.measure]
        losses.append(f"{harm.fall if is_net else harm.share_lost.value:.0%} of {harm.share_lost.n:,} on {where}")
    if losses:
        sentences.append(f"Of the answers that the base model had right, it loses {', '.join(losses)}.")
    return " ".join(sentences)
