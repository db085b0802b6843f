"""Operators that combine the elements along some axes."""

import itertools

import numpy as np

import host
from builder import Type

from .case import Given, X, exactly, one, variants

FORMS = {
    "MEAN": "float32 i8 u8 i16 int32 int64",
    "SUM": "float32 i8 u8 i16 int32 int64",
    "REDUCE_MAX": "float32 int8 uint8 int16 int32 int64",
    "REDUCE_MIN": "float32 int8 uint8 int16 int32 int64",
    "REDUCE_PROD": "float32 i8 i16 int32 int64",
    "REDUCE_ANY": "bool",
    "REDUCE_ALL": "bool",
}
AXES = (
    ((2, 3, 4, 5), [0]),
    ((2, 3, 4, 5), [0, 2]),
    ((2, 3, 4, 5), [3, 1, -1]),
    ((2, 3, 2), [0, 1, 2]),
    ((2, 3, 4), []),
    ((2, 1, 3, 2, 2, 3), [1, 2, 4]),
    ((7,), 0),
    ((), []),
    ((2, 0, 3), [1]),
    ((2, 0, 3), [2]),
)


def long_softmax(sketch, name, x):
    """Over many rows, the error of the host's int16 tables reaches two steps."""
    one(sketch, name, x, to=Type("int16", 2**-15), beta=1.0)

    def exact(inputs):
        powers = np.exp(inputs[0] * np.float64(sketch.kind.scale))
        return [np.minimum(np.rint(powers / powers.sum(1, keepdims=True) * 2**15), 32767).astype(np.int16)]

    sketch.oracle = exact


def scalar_log_softmax(sketch, name):
    """The host reads a dimension that is not there, and may crash."""
    one(sketch, name, X())
    sketch.oracle = lambda inputs: [np.zeros_like(inputs[0])]


def reduce(sketch, name, shape, axes, **options):
    if sketch.form == "bool":  # mostly the identity, or nearly every result would be the same
        x = Given((sketch.rng.random(shape) < 0.15) == (name == "REDUCE_ANY"))
    else:
        x = X(*shape, span=(1, 2) if name == "REDUCE_PROD" else None)
    (one if name in ("MEAN", "SUM", "REDUCE_PROD") else exactly)(sketch, name, x, axes, **options)
    if name == "SUM":
        sketch.host = host.optimised  # the reference kernel forgets to rescale 8-bit sums


def local_response_normalization(sketch, shape, **options):
    one(sketch, "LOCAL_RESPONSE_NORMALIZATION", X(*shape), **options)
    sketch.host = host.optimised  # the reference kernel's window is a channel short


def _reductions():
    for name, forms in FORMS.items():
        yield from variants(reduce, forms, name, (2, 3, 2, 19), [1, 2], keep_dims=True)
        yield from variants(reduce, forms, name, (3, 5, 4 if name == "REDUCE_PROD" else 21), [-1])
        for index, (shape, axes) in enumerate(AXES):
            yield from variants(reduce, forms.split()[0], name, shape, axes, keep_dims=index % 2 == 1)
    yield from variants(
        exactly, "plain_int8 plain_uint8 plain_int16", "REDUCE_PROD", X(7, 5, span=(1, 9)), [1]
    )
    for name in ("REDUCE_MAX", "REDUCE_MIN"):
        yield from variants(exactly, "bool", name, X(19, 2), [1])
    for shape in ((1, 7, 7, 130), (2, 33, 35, 24), (1, 1, 1, 9)):
        yield from variants(reduce, "float32 i8 u8 int8 uint8", "MEAN", shape, [1, 2])
    for name in ("MEAN", "SUM", "REDUCE_MAX"):
        yield from variants(reduce, "float32 i8", name, (67, 1031), [1])
        yield from variants(reduce, "float32 i8", name, (1031, 67), [0])
        for channels in (2, 3, 4):
            yield from variants(reduce, "float32 i8", name, (1061, channels), [1])
            yield from variants(reduce, "float32 i8 u8", name, (2, 9, 13, channels), [1, 2])
    for name in ("ARG_MAX", "ARG_MIN"):
        forms = "float32 int8 uint8 int32 bool"
        for axis, to in (([0], "int32"), (1, "int64"), ([-1], "int32")):
            yield from variants(one, forms, name, X(3, 5, 37), axis, to=to, output_type=to)
        indices = {"to": "int64", "output_type": "int64"}
        for shape in ((1, 9, 15, 2), (70, 3), (131, 21), (16, 150), (17, 600)):
            yield from variants(one, "float32 int8 uint8", name, X(*shape, span=(0, 9)), -1, **indices)
        yield from variants(one, "float32 int8 uint8", name, X(2, 21, 67, span=(0, 9)), 1, **indices)
        yield from variants(one, "float32", name, Given([[np.nan, 1, 2], [1, np.nan, 0]] * 9), 1, **indices)
        yield from variants(one, "float32 int8", name, Given([[1, 3, 3, 1] * 9]), np.int64(1), **indices)
        yield from variants(one, "float32", name, Given([[np.nan, 1, 2], [1, np.nan, 2]]), 1, **indices)
        yield from variants(one, "float32", name, X(2, 1, 3, 2, 4, 2), 4, **indices)
    for axis, exclusive, reverse in itertools.product((0, -1), (False, True), (False, True)):
        options = {"exclusive": exclusive, "reverse": reverse}
        yield from variants(one, "float32 int32 int64", "CUMSUM", X(4, 3, 11), axis, **options)


def _normalisations():
    for shape in ((1,), (5, 3), (2, 8), (2, 3, 17), (1, 2, 3, 40), (1, 1001), (2, 1, 2, 1, 2, 5), (130, 67)):
        yield from variants(one, "float32 i8 u8 i16", "SOFTMAX", X(*shape, span=(-4, 5)), beta=1.0)
        yield from variants(one, "float32 i8 u8", "LOG_SOFTMAX", X(*shape, span=(-4, 5)))
        if len(shape) <= 4:
            yield from variants(one, "float32 i8 u8", "L2_NORMALIZATION", X(*shape))
    for beta in (0.3, 2.5):
        yield from variants(one, "float32 float16 i8 u8", "SOFTMAX", X(4, 21), beta=beta)
    masked = Given([[1e4, 1e4 - 1, -1e9, 0] * 5, [-np.inf, -300, -301, -1e30] * 5])
    yield from variants(one, "float32", "SOFTMAX", masked, beta=1.0)
    yield from variants(one, "float32", "SOFTMAX", X(0, 5), beta=1.0)
    yield from variants(one, "i8 u8", "SOFTMAX", X(300, 3, span=(-4, 5)), beta=1.0)
    for columns in (3, 40):
        yield from variants(long_softmax, "int16", "SOFTMAX", X(300, columns))
    yield from variants(scalar_log_softmax, "float32", "LOG_SOFTMAX")
    yield from variants(one, "float32", "L2_NORMALIZATION", Given([[0, 0, 0], [1e-8, 0, 0], [3, 0, 4]]))
    for radius, beta in ((0, 1.0), (2, 0.5), (5, 0.75), (30, 0.6)):
        options = {"radius": radius, "bias": 1.5, "alpha": 0.3, "beta": beta}
        yield from variants(local_response_normalization, "float32", (2, 3, 2, 19), **options)


def cases():
    return itertools.chain(_reductions(), _normalisations())
