"""FULLY_CONNECTED and BATCH_MATMUL."""

import itertools

import numpy as np

import host
from builder import Type

from .case import ACTIVATIONS, C, X, one, variants
from .convolution import CHANNELS, EVERY, MAIN

DYNAMIC = "dyn dyn_tensor dyn_w4 dyn_w4_tensor"


def fully_connected(sketch, shape, out, *, depth=None, bias="constant", weights="constant", **options):
    x, depth = sketch.random(shape), depth or shape[-1]
    w = sketch.weights((out, depth), depth, constant=weights == "constant")
    b = {"absent": [None], "omitted": []}.get(bias)
    b = [sketch.random([out], constant=bias == "constant")] if b is None else b
    sketch.op("FULLY_CONNECTED", [x, w, *b], **options)


def sparse_fully_connected(sketch, block):
    """Sparse weights with no DENSIFY in front."""
    kept = np.kron(sketch.rng.integers(0, 2, (12 // block[0], 32 // block[1])), np.ones(block))
    w = sketch.constant(sketch.values((12, 32)) * kept, "float32", sparse_block=block)
    sketch.op("FULLY_CONNECTED", [sketch.random((3, 32)), w, sketch.random([12], constant=True)])


def extreme_fully_connected(sketch, ratio):
    """The largest sums that 8 bits allow, under a requantisation ratio that is far from the usual."""
    low, high = np.iinfo(sketch.kind.dtype).min, np.iinfo(sketch.kind.dtype).max
    unsigned = low == 0
    x = sketch.operand(np.repeat([[low], [high], [low + 1]], 70, 1), Type(sketch.kind.name, 1.0, low))
    rows = np.repeat([[low + (not unsigned)], [high], [1 + 128 * unsigned]], 70, 1)
    w = sketch.constant(rows, Type(sketch.kind.name, 1.0, 128 * unsigned))
    bias = sketch.constant([0, -1, 1], Type("int32", 1.0))
    sketch.op("FULLY_CONNECTED", [x, w, bias], Type(sketch.kind.name, 1 / ratio, low + 128))


def widening_fully_connected(sketch, rows, depth, out, *, shuffled=False, **options):
    """uint8 operands with an int16 result. Shuffled weights are random bytes in any order."""
    x = sketch.random((rows, depth), kind=Type("uint8", 0.01, 128 if shuffled else 97))
    w = sketch.random((out, depth), kind=Type("uint8", 0.004, 128 if shuffled else 140), constant=True)
    bias = sketch.random([out], (-9999, 9999), Type("int32", 0.00004), constant=True)
    results = [Type("int16", 2**-12), x.type][: 1 + shuffled]
    options |= {"weights_format": "SHUFFLED4x16INT8", "version": 2} if shuffled else {}
    sketch.output(sketch.op("FULLY_CONNECTED", [x, w, bias], results, shape=x.shape, **options)[0])


def blockwise_fully_connected(sketch, shape, out, block):
    inputs = [
        sketch.random(shape),
        sketch.blockwise(out, shape[-1], block),
        sketch.random([out], constant=True),
    ]
    sketch.op("FULLY_CONNECTED", inputs, keep_num_dims=True, version=13)  # hosts without blocks refuse it
    sketch.host = host.optimised  # the reference kernel ignores the scales


def old_hybrid(sketch, name, shape, weights, **options):
    w = C(*weights, span=(-127, 127), kind=Type("int8", 0.002))
    one(sketch, name, X(*shape), w, C(weights[0]), **options)
    sketch.disguise_as_uint8()


def _fully_connected():
    recipe = fully_connected
    for sizes in ((1, 1, 1), (3, 37, 19), (9, 300, 33)):
        yield from variants(widening_fully_connected, "uint8", *sizes)
    yield from variants(widening_fully_connected, "uint8", 3, 37, 19, activation="RELU_N1_TO_1")
    for sizes in ((1, 16, 4), (4, 48, 20)):
        yield from variants(widening_fully_connected, "uint8", *sizes, shuffled=True)
    for sizes in (
        ((1, 32), 4, 32),
        ((3, 96), 19, 32),
        ((2, 5, 640), 33, 128),
        ((2, 48), 9, 6),
        ((1, 128), 150, 32),
    ):
        yield from variants(blockwise_fully_connected, "hybrid", *sizes)
    yield from variants(old_hybrid, "hybrid", "FULLY_CONNECTED", (3, 37), (19, 37))
    yield from variants(old_hybrid, "hybrid", "CONV_2D", (2, 7, 6, 5), (9, 3, 2, 5), padding="SAME")
    weights = C(19, 37, span=(-127, 127), kind=Type("int8", 0.0005))
    yield from variants(one, "hybrid", "FULLY_CONNECTED", X(3, 37), weights, C(19), activation="TANH")
    for index, out in enumerate(CHANNELS):
        depth = 2 * CHANNELS[(3 * index + 4) % 10] + index % 2
        for rows in (1, 2 + index):
            yield from variants(recipe, MAIN + " i16 dyn", (rows, depth), out)
        yield from variants(recipe, "dyn_w4", (1 + index % 3, 2 * depth), out)
    for shape, out in (((1, 1283), 301), ((67, 260), 130), ((2, 4100), 9)):
        yield from variants(recipe, MAIN + " dyn", shape, out)
    for activation in ACTIVATIONS:
        yield from variants(recipe, MAIN + " i16 dyn", (3, 21), 19, activation=activation)
    yield from variants(recipe, EVERY + " i16_w4 dyn_tensor dyn_w4 dyn_w4_tensor", (5, 34), 13)
    wide = C(13, 34, span=(-999, 999), kind=Type("int16", 0.0001))
    yield from variants(one, "int16", "FULLY_CONNECTED", X(5, 34), wide, None, version=7)
    yield from variants(recipe, DYNAMIC, (5, 34), 13, asymmetric_quantize_inputs=True)
    yield from variants(recipe, "i8_w4 dyn_w4 dyn_w2", (3, 7), 5)  # rows that start in the middle of a byte
    for rows in (1, 7):
        yield from variants(recipe, "i8_w4 dyn_w4 dyn_w2", (rows, 200), 150)
    for keep in (False, True):
        for shape in ((9,), (2, 3, 9), (2, 1, 2, 1, 2, 3, 9)):
            yield from variants(recipe, "float32 i8 dyn", shape, 5, keep_num_dims=keep)
    yield from variants(recipe, MAIN + " dyn", (2, 3, 4, 5), 7, depth=60)
    yield from variants(recipe, "float32", (0, 9), 5)
    for bias in ("absent", "omitted", "input"):
        yield from variants(recipe, MAIN + " i16 dyn", (3, 17), 10, bias=bias)
    yield from variants(recipe, MAIN + " i16 dyn", (3, 17), 10, weights="input")
    for block in ((1, 1), (1, 4)):
        yield from variants(sparse_fully_connected, "float32", block)
    for ratio in (1e-9, 5e-5, 0.5, 3.0):
        yield from variants(extreme_fully_connected, "int8 uint8", ratio)
    for shape in ((3, 7), (1, 9), (5,)):  # what is left after the last whole row is ignored
        yield from variants(
            fully_connected, "float32 i8 u8 dyn" if shape != (5,) else "float32", shape, 6, depth=8
        )


def _batch_matmul():
    def matmul(forms, *operands, **options):
        return variants(one, forms, "BATCH_MATMUL", *operands, **options)

    for adj_x, adj_y in itertools.product((False, True), repeat=2):
        for m, k, n in ((5, 7, 9), (1, 33, 17), (19, 16, 1), (37, 40, 35)):
            a, b = (k, m) if adj_x else (m, k), (n, k) if adj_y else (k, n)
            yield from matmul("float32 i8 i16", X(2, *a), X(2, *b), adj_x=adj_x, adj_y=adj_y)
            yield from matmul("float32 i8 dyn_tensor", X(3, *a), C(*b), adj_x=adj_x, adj_y=adj_y)
    for a, b in (((), ()), ((), (3,)), ((2, 1), (1, 3)), ((2, 1, 3), (2, 1)), ((1,), (2, 2, 2))):
        yield from matmul("float32 i8", X(*a, 4, 5), X(*b, 5, 3))
    yield from matmul("float32 i8", C(6, 5), X(2, 5, 9))
    yield from matmul("float32 f16w i8 i16 dyn_tensor", X(2, 6, 21), C(2, 21, 9))
    yield from matmul("dyn_tensor", X(2, 6, 21), C(21, 9), asymmetric_quantize_inputs=True)
    yield from matmul("float32 i8", X(1, 4, 65, 32), X(1, 4, 32, 67))
    yield from matmul("int8", X(2, 3, 9), X(2, 9, 5), to="int32")


def cases():
    return itertools.chain(_fully_connected(), _batch_matmul())
