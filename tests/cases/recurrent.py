"""LSTM and UNIDIRECTIONAL_SEQUENCE_LSTM."""

from builder import Type
from lstm import INTEGER_INPUT, add_lstm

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


def cases():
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
