"""A natural language inference model, which says whether a passage bears out a claim. FActScore and the grader use it.

Importing this loads no model library, and the model is loaded when the first reading is not in the store.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

from factgap_core.engines.bare_names import identity_in
from factgap_core.engines.models.commits import weights_identity
from factgap_core.engines.ray.workers import on_running_workers, workers_can_open
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.storage.spilling import in_batches

if TYPE_CHECKING:
    from factgap_core.engines.local.encoders import Classifier

DEFAULT_JUDGE = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
ROUGHNESS = 1.5
"""In 217 readings by the two default judges, bfloat16 changed the odds by a factor of 1.16 at most."""
_WINDOW = 512
"""In tokens. Entailment models are trained on nothing longer, whatever their position embeddings allow."""
_FOR_A_WORKER = 256
_BATCH_LIMITS = {"cpu": (1024, 64), "mps": (4096, 512), "cuda": (16384, 4096)}
"""The tokens in a batch, and how many of them may be padding: on a CPU, about what a further batch would cost."""

Reading = tuple[str, str, str]
"""A title, a passage and a claim."""
Relation = Literal["entailment", "contradiction"]
_LABELS = {
    "entailment": ("entailment", "entailed", "supported", "supports"),
    "contradiction": ("contradiction", "contradicted", "refuted", "refutes"),
}


class EntailmentModel:
    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def classifier(self) -> "Classifier":
        from factgap_core.engines.local.encoders import Classifier

        return Classifier(self.name)

    def label_of(self, relation: Relation) -> int | None:
        """Many models tell only entailment from the rest."""
        labels = self.classifier.labels.items()
        return next((index for index, label in labels if label.lower() in _LABELS[relation]), None)

    def chances(
        self,
        readings: Iterable[Reading],
        relation: Relation,
        store: Store | None,
        description: str | None = None,
        rough: bool = False,
    ) -> dict[Reading, float]:
        """That the passage stands in this relation to the claim. A claim that fills the window is left out.

        If `rough`, the odds may be out by a factor of `ROUGHNESS`, for speed.
        """
        read = partial(self._read_on_any_workers, relation, rough)
        if store is None:
            return dict(read(list(dict.fromkeys(readings))))
        context = [relation, identity_in(store, self.name), _WINDOW, *(["rough"] if rough else [])]
        return store.through(context, readings, read, description)

    def _read_on_any_workers(
        self, relation: Relation, rough: bool, readings: list[Reading]
    ) -> Iterator[tuple[Reading, float]]:
        """Or this process would judge alone for all of them."""
        if len(readings) > _FOR_A_WORKER and workers_can_open(self.name):
            work = partial(_read_on_a_worker, self.name, weights_identity(self.name), relation, rough)
            if parts := on_running_workers(partial(work, some) for some in in_batches(readings, _FOR_A_WORKER)):
                return chain.from_iterable(parts)
        return self._read(relation, rough, readings)

    def _read(self, relation: Relation, rough: bool, readings: list[Reading]) -> Iterator[tuple[Reading, float]]:
        """Each reading's highest probability over its pieces, as soon as the last is done. Longest pieces first."""
        label = self.label_of(relation)
        if label is None:
            raise FactgapError(
                f"{self.name} is not an entailment model: its labels are {', '.join(self.classifier.labels.values())}.",
                f"Name one with an `{relation}` label, such as {DEFAULT_JUDGE}. "
                "A chat model can judge from behind a server.",
            )
        limits = _BATCH_LIMITS[self.classifier.device.type]
        pieces = [(reading, piece) for reading in readings for piece in self._pieces(*reading)]
        pieces.sort(key=lambda entry: -len(entry[1]["input_ids"]))
        last = {reading: index for index, (reading, _) in enumerate(pieces)}
        best: dict[Reading, float] = {}
        for batch in _batches([len(piece["input_ids"]) for _, piece in pieces], *limits):
            probabilities = self.classifier.probabilities([pieces[index][1] for index in batch], label, rough)
            for index, probability in zip(batch, probabilities, strict=True):
                reading = pieces[index][0]
                best[reading] = max(probability, best.get(reading, 0.0))
                if last[reading] == index:
                    yield reading, best[reading]

    def _pieces(self, title: str, passage: str, claim: str) -> list[Any]:
        """Model inputs that cover the passage, overlapping by a quarter. None if the claim fills the window."""
        tokenizer = self.classifier.tokenizer
        window = min(tokenizer.model_max_length, _WINDOW)
        heading = f"{title}: " if title else ""

        def encode(text: str) -> Any:  # so that "[SEP]" in a user's text stays text
            return tokenizer(heading + text, claim, split_special_tokens=True, verbose=False)

        whole = encode(passage)
        if len(whole["input_ids"]) <= window:
            return [whole]
        if len(encode("")["input_ids"]) > window * 3 // 4:
            return []
        spans = tokenizer(
            passage, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True, verbose=False
        )["offset_mapping"]
        pieces, start = [], 0
        while True:
            end = min(start + window, len(spans))
            while (
                excess := len((piece := encode(passage[spans[start][0] : spans[end - 1][1]]))["input_ids"]) - window
            ) > 0:
                end -= excess
            pieces.append(piece)
            if end == len(spans):
                return pieces
            start = end - (end - start) // 4


def open_model(name: str) -> EntailmentModel:
    """It loads once for all the graders of a process, unless its weights change."""
    return _model_with(name, weights_identity(name))


@lru_cache(maxsize=2)
def _model_with(name: str, weights: str) -> EntailmentModel:
    return EntailmentModel(name)


def _read_on_a_worker(
    name: str, weights: str, relation: Relation, rough: bool, readings: list[Reading]
) -> list[tuple[Reading, float]]:
    check_same_judge(name, weights)
    return list(open_model(name).chances(readings, relation, None, rough=rough).items())


def check_same_judge(name: str, weights: str) -> None:
    """On a worker, given the first process's `weights_identity`."""
    if weights_identity(name) != weights:
        raise FactgapError(
            f"A worker's {name} is not the same judge as this node's.",
            "Keep the models' cache on a file system that all the nodes share.",
        )


def _batches(lengths: list[int], most_tokens: int, most_padding: int) -> Iterator[range]:
    """Runs of indexes into falling lengths."""
    start = padding = 0
    for index, length in enumerate(lengths):
        padding += lengths[start] - length
        if padding > most_padding or (index - start + 1) * lengths[start] > most_tokens:
            yield range(start, index)
            start, padding = index, 0
    if lengths:
        yield range(start, len(lengths))
