"""Entailment models as the grader's judge: one for English, and one for other languages and for contradictions.

`hearing.py` says what they are asked of each reply. Here, all replies are heard at once, so that the models work in
batches.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from factgap_core.engines.entailment import DEFAULT_JUDGE, ROUGHNESS, EntailmentModel, Reading, Relation, open_model
from factgap_core.engines.store import Store
from factgap_core.facts import Fact
from factgap_core.grader.hearing import Hearing, Query
from factgap_core.text.verdicts import Grade
from factgap_core.text.words import language_of

MULTILINGUAL_JUDGE = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
_SAME = 0.9
"""Most true rewordings score over 0.97 both ways, and a question of another sense up to 0.8."""


def models_of(judge: str) -> tuple[str, str]:
    """All that a local judge of this name may ask."""
    return judge, MULTILINGUAL_JUDGE


class LocalJudge:
    def __init__(self, model: str | None, store: Store | None) -> None:
        """A `model` that the user has chosen is trusted with any language."""
        self.name = model or DEFAULT_JUDGE
        self.store = store

    def grade(self, cases: Sequence[tuple[str, Fact]], description: str | None) -> list[Grade]:
        """Rough readings settle a reply that gets one grade whichever way they err. The rest are read exactly."""
        hearings = [Hearing(reply, fact) for reply, fact in cases]
        rough, exact = (partial(self._read, {}, is_rough, description) for is_rough in (True, False))
        low, high = (_heard(hearings, rough, error) for error in (1 / ROUGHNESS, ROUGHNESS))
        close = [index for index in range(len(cases)) if low[index] != high[index]]
        settled = dict(zip(close, _heard([hearings[index] for index in close], exact, 1), strict=True))
        return [settled.get(index, grade) for index, grade in enumerate(low)]

    def say_the_same(self, pairs: Sequence[tuple[str, str]]) -> list[bool]:
        """The second direction is read only where the first holds."""
        holding = list(pairs)
        for passage, claim in ((1, 0), (0, 1)):
            queries = [Query(pair[passage], pair[claim], language_of(pair[0]) == "en") for pair in holding]
            chances = self._read({}, True, None, queries)
            holding = [pair for pair, query in zip(holding, queries, strict=True) if chances.get(query, 0) >= _SAME]
        agreed = set(holding)
        return [pair in agreed for pair in pairs]

    def _read(
        self, found: dict[Query, float], rough: bool, description: str | None, queries: Iterable[Query]
    ) -> dict[Query, float]:
        """Adds their chances to those `found`."""
        groups: dict[tuple[Relation, bool], list[Query]] = defaultdict(list)
        for query in queries:
            if query not in found:
                groups[query.relation, query.is_english].append(query)
        for (relation, is_english), group in groups.items():
            readings: dict[Query, Reading] = {query: ("", query.passage, query.claim) for query in group}
            model = self._model(relation, is_english)
            chances = model.chances(readings.values(), relation, self.store, description, rough)
            found |= {query: chances[reading] for query, reading in readings.items() if reading in chances}
        return found

    def _model(self, relation: Relation, is_english: bool) -> EntailmentModel:
        """The default model reads only English, and has no label for a contradiction."""
        if self.name == DEFAULT_JUDGE:
            return open_model(DEFAULT_JUDGE if is_english and relation == "entailment" else MULTILINGUAL_JUDGE)
        chosen = open_model(self.name)
        is_able = relation == "entailment" or chosen.label_of(relation) is not None
        return chosen if is_able else open_model(MULTILINGUAL_JUDGE)


def _heard(
    hearings: Sequence[Hearing], read: Callable[[Iterable[Query]], dict[Query, float]], error: float
) -> list[Grade]:
    """With the odds of each reading multiplied by `error`."""
    grades: dict[int, Grade] = {}
    steps = [hearing.steps() for hearing in hearings]
    answers: dict[int, list[float] | None] = dict.fromkeys(range(len(steps)))
    while answers:
        asked: dict[int, list[Query]] = {}
        for index, answer in answers.items():
            try:
                asked[index] = next(steps[index]) if answer is None else steps[index].send(answer)
            except StopIteration as end:
                grades[index] = end.value
        found = read(query for queries in asked.values() for query in queries)
        answers = {}
        for index, queries in asked.items():
            if all(query in found for query in queries):
                answers[index] = [error * found[one] / (error * found[one] + 1 - found[one]) for one in queries]
            else:
                why = "A sentence is too long for the judge to read."
                grades[index] = Grade("cannot_tell", "judge", why, hearings[index].reply)
    return [grades[index] for index in range(len(steps))]
