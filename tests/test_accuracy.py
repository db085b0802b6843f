"""Results that a faster algorithm or a fused node could spoil, held to the interpreter as it comes."""

import json

import numpy as np
import pytest

import host
from instruction_sets import WITHOUT_AMX
from layers import Network
from quantiser import quantise

IMAGE = (1, 24, 24, 32)


def winograd_steps(net, inputs, folder, **options):
    """How many steps use Winograd's algorithm, once the results are known to be right."""
    trace = folder / "trace.json"
    host.check(net, inputs, host=host.stock, profile_file=trace, **options)
    events = json.loads(trace.read_text())["traceEvents"]
    return sum(event["args"]["kernel"].startswith("winograd") for event in events if event["ph"] == "X")


def box_sum(net, x):
    weights = np.ones((32, 3, 3, x.shape[3]), np.float32)
    return net.op("CONV_2D", [x, weights, np.zeros(32, np.float32)], shape=(*x.shape[:3], 32))


def with_a_hole(values):
    values[:, 3:18, 5:19] = 0
    return [values.astype(np.float32)]


def compare(net, name, x, value):
    return net.op(name, [x, net.constant(value)], "bool", shape=x.shape)


def positive_mix(net, x):
    weights = net.rng.uniform(0.1, 1, (8, 1, 1, 32)).astype(np.float32)
    return net.op("CONV_2D", [x, weights, np.zeros(8, np.float32)], shape=(*x.shape[:3], 8))


def root(net, x):
    return net.unary("SQRT", x)


def reciprocal(net, x):
    return net.binary("DIV", 1.0, net.binary("ADD", x, 1e-8))


# What reads a sum of squares, which is exactly zero in the hole.
MAGNIFIERS = {
    "root": root,
    "root past a small epsilon": lambda net, x: root(net, net.binary("ADD", x, 1e-6)),
    "logarithm past a clamp": lambda net, x: net.unary("LOG", net.binary("MAXIMUM", x, 1e-10)),
    "reciprocal root": lambda net, x: net.unary("RSQRT", net.binary("ADD", net.unary("RELU", x), 1e-12)),
    "divisor": reciprocal,
    "power": lambda net, x: net.binary("POW", x, 0.75),
    "comparison": lambda net, x: compare(net, "GREATER", x, 0.0),
    "comparison past a sigmoid": lambda net, x: compare(net, "GREATER", net.unary("LOGISTIC", x), 0.75),
    "sign": lambda net, x: net.unary("SIGN", x),
    "ceiling": lambda net, x: net.unary("CEIL", net.unary("TANH", x)),
    "cast": lambda net, x: net.op("CAST", [x], "bool", shape=x.shape),
    "arg-min": lambda net, x: net.op(
        "ARG_MIN", [net.reshape(x, 576, 32), net.constant(0)], "int32", shape=(32,), output_type="int32"
    ),
    "unit length": lambda net, x: net.unary("L2_NORMALIZATION", x),
    "moves": lambda net, x: root(net, net.concatenate([net.transpose(x, 0, 2, 1, 3), x], 3)),
    "pool": lambda net, x: root(net, net.pool("AVERAGE_POOL_2D", x, 2, stride=2)),
    "sum": lambda net, x: root(net, net.mean(x, [3])),
    "residual": lambda net, x: root(net, net.binary("ADD", x, net.binary("MUL", x, 2.0))),
    "positive weights": lambda net, x: root(net, positive_mix(net, x)),
}


@pytest.mark.parametrize("optimise", [True, False])
@pytest.mark.parametrize("name", MAGNIFIERS)
def test_exact_zeros_reach_a_reader_that_magnifies_rounding(name, optimise, tmp_path):
    net = Network(0)
    net.output(MAGNIFIERS[name](net, box_sum(net, net.unary("SQUARE", net.input(IMAGE)))))
    inputs = with_a_hole(net.rng.standard_normal(IMAGE))
    assert winograd_steps(net, inputs, tmp_path, optimise=optimise) == 0


@pytest.mark.parametrize("spelling", ["quotient", "product"])
def test_a_normalised_convolution_keeps_the_zeros_of_its_numerator(spelling, tmp_path):
    net = Network(0)
    x = net.input(IMAGE)
    weights = net.weights(32, 3, 3, 32, fan_in=288)
    sums = net.op("CONV_2D", [x, weights, np.zeros(32, np.float32)], shape=IMAGE)
    counts = box_sum(net, net.unary("ABS", x))
    if spelling == "quotient":
        net.output(net.binary("DIV", sums, net.binary("ADD", counts, 1e-8)))
    else:
        net.output(net.binary("MUL", sums, reciprocal(net, counts)))
    assert winograd_steps(net, with_a_hole(net.rng.standard_normal(IMAGE)), tmp_path) == 0


def test_exact_zeros_reach_a_reader_that_is_left_to_the_host(tmp_path):
    net = Network(0)
    net.output(root(net, box_sum(net, net.unary("SQUARE", net.input(IMAGE)))))
    inputs = with_a_hole(net.rng.standard_normal(IMAGE))
    assert winograd_steps(net, inputs, tmp_path, max_delegated_nodes=2, left=["SQRT"]) == 0


def test_whole_numbers_stay_whole_before_a_floor(tmp_path):
    net = Network(0)
    net.output(net.unary("FLOOR", box_sum(net, net.input(IMAGE))))
    assert winograd_steps(net, with_a_hole(net.rng.integers(0, 2, IMAGE)), tmp_path) == 0


def instance_norm(net, x):
    mean = net.mean(x, [1, 2])
    variance = net.mean(net.binary("SQUARED_DIFFERENCE", x, mean), [1, 2])
    return net.binary("DIV", net.binary("SUB", x, mean), root(net, net.binary("ADD", variance, 1e-6)))


def mish(net, x):
    softplus = net.unary("LOG", net.binary("ADD", net.unary("EXP", x), 1.0))
    return net.binary("MUL", x, net.unary("TANH", softplus))


def spelled_elu(net, x):
    below = net.binary("SUB", net.unary("EXP", x), 1.0)
    return net.op("SELECT_V2", [compare(net, "GREATER", x, 0.0), x, below], x.type, shape=x.shape)


ORDINARY = {
    "instance norm": instance_norm,
    "layer norm": lambda net, x: net.layer_norm(x),
    "mish": mish,
    "elu": spelled_elu,
    "softsign": lambda net, x: net.binary("DIV", x, net.binary("ADD", net.unary("ABS", x), 1.0)),
    "embedding": lambda net, x: net.unary("L2_NORMALIZATION", net.dense(net.mean(x, [1, 2]), 16)),
    "residual embedding": lambda net, x: net.unary("L2_NORMALIZATION", net.binary("ADD", x, net.conv(x, 32))),
    "segmentation": lambda net, x: net.op(
        "ARG_MAX", [net.conv(x, 3), net.constant(3)], "int32", shape=IMAGE[:3], output_type="int32"
    ),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_networks_keep_winograd(name, tmp_path):
    net = Network(0)
    net.output(ORDINARY[name](net, net.conv(net.conv(net.input(IMAGE), 32, 3, activation="RELU"), 32, 3)))
    assert winograd_steps(net, host.seeded_inputs(net), tmp_path, isa=WITHOUT_AMX) == 2


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("offset", [0, 3])
def test_winograds_error_is_bounded_by_its_inputs_even_behind_a_clamp(size, offset, tmp_path):
    """The bound of docs/products.md. The outputs, at most 6 here, say nothing of the sums' size."""
    net = Network(0)
    net.output(net.conv(net.input((1, 24, 24, 128)), 64, size, activation="RELU6"))
    x = (1e4 * (net.rng.standard_normal((1, 24, 24, 128)) + offset)).astype(np.float32)
    bound = 1e-5 * np.abs(x).max() * np.abs(net.operators[0].inputs[1].data).sum((1, 2, 3)).max()
    assert winograd_steps(net, [x], tmp_path, tolerance=bound / 6, isa=WITHOUT_AMX) == 1
    assert bound < 60


@pytest.mark.parametrize("backends", ["CpuAcc,CpuRef", "CpuRef"])
@pytest.mark.parametrize("fill", [-np.inf, -3e38, -1e4])
@pytest.mark.parametrize("spoiler", [np.nan, np.inf, -np.inf, 1e37])
@pytest.mark.parametrize("mask_shape", [(1, 1, 70), (1, 9, 70), (1, 9, 1)])
def test_a_key_that_the_mask_selects_away_may_hold_anything(mask_shape, spoiler, fill, backends, tmp_path):
    net = Network(0)
    scores = net.matmul(net.input((2, 9, 8)), net.input((2, 8, 70)))
    masked = net.op(
        "SELECT_V2",
        [net.input(mask_shape, "bool"), scores, net.constant(fill, "float32")],
        scores.type,
        shape=scores.shape,
    )
    net.output(net.matmul(net.unary("SOFTMAX", masked, beta=1.0), net.input((2, 70, 5))))
    q, k, visible, v = host.seeded_inputs(net)
    if mask_shape[2] == 1:
        q[:, ~visible[0, :, 0]] = spoiler
    else:
        visible[..., [3, 40, 69]] = False
        k[..., [3, 40, 69]] = spoiler
    trace = tmp_path / "trace.json"
    (result,) = host.check(net, [q, k, visible, v], backends=backends, profile_file=trace)
    assert np.isfinite(result).all() or (mask_shape[2] == 1 and fill == -np.inf)
    assert "ATTENTION" in trace.read_text()


LAYERS = {
    "dense": ((40, 64), lambda net, x: net.dense(x, 48)),
    "1x1": ((2, 9, 7, 64), lambda net, x: net.conv(x, 48)),
    "1x1 with a stride": ((2, 9, 7, 61), lambda net, x: net.conv(x, 48, stride=2)),
    "1x1 of a padded image": (
        (1, 9, 7, 24),
        lambda net, x: net.conv(net.pad(x, [[0, 0], [1, 2], [2, 1], [0, 0]]), 48),
    ),
    "1x3 with a stride": ((2, 1, 41, 19), lambda net, x: net.conv(x, 48, (1, 3), stride=2)),
    "patches": ((1, 19, 22, 3), lambda net, x: net.conv(x, 48, 4, stride=4)),
    "3x3": ((2, 9, 7, 16), lambda net, x: net.conv(x, 48, 3)),
}


@pytest.mark.parametrize("backends", ["CpuAcc,CpuRef", "CpuRef"])
@pytest.mark.parametrize("name", LAYERS)
def test_dynamic_range_is_as_accurate_as_under_xnnpack(name, backends):
    """The inputs are positive, as after a RELU, and rows differ in size."""
    shape, layer = LAYERS[name]
    net = Network(0)
    net.output(layer(net, net.input(shape)))
    x = (net.rng.random(shape) * 10 ** net.rng.uniform(-2, 0, (*shape[:-1], 1))).astype(np.float32)
    (truth,) = host.run(host.reference(net), [x])
    quantise(net, "dyn", [x])
    interpreter = host.delegated(net, backends=backends)
    assert host.left_to_host(interpreter) == []
    ours, theirs = (np.linalg.norm(host.run(each, [x])[0] - truth) for each in (interpreter, host.stock(net)))
    assert ours < 1.03 * theirs


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("size", "options"),
    [((1, 3), {"stride": 2}), (4, {"stride": 4}), ((2, 1), {"dilation": 3}), (1, {"stride": 2})],
)
def test_a_loud_pixel_does_not_coarsen_windows_that_overlap_little(size, options, threads):
    """With one range for the image, the rest would round to zero."""
    net = Network(0)
    net.output(net.conv(net.input((2, 41, 38, 19)), 48, size, **options))
    (x,) = host.seeded_inputs(net)
    x[:, 0, 0] = 1e4
    (truth,) = host.run(host.reference(net), [x])
    quantise(net, "dyn", [x])
    (ours,) = host.check(
        net, [x], host=lambda model: host.delegated(model, backends="CpuRef"), threads=threads
    )
    host.assert_agree([ours[:, 4:]], [truth[:, 4:]], tolerance=host.DYNAMIC_RANGE_TOLERANCE)
