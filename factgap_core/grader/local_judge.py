"""Entailment models as the grader's judge: one for English, and one for other languages and for contradictions.

`hearing.py` says what they are asked of each reply. Here, all replies are heard at once, so that the models work in
batches.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from factgap_core.engines.entailment import DEFAULT_JUDGE, EntailmentModel, Reading, Relation
from factgap_core.engines.models.commits import weights_identity
from factgap_core.engines.store import Store
from factgap_core.facts import Fact
from factgap_core.grader.hearing import Hearing, Query
from factgap_core.text.verdicts import Grade

MULTILINGUAL_JUDGE = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"


class LocalJudge:
    def __init__(self, model: str | None, store: Store | None) -> None:
        """A `model` that the user has chosen is trusted with any language."""
        self.name = model or DEFAULT_JUDGE
        self._store = store

    def grade(self, cases: Sequence[tuple[str, Fact]], description: str | None) -> list[Grade]:
        grades: dict[int, Grade] = {}
        hearings = {index: Hearing(reply, fact).steps() for index, (reply, fact) in enumerate(cases)}
        answers: dict[int, list[float] | None] = dict.fromkeys(hearings)
        while answers:
            asked: dict[int, list[Query]] = {}
            for index, answer in answers.items():
                try:
                    asked[index] = next(hearings[index]) if answer is None else hearings[index].send(answer)
                except StopIteration as end:
                    grades[index] = end.value
            found = self._chances((query for queries in asked.values() for query in queries), description)
            answers = {}
            for index, queries in asked.items():
                if all(query in found for query in queries):
                    answers[index] = [found[query] for query in queries]
                else:
                    why = "A sentence is too long for the judge to read."
                    grades[index] = Grade("cannot_tell", "judge", why, cases[index][0])
        return [grades[index] for index in range(len(cases))]

    def _chances(self, queries: Iterable[Query], description: str | None) -> dict[Query, float]:
        groups: dict[tuple[Relation, bool], list[Query]] = defaultdict(list)
        for query in queries:
            groups[query.relation, query.is_english].append(query)
        found: dict[Query, float] = {}
        for (relation, is_english), group in groups.items():
            readings: dict[Query, Reading] = {query: ("", query.passage, query.claim) for query in group}
            chances = self._model(relation, is_english).chances(readings.values(), relation, self._store, description)
            found |= {query: chances[reading] for query, reading in readings.items() if reading in chances}
        return found

    def _model(self, relation: Relation, is_english: bool) -> EntailmentModel:
        """The default model reads only English, and has no label for a contradiction."""
        if self.name == DEFAULT_JUDGE:
            return open_model(DEFAULT_JUDGE if is_english and relation == "entailment" else MULTILINGUAL_JUDGE)
        chosen = open_model(self.name)
        is_able = relation == "entailment" or chosen.label_of(relation) is not None
        return chosen if is_able else open_model(MULTILINGUAL_JUDGE)


def open_model(name: str) -> EntailmentModel:
    """It loads once for all the graders of a process, unless its weights change."""
    return _model_with(name, weights_identity(name))


@lru_cache(maxsize=2)
def _model_with(name: str, weights: str) -> EntailmentModel:
    return EntailmentModel(name)
