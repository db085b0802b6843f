"""Which algorithm CpuAcc picks for a convolution, and the edges of each."""

import json

import numpy as np
import pytest

import host
from builder import Type
from instruction_sets import NATIVE, WITHOUT_AMX
from layers import Network
from lstm import add_lstm
from quantiser import FORMS, quantise


def build(form, shape, layers):
    net = Network(5)
    net.output(layers(net, net.input(shape)))
    if form in FORMS:
        quantise(net, form, host.seeded_inputs(net))
    return net


def kernels(net, folder, inputs=None, **options):
    """The kernel of each step, once the results are known to be CpuRef's."""
    content, inputs, trace = bytes(net), inputs or host.seeded_inputs(net), folder / "trace.json"
    expected = host.run(host.delegated(content, backends="CpuRef", optimise=False), inputs)
    interpreter = host.delegated(content, profile_file=trace, **options)
    assert host.left_to_host(interpreter) == []
    host.assert_agree(host.run(interpreter, inputs), expected)
    return [e["args"]["kernel"] for e in json.loads(trace.read_text())["traceEvents"] if e["ph"] == "X"]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("form", ["f32", "i8", "u8"])
def test_winograd_takes_a_wide_3x3_convolution(form, threads, tmp_path):
    net = build(form, (2, 23, 18, 67), lambda net, x: net.conv(x, 45, 3, activation="RELU6"))
    assert kernels(net, tmp_path, threads=threads, isa="portable") == ["winograd 4x4"]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("form", ["f32", "i8", "u8"])
@pytest.mark.parametrize(
    ("shape", "size", "options", "tile"),
    [
        ((1, 21, 26, 33), 5, {}, "4x4"),
        ((2, 22, 25, 24), (4, 7), {"padding": "VALID"}, "4x4"),
        ((1, 47, 46, 40), 3, {"stride": 2}, "4x4"),
        ((1, 61, 63, 7), 7, {"stride": 2}, "4x4"),
        ((1, 40, 41, 32), 8, {"stride": 3}, "4x4"),
        ((2, 23, 31, 48), 3, {"dilation": 3}, "4x4"),
        ((1, 4, 4, 200), 3, {}, "2x2"),
        ((2, 1, 101, 65), (1, 3), {"dilation": 8}, "1x4"),
        ((1, 103, 1, 64), (7, 1), {}, "1x4"),
        ((1, 19, 5, 96), (5, 1), {"dilation": 2}, "1x4"),
    ],
)
def test_winograd_takes_other_windows_in_pieces(shape, size, options, tile, form, threads, tmp_path):
    def layers(net, x):
        y = net.conv(x, 75, size, **options)
        return net.activate(net.binary("ADD", y, net.input(y.shape)), "SILU")

    assert kernels(build(form, shape, layers), tmp_path, threads=threads, isa="portable") == [
        f"winograd {tile}"
    ]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("shape", "size"), [((1, 23, 18, 67), 3), ((1, 1, 101, 65), (1, 5))])
def test_winograd_rounds_a_dynamic_range_input_as_the_direct_algorithm_does(shape, size, threads, tmp_path):
    net = build("dyn", shape, lambda net, x: net.conv(x, 45, size, activation="RELU6"))
    assert kernels(net, tmp_path, isa="portable")[0].startswith("winograd")
    plain = host.delegated(bytes(net), backends="CpuRef")
    fast = host.delegated(bytes(net), threads=threads, isa="portable")
    assert host.left_to_host(fast) == []
    for shift in (0, 2, -5):  # each run has its own zero point
        inputs = [x + shift for x in host.seeded_inputs(net)]
        np.testing.assert_allclose(host.run(fast, inputs)[0], host.run(plain, inputs)[0], atol=1e-5)


def test_without_fast_math_a_float_convolution_is_direct(tmp_path):
    net = build("f32", (1, 16, 16, 64), lambda net, x: net.conv(x, 64, 3))
    assert kernels(net, tmp_path, isa=WITHOUT_AMX) == ["winograd 4x4"]
    assert kernels(net, tmp_path, enable_fast_math=False) == ["direct convolution"]


@pytest.mark.parametrize(("channels", "kernel"), [(112, "winograd 4x4"), (128, "winograd 2x2")])
def test_integer_winograd_stays_exact_at_its_largest_sums(channels, kernel, tmp_path):
    """F(4x4) has 25 bits for a sum: 255 * 127 * 9 * channels fits up to 115 channels."""

    def layers(net, x):
        weights = np.ones((32, 3, 3, channels), np.float32)
        weights[::2] = -1
        return net.op("CONV_2D", [x, weights, net.vector(32)], shape=(1, 16, 16, 32))

    net = Network(5)
    net.output(layers(net, net.input((1, 16, 16, channels))))
    quantise(net, "i8", [np.ones((1, 16, 16, channels), np.float32)])
    brightest = [np.full((1, 16, 16, channels), 127, np.int8)]
    assert kernels(net, tmp_path, brightest, isa="portable") == [kernel]


@pytest.mark.parametrize("lowest", [0, -0.5, -1])
@pytest.mark.parametrize(("channels", "kernel"), [(224, "winograd 4x4"), (256, "winograd 2x2")])
def test_weights_of_both_signs_allow_integer_winograd_twice_the_channels(channels, kernel, lowest, tmp_path):
    """`lowest` moves the zero point. The input is at one end of its range for each sign."""
    net, signs = Network(5), np.resize(np.float32([1, -1]), (1, 16, 16, channels))
    weights = np.stack([signs[0, :3, :3], -signs[0, :3, :3]] * 16)
    net.output(net.op("CONV_2D", [net.input(signs.shape), weights, net.vector(32)], shape=(1, 16, 16, 32)))
    quantise(net, "i8", [np.where(signs > 0, lowest + 1, lowest).astype(np.float32)])
    extremes = [np.where(signs > 0, 127, -128).astype(np.int8)]
    assert kernels(net, tmp_path, extremes, isa="portable") == [kernel]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("form", ["f32", "i8"])
@pytest.mark.parametrize(("size", "stride", "dilation"), [(3, 1, 1), (5, 2, 1), (3, 1, 4)])
def test_a_tall_block_slides_through_many_bands(form, size, stride, dilation, threads, tmp_path):
    def layers(net, x):
        wide = net.conv(x, 76, activation="RELU6")
        return net.conv(net.depthwise(wide, size, stride=stride, dilation=dilation, activation="RELU6"), 5)

    net = build(form, (1, 301, 97, 4), layers)
    assert kernels(net, tmp_path, threads=threads) == ["expand + depthwise + project"]


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_very_few_output_channels(columns, tmp_path):
    net = build("f32", (1, 13, 11, 43), lambda net, x: net.conv(x, columns, 3, stride=2, activation="RELU"))
    assert kernels(net, tmp_path) == ["direct convolution"]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("shape", "size", "options"),
    [
        ((2, 9, 23, 43), 3, {}),
        ((1, 7, 7, 200), 7, {}),
        ((1, 33, 31, 24), 3, {"dilation": 12}),
        ((1, 5, 4, 8), 2, {"dilation": 9}),  # some windows meet no pixel
        ((1, 1, 300, 35), (1, 15), {"dilation": 2}),
        ((1, 130, 121, 80), 5, {"stride": 2}),
    ],
)
def test_a_depthwise_convolution_with_no_expansion(shape, size, options, threads, tmp_path):
    def layers(net, x):
        y = net.depthwise(x, size, **options)
        return net.activate(net.binary("ADD", y, net.input(y.shape)), "SILU")

    assert kernels(build("f32", shape, layers), tmp_path, threads=threads) == ["depthwise"]
    projected = build("f32", shape, lambda net, x: net.conv(layers(net, x), 19))
    assert kernels(projected, tmp_path, threads=1) == ["depthwise + project"]


@pytest.mark.parametrize("form", ["i8", "u8"])
@pytest.mark.parametrize("shape", [(1, 21, 1, 60), (1, 1, 1, 16), (1, 17, 16, 83)])
def test_a_depthwise_window_that_is_the_whole_image(shape, form, tmp_path):
    def layers(net, x):
        return net.depthwise(x, shape[1:3], padding="VALID", activation="RELU")

    for isa in NATIVE:
        assert kernels(build(form, shape, layers), tmp_path, isa=isa) == ["global depthwise"]
    for near_miss in [(2, *shape[1:]), (1, shape[1] + 1, *shape[2:]), (*shape[:3], 15)]:
        assert kernels(build(form, near_miss, layers), tmp_path) != ["global depthwise"]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("form", ["i8", "u8", "dyn"])
def test_one_row_of_integers_takes_several_panels_at_a_time(form, threads, tmp_path):
    def layers(net, x):
        y = net.dense(x, 1003, activation="RELU")
        return net.binary("ADD", net.dense(y, 1003), y)

    assert kernels(build(form, (1, 301), layers), tmp_path, threads=threads) == ["gemm", "gemm"]


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize(("batch", "threads"), [(1, 1), (1, 3), (40, 2)])
def test_a_hybrid_lstm_agrees_with_the_host_on_every_micro_kernel(batch, threads, asymmetric):
    """Enough cells for several panels and a ragged one."""
    net = Network(0)
    x = net.input((batch, 3, 150))
    options = {"form": "hybrid", "features": ["projection"], "asymmetric_quantize_inputs": asymmetric}
    net.output(add_lstm(net, net.rng, x, batch, 203, **options))
    inputs = [values + 1 for values in host.seeded_inputs(net)]
    for isa in NATIVE:
        host.check(net, inputs, tolerance=host.DYNAMIC_RANGE_TOLERANCE, threads=threads, isa=isa)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("extreme", [False, True])
def test_int16_by_int16_keeps_every_bit_of_its_sums(extreme, threads, tmp_path):
    """Deeper than one run of the micro-kernel, taller than a chunk, and with a ragged panel."""
    net, kind = Network(0), Type("int16", 1.0)
    a, b = net.input((2, 53, 601), kind), net.input((2, 601, 37), kind)
    net.output(net.op("BATCH_MATMUL", [a, b], Type("int16", 2e7 if extreme else 1e6), shape=(2, 53, 37)))
    inputs = [net.rng.integers(-(2**15), 2**15, x.shape, np.int16) for x in (a, b)]
    if extreme:
        inputs[0][:], inputs[1][..., :3] = -(2**15), (-(2**15), 2**15 - 1, -1)
    assert kernels(net, tmp_path, inputs, threads=threads) == ["batched gemm"]


def hiding(queries, keys, kind):
    rows, columns = np.ogrid[:queries, :keys]
    visible = {
        "causal": columns <= rows,
        "padding": columns < 37,
        "window": (columns <= rows) & (columns > rows - 20),
        "reverse": columns < keys - rows,
        "a blind row": (columns <= rows) & (rows != 30),
        "blind": columns < 0,
    }[kind]
    return np.where(visible, 0, -1e9).astype(np.float32)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("queries", [1, 150])
@pytest.mark.parametrize("kind", ["causal", "padding", "window", "reverse", "a blind row", "blind"])
def test_attention_skips_only_the_keys_that_every_row_hides(kind, queries, threads, tmp_path):
    def layers(net, q):
        scores = net.binary("ADD", net.matmul(q, net.input((2, 24, 150))), hiding(queries, 150, kind))
        return net.matmul(net.unary("SOFTMAX", scores, beta=1.0), net.input((2, 150, 21)))

    assert kernels(build("f32", (2, queries, 24), layers), tmp_path, threads=threads) == ["attention"]


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(
    ("shape", "size", "isa"), [((1, 1, 1, 40), 1, NATIVE[-1]), ((1, 23, 18, 67), 3, "portable")]
)
@pytest.mark.parametrize("activation", ["NONE", "RELU"])
def test_a_gain_joins_dynamic_range_scales_unless_a_clamp_is_between(
    activation, shape, size, isa, rows, tmp_path
):
    def layers(net, x):
        y = net.conv(x, 75, size, activation=activation)
        scaled = net.binary("MUL", y, net.constant(np.linspace(-2, 2, 75), "float32"))
        return net.binary("ADD", scaled, net.input(y.shape))

    assert len(kernels(build("dyn", (rows, *shape[1:]), layers), tmp_path, isa=isa)) == 1


@pytest.mark.parametrize("form", ["dyn", "i8"])
@pytest.mark.parametrize("columns", [32 * 15 + 5, 32 * 18])
def test_one_row_deals_every_panel_to_a_stream(columns, form, tmp_path):
    assert kernels(build(form, (1, 100), lambda net, x: net.dense(x, columns)), tmp_path) == ["gemm"]
