"""Small models with seeded inputs and the host's outputs for them. Every way of running a model is tested on
this one list:

    for case in CASES:
        case.check(run_somehow(case.content, case.inputs))
"""

from . import (
    convolution,
    custom,
    elementwise,
    fourier,
    indexing,
    movement,
    products,
    recurrent,
    reduction,
    selection,
    spatial,
    stablehlo,
)
from .case import Case

_FAMILIES = (
    convolution,
    products,
    elementwise,
    reduction,
    spatial,
    movement,
    indexing,
    recurrent,
    custom,
    fourier,
    selection,
    stablehlo,
)
CASES = [case for family in _FAMILIES for case in family.cases()]

__all__ = ["CASES", "Case"]
