"""The STABLEHLO operators that the host runs, and the others that work on bits or on any number of axes."""

import itertools

import numpy as np

import host

from .case import C, Given, X, exactly, longs, one, variants

BITS = "plain_int8 plain_uint8 plain_int16 uint16 int32 uint32"
NUMBERS = f"float32 float16 {BITS} int64"
MOVED = "float32 plain_int8 plain_int16 int64"


def combiner(sketch, name):
    """The subgraph of a scatter or a window. Without an operator it takes the new value."""
    body = sketch.subgraph()
    old, new = body.input((), sketch.kind), body.input((), sketch.kind)
    return body.output(body.op(name, [old, new]) if name else new)


def scatter(
    sketch, name, shape, indices, updates, window, inserted, axes, vector=None, by=None, kind="int32"
):
    operands = [sketch.random(shape), sketch.operand(indices, kind), sketch.random(updates)]
    sketch.op(
        name,
        operands,
        update_window_dims=window,
        inserted_window_dims=inserted,
        scatter_dims_to_operand_dims=axes,
        index_vector_dim=np.ndim(indices) - 1 if vector is None else vector,
        update_computation_subgraph_index=combiner(sketch, by and "STABLEHLO_" + by),
    )
    if not by:
        sketch.exact()


def scatter_in_place(sketch, name):
    """Its input is read by nothing else, and its result is read twice."""
    scatter(sketch, name, (2, 9, 5), [[7], [0]], (2, 2, 5), [0, 2], [1], [1])
    op = sketch.operators.pop()
    op.inputs[0] = sketch.op("NEG", [op.inputs[0]])
    sketch.operators.append(op)
    sketch.op("ADD", op.outputs * 2)


def scatter_rows(sketch, name, rows):
    """The index vectors have no axis of their own, and the host reads past its buffer for one."""
    scatter(sketch, name, (5, 7), rows, (3, 7), [1], [0], [0], 1, by="ADD")
    sketch.oracle = lambda inputs: [inputs[0] + np.eye(5, dtype=np.float32)[inputs[1]].T @ inputs[2]]


def _scatters():
    name = "STABLEHLO_SCATTER"
    index_copy = ((1, 6, 17, 9), [[11], [2]], (1, 6, 2, 9), [0, 1, 3], [2], [2])
    yield from variants(scatter, f"{NUMBERS} bool", name, *index_copy)
    yield from variants(scatter, "float32", name, *index_copy, kind="int64")
    overlapping = [[[0, 2], [1, 0], [2, 1]], [[0, 1], [1, 0], [0, 9]]]
    for by in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
        yield from variants(
            scatter, f"{MOVED} uint32", name, (3, 4, 2), overlapping, (2, 3, 2, 2), [2, 3], [0], [1, 0], by=by
        )
    partly_outside = [[-1, 5], [3, -2], [4, 6], [-7, 0], [2**31 - 9, 1]]
    for by in (None, "ADD"):
        yield from variants(
            scatter, "float32", name, (5, 7), partly_outside, (2, 5, 3), [0, 2], [], [0, 1], by=by
        )
    yield from variants(scatter, "float32", name, (5, 7), [[0, 4, 1], [6, 2, 3]], (3,), [], [0, 1], [0, 1], 0)
    yield from variants(scatter_rows, "float32", name, [3, 0, 3])
    yield from variants(scatter, "float32", name, (5, 7), [1, 2], (2, 3), [0, 1], [], [0, 1])
    yield from variants(scatter_in_place, "float32", name)


def gather(sketch, name, shape, indices, sizes, offset, collapsed, axes, vector, result):
    operands = [sketch.random(shape), indices.add_to(sketch)]
    options = {"offset_dims": offset, "collapsed_slice_dims": collapsed, "start_index_map": axes}
    sketch.op(name, operands, shape=result, slice_sizes=sizes, index_vector_dim=vector, **options)
    sketch.exact()


def gather_columns(sketch, name):
    """Like scatter_rows."""
    gather(sketch, name, (5, 8), Given([7, -1, 9, 2], "int32"), [5, 1], [0], [1], [1], 1, (5, 4))
    sketch.oracle = lambda inputs: [inputs[0][:, [7, 0, 7, 2]]]


def _gathers():
    def starts(*shape, kind="int32"):
        return X(*shape, span=(-2, 9), kind=kind)  # a start is clamped

    for forms, *arguments in (
        (f"{MOVED} bool", (7, 19), starts(4, 1), [1, 19], [1], [0], [0], 1, (4, 19)),
        (
            "float32",
            (3, 6, 2),
            starts(2, 3, 2, kind="int64"),
            [1, 2, 2],
            [2, 3],
            [0],
            [1, 0],
            2,
            (2, 3, 2, 2),
        ),
        ("float32", (5, 8, 3), starts(2, 4), [2, 3, 2], [0, 2, 3], [], [0, 1], 0, (2, 4, 3, 2)),
        ("float32", (5, 8), starts(9, 2), [1, 1], [], [0, 1], [0, 1], 1, (9,)),
    ):
        yield from variants(gather, forms, "STABLEHLO_GATHER", *arguments)
    yield from variants(gather_columns, "float32", "STABLEHLO_GATHER")


def reduce_window(sketch, name, by, shape, size, stride=1, dilation=1, base=1, padding=((0, 0),)):
    def each(value):
        return np.broadcast_to(value, len(shape)).tolist()

    sketch.op(
        name,
        [
            sketch.random(shape, (-1.2, 1.3) if sketch.form == "float32" else None),
            sketch.random((), constant=True),
        ],
        window_dimensions=each(size),
        window_strides=each(stride),
        window_dilations=each(dilation),
        base_dilations=each(base),
        padding=np.broadcast_to(padding, (len(shape), 2)).ravel().tolist(),
        body_subgraph_index=combiner(sketch, by),
    )


def _windows():
    window = longs([2, 3]), longs([1, 2]), longs([2, 1])
    for forms, functions in (
        ("float32 int32", ("ADD", "MUL", "MINIMUM", "MAXIMUM")),
        ("bool", ("ALL", "ANY")),
    ):
        for function in functions:
            yield from variants(one, forms, "REDUCE_WINDOW", X(5, 9), C(), *window, reduce_function=function)
    name = "STABLEHLO_REDUCE_WINDOW"
    for by in ("STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", "STABLEHLO_ADD", "STABLEHLO_MULTIPLY"):
        forms = "float32 plain_int8 plain_uint8 plain_int16 int32 int64"
        yield from variants(reduce_window, forms, name, by, (2, 7, 8, 5), (1, 3, 2, 1), (1, 2, 2, 1))
    for by in ("LOGICAL_AND", "LOGICAL_OR"):
        yield from variants(reduce_window, "bool", name, by, (5, 9), 2)
    for by, shape, size, options in (
        (
            "MAXIMUM",
            (2, 3, 9, 9),
            (1, 1, 3, 3),
            {"stride": (1, 1, 2, 2), "padding": ((0, 0), (0, 0), (1, 1), (1, 1))},
        ),
        ("ADD", (3, 40), (1, 40), {"padding": ((0, 0), (39, 0))}),
        ("ADD", (3, 40), (2, 40), {}),
        ("MUL", (6, 7), 2, {"dilation": (2, 3), "base": (2, 1), "padding": ((-2, 1), (2, -1))}),
        ("ADD", (3, 4), (4, 2), {}),
    ):
        yield from variants(reduce_window, "float32", name, by, shape, size, **options)


def pad(sketch, name, shape, low, high, interior):
    options = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": interior}
    exactly(sketch, name, X(*shape), X(), **options)


def _paddings():
    yield from variants(pad, f"{MOVED} bool", "STABLEHLO_PAD", (3, 5), [1, 2], [0, 3], [2, 1])
    for low, high, interior in (
        ([1, 0, 2], [0, 3, 1], [0, 0, 0]),
        ([-1, 0, -3], [2, -2, -1], [0, 0, 0]),
        ([-1, 2, -4], [-2, -3, 1], [1, 2, 2]),
    ):
        yield from variants(pad, "float32", "STABLEHLO_PAD", (4, 5, 6), low, high, interior)
    yield from variants(exactly, MOVED, "DILATE", X(3, 4, 5), [2, 1, 3], C())


def random_bits(sketch, name, algorithm, words, shape):
    state = sketch.rng.integers(0, 2**64, words, np.uint64)
    state[1] |= np.uint64(2**32 - 2)  # the counter carries
    outputs = sketch.op(name, [sketch.operand(state, "uint64")], ["uint64", sketch.kind], algorithm=algorithm)
    outputs[0].shape, outputs[1].shape = (words,), shape


def whole_range(sketch, name, *shapes, counts=None):
    """With `counts`, the second operand lies in that span."""
    values = [host.random_array(sketch.rng, shape, sketch.kind.dtype) for shape in shapes]
    operands = [
        sketch.operand(values[0]),
        sketch.random(shapes[1], counts) if counts else sketch.operand(values[1]),
    ]
    sketch.op(name, operands)


def _bits():
    for algorithm, words in (("PHILOX", 2), ("PHILOX", 3), ("THREEFRY", 2), ("DEFAULT", 2)):
        name = "STABLEHLO_RNG_BIT_GENERATOR"
        yield from variants(random_bits, "uint32 int32 uint64 int64", name, algorithm, words, (3, 7))
    for shapes in (((3, 37), (3, 37)), ((2, 1, 5), (3, 1))):
        yield from variants(whole_range, BITS, "BITWISE_XOR", *shapes)
        yield from variants(whole_range, BITS, "RIGHT_SHIFT", *shapes, counts=(0, 40))
    yield from variants(whole_range, "int32", "RIGHT_SHIFT", (37,), (37,), counts=(-3, 3))
    yield from variants(whole_range, f"{BITS} int64 bool", "STABLEHLO_AND", (3, 37), (3, 37))
    forms = "plain_int8 plain_int16 int32"
    yield from variants(whole_range, forms, "STABLEHLO_SHIFT_LEFT", (3, 37), (3, 37), counts=(0, 31))
    for form, shape, to in (
        ("float32", (3, 5), "uint32"),
        ("float32", (3, 5), "plain_uint8"),
        ("int64", (), "uint16"),
        ("plain_int16", (3, 2), "int32"),
        ("uint32", (2,), "uint64"),
        ("complex64", (7,), "float32"),
    ):
        yield from variants(exactly, form, "BITCAST", X(*shape), to=to)
    yield from variants(exactly, "uint32", "BITCAST", Given([0x3F800000, 0xC0490FDB]), to="float32")
    for form, to in (("uint32", "float32"), ("uint32", "int64"), ("uint16", "int32"), ("int32", "uint32")):
        yield from variants(exactly, form, "CAST", X(37, span=(0, 65535)), to=to)
    yield from variants(exactly, "uint32", "CAST", Given([2**32 - 1, 2**31]), to="float32")
    yield from variants(exactly, "float32", "CAST", X(37, span=(0, 60000)), to="uint16")


def _arithmetic():
    for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
        yield from variants(one, NUMBERS, "STABLEHLO_" + name, X(3, 37), X(3, 37))


def cases():
    return itertools.chain(_scatters(), _gathers(), _windows(), _paddings(), _bits(), _arithmetic())
