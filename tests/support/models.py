"""Small whole models, untrained. `python tests/support/models.py NAME FILE` saves one."""

import sys
from functools import partial
from pathlib import Path

import host
from layers import Network
from lstm import INTEGER_INPUT, add_lstm
from quantiser import FORMS, quantise


def _finish(net, output, form):
    net.output(output)
    if form in FORMS:
        quantise(net, form, host.seeded_inputs(net))
    return net


def mobilenet(form):
    net = Network(1)
    x = net.conv(net.input((1, 64, 64, 3)), 16, 3, stride=2, activation="RELU6")
    x = net.conv(net.depthwise(x, activation="RELU6"), 8)
    x = net.inverted_residual(x, 48, 16, stride=2, pad=True)
    x = net.inverted_residual(x, 96, 16)
    x = net.inverted_residual(x, 96, 24, 5, 2, "HARD_SWISH", excite=True)
    x = net.inverted_residual(x, 144, 24, 5, 1, "HARD_SWISH")
    x = net.conv(x, 128, activation="RELU6")
    return _finish(net, net.dense(net.reshape(net.mean(x, [1, 2]), 1, 128), 10), form)


def transformer(form):
    net = Network(2)
    x = net.input((1, 24, 64))
    x = net.layer_norm(net.binary("ADD", x, net.attention(x, heads=4)))
    y = net.dense(net.unary("GELU", net.dense(x, 128)), 64)
    return _finish(net, net.layer_norm(net.binary("ADD", x, y)), form)


def lstm(form):
    net = Network(3)
    x = net.input((1, 12, 20), INTEGER_INPUT if form == "i8" else "float32")
    for cells in (32, 16):
        x = add_lstm(net, net.rng, x, 1, cells, form={"f32": "float32", "dyn": "hybrid", "i8": "int8"}[form])
    return net.output(x)


# Each name's function returns a new builder.Model.
MODELS = {
    f"{build.__name__}_{form}": partial(build, form)
    for build, forms in (
        (mobilenet, "f32 f16w i8 u8 dyn"),
        (transformer, "f32 i8 dyn"),
        (lstm, "f32 i8 dyn"),
    )
    for form in forms.split()
}

if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(bytes(MODELS[sys.argv[1]]()))
