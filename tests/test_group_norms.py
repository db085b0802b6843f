"""Group and instance norms become one step with what follows, however a converter has spelt them."""

import numpy as np
import pytest

import host
from plans import rewritten, steps
from programs import composite
from spelling import Value, formula, start

pytestmark = pytest.mark.address_sanitizer


def standardised(x, *axes):
    centred = x - x.reduce(*axes)
    return centred * ((centred * centred).reduce(*axes) + 1e-3).apply("RSQRT")


def keras(x, groups):
    *image, channels = x.tensor.shape
    members = (groups, channels // groups)
    y, axes = x.reshape(*image, *members), (*range(1, len(image)), len(image) + 1)
    mean = y.reduce(*axes)
    factor = (y.apply("SQUARED_DIFFERENCE", mean).reduce(*axes) + 1e-3).apply("RSQRT")
    factor = factor * x.constant(*members, centre=1)
    return (y * factor + (x.constant(*members) - mean * factor)).reshape(*x.tensor.shape)


def torch(x, groups):
    """With the channels first, and a factor and a shift for each channel of each image."""
    images, *image, channels = x.tensor.shape
    first = x.reshape(images, int(np.prod(image)), channels).transpose(0, 2, 1)
    y = first.reshape(images, groups, channels // groups, int(np.prod(image)))
    mean = y.reduce(2, 3, name="SUM") * (images * groups / np.prod(x.tensor.shape).item())
    centred = y - mean
    factor = ((centred * centred).reduce(2, 3) + 1e-5).apply("RSQRT")
    factor = factor * x.constant(groups, channels // groups, 1, centre=1)
    shift = mean * -1.0 * factor + x.constant(groups, channels // groups, 1)
    result = first * factor.reshape(images, channels, 1) + shift.reshape(images, channels, 1)
    return result.transpose(0, 2, 1).reshape(*x.tensor.shape)


def gain_last(x, groups):
    images, *image, channels = x.tensor.shape
    y = standardised(x.reshape(images, int(np.prod(image)), groups, channels // groups), 1, 3)
    return y.reshape(*x.tensor.shape) * x.vector(1) + x.vector()


@pytest.mark.parametrize("shape", [(2, 9, 8, 6), (1, 7, 6)])
@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("spelling", [keras, torch, gain_last])
def test_group_norm_is_one_node(spelling, groups, shape):
    name = "INSTANCE_NORM" if groups == 6 else "GROUP_NORM"
    assert rewritten(formula(lambda x: spelling(x, groups), shape)) == [name]


def test_the_group_norm_composite_is_one_step_with_its_activation():
    """Its gain and shift are arguments, which are constants only once it is inlined."""

    def decomposition(graph, x, gain, shift):
        def op(name, *inputs, **options):
            return graph.op(name, list(inputs), **options)

        y = op("RESHAPE", op("TRANSPOSE", x, [0, 3, 1, 2]), [2, 3, 2, 72])
        centred = op("SUB", y, op("MEAN", y, [2, 3], keep_dims=True))
        variance = op("MEAN", op("MUL", centred, centred), [2, 3], keep_dims=True)
        y = op("RESHAPE", op("MUL", centred, op("RSQRT", op("ADD", variance, 1e-5))), [2, 6, 9, 8])
        y = op("ADD", op("MUL", y, op("RESHAPE", gain, [6, 1, 1])), op("RESHAPE", shift, [6, 1, 1]))
        return op("TRANSPOSE", y, [0, 2, 3, 1])

    net, x = start(2, 9, 8, 6)
    operands = [x, net.vector(6, 1), net.vector(6)]
    (y,) = composite(net, net, "odml.group_norm", decomposition, operands, num_groups=3, epsilon=1e-5)
    assert steps(net.output(net.op("TANH", [y]))) == ["GROUP_NORM+TANH"]


FOLLOWERS = {
    "SILU": lambda x, y: y * y.apply("LOGISTIC"),
    "RELU": lambda x, y: y.apply("RELU"),
    "TANH+MUL": lambda x, y: y.apply("TANH") * x,
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shape", [(3, 5, 4, 8), (1, 75, 57, 70)], ids=["narrow", "several bands"])
@pytest.mark.parametrize("names", FOLLOWERS)
def test_group_norm_takes_what_follows(names, shape, threads):
    def spelling(x):
        x = x.apply("NEG")
        return FOLLOWERS[names](x, torch(x, 2)).reduce(1)

    assert steps(formula(spelling, shape), threads=threads) == ["NEG", f"GROUP_NORM+{names}", "MEAN"]


def test_group_norm_of_a_slice_goes_straight_into_a_concatenation():
    net, x = start(2, 4, 6, 24)
    part = net.op("SLICE", [net.unary("NEG", x), [0, 0, 0, 4], [2, 4, 6, 16]], shape=(2, 4, 6, 16))
    joined = net.concatenate([net.unary("ABS", x), keras(Value(net, part), 4).tensor], 3)
    assert "GROUP_NORM" in steps(net.output(net.conv(joined, 4)))


def test_a_large_mean_does_not_swamp_the_variance():
    net = formula(lambda x: standardised(x, 1, 2), (1, 300, 300, 4))
    x = (net.rng.standard_normal((1, 300, 300, 4)) + 1000).astype(np.float32)
    centred = x - x.mean((1, 2), float)
    (result,) = host.run(host.delegated(bytes(net)), [x])
    assert np.abs(result - centred / np.sqrt(centred.var((1, 2)) + 1e-3)).max() < 1e-3


def mixed_up(x):
    centred = x - x.reduce(1, 2)
    return centred * ((centred * centred.transpose(0, 2, 1, 3)).reduce(1, 2) + 9.0).apply("RSQRT")


NOT_GROUP_NORMS = {
    "not centred": lambda x: x * ((x * x).reduce(1, 2) + 1e-3).apply("RSQRT"),
    "two sets of axes": lambda x: (x - x.reduce(1)) * (((x - x.reduce(1)) ** 2).reduce(1, 2) + 0.1) ** -0.5,
    "rows apart": lambda x: standardised(x, 0, 2),
    "times its transpose": mixed_up,
}


@pytest.mark.parametrize("case", NOT_GROUP_NORMS)
def test_near_miss_of_a_group_norm(case):
    assert "MEAN" in rewritten(formula(NOT_GROUP_NORMS[case], (4, 4, 4, 4)))


def test_a_gain_for_each_pixel_stays_outside():
    net = formula(lambda x: standardised(x, 1) * x.constant(6, 1, centre=1), (2, 6, 6))
    assert rewritten(net) == ["INSTANCE_NORM", "MUL"]
