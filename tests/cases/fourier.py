"""RFFT2D, and complex numbers."""

import numpy as np

from .case import X, one, variants


def rfft2d(sketch, shape, length):
    sketch.op("RFFT2D", [sketch.random(shape), length], "complex64")
    if length[1] == 1:  # which the host's kernel gets wrong
        sketch.oracle = lambda inputs: [np.fft.rfft2(inputs[0], length).astype(np.complex64)]


def spectrogram(sketch, frames, length):
    spectrum = sketch.op("RFFT2D", [sketch.random((frames, 1, length - 9)), [1, length]], "complex64")
    sketch.op("COMPLEX_ABS", [sketch.op("RESHAPE", [spectrum, [frames, -1]])], "float32")


def huge_magnitude(sketch, name):
    sketch.op(name, [sketch.operand([3e30 + 4e30j, -3e29j], "complex64")], "float32")


def cases():
    for shape, length in (
        ((5, 1, 512), [1, 512]),
        ((2, 3, 1, 256), [1, 256]),
        ((1, 2), [1, 2]),
        ((3, 1, 4), [1, 4]),
        ((1, 8), [1, 8]),
        ((4, 4), [4, 4]),
        ((3, 8, 16), [8, 16]),
        ((2, 32, 2), [32, 2]),
        ((2, 5, 11), [16, 32]),  # padded
        ((3, 9, 70), [2, 64]),  # cropped
        ((2, 4, 3), [4, 1]),
        ((1, 3000), [1, 4096]),
    ):
        yield from variants(rfft2d, "float32", shape, length)
    yield from variants(spectrogram, "float32", 7, 128)
    for name in ("COMPLEX_ABS", "REAL", "IMAG"):
        for shape in ((3, 37), ()):
            yield from variants(one, "complex64", name, X(*shape), to="float32")
    yield from variants(huge_magnitude, "complex64", "COMPLEX_ABS")
