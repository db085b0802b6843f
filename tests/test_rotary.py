"""A rotary position embedding becomes one node, which gives the bits of those that it replaces."""

import numpy as np
import pytest

import ablegate
import decoders
import host
from plans import rewritten, steps
from spelling import Value, start

pytestmark = pytest.mark.address_sanitizer
ROWS, HEADS = 5, 3


def columns(x, first, count):
    *rows, _ = x.tensor.shape
    bounds = [0] * len(rows) + [first], [*rows, count]
    return Value(x.net, x.net.op("SLICE", [x.tensor, *bounds], shape=bounds[1]))


def halves(x):
    half = x.tensor.shape[-1] // 2
    return columns(x, 0, half), columns(x, half, half)


def joined(*parts):
    shape = (*parts[0].tensor.shape[:-1], sum(x.tensor.shape[-1] for x in parts))
    net = parts[0].net
    return Value(net, net.op("CONCATENATION", [x.tensor for x in parts], shape=shape, axis=len(shape) - 1))


def negated(x, cos, sin):
    a, b = halves(x)
    return x * cos + joined(b.apply("NEG"), a) * sin


def reordered(x, cos, sin):
    a, b = halves(x)
    return sin * joined(b * -1.0, a) + cos * x


def by_halves(x, cos, sin):
    (a, b), cos, sin = halves(x), halves(cos)[0], halves(sin)[0]
    return joined(a * cos - b * sin, b * cos + a * sin)


def embedding(spelling, depth=16, rows=ROWS, constant=False):
    """The heads are a part of a wider projection, with the positions before them."""
    net, x = start(2, rows, (HEADS + 1) * depth)
    x = columns(Value(net, x), depth, HEADS * depth).reshape(2, rows, HEADS, depth).transpose(0, 2, 1, 3)
    tables = (Value(net, net.vector((rows, depth)) if constant else net.input([rows, depth])) for _ in "cs")
    return net.output(spelling(x, *tables).tensor)


@pytest.mark.parametrize("shape", [{}, {"depth": 74}, {"rows": 1}, {"rows": 300, "constant": True}], ids=str)
@pytest.mark.parametrize("spelling", [negated, reordered, by_halves])
def test_it_is_one_node_with_the_same_bits(spelling, shape):
    model = embedding(spelling, **shape)
    assert rewritten(model) == ["ROTARY"]
    inputs = host.seeded_inputs(model)
    fused, spelled = (ablegate.Model(bytes(model), optimise=x).run(*inputs) for x in (True, False))
    np.testing.assert_array_equal(fused, spelled)


def test_a_part_of_each_head_may_stay_as_it_is():
    def partly(x, cos, sin):
        return joined(negated(*(columns(y, 0, 8) for y in (x, cos, sin))), columns(x, 8, 8))

    assert "ROTARY" in rewritten(embedding(partly))


NEAR_MISSES = {
    "no sign": lambda x, cos, sin, a, b: x * cos + joined(b, a) * sin,
    "the other sign": lambda x, cos, sin, a, b: x * cos + joined(b, a * -1.0) * sin,
    "a factor": lambda x, cos, sin, a, b: x * cos + joined(b * -2.0, a) * sin,
    "not swapped": lambda x, cos, sin, a, b: x * cos + joined(a * -1.0, b) * sin,
    "shifted": lambda x, cos, sin, a, b: x * cos + joined(columns(x, 7, 8) * -1.0, a) * sin,
    "uneven": lambda x, cos, sin, a, b: x * cos + joined(columns(x, 8, 7) * -1.0, columns(x, 0, 9)) * sin,
    "another x": lambda x, cos, sin, a, b: x.apply("ABS") * cos + joined(b * -1.0, a) * sin,
    "clamped": lambda x, cos, sin, a, b: (x * cos).apply(
        "ADD", joined(b * -1.0, a) * sin, fused_activation_function="RELU"
    ),
    "a scalar": lambda x, cos, sin, a, b: x * 0.5 + joined(b * -1.0, a) * sin,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_other_arithmetic_stays(name):
    model = embedding(lambda x, cos, sin: NEAR_MISSES[name](x, cos, sin, *halves(x)))
    assert "ROTARY" not in rewritten(model)


def test_a_decoder_s_layer_has_two_rotations_and_no_step_for_its_gate():
    model = decoders.decoder(prefills=())
    values = decoders.inputs(ablegate.Model(bytes(model)), [7], 3)
    names = steps(model, [np.full(x.shape, values.get(x.name, 0.5), x.type.dtype) for x in model.inputs])
    for name, count in (
        ("ROTARY", 2),
        ("RMS_NORM", 2),
        ("FULLY_CONNECTED+SILU", 1),
        ("FULLY_CONNECTED+MUL", 1),
    ):
        assert names.count(name) == count * decoders.LAYERS + (name == "RMS_NORM")
