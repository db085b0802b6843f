"""Picks the next token from its logits."""

import math

import numpy as np
from numpy.typing import NDArray

from .._library import Error


class Sampler:
    """Greedy, unless it is given a temperature, a top-k or a top-p."""

    def __init__(
        self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None
    ) -> None:
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        if not 0 <= temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more, not {temperature}")
        if top_k is not None and top_k < 1:
            raise ValueError(f"top_k must be 1 or more, not {top_k}")
        if top_p is not None and not 0 < top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {top_p}")
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p or 1
        self._random = np.random.default_rng(seed)

    def __call__(self, logits: NDArray[np.float32]) -> int:
        best = int(logits.argmax())  # or the first NaN
        if not np.isfinite(logits[best]):
            raise Error(f"the model gave a logit of {logits[best]}")
        if not self._temperature or self._top_k == 1:
            return best
        tokens = np.arange(len(logits))
        if self._top_k and self._top_k < len(logits):
            tokens = np.sort(np.argpartition(logits, -self._top_k)[-self._top_k :])
        weights = np.exp((logits[tokens].astype(float) - logits[best]) / self._temperature)
        if self._top_p < 1:
            tokens, weights = _nucleus(tokens, weights, self._top_p)
        bounds = np.cumsum(weights)
        return int(tokens[np.searchsorted(bounds, self._random.random() * bounds[-1], side="right")])


def _nucleus(
    tokens: NDArray[np.intp], weights: NDArray[np.float64], share: float
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The fewest of the likeliest tokens that have this share of the weight."""
    total = weights.sum()
    # Those below this bound have less than the rest of the weight between them, and need no sorting.
    likely = np.flatnonzero(weights >= (1 - share) * total / len(weights) / 2)
    order = likely[np.argsort(-weights[likely], kind="stable")]
    order = order[: np.searchsorted(np.cumsum(weights[order]), share * total) + 1]
    return tokens[order], weights[order]
