"""The local judge: a natural language inference model, which reads one piece of evidence at a time.

A claim is supported if any piece entails it. Pieces are tried in order of rank, all claims together, so a claim that
its best passage supports costs one forward pass. A claim that no single piece supports gets one more reading, of the
sentences from all its passages that bear on it. Such models pass over a wrong name or number too easily, so each one
that the passage lacks counts against the claim.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from factgap_core.errors import FactgapError
from factgap_core.storage import model_identity
from factscore_ext.cache import Cache
from factscore_ext.passages import gathered
from factscore_ext.settings import DEFAULT_JUDGE, DEFAULT_JUDGE_THRESHOLD
from factscore_ext.verify import EMPTY_CLAIM, Claim, Verdict
from factscore_ext.words import content, specifics

if TYPE_CHECKING:
    from factgap_core.engines.encoders import Classifier

_DOUBT = 8
"""A name or number that the evidence lacks divides the odds of entailment by this."""
_WINDOW = 512
"""In tokens. Entailment models are trained on nothing longer, whatever their position embeddings allow."""
_BATCH_LIMITS = {"cpu": (1024, 64), "mps": (4096, 512), "cuda": (16384, 4096)}
"""The tokens in a batch, and how many of them may be padding: on a CPU, about what a further batch would cost."""

Reading = tuple[str, str, str]
"""A title, a passage and a claim."""


class EntailmentJudge:
    """The model is loaded when the first claim is not in the cache."""

    def __init__(self, model: str, cache: Cache, threshold: float | None = None) -> None:
        self.threshold = threshold or (DEFAULT_JUDGE_THRESHOLD if model == DEFAULT_JUDGE else 0.5)
        self.name = f"{model} (threshold {self.threshold:g})"
        self._source = model
        self._cache = cache

    def judge(self, claims: Sequence[Claim]) -> list[Verdict]:
        verdicts = {claim: Verdict(False) if claim.text.strip() else EMPTY_CLAIM for claim in claims}

        def unsupported() -> list[Claim]:
            return [claim for claim, verdict in verdicts.items() if verdict.supported is False]

        for rank in range(max((len(claim.evidence) for claim in claims), default=0)):
            passages = {claim: claim.evidence[rank] for claim in unsupported() if rank < len(claim.evidence)}
            verdicts |= self._after_reading(passages, verdicts, f"Judging claims, passage {rank + 1}")
        together = {
            claim: gathered(claim.text, claim.evidence, claim.title) for claim in unsupported() if claim.one_source
        }
        verdicts |= self._after_reading(together, verdicts, "Judging claims, passages together")
        return [verdicts[claim] for claim in claims]

    def _after_reading(
        self, passages: dict[Claim, str], so_far: dict[Claim, Verdict], description: str
    ) -> dict[Claim, Verdict]:
        """The new verdict on each claim, once one more passage has been read for it."""
        readings = {claim: (claim.title, text, claim.text) for claim, text in passages.items() if text.strip()}
        context = ["entailment", model_identity(self._source), _WINDOW]
        found = self._cache.through(context, readings.values(), self._read, description)
        verdicts = {}
        for claim, reading in readings.items():
            if reading in found:
                best = max(doubted(found[reading], *reading), so_far[claim].probability or 0.0)
                verdicts[claim] = Verdict(best >= self.threshold, best)
            else:
                verdicts[claim] = Verdict(None, error="The claim leaves no room for evidence in the judge's window.")
        return verdicts

    @cached_property
    def classifier(self) -> "Classifier":
        from factgap_core.engines.encoders import Classifier

        return Classifier(self._source)

    def _read(self, readings: list[Reading]) -> Iterator[tuple[Reading, float]]:
        """Each reading's highest probability over its pieces, as soon as the last is done. Longest pieces first."""
        label = _entailment_label(self._source, self.classifier.labels)
        limits = _BATCH_LIMITS[self.classifier.device.type]
        pieces = [(reading, piece) for reading in readings for piece in self._pieces(*reading)]
        pieces.sort(key=lambda entry: -len(entry[1]["input_ids"]))
        last = {reading: index for index, (reading, _) in enumerate(pieces)}
        best: dict[Reading, float] = {}
        for batch in _batches([len(piece["input_ids"]) for _, piece in pieces], *limits):
            probabilities = self.classifier.probabilities([pieces[index][1] for index in batch], label)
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


def doubted(probability: float, title: str, passage: str, claim: str) -> float:
    lacking = min(len(specifics(claim) - content(f"{title} {passage}")), 32)
    return probability / (probability + (1 - probability) * _DOUBT**lacking)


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


def _entailment_label(name: str, labels: dict[int, str]) -> int:
    for index, label in labels.items():
        if label.lower() in ("entailment", "entailed", "supported", "supports"):
            return index
    raise FactgapError(
        f"{name} is not an entailment model: its labels are {', '.join(labels.values())}.",
        f"Name one with an `entailment` label, such as {DEFAULT_JUDGE}. A chat model can judge from behind a server.",
    )
