"""Operators that move elements, to places known before the data is."""

import itertools

import numpy as np

from builder import Type

from .case import C, Given, X, data_dependent, exactly, longs, one, variants

NUMBERS = "float32 int8 uint8 int16 int32 int64"
EVERY = NUMBERS + " bool"
TWO_WIDTHS = "float32 int8"


def move(forms, name, *operands, **options):
    return variants(exactly, forms, name, *operands, **options)


def _views():
    yield from move(EVERY, "RESHAPE", X(2, 3, 4), [4, -1])
    yield from move(EVERY, "SQUEEZE", X(1, 3, 1, 4))
    yield from move(EVERY, "EXPAND_DIMS", X(3, 4), 1)
    yield from move("float32", "RESHAPE", X(2, 3, 4), new_shape=[2, 1, 2, 1, 3, 2])
    yield from move(
        "float32", "RESHAPE", X(2, 3), Given([6, 1], "int64"), new_shape=[3, 2]
    )  # the options win
    yield from move("float32", "RESHAPE", X(1, 1), [])
    yield from move("float32", "RESHAPE", X(), [1, 1])
    yield from move("float32", "RESHAPE", X(2, 0, 3), [0, 6])
    for axes in ([0], [-2], [2, 0]):
        yield from move("float32", "SQUEEZE", X(1, 3, 1, 4), squeeze_dims=axes)
    yield from move("float32", "SQUEEZE", X(1, 1))
    for shape, axis in (((3, 4), [-1]), ((3, 4), -3), ((), 0), ((2, 3, 1, 2, 2), longs([5]))):
        yield from move("float32", "EXPAND_DIMS", X(*shape), axis)


def _rare_types():
    yield from move("complex64 uint32 uint16", "RESHAPE", X(2, 3, 4), [4, -1])
    yield from variants(by_numpy, "complex64 uint16 uint32 uint64")


def by_numpy(sketch):
    """The host's kernels take few of these types."""
    x = sketch.op("TRANSPOSE", [sketch.random((5, 9, 3)), [2, 0, 1]])
    x = sketch.op("GATHER", [x, sketch.operand([2, 0, 2], "int32")])
    x = sketch.op("STRIDED_SLICE", [x, [0, 1, 8], [3, 5, 0], [1, 2, -3]])
    sketch.op("CONCATENATION", [sketch.op("PAD", [x, [[0, 0], [0, 0], [1, 2]]]), x], axis=2)

    def oracle(inputs):
        y = inputs[0].transpose(2, 0, 1)[inputs[1], 1:5:2, 8:0:-3]
        return [np.concatenate([np.pad(y, [[0, 0], [0, 0], [1, 2]]), y], 2)]

    sketch.oracle = oracle
    sketch.exact()


def _transposes():
    yield from move(EVERY, "TRANSPOSE", X(3, 4, 5), [2, 0, 1])
    for order in itertools.permutations(range(4)):
        yield from move(TWO_WIDTHS, "TRANSPOSE", X(2, 9, 3, 17), list(order))
    for shape, order in (
        ((7,), [0]),
        ((8, 16), [1, 0]),
        ((257, 131), [1, 0]),
        ((2, 3, 4), [-1, 0, -2]),
        ((2, 3, 1, 4, 5), [4, 2, 0, 3, 1]),
        ((2, 3, 2, 3, 2, 3), [5, 3, 1, 0, 2, 4]),
        ((2, 0, 3), [2, 1, 0]),
    ):
        yield from move(TWO_WIDTHS + " int16", "TRANSPOSE", X(*shape), order)
    for height, width in ((6, 6), (5, 9), (7, 10), (13, 8), (18, 2), (301, 259)):  # of RGB pixels
        yield from move("int8", "TRANSPOSE", X(2, height, width, 3), [0, 2, 1, 3])
    yield from move("uint8", "TRANSPOSE", X(11, 2, 14, 3), [2, 1, 0, 3])
    yield from move(EVERY, "REVERSE_V2", X(3, 4, 5), [1])
    for axes in ([0], [-1], [1, 2], [0, 1, 2]):
        yield from move(TWO_WIDTHS, "REVERSE_V2", X(3, 4, 19), axes)
    for block in (2, 3):
        forms = "float32 int8 uint8 int32 int64"
        yield from move(forms, "SPACE_TO_DEPTH", X(2, 6, 12, 5), block_size=block)
        yield from move(forms, "DEPTH_TO_SPACE", X(2, 3, 2, 36), block_size=block)
    yield from move(NUMBERS, "SPACE_TO_BATCH_ND", X(2, 5, 7, 3), [2, 3], [[1, 0], [2, 3]])
    yield from move(NUMBERS, "BATCH_TO_SPACE_ND", X(12, 3, 4, 3), [2, 3], [[1, 0], [2, 3]])
    for shape, block, edges in (((4, 4, 6, 9), [2, 2], [[0, 0], [0, 0]]), ((3, 7, 5), [3], [[1, 1]])):
        for name in ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"):
            yield from move(TWO_WIDTHS, name, X(*shape), block, edges)


def _slices():
    yield from move(EVERY, "SLICE", X(4, 5, 6), [1, 0, 2], [2, -1, 3])
    yield from move(TWO_WIDTHS, "SLICE", X(2, 3, 4, 3, 19), longs([1, 0, 1, 0, 2]), longs([1, 3, 2, -1, 17]))
    yield from move("float32", "SLICE", X(4, 5), [0, 0], [4, 5])
    yield from move("float32", "SLICE", X(4, 5), [4, 1], [0, 2])
    yield from move(EVERY, "STRIDED_SLICE", X(5, 6, 7), [1, 5, 0], [4, 0, 7], [1, -2, 3])
    for begin, end, strides, options in (
        ([-4, -100, 2], [-1, 100, -1], [2, 1, 1], {}),
        ([100, -1, 6], [-100, -7, 2], [-1, -1, -3], {}),
        ([3, 0, 0], [1, 6, 7], [1, 1, 1], {}),
        ([1], [3], [1], {}),
        ([1, 2, 3], [4, 5, 6], [1, 1, 1], {"begin_mask": 5}),
        ([1, 2, 3], [4, 5, 6], [1, 1, 1], {"end_mask": 6}),
        ([1, 2, 3], [4, 5, 6], [-1, -2, 2], {"begin_mask": 7, "end_mask": 7}),
        ([1, -1, 3], [2, 0, 6], [1, 1, 1], {"shrink_axis_mask": 2}),
        ([1, 2, 3], [2, 3, 4], [1, 1, 1], {"shrink_axis_mask": 7}),
        ([2, 2, 3], [3, 3, 4], [1, 1, 1], {"shrink_axis_mask": 1, "begin_mask": 3}),
        ([0, 1], [0, 5], [1, 2], {"ellipsis_mask": 1}),
        ([1, 0, 2], [3, 0, 3], [1, 1, 1], {"ellipsis_mask": 2, "shrink_axis_mask": 4}),
        ([1, 0, 2, 1], [3, 0, 5, 4], [1, 1, 1, 1], {"new_axis_mask": 2}),
        ([0, 0, 1], [0, 0, 4], [1, 1, 1], {"new_axis_mask": 1, "ellipsis_mask": 2}),
        ([1, 0, 0], [3, 0, 0], [1, 1, 1], {"ellipsis_mask": 2, "new_axis_mask": 4}),
        ([1, 2, 3], [2, 3, 4], [1, 1, 2], {"offset": True}),
    ):
        yield from move(TWO_WIDTHS, "STRIDED_SLICE", X(5, 6, 7), begin, end, strides, **options)
    yield from move(
        "float32", "STRIDED_SLICE", X(2, 3, 4, 3, 5), [0, 2, 1, 0, 4], [2, 0, 4, 3, 0], [1, -1, 2, 1, -2]
    )
    yield from move(NUMBERS, "SPLIT", 1, X(2, 6, 5), results=3, num_splits=3)
    yield from move(NUMBERS, "SPLIT_V", X(2, 7, 5), [2, -1, 1], 1, results=3, num_splits=3)
    yield from move(EVERY.replace("int64", ""), "UNPACK", X(2, 3, 5), results=3, num=3, axis=1)
    for axis in (0, -1):
        yield from move(TWO_WIDTHS, "SPLIT", axis, X(4, 3, 2, 1, 34), results=2, num_splits=2)
        yield from move(TWO_WIDTHS, "SPLIT_V", X(9, 2, 9), [8, 0, 1], axis, results=3, num_splits=3)
        yield from move(TWO_WIDTHS, "UNPACK", X(2, 19, 2), results=2, num=2, axis=axis)
    yield from move("float32", "SPLIT", 0, X(3, 2), num_splits=1)
    yield from move("float32", "SPLIT_V", X(5, 2), longs([2, 3]), 0, results=2, num_splits=2)
    yield from move("float32 int32", "UNPACK", X(3), results=3, num=3)


def _joins():
    yield from move(EVERY, "CONCATENATION", X(2, 3, 5), X(2, 1, 5), C(2, 4, 5), axis=1)
    yield from move(NUMBERS, "PACK", X(2, 5), C(2, 5), X(2, 5), values_count=3, axis=1)
    for axis in (0, 2, -1):
        yield from move(TWO_WIDTHS, "CONCATENATION", X(2, 1, 3, 2, 2, 9), X(2, 1, 3, 2, 2, 9), axis=axis)
        yield from move(TWO_WIDTHS, "PACK", X(3, 2, 9), X(3, 2, 9), values_count=2, axis=axis)
    yield from move(TWO_WIDTHS, "CONCATENATION", X(1, 41, 43, 3), X(1, 41, 43, 17), X(1, 41, 43, 32), axis=3)
    yield from move("float32", "CONCATENATION", X(2, 3), X(2, 0), X(2, 1), axis=1)
    yield from move("float32", "CONCATENATION", X(2, 3))
    yield from move("float32", "CONCATENATION", *[X(2, 1)] * 12, axis=1)
    yield from move("float32 int32", "PACK", X(), C(), X(), values_count=3)
    rescaled = X(2, 19, kind=Type("uint8", 0.03, 100))
    yield from variants(one, "uint8", "CONCATENATION", X(2, 5), rescaled, axis=1)


def _expansions():
    yield from move(EVERY, "PAD", X(2, 3, 4, 5), [[0, 1], [2, 0], [1, 1], [0, 3]])
    yield from move(EVERY, "PADV2", X(3, 4), [[1, 2], [3, 0]], C())
    yield from move(TWO_WIDTHS, "PADV2", X(1, 3, 4, 9), [[0, 0], [1, 1], [1, 1], [0, 0]], X(1))
    for shape, edges in (
        ((5,), [[2, 3]]),
        ((3, 4), [[0, 0], [0, 0]]),
        ((3, 4), longs([[1, 0], [0, 2]])),
        ((1, 39, 41, 24), [[0, 0], [0, 1], [0, 1], [0, 0]]),
        ((1, 5, 6, 24), [[0, 0], [0, 0], [0, 0], [0, 9]]),
        ((2, 1, 2, 3, 2), [[1, 0], [0, 1], [1, 1], [0, 0], [2, 1]]),
        ((2, 0), [[1, 0], [1, 1]]),
    ):
        yield from move(TWO_WIDTHS, "PAD", X(*shape), edges)
    for width, kind in enumerate(("int16", "int8", "bool"), 5):
        yield from move("float32 int8 int16", "PAD", X(3, width), np.array([[1, 0], [1, 1]], kind))
    for mode, most in (("REFLECT", 2), ("SYMMETRIC", 3)):
        yield from move(NUMBERS, "MIRROR_PAD", X(3, 5), [[most, 1], [0, 4]], mode=mode)
        yield from move(
            TWO_WIDTHS, "MIRROR_PAD", X(2, 4, 5, 9), longs([[1, 0], [2, 2], [1, 3], [0, 0]]), mode=mode
        )
    yield from move(EVERY, "TILE", X(2, 3, 5), [2, 1, 3])
    yield from move(TWO_WIDTHS, "TILE", X(2, 1, 2, 1, 3, 2), longs([2, 3, 1, 2, 2, 2]))
    yield from move("float32", "TILE", X(2, 3), [0, 2])
    yield from move(EVERY, "BROADCAST_TO", X(3, 1), [2, 3, 19])
    yield from move(TWO_WIDTHS, "BROADCAST_TO", X(2, 1, 3, 1, 2), longs([2, 2, 3, 3, 2, 2]))
    yield from move("float32", "BROADCAST_TO", X(), [5])
    yield from move("float32 int8 int16 int32 int64 bool", "FILL", [2, 3, 7], X())
    yield from move("float32", "FILL", longs([19]), C())
    yield from move("float32", "FILL", [], X())


def _shapes():
    for shape in ((2, 3, 5), (), (4, 0)):
        yield from move(TWO_WIDTHS, "RANK", X(*shape), to="int32")
        for to in ("int32", "int64"):
            yield from move(TWO_WIDTHS, "SHAPE", X(*shape), to=to, out_type=to)
    for limits in ((2, 13, 3), (5, -4, -2), (3, 3, 1)):
        yield from move("float32 int32 int64", "RANGE", *[Given(x, constant=True) for x in limits])
    yield from variants(one, "float32", "RANGE", *[Given(x, constant=True) for x in (0.5, 3.05, 0.1)])
    for constant in (False, True):
        yield from move(
            "int32 int64", "BROADCAST_ARGS", Given([2, 1, 5], None, constant), Given([3, 1], None, constant)
        )
    yield from variants(data_dependent, "float32", "RESHAPE", X(2, 6), Given([3, 4], "int32"))
    yield from variants(data_dependent, "float32", "TILE", X(2, 3), Given([2, 2], "int32"))
    yield from variants(data_dependent, "float32", "PAD", X(3), Given([[1, 2]], "int32"))
    yield from variants(data_dependent, "int32", "RANGE", Given(1), Given(9), Given(2))


def cases():
    return itertools.chain(
        _views(), _rare_types(), _transposes(), _slices(), _joins(), _expansions(), _shapes()
    )
