"""Operators that read or write at indices which are themselves data."""

import itertools

import numpy as np

from builder import Type

from .case import C, Given, X, one, variants
from .movement import EVERY, NUMBERS, TWO_WIDTHS, move


def below(limit, *shape, kind="int32", constant=False):
    return (C if constant else X)(*shape, span=(0, limit - 1), kind=kind)


def topk_v2(sketch, shape, k, indices="int32"):
    sketch.op("TOPK_V2", [sketch.random(shape), k], [sketch.kind, indices])
    sketch.exact()


def _gathers():
    yield from move(EVERY, "GATHER", X(5, 4, 3), below(4, 2, 3), axis=1)
    for kind in ("int16", "int64"):
        yield from move(TWO_WIDTHS, "GATHER", X(5, 19), below(5, 7, kind=kind))
        yield from move(TWO_WIDTHS, "GATHER_ND", X(5, 4, 3), below(4, 7, 2, kind=kind))
    for shape, indices, options in (
        ((5, 19), below(5), {}),
        ((3, 19), below(19, 4, constant=True), {"axis": -1}),
        ((2, 3, 4, 2, 3), below(4, 2, 2), {"axis": 2}),
        ((2, 5, 3), below(5, 2, 4), {"axis": 1, "batch_dims": 1}),
        ((2, 3, 4, 5), below(5, 2, 3, 2), {"axis": 3, "batch_dims": -1}),
        ((2, 3, 4, 5), below(4, 2, 6), {"axis": 2, "batch_dims": 1}),
        ((2, 5, 4), below(5, 7), {"axis": 1}),
        ((5, 3), below(5, 0), {}),
    ):
        yield from move(TWO_WIDTHS, "GATHER", X(*shape), indices, **options)
    yield from move("float32", "GATHER", C(50, 33), below(50, 1, 9))
    yield from move(EVERY, "GATHER_ND", X(4, 5, 3), below(4, 2, 3, 2))
    for indices in (below(3, 3), below(3, 5, 1), below(3, 2, 2, 3, constant=True)):
        yield from move(TWO_WIDTHS, "GATHER_ND", X(4, 5, 3), indices)
    yield from move("float32 int8 uint8 int32", "EMBEDDING_LOOKUP", below(9, 5), C(9, 19))
    yield from move("float32", "EMBEDDING_LOOKUP", below(9, 5), X(9, 2, 3))
    per_row = tuple(0.01 * row for row in range(1, 10))
    for name, (width, scale) in itertools.product(("int8", "int4"), ((18, 0.03), (22, per_row))):
        table = C(9, width, span=(-7, 7), kind=Type(name, scale))
        yield from variants(one, "float32", "EMBEDDING_LOOKUP", below(9, 5), table)
    for width, kind in ((21, Type("int8", 0.02)), (23, Type("int8", tuple(np.linspace(0.01, 0.05, 9))))):
        yield from variants(one, "float32", "EMBEDDING_LOOKUP", below(9, 5), X(9, width, kind=kind))
        yield from variants(one, "float16", "EMBEDDING_LOOKUP", below(9, 5), C(9, width, kind=kind))
    yield from variants(old_embedding, "float32", "EMBEDDING_LOOKUP")
    for sizes in ((9, 96, 32), (1, 6, 6), (1400, 192, 64)):
        yield from variants(blockwise_embedding, "float32 float16", "EMBEDDING_LOOKUP", *sizes)
    large = C(1000, 9, 33, kind=Type("int8", tuple(np.linspace(0.01, 0.05, 1000))))
    yield from variants(one, "float32", "EMBEDDING_LOOKUP", below(1000, 7), large)
    nibbles = C(9, 6, span=(-8, 7), kind=Type("int4", 0.3))
    yield from move("float32", "GATHER", nibbles, below(9, 5), to=Type("int8", 0.3))


def blockwise_embedding(sketch, name, rows, columns, block):
    one(sketch, name, below(rows, 5), sketch.blockwise(rows, columns, block))


def old_embedding(sketch, name):
    one(sketch, name, below(9, 5), C(9, 21, kind=Type("int8", 0.02)))
    sketch.disguise_as_uint8()


def _scatters():
    forms = "float32 plain_int8 plain_uint8 int32 int64 bool"
    yield from move(forms, "SCATTER_ND", Given([[4], [0], [2]], "int32"), X(3, 7), [5, 7])
    yield from variants(
        one, "float32 int32", "SCATTER_ND", below(3, 4, 5, 2), X(4, 5), [3, 4]
    )  # repeats add up
    yield from move("float32", "SCATTER_ND", [[1, 2], [0, 0]], X(2, 3, 2), [2, 3, 3, 2])
    forms = "float32 int8 int16 int32 int64 bool"
    yield from move(forms, "DYNAMIC_UPDATE_SLICE", X(4, 5, 6), X(2, 3, 6), Given([1, 2, 0], "int32"))
    for start in (Given([-3, 100], "int32"), Given([2, 1], "int64"), [1, 1]):  # a start is clamped to fit
        yield from move("float32", "DYNAMIC_UPDATE_SLICE", X(5, 19), X(2, 9), start)
    yield from move("float32", "DYNAMIC_UPDATE_SLICE", C(3, 4), X(3, 4), [0, 0])
    indices = X(3, 4, span=(-1, 5), kind="int32")
    yield from move("float32 int8 uint8 int32 int64 bool", "ONE_HOT", indices, 5, C(), C(), axis=-1)
    for axis in (0, 1):
        yield from move("float32", "ONE_HOT", below(5, 3, 4, kind="int64"), 5, X(), X(), axis=axis)
    yield from move("float32", "ONE_HOT", below(5), 5, C(), C(), axis=-1)


def _selections():
    for shape, k in (((3, 37), 5), ((2, 3, 7), 7), ((300,), 1)):
        yield from variants(topk_v2, NUMBERS, shape, k)
    yield from variants(topk_v2, "float32", (3, 9), 0)
    yield from variants(topk_v2, "float32", (3, 9), 4, indices="int16")


def cases():
    return itertools.chain(_gathers(), _scatters(), _selections())
