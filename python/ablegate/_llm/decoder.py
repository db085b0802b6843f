"""From tokens to the next token's logits: prefill and decode signatures around one cache."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._library import Error
from .._model import Model, Tensor

# What the exporters call the inputs.
TOKENS = ("tokens", "token_ids")
POSITIONS = ("input_pos", "positions")
MASKS = ("mask", "attn_mask")
SPAN = "param_tensor"  # starts with the first position of the run, and then its end twice
EMBEDDERS = {"embeddings": "tf_lite_embedder", "per_layer_embeddings": "tf_lite_per_layer_embedder"}
KEYS_OR_VALUES = re.compile(r"(kv_cache_[kv]|[kv]_cache)_\d+")

HIDDEN = -1e38  # in a float mask
RUN_COST = 12  # reading the weights, which every run does, takes about as long as computing so many tokens
OPEN_PREFILL, OPEN_CONTEXT = 128, 4096  # for a model that leaves these lengths open


def _sized(tensor: Tensor, size: int) -> tuple[int, ...]:
    return tuple(size if axis in tensor.dynamic_axes else n for axis, n in enumerate(tensor.shape))


class Embedder:
    """A separate model that looks up one token."""

    def __init__(self, model: Model) -> None:
        signatures = [model, *map(model.clone, model.signatures)]
        single = [x for x in signatures if [math.prod(tensor.shape) for tensor in x.inputs] == [1]]
        if not single:
            raise Error("the embedder has no signature that takes one token")
        self._model, self._shape = single[0], single[0].inputs[0].shape

    def __call__(self, tokens: Sequence[int]) -> NDArray[Any]:
        return np.stack([self._model.run(np.reshape(token, self._shape))[0] for token in tokens])


class Stage:
    """One signature, which takes `size` tokens at a time."""

    def __init__(self, model: Model, name: str, embedders: dict[str, Embedder], open_context: int) -> None:
        self._model, self._embedders = model.clone(name, share_variables=True), embedders
        outputs = {tensor.name for tensor in self._model.outputs}
        for tensor in self._model.inputs:
            if tensor.name in outputs:
                self._model.resize(tensor.name, _sized(tensor, open_context))
        self.caches = [tensor for tensor in self._model.inputs if tensor.name in outputs]
        for tensor in self.caches:
            self._model.carry(tensor.name)
        self._inputs, self.outputs = self._model.inputs, [tensor.name for tensor in self._model.outputs]
        for tensor in self._inputs:
            if tensor.name not in (*TOKENS, *POSITIONS, *MASKS, SPAN, *embedders):
                raise Error(f"signature '{name}' has an input that ablegate cannot supply: '{tensor.name}'")
        positions = [tensor for tensor in self._inputs if tensor.name in POSITIONS]
        if not positions or not self.caches:
            raise Error(f"signature '{name}' takes no {'cache' if positions else 'positions'}")
        self.size = math.prod(_sized(positions[0], 1 if name.startswith("decode") else OPEN_PREFILL))
        self.context = self._find_context(open_context)

    def _find_context(self, open_context: int) -> int:
        for tensor in self._inputs:
            if tensor.name in MASKS:
                return _sized(tensor, open_context)[-1]
        # The first layer's keys are [batch, positions, heads, depth], or have the heads before the positions.
        keys = min(self.caches, key=lambda tensor: (not KEYS_OR_VALUES.fullmatch(tensor.name), tensor.name))
        return max(keys.shape[1:3], default=0)

    def _value(self, tensor: Tensor, tokens: Sequence[int], start: int) -> NDArray[Any]:
        end, shape = start + self.size, _sized(tensor, self.size)
        if tensor.name in TOKENS:
            return np.array(tokens, tensor.dtype).reshape(shape)
        if tensor.name in POSITIONS:
            return np.arange(start, end, dtype=tensor.dtype).reshape(shape)
        if tensor.name in MASKS:
            seen = np.arange(self.context) <= np.arange(start, end)[:, None]
            mask = seen if tensor.dtype == bool else np.where(seen, np.float32(0), np.float32(HIDDEN))
            return mask.reshape(*shape[:-1], self.context)
        if tensor.name == SPAN:
            span = np.zeros(shape, tensor.dtype)
            span.flat[:3] = start, end, end
            return span
        return self._embedders[tensor.name](tokens).reshape(shape)

    def run(self, tokens: Sequence[int], start: int) -> list[NDArray[Any]]:
        """Too few tokens are padded. No later token sees what the padding leaves in the cache."""
        padded = [*tokens, *[0] * (self.size - len(tokens))]
        return self._model.run(*(self._value(tensor, padded, start) for tensor in self._inputs))


def pick_signatures(names: list[str]) -> list[str]:
    """Decode, and then the prefills. A model with several caches has its signatures once for each."""
    suffixes = [found[1] for name in names if (found := re.fullmatch(r"decode((?:_cache_\d+)?)", name))]
    if not suffixes:
        raise Error(f"not a language model: it has no signature 'decode', but {names or 'none'}")
    longest = max(suffixes, key=lambda suffix: (len(suffix), suffix))
    return ["decode" + longest, *(name for name in names if re.fullmatch(r"prefill(_\d+)?" + longest, name))]


class Decoder:
    """Remembers which tokens its cache holds, so that each call computes only what is new."""

    def __init__(
        self, model: Model, signatures: list[str], embedders: dict[str, Embedder], open_context: int
    ) -> None:
        stages = [Stage(model, name, embedders, open_context or OPEN_CONTEXT) for name in signatures]
        self._model, self._decode, self.context = model, stages[0], stages[0].context
        if "logits" not in self._decode.outputs or self._decode.size != 1:
            raise Error(f"signature '{signatures[0]}' must take one token, and give 'logits'")
        self._stages = [stage for stage in stages if stage.size <= self.context]
        # A cache with a slot for each position can be written again. Recurrent state and ring buffers cannot.
        self._can_rewind = all(
            KEYS_OR_VALUES.fullmatch(cache.name) and self.context in cache.shape
            for cache in self._decode.caches
        )
        self._cached: list[int] | None = []  # None after a run that did not finish

    def _schedule(self, count: int) -> list[Stage]:
        """The cheapest runs that cover so many tokens. Only the last may be padded."""
        costs, firsts = [0], [self._decode]  # by the number of tokens left
        for left in range(1, count + 1):
            usable = [stage for stage in self._stages if self._can_rewind or stage.size <= left]
            totals = [RUN_COST + stage.size + costs[max(left - stage.size, 0)] for stage in usable]
            costs.append(min(totals))
            firsts.append(usable[totals.index(costs[-1])])
        runs = []
        while count > 0:
            runs.append(firsts[count])
            count -= runs[-1].size
        return sorted(runs, key=lambda stage: -stage.size)

    def _keep(self, tokens: list[int]) -> int:
        """How many of the tokens need not be computed. The last one always is, for its logits."""
        cached, self._cached = self._cached, None
        if cached is not None and tokens[: len(cached)] == cached and len(cached) < len(tokens):
            return len(cached)
        if cached is None or not self._can_rewind:
            self._model.reset()
            return 0
        most = min(len(cached), len(tokens) - 1)
        return next((i for i in range(most) if cached[i] != tokens[i]), most)

    def logits(self, tokens: list[int]) -> tuple[NDArray[np.float32], int]:
        """Of the token after these, which fit the context; and how many of them were not in the cache."""
        done = kept = self._keep(tokens)
        last = len(tokens) - 1
        for stage in self._schedule(last - done):
            # A run that would reach past the end of the cache starts earlier instead.
            start = min(done, self.context - stage.size)
            done = min(start + stage.size, last)
            stage.run(tokens[start:done], start)
        outputs = self._decode.run(tokens[last:], last)
        self._cached = list(tokens)
        return outputs[self._decode.outputs.index("logits")].ravel(), len(tokens) - kept
