"""LSTM and UNIDIRECTIONAL_SEQUENCE_LSTM."""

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


def cases():
    sequence = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    for name, shape in (("LSTM", (2, 7)), (sequence, (2, 5, 7))):
        for features in FEATURES:
            yield from variants(lstm, FORMS, name, shape, 19, features)
        yield from variants(lstm, FORMS, name, shape, 11, FEATURES[5], cell_clip=0.4, proj_clip=0.3)
        yield from variants(lstm, "hybrid", name, shape, 11, FEATURES[5], asymmetric_quantize_inputs=True)
        yield from variants(lstm, "float32", name, shape, 8, inputs=20)
        for activation in ("NONE", "RELU", "RELU6"):
            yield from variants(lstm, "float32", name, shape, 9, activation=activation)
    for features in (FEATURES[0], FEATURES[-1]):
        yield from variants(lstm, FORMS, sequence, (4, 3, 9), 17, features, time_major=True)
    for shape, cells in (((1, 1, 1), 1), ((1, 1, 257), 128), ((1, 28, 28), 20), ((9, 3, 16), 32)):
        yield from variants(lstm, FORMS, sequence, shape, cells)
