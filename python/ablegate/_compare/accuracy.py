"""Whether an engine computes what the host does, and if not, from which node on."""

import bisect
import contextlib
import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._library import library, open_model, text
from .engines import Arrays, Engine, Interpreter, Job, open_engine

_FLOAT_TOLERANCE = 1e-3
_QUANTISED_TOLERANCE = 0.03
_SMALLEST_MAGNITUDE = 1e-3  # an output that is all but zero has no relative error to speak of


@dataclass(frozen=True)
class Node:
    index: int
    operator: str
    declined: str | None


@dataclass(frozen=True)
class Verdict:
    """For the output that is furthest past, or nearest to, its limit."""

    output: int
    error: float
    limit: float
    largest_difference: float  # in any element of any output, from XNNPACK's

    @property
    def agrees(self) -> bool:
        return self.error <= self.limit


def list_nodes(job: Job) -> list[Node]:
    model = open_model(job.model, job.options)
    signature = library().ablegate_model_signature(model, 0).contents
    nodes = [pointer.contents for pointer in signature.nodes[: signature.node_count]]
    return [Node(i, text(x.name), x.declined and text(x.declined)) for i, x in enumerate(nodes)]


def _differences(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[Any]:
    """For each element. Infinities, NaNs and strings either match or are infinitely far apart."""
    if actual.shape != expected.shape:
        return np.array([math.inf])
    if expected.dtype.kind not in "fiub":
        return np.where(actual == expected, 0, math.inf)
    actual, expected = actual.astype(float), expected.astype(float)
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(abs(actual - expected), nan=math.inf, posinf=math.inf)
    return np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0, gaps)


class Judge:
    """Holds the host's answers, to which others are compared."""

    def __init__(self, job: Job, samples: list[Arrays]) -> None:
        self._job, self._samples = job, samples
        baseline = Interpreter(job, "xnnpack")
        tensors = baseline.host.get_tensor_details()
        self._quantised = any(len(x["quantization_parameters"]["scales"]) for x in tensors)
        usual = _QUANTISED_TOLERANCE if self._quantised else _FLOAT_TOLERANCE
        self._tolerance = usual if job.tolerance is None else job.tolerance
        self._xnnpack = self._answers(baseline)

    def _answers(self, engine: Engine) -> Arrays:
        """Each output's elements from all the samples."""
        runs = []
        for inputs in self._samples:
            engine.feed(inputs)
            engine.invoke()
            runs.append(engine.results())
        return [np.concatenate([array.ravel() for array in output]) for output in zip(*runs, strict=True)]

    @functools.cached_property
    def _all_host_answers(self) -> list[Arrays]:
        answers = [self._xnnpack]
        for name in ("optimised", "reference"):
            with contextlib.suppress(RuntimeError, ValueError):  # each lacks a few operators
                answers.append(self._answers(Interpreter(self._job, name)))
        return answers

    def _error(self, actual: NDArray[Any], expected: NDArray[Any]) -> float:
        """Float: the largest difference over the largest magnitude. Quantised, where a step of rounding
        here and there is to be expected: the mean difference over the mean deviation."""
        differences = _differences(actual, expected)
        worst = float(differences.max(initial=0))
        if worst in (0, math.inf):
            return worst
        values = expected[np.isfinite(expected)].astype(float)
        if self._quantised:
            return float(differences.mean() / (abs(values - values.mean()).mean() or 1))
        return worst / max(float(abs(values).max()), _SMALLEST_MAGNITUDE)

    def _compare(self, answers: Arrays, hosts: list[Arrays]) -> Verdict:
        gaps = (_differences(*pair).max(initial=0) for pair in zip(answers, self._xnnpack, strict=True))
        largest, verdicts = float(max(gaps, default=0)), []
        for index, (actual, *expected) in enumerate(zip(answers, *hosts, strict=True)):
            spread = max((self._error(a, b) for a, b in itertools.permutations(expected, 2)), default=0)
            error = min(self._error(actual, each) for each in expected)
            limit = max(self._tolerance, 2 * spread) if math.isfinite(spread) else self._tolerance
            verdicts.append(Verdict(index, error, limit, largest))
        return max(verdicts, key=lambda x: (not x.agrees, x.error), default=Verdict(0, 0, 0, 0))

    def verdict(self, engine: Engine) -> Verdict:
        """The host's own engines drift apart on some models. When XNNPACK's answer is too far, the nearest
        of them counts, and twice their spread is allowed, unless the user has set the tolerance."""
        answers = self._answers(engine)
        verdict = self._compare(answers, [self._xnnpack])
        if verdict.agrees or self._job.tolerance is not None:
            return verdict
        return self._compare(answers, self._all_host_answers)


def judge_engine(job: Job, samples: list[Arrays], name: str) -> Verdict:
    return Judge(job, samples).verdict(open_engine(job, name))


def first_difference(job: Job, samples: list[Arrays], nodes: list[Node]) -> tuple[Node, Verdict]:
    """Bisects over how many nodes are delegated, for the one with which the outputs go wrong."""
    judge, taken = Judge(job, samples), [node for node in nodes if not node.declined]

    @functools.cache
    def verdict_up_to(last: int) -> Verdict:
        return judge.verdict(Interpreter(job, "ablegate", **{"max-delegated-nodes": last + 1}))

    last = bisect.bisect_left(range(len(taken) - 1), True, key=lambda i: not verdict_up_to(i).agrees)
    return taken[last], verdict_up_to(last)
