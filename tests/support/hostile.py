"""Small models that ask for absurd things. Each must run or be refused; the sanitizers run them all too."""

import numpy as np

from builder import Model, Type

MOST = 2**31 - 1
BYTES = Type("int8", 0.05, 3)


def single(name, *operands, kind=None, to=None, **options):
    """One operator. A tuple stands for an input of that shape, and anything else for a constant."""
    model = Model()
    inputs = [model.input(x, kind or "float32") if isinstance(x, tuple) else x for x in operands]
    inputs = [
        model.constant(x, kind or "float32") if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x
        for x in inputs
    ]
    return model.output(model.op(name, inputs, to or kind or "float32", **options))


def _windows():
    filters = {"CONV_2D": (4, 3, 3, 4), "DEPTHWISE_CONV_2D": (1, 3, 3, 4)}
    for kind in (None, BYTES):
        for value in (0, 40000, 2**27, MOST):
            for key in ("stride", "dilation"):
                for name, shape in filters.items():
                    bias = np.zeros(4, "int32" if kind else "float32")
                    yield single(name, (1, 6, 5, 4), np.ones(shape), bias, kind=kind, **{key: value})
            for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
                yield single(name, (1, 6, 5, 4), kind=kind, filter=value)
                yield single(name, (1, 6, 5, 4), kind=kind, filter=2, stride=value)
            yield single(
                "TRANSPOSE_CONV", [1, 6, 5, 4], np.ones((4, 3, 3, 4)), (1, 1, 1, 4), kind=kind, stride=value
            )


def _int4_output():
    model = single("NEG", (2,))
    return model.output(model.constant(np.ones(35), Type("int4", 0.5)))


def _no_output():
    model = single("BATCH_MATMUL", (2, 2), (2, 2), version=1)
    model.outputs, model.operators[0].outputs = model.inputs[:1], []
    return model


def _short_indices():
    for axis in (0, 1):
        yield single("ARG_MAX", (40, 70), np.int32(axis), to="int16")
    for name in ("SHAPE", "RANK"):
        yield single(name, (40, 70), to="int16")


def hostile_models():
    yield from _windows()
    yield from _short_indices()
    yield _int4_output()
    yield _no_output()
