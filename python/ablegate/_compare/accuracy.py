"""How far apart the outputs of two engines are, and whether that is more than rounding explains."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .engines import Arrays
from .ports import Port, Ports

Runs = list[Arrays]  # the outputs for each sample

FLOAT_TOLERANCE = 1e-3
_QUANTISED_TOLERANCE = 0.03
_OUTLIER_SHARE = 0.1  # of a quantised output's range; a mean would hide a few elements that are far off
_SMALLEST_MAGNITUDE = 1e-3  # an output that is all but zero has no relative error to speak of
_ONE_STEP = 1.01  # a dequantised step is not exact
_FLAT_STEPS = 3


@dataclass(frozen=True)
class Verdict:
    """On one output. Differences are in real values."""

    output: int = 0
    agrees: bool = True
    error: float = 0
    limit: float = 0
    largest_difference: float = 0  # from XNNPACK's, in any element
    largest_steps: int | None = None  # the same in steps, if the output is quantised
    range: float = 0  # of XNNPACK's values
    host_difference: float | None = None  # the largest among the host's own answers, if it took those


def elements(runs: Runs, index: int, port: Port) -> NDArray[Any]:
    """The real values of one output, from all the samples."""
    joined = np.concatenate([port.real(run[index]).ravel() for run in runs])
    return joined.view(joined.real.dtype) if joined.dtype.kind == "c" else joined


def differences(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[Any]:
    """For each element. Infinities, NaNs and strings either match or are infinitely far apart."""
    if actual.shape != expected.shape:
        return np.array([math.inf])
    if expected.dtype.kind not in "fiub":
        return np.where(actual == expected, 0, math.inf)
    actual, expected = actual.astype(float), expected.astype(float)
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(abs(actual - expected), nan=math.inf, posinf=math.inf)
    return np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0, gaps)


def _largest(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    return float(differences(actual, expected).max(initial=0))


def finite(values: NDArray[Any]) -> NDArray[Any]:
    """Never empty."""
    kept = values[np.isfinite(values)].astype(float) if values.dtype.kind in "fiub" else np.empty(0)
    return kept if kept.size else np.zeros(1)


class Judge:
    """Holds XNNPACK's answers, to which others are compared."""

    def __init__(self, ports: Ports, xnnpack: Runs, tolerance: float | None) -> None:
        self._ports, self._xnnpack, self._strict = ports, xnnpack, tolerance is not None
        usual = _QUANTISED_TOLERANCE if ports.quantised else FLOAT_TOLERANCE
        self._tolerance = usual if tolerance is None else tolerance

    def _error(self, actual: NDArray[Any], expected: NDArray[Any]) -> float:
        """Float: the largest difference over the largest magnitude. Quantised, where a step of rounding
        here and there is to be expected: the mean difference over the mean deviation."""
        gaps, values = differences(actual, expected), finite(expected)
        worst = float(gaps.max(initial=0))
        if worst in (0, math.inf):
            return worst
        if self._ports.quantised:
            return float(gaps.mean() / (abs(values - values.mean()).mean() or worst))
        return worst / max(float(abs(values).max()), _SMALLEST_MAGNITUDE)

    def _judge_output(
        self, index: int, runs: Runs, others: Sequence[Runs], shaken: Sequence[Runs]
    ) -> Verdict:
        port = self._ports.outputs[index]
        actual, *hosts = (elements(each, index, port) for each in (runs, self._xnnpack, *others))
        largest, span = _largest(actual, hosts[0]), float(np.ptp(finite(hosts[0])))
        one_step = 0 if self._strict else _ONE_STEP * port.step
        far = _OUTLIER_SHARE * span if self._ports.quantised and not self._strict else math.inf
        error, limit = self._error(actual, hosts[0]), self._tolerance
        agrees, among_hosts = largest <= one_step or (error <= limit and largest <= far), None
        if not agrees and (others or shaken):
            pairs = list(itertools.permutations(hosts, 2))
            spread = max((self._error(*pair) for pair in pairs), default=0)
            pairs += [(elements(each, index, port), hosts[0]) for each in shaken]
            among_hosts = max(filter(math.isfinite, itertools.starmap(_largest, pairs)), default=0)
            limit = max(limit, 2 * spread) if math.isfinite(spread) else limit
            error = min(self._error(actual, each) for each in hosts)
            nearest = min(_largest(actual, each) for each in hosts)
            agrees = nearest <= one_step or (error <= limit and nearest <= max(far, 2 * among_hosts))
        steps = round(largest / port.step) if port.step and math.isfinite(largest) else None
        return Verdict(index, agrees, error, limit, largest, steps, span, among_hosts)

    def verdict(self, runs: Runs, others: Sequence[Runs] = (), shaken: Sequence[Runs] = ()) -> Verdict:
        """On the worst output. The host's own engines drift apart on some models, so where XNNPACK's answer
        is too far, the nearest of it and the `others` counts, and twice their spread is allowed. `shaken`
        are XNNPACK's answers to dithered inputs, which show how far a single element may jump."""
        verdicts = [self._judge_output(i, runs, others, shaken) for i in range(len(self._ports.outputs))]

        def severity(x: Verdict) -> tuple[bool, bool, float]:
            return not x.agrees, x.host_difference is not None, x.largest_difference / (x.range or 1)

        return max(verdicts, key=severity, default=Verdict())


def why_meaningless(runs: Runs, index: int, port: Port) -> str | None:
    """Why agreement on this output shows little, if it does."""
    values = elements(runs, index, port)
    if values.dtype.kind not in "fiub" or not values.size:
        return None
    if not np.isfinite(values).any():
        return "is not finite"
    magnitude = float(abs(finite(values)).max())
    least = _FLAT_STEPS * _ONE_STEP * port.step or FLOAT_TOLERANCE * magnitude
    if not port.step and magnitude < _SMALLEST_MAGNITUDE:
        return "is nearly zero"
    if values.size > 1 and np.ptp(finite(values)) <= least:
        return "is nearly constant"
    first, *rest = (elements([run], index, port) for run in runs)
    return "hardly depends on the input" if rest and all(_largest(x, first) <= least for x in rest) else None


def distance(runs: Runs, ports: list[Port], truth: Runs) -> float:
    """The L2 norm of the difference from `truth`, which holds real values, over the norm of `truth`; for the
    output where that is greatest."""
    worst = 0.0
    for index, port in enumerate(ports):
        expected = elements(truth, index, Port("", np.dtype(float), ()))
        gap = np.sqrt(np.square(differences(elements(runs, index, port), expected)).sum())
        worst = max(worst, float(gap / max(np.sqrt(np.square(finite(expected)).sum()), _SMALLEST_MAGNITUDE)))
    return worst
