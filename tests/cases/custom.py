"""Custom operators. The host has a builtin kernel for the last of them only. The others bring an oracle."""

import itertools
import struct

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import host
from builder import Model, Type

from .case import variants


def convolution_2d_transpose_bias(sketch, shape, out, size, stride, padding):
    """MediaPipe's. Its options are three ints: the padding, then the strides across and down."""
    x, b = sketch.random(shape), sketch.random([out], constant=True)
    w = sketch.weights((out, *size, shape[3]), shape[3])
    options = struct.pack("<3i", {"SAME": 1, "VALID": 2}[padding], *reversed(stride))
    sketch.custom("Convolution2DTransposeBias", [x, w, b], options=options)

    overhang = [0, 0] if padding == "SAME" else np.subtract(size, stride)
    result = [shape[0], *(np.multiply(shape[1:3], stride) + overhang).tolist(), out]
    twin = Model()
    operands = [result, w, twin.input(shape), b]
    twin.output(twin.op("TRANSPOSE_CONV", operands, "float32", stride=stride, padding=padding))
    sketch.oracle = lambda inputs: host.run(host.reference(twin), inputs)


def _pool_options(size, padding):
    return struct.pack("<10i", {"SAME": 1, "VALID": 2}[padding], *reversed(size), *reversed(size), *[0] * 5)


def _xnnpack(content):
    interpreter = Interpreter(model_content=content)
    interpreter.allocate_tensors()
    return interpreter


def max_pooling_with_argmax(sketch, shape, size, padding="VALID", *, unpool=False):
    """Rounded values tie. The places are integers typed float32, so they are judged by their bits."""
    x, options = sketch.operand(sketch.values(shape).round()), _pool_options(size, padding)
    counts = [-(-n // k) if padding == "SAME" else n // k for n, k in zip(shape[1:3], size, strict=True)]
    pooled = (shape[0], *counts, shape[3])
    values, places = sketch.custom(
        "MaxPoolingWithArgmax2D", [x], ["float32"] * 2, shape=pooled, options=options
    )
    if unpool:
        whole = (shape[0], *np.multiply(counts, size), shape[3])
        sketch.custom(
            "MaxUnpooling2D",
            [sketch.op("NEG", [values], shape=pooled), places],
            shape=whole,
            options=_pool_options(size, "VALID"),
        )
    else:
        sketch.output(values, sketch.op("BITCAST", [places], "int32", shape=pooled))
    sketch.host = _xnnpack
    sketch.exact()


def _pool_3d(x, combine, size, stride, padding):
    """Pads with NaN, which `combine` leaves out."""
    edges = [(0, 0)] * 5
    for axis, (n, k, s) in enumerate(zip(x.shape[1:4], size, stride, strict=True), 1):
        total = max((-(-n // s) - 1) * s + k - n, 0) if padding == "SAME" else 0
        edges[axis] = (total // 2, total - total // 2)
    padded = np.pad(x.astype(float), edges, constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, size, axis=(1, 2, 3))
    return combine(windows[:, :: stride[0], :: stride[1], :: stride[2]], axis=(5, 6, 7))


def pool_3d(sketch, name, size, stride, padding, activation=None):
    """With an activation the options have Arm NN's form, and otherwise TFLite's."""
    options = {"ksize": [1, *size, 1], "strides": [1, *stride, 1], "padding": padding}
    options |= {"activation": activation} if activation else {"data_format": "NDHWC"}
    sketch.custom(name, [sketch.random((2, 5, 6, 7, 9))], options=options)

    def oracle(inputs):
        y = _pool_3d(inputs[0], np.nanmax if name == "MaxPool3D" else np.nanmean, size, stride, padding)
        y = np.maximum(y, 0) if activation == "kTfLiteActRelu" else y
        return [(y if sketch.form == "float32" else np.round(y)).astype(sketch.kind.dtype)]

    sketch.oracle = oracle
    if name == "MaxPool3D":
        sketch.exact()


def tflite_detection_postprocess(sketch, classes, *, background=1, **overrides):
    """Enough boxes pass the threshold to fill the outputs, whose remainder the host leaves unwritten."""
    boxes, quantised = 120, sketch.form == "uint8"
    encodings = sketch.random((1, boxes, 4), kind=Type("uint8", 0.02, 128) if quantised else None)
    count = boxes * (classes + background)
    distinct = sketch.rng.permutation(count).reshape(1, boxes, -1)  # the order of ties is not defined
    kind = Type("uint8", 1 / 256) if quantised else None
    scores = sketch.operand(distinct + 256 - count if quantised else distinct / count, kind)
    places = np.hstack([sketch.rng.uniform(0, 1, (boxes, 2)), sketch.rng.uniform(0.2, 0.6, (boxes, 2))])
    anchors = sketch.constant(places * 255 if quantised else places, kind or "float32")
    options = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": classes}
    options |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.3}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0} | overrides
    sketch.custom(
        "TFLite_Detection_PostProcess", [encodings, scores, anchors], ["float32"] * 4, options=options
    )


def cases():
    for shape, out, size, stride, padding in (
        ((1, 5, 7, 16), 1, (2, 2), (2, 2), "SAME"),
        ((2, 4, 3, 9), 17, (3, 3), (2, 2), "SAME"),
        ((1, 4, 3, 3), 8, (4, 3), (2, 1), "SAME"),
        ((1, 4, 5, 7), 3, (3, 3), (2, 2), "VALID"),
    ):
        yield from variants(convolution_2d_transpose_bias, "float32", shape, out, size, stride, padding)
    for name, padding in itertools.product(("AveragePool3D", "MaxPool3D"), ("SAME", "VALID")):
        yield from variants(pool_3d, "float32 int8 int16", name, (2, 3, 2), (2, 1, 3), padding)
        for activation in ("kTfLiteActNone", "kTfLiteActRelu"):
            yield from variants(pool_3d, "float32", name, (3, 2, 3), (1, 2, 2), padding, activation)
    for arguments in (((2, 8, 6, 19), (2, 2)), ((1, 7, 9, 3), (3, 2)), ((1, 5, 7, 4), (2, 2), "SAME")):
        for unpool in (False, True):
            yield from variants(max_pooling_with_argmax, "float32", *arguments, unpool=unpool)
    recipe = tflite_detection_postprocess
    yield from variants(recipe, "float32 uint8", 1)
    yield from variants(recipe, "float32 uint8", 2, background=0)
    yield from variants(recipe, "float32", 5)
    yield from variants(recipe, "float32", 5, max_classes_per_detection=2, max_detections=1)
    yield from variants(recipe, "float32", 5, use_regular_nms=True, detections_per_class=3)
    yield from variants(recipe, "float32", 3, use_regular_nms=True, nms_score_threshold=0.99)
