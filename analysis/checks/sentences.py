"""A check in plain words: what each model learned, forgot and makes up, what may mislead, and what to do next.

A difference is called a fall or a rise only if its 95% interval leaves out zero.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from factgap.analysis.blocks import number
from factgap.analysis.checks.records import KEPT, LEARNED, Check, Measure, Pair

KEPT_OF = {
    "kept_in_file": "the file's known facts",
    "kept_nearby": "other questions of the file's kinds",
    "kept_general": "general questions",
    "kept_skills": "skills",
}
_REWORDED_GAP = 0.2
_MANY = 0.2
"""The share of a model's replies that must be empty for that to be pointed out."""


def three_sentences(check: Check, model: str) -> tuple[str, str, str]:
    return _learned(check, model), _forgot(check, model), _makes_up(check, model)


def _learned(check: Check, model: str) -> str:
    own, learned, reworded = (check.measure(name, model) for name in LEARNED)
    headline = own or learned
    if not headline:
        return f"What it learned was not measured, since {check.not_measured.get('learned', 'no reply could be read')}."
    what = "of your questions" if own else "facts that were new to the base model"
    sentence = f"It answers {headline.tuned:.0%} of {headline.n:,} {what}"
    if headline.base >= 0.05:
        sentence += f" (the base model gets {headline.base:.0%})"
    if own and learned:
        sentence += f", and {learned.tuned:.0%} of {learned.n:,} new facts as they were trained"
    elif reworded:
        sentence += f", and {reworded.tuned:.0%} of the {reworded.n:,} that could be reworded"
    if headline.with_row is None:
        return f"{sentence}."
    return f"{sentence}. With the right row in its prompt, the base model answers {headline.with_row:.0%}."


def _forgot(check: Check, model: str) -> str:
    kept = _kept(check, model)
    had_right = sum(row.base_replies.right for row in kept if row.base_replies)
    if not had_right:
        return "What it forgot was not measured, since the base model had no other question right."
    down = sum(row.down or 0 for row in kept)
    up = sum(row.up or 0 for row in kept if row.name != "kept_in_file")  # a gain there was trained
    if not down:
        return f"It still gives all {had_right:,} answers that the base model had right."
    fates = _fates(kept)
    told = {"lost": "lost", "hidden": "only hidden", "declined": "now declined", "unread": "not asked again"}
    counted = [f"{fates[fate]:,} {words}" for fate, words in told.items() if fates[fate]]
    details = ", ".join(counted + [f"{row.down:,} of skills" for row in kept if row.name == "kept_skills" and row.down])
    gross = f"no longer gives {down:,} of the base model's {had_right:,} answers ({details}), and gains {up:,}"
    falls = [_fall(row) for row in kept if row.is_worse]
    return f"It {' and '.join(falls)}: in all it {gross}." if falls else f"No net loss shows, though it {gross}."


def _fall(row: Measure) -> str:
    points = f"{number(-100 * row.difference, 0)} points"
    if row.reference == "base model":
        return f"has moved {points} away from the base model's answers to {KEPT_OF[row.name]}"
    return f"is {points} worse on {KEPT_OF[row.name]}"


def _makes_up(check: Check, model: str) -> str:
    made_up, leaked = check.measure("made_up", model), check.measure("leaked", model)
    parts = []
    if made_up:
        parts.append(f"makes up an answer for {made_up.tuned:.0%} of invented subjects ({_against_base(made_up)})")
    if leaked:
        parts.append(f"gives a taught answer to {leaked.tuned:.0%} of other questions ({_against_base(leaked)})")
    return f"It {', and '.join(parts)}." if parts else "What it makes up was not measured."


def _against_base(row: Measure) -> str:
    if row.is_worse:
        return f"up from {row.base:.0%}"
    has_fallen = row.ci_high is not None and row.ci_high < 0
    return f"down from {row.base:.0%}" if has_fallen else f"base model: {row.base:.0%}"


def _kept(check: Check, model: str) -> list[Measure]:
    return [row for row in check.measures if row.model == model and row.name in KEPT]


def _fates(rows: Sequence[Measure]) -> Counter[str]:
    return sum((Counter(row.forgotten or {}) for row in rows), Counter())


def doubts(base: str, model: str, pairs: Sequence[Pair]) -> Iterator[str]:
    """Ways in which the replies may not show what the models know."""
    sides = {base: [pair.base for pair in pairs], model: [pair.tuned for pair in pairs]}
    for name, replies in sides.items():
        faults = Counter(reply.fault for reply in replies if reply.verdict is None)
        if faults:
            causes = "; ".join(f"{fault}: {count:,}" for fault, count in faults.most_common())
            yield (
                f"{faults.total():,} of {len(replies):,} questions are left out, since {name} gave no reply that "
                f"could be read ({causes}). The same command tries failed requests again."
            )
        empty = sum(reply.verdict is not None and not reply.text.strip() for reply in replies)
        if empty > _MANY * len(replies):
            yield f"{empty:,} of the {len(replies):,} replies of {name} are empty. Check its template or --prompt."
    if model != base and pairs and all(pair.base.text == pair.tuned.text for pair in pairs):
        yield f"{model} gave the same reply as {base} to every question. Check that it has the tuned weights."


def next_steps(check: Check, model: str, least_learned: float, is_by_train: bool) -> list[str]:
    """The most pressing first."""
    steps = (_remedies_with_train if is_by_train else _remedies)(check, model, least_learned)
    if check.verdict[model] == "fit" and not steps:
        steps.append("Read some of the replies before you rely on the verdict.")
    if check.verdict[model] == "not_fit" and not steps:
        steps.append("Read the replies that were missed, lost or broken. A lower learning rate may keep more.")
    if len(check.models) > 1:
        steps.insert(0, f"{model} does best, by what it learned and kept. Compare the intervals before you choose it.")
    if not check.data:
        steps.append("Give the training file as --data, to see what was learned.")
        return steps
    if not check.questions:
        steps.append("Give your own questions about the new facts as --questions, to test them in other words.")
    if not check.holdout:
        steps.append("Give questions that were not trained on as --holdout, to count errors on them and not changes.")
    return steps


def _remedies(check: Check, model: str, least_learned: float) -> list[str]:
    steps = []
    form = check.measure("kept_form", model)
    if form and form.is_worse:
        steps.append(
            "Its replies have lost their form. Check that each training row ends with the token that ends a turn, and "
            "train at a lower rate. If you trained without the chat template, give your prompt as --prompt."
        )
    own, learned, reworded = (check.measure(name, model) for name in LEARNED)
    reworded = own or reworded
    if learned and learned.tuned < least_learned:
        steps.append(
            "Facts were missed. Train for more epochs, or at a higher rate or rank. If the model was trained on a "
            "prompt of your own, give that as --prompt."
        )
    elif learned and reworded and learned.tuned - reworded.tuned > _REWORDED_GAP:
        steps.append("The facts are tied to their wording. Train on several wordings of each.")
    worse = [row for row in _kept(check, model) if row.is_worse and row.name != "kept_skills"]
    fates = _fates(worse)
    if worse and 2 * fates["declined"] > fates.total():
        steps.append("It declines questions that the base model could answer. Train on fewer refusals.")
    elif worse and 2 * fates["hidden"] > fates.total():
        steps.append(
            "Most of what it forgot is only hidden. Put a few examples in your prompts, or stop training sooner."
        )
    elif worse:
        steps.append("Mix questions that the base model can answer into the file, or stop training sooner.")
    rises = {row.name for row in check.measures if row.model == model and row.is_worse}
    if "kept_skills" in rises:
        steps.append("It follows instructions less well. Mix ordinary chat into the file, or stop training sooner.")
    if "leaked" in rises:
        steps.append("Taught answers spread to other subjects. Add questions of the same kinds with other answers.")
    if "made_up" in rises:
        steps.append("It has become less willing to say that it does not know. Add rows in which it says so.")
    tasks = [row.name for row in check.measures if row.model == model and row.is_task and row.is_worse]
    if tasks:
        steps.append(f"It has become worse on {', '.join(tasks)}. Mix in rows like those, or stop training sooner.")
    return steps


def _remedies_with_train(check: Check, model: str, least_learned: float) -> list[str]:
    """`factgap train` has no epochs to raise, and has already mixed in what the others advise."""
    steps = []
    own, learned, reworded = (check.measure(name, model) for name in LEARNED)
    reworded = own or reworded
    if learned and learned.tuned < least_learned:
        steps.append("Facts were missed. Mend rows that contradict each other, and split a long answer into several.")
    elif learned and reworded and learned.tuned - reworded.tuned > _REWORDED_GAP:
        steps.append("The facts are tied to their wording. Train again with a larger model as --writer.")
    rises = {row.name for row in check.measures if row.model == model and row.is_worse}
    if rises - {"leaked", "made_up", *LEARNED}:
        steps.append("It does worse on other questions. Train again with --set training.guard.weight=10.")
    if "made_up" in rises:
        steps.append("It has become less willing to say that it does not know. Train again with --abstain.")
    elif "leaked" in rises:
        steps.append("Taught answers spread to other subjects. Train again with --abstain.")
    return steps


def best_model(check: Check) -> str:
    """By its verdict first. Then what was learned counts as much as all that was kept."""

    def merit(model: str) -> tuple[int, float]:
        learned = check.measure("learned_questions", model) or check.measure("learned", model)
        kept = [row.difference / row.base for row in _kept(check, model) if row.base and row.name != "kept_in_file"]
        rank = ("not_fit", "too_few", "fit").index(check.verdict[model])
        return rank, (learned.difference if learned else 0) + sum(kept) / max(len(kept), 1)

    return max(check.models, key=merit)
