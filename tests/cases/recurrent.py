"""LSTMs, RNNs and SVDF."""

import copy
import itertools

import numpy as np

import host
from builder import Type
from lstm import INTEGER_INPUT, add_lstm
from quantiser import encode, symmetric

from .case import variants

FORMS = "float32 hybrid int8"
FEATURES = (
    (),
    ("cifg",),
    ("peephole",),
    ("layer_norm",),
    ("projection",),
    ("projection", "projection_bias"),
    ("cifg", "peephole", "layer_norm", "projection", "projection_bias"),
)


def lstm(sketch, name, shape, cells, features=(), *, inputs=24, **options):
    x = sketch.random(shape, kind=INTEGER_INPUT if sketch.form == "int8" else None)
    batch = shape[1 if options.get("time_major") else 0]
    add_lstm(sketch, sketch.rng, x, batch, cells, form=sketch.form, features=features, name=name, **options)
    del sketch.operators[-1].inputs[inputs:]


def old_hybrid(sketch, name, shape, features):
    lstm(sketch, name, shape, 11, features)
    sketch.disguise_as_uint8()


def computed_weights(sketch, name):
    lstm(sketch, name, (2, 3, 7), 19)
    inputs = sketch.operators[-1].inputs
    inputs[2] = sketch.operand(inputs[2].data, inputs[2].type)


def basic(sketch, name, batch, depth, cells, *, scratch=False):
    """With `scratch`, the host's two working tensors are outputs of the model too."""
    fraction = cell = sums = matrix = bias = Type()
    spans = (-0.4, 0.4), (-1, 1)
    if sketch.form == "uint8":
        fraction, cell, sums = Type("uint8", 2**-7, 128), Type("int16", 2**-11), Type("int16", 2**-12)
        matrix, bias, spans = Type("uint8", 0.004, 117), Type("int32", 0.004 / 128), (None, (-9999, 9999))
    inputs = [
        sketch.random((batch, depth), kind=fraction),
        sketch.variable((batch, cells), fraction),
        sketch.random((4 * cells, depth + cells), spans[0], matrix, constant=True),
        sketch.random((4 * cells,), spans[1], bias, constant=True),
        sketch.variable((batch, cells), cell),
    ]
    outputs = sketch.op(name, inputs, [fraction, cell, fraction, sums], kernel_type="BASIC", version=2)
    sketch.output(*outputs[: 4 if scratch else 1 if sketch.form == "uint8" else 2])


def matrix(sketch, rows, columns, stored=None):
    values = sketch.values((rows, columns), (-1.2, 1.2), "float32") / np.sqrt(columns)
    stored = stored or ("int8" if sketch.form == "hybrid" else "float32")
    kind = Type() if stored == "float32" else symmetric(stored, values)
    return sketch.constant(encode(values, kind), kind)


def rnn_layer(sketch, x, units, time_major):
    state = sketch.variable((x.shape[1 if time_major else 0], units))
    return [
        matrix(sketch, units, x.shape[-1]),
        matrix(sketch, units, units),
        sketch.random([units], constant=True),
        state,
    ]


def judge_by_float_weights(sketch):
    """In dynamic range the host rounds the state to 8 bits, and its bidirectional kernel may crash."""
    twin = copy.deepcopy(sketch)
    twin.output(*twin.operators[-1].outputs)
    for x in twin.tensors():
        if x.type.name == "int8":
            x.type, x.data = Type(), x.data * np.float32(x.type.scale)
    sketch.host = lambda _: host.reference(twin)


def rnn(sketch, name, shape, units, **options):
    x = sketch.random(shape)
    sketch.op(name, [x, *rnn_layer(sketch, x, units, options.get("time_major"))], **options)
    if sketch.form == "hybrid" and shape[-1] > 32:
        judge_by_float_weights(sketch)


def old_hybrid_rnn(sketch, name):
    rnn(sketch, name, (2, 5, 7), 11, activation="RELU")
    sketch.disguise_as_uint8()


def second_input(sketch, shape, use):
    """For both directions, which needs weights for it, or in place of the first for the backward one."""
    return sketch.random((*shape[:2], 4) if use == "both" else shape) if use else None


def bidirectional_rnn(sketch, name, second=None, *, merge_outputs=False, time_major=False):
    x, other = sketch.random((3, 4, 7)), second_input(sketch, (3, 4, 7), second)
    layers = rnn_layer(sketch, x, 9, time_major) + rnn_layer(sketch, x, 9, time_major)
    weights = [matrix(sketch, 9, 4) if second == "both" else None for _ in range(2)]
    options = {"merge_outputs": merge_outputs, "time_major": time_major, "activation": "TANH"}
    sketch.op(name, [x, *layers, other, *weights], ["float32"] * (2 - merge_outputs), **options)
    judge_by_float_weights(sketch)


def bidirectional_lstm(sketch, name, features=(), second=None, *, merge_outputs=False, time_major=False):
    shape = (1 if merge_outputs and not time_major else 3, 4, 7)  # or the host would overrun its state
    x, other = sketch.random(shape), second_input(sketch, shape, second)
    for _ in range(2):
        add_lstm(sketch, sketch.rng, x, x.shape[time_major], 11, form=sketch.form, features=features)
    backward, forward = sketch.operators.pop().inputs, sketch.operators.pop().inputs
    weights = [matrix(sketch, 11, 4) if second == "both" and w else None for w in forward[1:5] * 2]
    operands = [x, *forward[1:18], *backward[1:18], *forward[18:20], *backward[18:20], other, *weights]
    options = {
        "merge_outputs": merge_outputs,
        "time_major": time_major,
        "activation": "TANH",
        "cell_clip": 0.9,
    }
    sketch.op(name, operands, ["float32"] * (2 - merge_outputs), **options)


def svdf(sketch, batch, depth, units, rank, memory, activation="RELU", *, bias=True):
    filters, integer = units * rank, sketch.form == "int8"
    feature = matrix(sketch, filters, depth, "int8" if integer else None)
    time = matrix(sketch, filters, memory, "int16" if integer else None)
    state = sketch.variable((batch, filters * memory), Type("int16", 0.002) if integer else Type())
    shift = Type("int32", 0.002 * time.type.scale) if integer else Type()
    shifts = (
        sketch.constant(encode(sketch.values([units], (-1, 1), "float32"), shift), shift) if bias else None
    )
    sketch.op(
        "SVDF",
        [sketch.random((batch, depth)), feature, time, shifts, state],
        rank=rank,
        activation=activation,
    )


def _simple_layers():
    forms, sequence = "float32 hybrid", "UNIDIRECTIONAL_SEQUENCE_RNN"
    for activation in ("TANH", "RELU", "RELU6", "NONE"):
        yield from variants(rnn, forms, "RNN", (3, 7), 19, activation=activation)
        yield from variants(rnn, forms, sequence, (2, 5, 7), 18, activation=activation)
    yield from variants(rnn, forms, sequence, (5, 3, 33), 64, activation="TANH", time_major=True)
    yield from variants(rnn, "float32", sequence, (1, 1, 1), 1, activation="TANH")
    yield from variants(old_hybrid_rnn, "hybrid", sequence)
    for sizes in ((2, 7, 5, 2, 10), (1, 40, 64, 1, 8), (3, 5, 1, 3, 1)):
        yield from variants(svdf, FORMS, *sizes)
    yield from variants(svdf, FORMS, 2, 7, 5, 2, 3, bias=False)
    yield from variants(svdf, "float32", 2, 7, 5, 2, 3, "TANH")


def _bidirectional_layers():
    for merge, time_major in itertools.product((False, True), repeat=2):
        layout = {"merge_outputs": merge, "time_major": time_major}
        yield from variants(bidirectional_rnn, "float32 hybrid", "BIDIRECTIONAL_SEQUENCE_RNN", **layout)
        yield from variants(bidirectional_lstm, "float32 hybrid", "BIDIRECTIONAL_SEQUENCE_LSTM", **layout)
    for second in ("both", "backward"):
        layout = {
            "time_major": second == "backward"
        }  # the host misreads the second input in the other layout
        yield from variants(
            bidirectional_rnn, "float32 hybrid", "BIDIRECTIONAL_SEQUENCE_RNN", second, **layout
        )
        for features in ((), ("cifg", "peephole", "projection", "projection_bias")):
            yield from variants(
                bidirectional_lstm,
                "float32",
                "BIDIRECTIONAL_SEQUENCE_LSTM",
                features,
                second,
                time_major=True,
            )


def cases():
    yield from _simple_layers()
    yield from _bidirectional_layers()
    sequence = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    for sizes in ((1, 1, 1), (2, 7, 19), (5, 33, 16)):
        yield from variants(basic, "float32 uint8", "LSTM", *sizes)
    yield from variants(basic, "float32", "LSTM", 3, 5, 9, scratch=True)
    for features in (("diagonal",), ("diagonal", "cifg", "peephole", "layer_norm")):
        for time_major in (False, True):
            yield from variants(
                lstm, "float32 hybrid", sequence, (3, 4, 9), 37, features, time_major=time_major
            )
    yield from variants(old_hybrid, "hybrid", "LSTM", (2, 7), FEATURES[-1])
    yield from variants(old_hybrid, "hybrid", sequence, (2, 5, 7), FEATURES[0])
    for name, shape in (("LSTM", (2, 7)), (sequence, (2, 5, 7))):
        for features in FEATURES:
            yield from variants(lstm, FORMS, name, shape, 19, features)
        yield from variants(lstm, FORMS, name, shape, 11, FEATURES[5], cell_clip=0.4, proj_clip=0.3)
        yield from variants(lstm, "hybrid", name, shape, 11, FEATURES[5], asymmetric_quantize_inputs=True)
        yield from variants(lstm, "float32", name, shape, 8, inputs=20)
        for activation in ("NONE", "RELU", "RELU6"):
            yield from variants(lstm, "float32", name, shape, 9, activation=activation)
    yield from variants(computed_weights, "float32 hybrid", sequence)
    for features in (FEATURES[0], FEATURES[-1]):
        yield from variants(lstm, FORMS, sequence, (4, 3, 9), 17, features, time_major=True)
    for shape, cells in (((1, 1, 1), 1), ((1, 1, 257), 128), ((1, 28, 28), 20), ((9, 3, 16), 32)):
        yield from variants(lstm, FORMS, sequence, shape, cells)
