"""Pooling and resizing of images."""

import itertools

import numpy as np

from .case import ACTIVATIONS, Given, X, exactly, one, variants
from .convolution import CHANNELS

FORMS = "float32 int8 uint8 int16"
POOLS = (("AVERAGE_POOL_2D", one, FORMS), ("MAX_POOL_2D", exactly, FORMS), ("L2_POOL_2D", one, "float32"))


def _pools():
    for name, recipe, forms in POOLS:
        windows = ((2, 2), (3, 1), (3, 2), (2, 3), ((1, 4), (2, 1)))
        geometries = itertools.product(windows, ("SAME", "VALID"))
        for channels, ((size, stride), padding) in zip(CHANNELS, geometries, strict=True):
            x = X(2, 7, 9, channels)
            yield from variants(recipe, forms, name, x, filter=size, stride=stride, padding=padding)
        for activation in ACTIVATIONS:
            yield from variants(recipe, forms, name, X(1, 4, 5, 19), filter=2, activation=activation)
        yield from variants(recipe, forms, name, X(1, 7, 7, 130), filter=7, padding="VALID")
        yield from variants(recipe, forms, name, X(1, 2, 3, 5), filter=9)
        yield from variants(recipe, forms, name, X(1, 45, 47, 32), filter=3, stride=2)
    brightest = Given(np.full((1, 17, 17, 19), 255))
    yield from variants(exactly, "uint8", "AVERAGE_POOL_2D", brightest, filter=17, padding="VALID")


def _resizes():
    modes = ({}, {"align_corners": True}, {"half_pixel_centers": True})
    for name, recipe in (("RESIZE_BILINEAR", one), ("RESIZE_NEAREST_NEIGHBOR", exactly)):
        for mode in modes:
            yield from variants(recipe, FORMS, name, X(2, 3, 4, 17), [6, 8], **mode)
            yield from variants(recipe, FORMS, name, X(1, 5, 7, 3), [13, 4], **mode)
            for shape, size in (
                ((1, 1, 1, 40), [3, 5]),
                ((1, 6, 5, 8), [1, 1]),
                ((1, 4, 5, 1), [4, 5]),
                ((1, 9, 9, 21), [65, 65]),
                ((1, 14, 10, 2), [6, 30]),
            ):
                yield from variants(recipe, "float32 int8", name, X(*shape), size, **mode)
    both = modes[1] | modes[2]
    yield from variants(exactly, "float32", "RESIZE_NEAREST_NEIGHBOR", X(1, 3, 5, 2), [7, 4], **both)


def cases():
    return itertools.chain(_pools(), _resizes())
