"""Models that the tests of the file reader, the API, the command and the package share."""

import numpy as np

import host
from builder import Model


def classifier():
    """A convolution with a residual add, then five scores. Its batch is dynamic."""
    rng = np.random.default_rng(1)
    model = Model("classify")
    image = model.input([1, 8, 8, 4], name="image", signature=(-1, 8, 8, 4))
    filters, bias, dense = (host.random_array(rng, s, "float32") for s in ((4, 3, 3, 4), 4, (5, 256)))
    features = model.op("ADD", [model.op("CONV_2D", [image, filters, bias], padding="SAME"), image])
    scores = model.op("FULLY_CONNECTED", [features, dense, None])
    scores.name = "scores"
    return host.settle_shapes(model.output(scores))


def echo(shape, kind="float32"):
    """Its output is its input."""
    model = Model()
    x = model.input(shape, kind, name="x")
    return model.output(model.op("RESHAPE", [x, list(shape)], shape=shape))


def difference():
    model = Model("subtract")
    a, b = (model.input([2, 3], name=name) for name in "ab")
    return model.output(model.op("SUB", [a, b], shape=(2, 3)), model.op("NEG", [b], shape=(2, 3)))


def partly_declined():
    """Node 1 is one that only the host has."""
    model = Model()
    x = model.op("NEG", [model.input([3, 3])], shape=(3, 3))
    return model.output(model.op("MATRIX_DIAG", [x], shape=(3, 3, 3)))


def save(model, folder, name="model.tflite"):
    (folder / name).write_bytes(bytes(model))
    return folder / name
