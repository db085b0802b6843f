"""Convolutions. Their sizes straddle the vector widths and tile sizes of the tuned kernels."""

import itertools

import numpy as np

import host

from .case import ACTIVATIONS, C, X, one, variants

MAIN = "float32 i8 u8"
EVERY = MAIN + " f16w i8_tensor i8_w4 i16 i16_tensor i16_bias32 dyn"
CHANNELS = (1, 3, 7, 8, 9, 16, 17, 24, 33, 40)


def _bias(sketch, channels, bias):
    if bias == "absent":
        sketch.host_only.append(sketch.constant(np.zeros(channels, np.float32)))
        return sketch.host_only[-1]
    return sketch.random([channels], constant=bias == "constant")


def _kernel(size):
    return (size, size) if isinstance(size, int) else size


def conv_2d(sketch, shape, out, size, *, groups=1, bias="constant", weights="constant", **options):
    x, extent = sketch.random(shape), (*_kernel(size), shape[3] // groups)
    w = sketch.weights((out, *extent), np.prod(extent), constant=weights == "constant")
    sketch.op("CONV_2D", [x, w, _bias(sketch, out, bias)], **options)


def depthwise_conv_2d(sketch, shape, size, *, multiplier=1, bias="constant", weights="constant", **options):
    x, out = sketch.random(shape), shape[3] * multiplier
    w = sketch.weights((1, *_kernel(size), out), np.prod(_kernel(size)), 3, constant=weights == "constant")
    sketch.op("DEPTHWISE_CONV_2D", [x, w, _bias(sketch, out, bias)], depth_multiplier=multiplier, **options)


def transpose_conv(sketch, shape, result, size, *, bias="constant", weights="constant", **options):
    x, out = sketch.random(shape), result[2]
    w = sketch.weights((out, *_kernel(size), shape[3]), 2 * shape[3], constant=weights == "constant")
    b = [] if bias == "absent" else [_bias(sketch, out, bias)]
    sketch.op("TRANSPOSE_CONV", [[shape[0], *result], w, x, *b], x.type, **options)


def conv_3d(sketch, *operands, **options):
    one(sketch, "CONV_3D", *operands, **options)
    sketch.host = host.reference  # dilation makes the optimised kernel write out of bounds


def conv_3d_transpose(sketch, out, size, bias=True, *, padding, stride=1, dilation=1, **options):
    reach = (np.subtract(size, 1) * dilation + 1) if padding == "VALID" else 1
    image = (np.subtract(out[1:4], reach) // stride + 1).tolist()
    x, weights = sketch.random((out[0], *image, 5)), sketch.weights((*size, out[4], 5), 5)
    operands = [list(out), weights, x, sketch.random([out[4]], constant=True)][: 3 + bias]
    sketch.op(
        "CONV_3D_TRANSPOSE", operands, "float32", padding=padding, stride=stride, dilation=dilation, **options
    )


def _dense():
    for index, channels in enumerate(CHANNELS):
        out, activation = CHANNELS[(3 * index + 4) % 10], (*ACTIVATIONS, "NONE")[index % 4]
        yield from variants(conv_2d, MAIN + " i16 dyn", (1, 5, 7, channels), out, 1, activation=activation)
        yield from variants(conv_2d, MAIN + " i16 dyn", (1, 7, 6, out), channels, 3, activation=activation)
        yield from variants(conv_2d, MAIN, (1, 1, 1, 4 * out + 1), channels, 1)
        yield from variants(conv_2d, MAIN, (1, 13, 19, 3), channels, 3, stride=2, activation=activation)
    for pixels in range(2, 15):
        yield from variants(conv_2d, "float32 i8", (1, 1, pixels, 12), 20, 1)
    for size, stride, padding in itertools.product(
        (1, 2, 3, 5, (1, 4), (7, 1)), (2, (1, 3)), ("SAME", "VALID")
    ):
        yield from variants(conv_2d, MAIN, (2, 10, 11, 5), 9, size, stride=stride, padding=padding)
    for dilation, stride, padding in itertools.product((2, (3, 1), 6), (1, 2), ("SAME", "VALID")):
        geometry = {"dilation": dilation, "stride": stride, "padding": padding}
        yield from variants(conv_2d, MAIN, (1, 14, 15, 9), 17, 3, **geometry)
    for channels, out, groups in ((4, 6, 2), (24, 24, 3), (32, 64, 4), (6, 6, 6), (5, 15, 5), (34, 18, 2)):
        for size in (1, 3):
            yield from variants(conv_2d, MAIN + " i16 dyn", (2, 6, 7, channels), out, size, groups=groups)
    for shape, out, size, stride in (
        ((3, 1, 1, 17), 9, 3, 1),  # all but one tap in the padding
        ((1, 2, 3, 4), 8, 7, 1),
        ((2, 2, 4, 1), 3, 2, 2),
        ((1, 37, 41, 3), 24, 7, 2),
        ((2, 32, 32, 3), 16, 3, 1),
        ((1, 33, 30, 3), 32, 5, 2),
        ((1, 49, 10, 1), 64, (10, 4), 2),
        ((1, 32, 32, 3), 48, 8, 8),
        ((1, 31, 29, 16), 96, 1, 1),
        ((1, 31, 29, 96), 24, 1, 1),
        ((1, 3, 3, 1100), 70, 1, 1),
        ((1, 7, 7, 160), 330, 1, 1),
        ((1, 15, 15, 64), 72, 3, 2),
    ):
        yield from variants(conv_2d, MAIN + " dyn", shape, out, size, stride=stride, activation="RELU6")
    for size in (1, 3):
        yield from variants(
            conv_2d, EVERY + " i16_w4 dyn_tensor dyn_w4 dyn_w2", (2, 6, 5, 11), 13, size, activation="RELU"
        )
        yield from variants(conv_2d, MAIN + " i16 dyn", (1, 6, 5, 9), 10, size, bias="absent")
        yield from variants(conv_2d, MAIN + " i16 dyn", (1, 6, 5, 9), 10, size, weights="input")
        yield from variants(conv_2d, MAIN, (1, 6, 5, 9), 10, size, bias="input")
    yield from variants(conv_2d, "float32", (1, 4, 5, 3), 4, 3, activation="TANH")  # which the host ignores


def _winograd():
    """3x3 with stride 1 and enough channels, on images that end inside a tile of 2, 4 or 6."""
    for shape, out, padding in (
        ((1, 16, 16, 16), 16, "SAME"),
        ((1, 17, 19, 24), 40, "SAME"),
        ((2, 13, 10, 33), 17, "VALID"),
        ((1, 7, 7, 128), 130, "SAME"),
        ((1, 14, 14, 64), 64, "SAME"),
        ((1, 27, 30, 32), 48, "VALID"),
        ((3, 9, 5, 48), 32, "SAME"),
        ((1, 1, 50, 32), 32, "SAME"),
        ((1, 3, 3, 64), 64, "VALID"),
        ((1, 45, 47, 8), 16, "SAME"),
        ((1, 6, 6, 300), 36, "SAME"),
    ):
        activation = "RELU" if padding == "SAME" else "NONE"
        yield from variants(conv_2d, MAIN + " dyn", shape, out, 3, padding=padding, activation=activation)
    yield from variants(conv_2d, MAIN, (1, 16, 16, 32), 32, 3, bias="absent")
    yield from variants(conv_2d, MAIN, (1, 16, 16, 32), 32, 3, weights="input")
    yield from variants(conv_2d, MAIN, (1, 16, 16, 64), 64, 3, groups=2)


def _depthwise():
    recipe = depthwise_conv_2d
    for index, channels in enumerate((*CHANNELS, 72, 130)):
        activation = (*ACTIVATIONS, "NONE")[index % 4]
        for size, stride in ((3, 1), (3, 2), (5, 1 + index % 2)):
            shape = (1, 6 + index % 3, 5 + index, channels)
            yield from variants(recipe, MAIN, shape, size, stride=stride, activation=activation)
    for size, stride, padding in itertools.product((1, 2, 3, 7, (1, 5)), (1, (3, 2)), ("SAME", "VALID")):
        yield from variants(recipe, MAIN, (2, 9, 10, 19), size, stride=stride, padding=padding)
    for dilation, stride, padding in itertools.product((2, (1, 4)), (1, 2), ("SAME", "VALID")):
        yield from variants(
            recipe, MAIN, (1, 12, 13, 24), 3, dilation=dilation, stride=stride, padding=padding
        )
    for channels, multiplier in ((1, 8), (1, 19), (3, 2), (8, 4), (17, 3)):
        yield from variants(
            recipe, MAIN + " i16 dyn", (2, 7, 8, channels), 3, multiplier=multiplier, stride=2
        )
    for shape, size in (((2, 1, 1, 40), 3), ((1, 2, 2, 16), 5), ((1, 57, 55, 32), 3), ((1, 14, 14, 240), 5)):
        yield from variants(recipe, MAIN, shape, size)
    yield from variants(recipe, MAIN, (1, 17, 17, 9), 17, padding="VALID")
    yield from variants(recipe, EVERY.replace("i16_bias32", ""), (2, 6, 5, 11), 3, activation="RELU")
    yield from variants(recipe, MAIN + " i16", (1, 6, 5, 9), 3, bias="absent")
    yield from variants(recipe, MAIN + " i16", (1, 6, 5, 9), 3, weights="input")
    yield from variants(recipe, MAIN, (1, 6, 5, 9), 3, bias="input")


def _transposed():
    recipe = transpose_conv
    for index, channels in enumerate(CHANNELS):
        result = (10, 6, CHANNELS[(3 * index + 4) % 10])
        yield from variants(recipe, MAIN, (1, 5, 3, channels), result, 2 + index % 3, stride=2)
    for result, size, stride, padding in (
        ((4, 5), 3, 1, "SAME"),
        ((6, 7), 3, 1, "VALID"),
        ((7, 9), 3, 2, "SAME"),
        ((9, 11), 3, 2, "VALID"),
        ((10, 12), 3, 2, "VALID"),  # a last row and column that no input reaches
        ((8, 10), 1, 2, "SAME"),
        ((12, 15), 2, 3, "SAME"),
        ((12, 10), (5, 2), (3, 2), "SAME"),
        ((16, 20), 8, 4, "SAME"),
    ):
        yield from variants(recipe, MAIN, (2, 4, 5, 6), (*result, 9), size, stride=stride, padding=padding)
    for activation in ACTIVATIONS:
        yield from variants(recipe, MAIN, (1, 3, 4, 5), (6, 8, 7), 3, stride=2, activation=activation)
    yield from variants(recipe, EVERY.replace("i8_w4", ""), (2, 3, 4, 11), (6, 8, 13), 3, stride=2)
    yield from variants(recipe, MAIN, (1, 1, 1, 20), (4, 4, 12), 4, padding="VALID")
    yield from variants(recipe, MAIN, (1, 16, 17, 48), (32, 34, 24), 2, stride=2)
    yield from variants(recipe, MAIN + " i16", (1, 3, 4, 5), (6, 8, 7), 4, stride=2, bias="absent")
    yield from variants(recipe, MAIN, (1, 3, 4, 5), (6, 8, 7), 4, stride=2, weights="input", bias="input")


def _volumes():
    x = X(2, 5, 6, 7, 3)
    for padding in ("SAME", "VALID"):
        for geometry in ({"stride": 1}, {"stride": (2, 1, 3)}, {"dilation": (2, 1, 2)}):
            yield from variants(conv_3d, "float32", x, C(2, 3, 3, 3, 9), C(9), padding=padding, **geometry)
    yield from variants(conv_3d, "float32", x, C(1, 1, 1, 3, 17), None, activation="RELU6")
    yield from variants(conv_3d, "float32", x, X(3, 2, 1, 3, 4), X(4))
    for padding in ("SAME", "VALID"):
        for geometry in ({}, {"stride": 2}, {"stride": (1, 3, 2)}, {"dilation": (2, 1, 2)}):
            yield from variants(
                conv_3d_transpose, "float32", (2, 6, 7, 8, 9), (2, 3, 3), padding=padding, **geometry
            )
    yield from variants(
        conv_3d_transpose,
        "float32",
        (1, 4, 4, 4, 1),
        (2, 2, 2),
        False,
        padding="SAME",
        stride=2,
        activation="RELU",
    )


def cases():
    return itertools.chain(_dense(), _winograd(), _depthwise(), _transposed(), _volumes())
