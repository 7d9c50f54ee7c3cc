"""Appendix A.1's transformer: one layer, one head, and fixed embeddings that are also the un-embedding.

It reads (subject, relation) and names a token. It is trained by plain gradient descent on the cross-entropy.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # which loads `special` when it is first used
from numpy.typing import NDArray

Matrix = NDArray[np.floating]
Tokens = NDArray[np.int64]

RATE = 4.0
"""Embeddings have length 1, so gradients are small."""
MOST_STEPS = 5000


@dataclass(frozen=True)
class Transformer:
    vocabulary: Matrix
    relation: Matrix
    """The embedding of the one relation's token."""
    key_query: Matrix
    value: Matrix

    def _forward(self, subjects: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        """The attention paid to each subject, the attended input, and the logits."""
        # A softmax of two.
        attention = scipy.special.expit((subjects - self.relation) @ (self.key_query @ self.relation))[:, None]
        attended = attention * subjects + (1 - attention) * self.relation
        return attention, attended, attended @ self.value.T @ self.vocabulary.T

    def answers(self, subjects: Matrix) -> Tokens:
        """The relation graph: each subject's one edge."""
        return self._forward(subjects)[2].argmax(axis=1)

    def gradients(self, subjects: Matrix, answers: Tokens) -> tuple[Matrix, Matrix, float]:
        """Of the mean loss, by the key-query and the value matrix; and the lowest probability of a right answer."""
        attention, attended, logits = self._forward(subjects)
        by_logits, right = scipy.special.softmax(logits, axis=1), (np.arange(len(answers)), answers)
        lowest = float(by_logits[right].min())
        by_logits[right] -= 1
        by_hidden = by_logits @ self.vocabulary / len(answers)
        away = subjects - self.relation
        by_score = np.sum(by_hidden @ self.value * away, axis=1, keepdims=True) * attention * (1 - attention)
        return np.outer(np.sum(by_score * away, axis=0), self.relation), by_hidden.T @ attended, lowest

    def trained(self, subjects: Matrix, answers: Tokens, until: float = 0.5) -> "Transformer":
        """After gradient descent, once every answer has that probability. At a half, every fact is memorised."""
        model = Transformer(self.vocabulary, self.relation, self.key_query.copy(), self.value.copy())
        for _ in range(MOST_STEPS):
            by_key_query, by_value, lowest = model.gradients(subjects, answers)
            if lowest > until:
                return model
            model.key_query[...] -= RATE * by_key_query
            # The loss is a mean, so a larger rate keeps each fact's step the same size in a larger set.
            model.value[...] -= RATE * min(len(answers), 8) * by_value
        raise RuntimeError(f"{len(answers)} facts were not memorised in {MOST_STEPS} steps")
