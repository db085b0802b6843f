"""Each pass fires on the forms that converters emit, leaves near misses alone, and keeps the values."""

import numpy as np
import pytest

import host
from builder import Type
from layers import Network
from plans import rewritten, steps
from quantiser import quantise

IMAGE = (2, 9, 8, 6)
BORDER = [[0, 0], [1, 2], [2, 0], [0, 0]]


def start(*shape):
    net = Network(0)
    return net, net.input(shape or IMAGE)


def in_form(net, form):
    """The model and its inputs."""
    inputs = host.seeded_inputs(net)
    return net, inputs if form == "f32" else quantise(net, form, inputs)


class Value:
    """A tensor with arithmetic, to spell formulas as they read."""

    def __init__(self, net, tensor):
        self.net, self.tensor = net, tensor

    def apply(self, name, other=None, swap=False, **options):
        if other is None:
            return Value(self.net, self.net.unary(name, self.tensor, **options))
        operands = [self.tensor, other.tensor if isinstance(other, Value) else other]
        return Value(self.net, self.net.binary(name, *operands[:: -1 if swap else 1], **options))

    def __add__(self, other):
        return self.apply("ADD", other)

    def __sub__(self, other):
        return self.apply("SUB", other)

    def __rsub__(self, other):
        return self.apply("SUB", other, swap=True)

    def __mul__(self, other):
        return self.apply("MUL", other)

    def __rmul__(self, other):
        return self.apply("MUL", other, swap=True)

    def __truediv__(self, other):
        return self.apply("DIV", other)

    def __pow__(self, other):
        return self.apply("POW", float(other))

    def mean(self, axis=-1):
        return Value(self.net, self.net.mean(self.tensor, [axis % len(self.tensor.shape)]))

    def dropped(self, name):
        """Reduces the last axis and leaves it out of the shape."""
        return Value(self.net, self.net.op(name, [self.tensor, [-1]], shape=self.tensor.shape[:-1]))

    def reshape(self, *shape):
        return Value(self.net, self.net.reshape(self.tensor, *shape))

    def vector(self, centre=0.0):
        return self.net.vector(self.tensor.shape[-1], centre)


def formula(spelling, shape=(2, 5, 12)):
    net, x = start(*shape)
    return net.output(spelling(Value(net, x)).tensor)


# ---- Clamps


@pytest.mark.parametrize("first", ["NONE", "RELU6", "RELU_N1_TO_1"])
@pytest.mark.parametrize("second", ["RELU", "RELU_N1_TO_1"])
def test_clamp_becomes_an_activation(first, second):
    net, x = start()
    y = net.unary(second, net.conv(x, 6, 3, activation=first))
    net.output(net.unary(second, net.binary("SUB", y, x, activation=first)))
    assert rewritten(net) == ["CONV_2D", "SUB"]


@pytest.mark.parametrize("use", ["output", "reader"])
def test_clamp_of_a_shared_tensor_stays(use):
    net, x = start()
    y = net.conv(x, 6)
    net.output(net.unary("RELU", y), y if use == "output" else net.unary("NEG", y))
    assert "RELU" in rewritten(net)


def test_quantised_clamp_stays():
    net, x = start()
    net.output(net.unary("RELU", net.conv(x, 6)))
    assert rewritten(*in_form(net, "i8")) == ["CONV_2D", "RELU"]


# ---- Activations

ROOT = float(np.sqrt(2 / np.pi))
ACTIVATIONS = {
    "silu": ("SILU", lambda x: x * x.apply("LOGISTIC")),
    "silu_swapped": ("SILU", lambda x: x.apply("LOGISTIC") * x),
    "swish_scaled_last": ("HARD_SWISH", lambda x: x * x.apply("ADD", 3.0, activation="RELU6") * (1 / 6)),
    "swish_divided": ("HARD_SWISH", lambda x: x * ((x + 3.0).apply("RELU6") / 6.0)),
    "swish_unit_gate": ("HARD_SWISH", lambda x: (x * (1 / 6) + 0.5).apply("RELU_0_TO_1") * x),
    "gelu_power": ("GELU", lambda x: 0.5 * x * ((ROOT * (x + 0.044715 * x**3)).apply("TANH") + 1.0)),
    "gelu_nested": (
        "GELU",
        lambda x: x * (((x * ROOT * (x * x * 0.044715 + 1.0)).apply("TANH") + 1.0) * 0.5),
    ),
}
NOT_ACTIVATIONS = {
    "other_gate": lambda x: x * x.apply("NEG").apply("LOGISTIC"),
    "clamped_product": lambda x: x.apply("MUL", x.apply("LOGISTIC"), activation="RELU"),
    "other_shift": lambda x: x * (x + 2.0).apply("RELU6") / 6.0,
    "no_ceiling": lambda x: x * (x + 3.0).apply("RELU") / 6.0,
    "other_scale": lambda x: x * (x + 3.0).apply("RELU6") / 5.0,
    "other_cubic": lambda x: 0.5 * x * ((ROOT * (x + 0.05 * x**3)).apply("TANH") + 1.0),
}


@pytest.mark.parametrize("case", ACTIVATIONS)
def test_activation_is_recognised(case):
    name, spelling = ACTIVATIONS[case]
    assert rewritten(formula(spelling)) == [name]


@pytest.mark.parametrize("case", NOT_ACTIVATIONS)
def test_near_miss_of_an_activation(case):
    assert not {"SILU", "HARD_SWISH", "GELU"} & set(rewritten(formula(NOT_ACTIVATIONS[case])))


def test_quantised_silu_keeps_both_roundings():
    assert rewritten(*in_form(formula(ACTIVATIONS["silu"][1]), "i8")) == ["SILU"]
    assert rewritten(*in_form(formula(ACTIVATIONS["silu"][1]), "u8")) == ["SILU"]
    assert rewritten(*in_form(formula(ACTIVATIONS["silu"][1]), "i16")) == ["LOGISTIC", "MUL"]


# ---- Normalisation


def keras_norm(x, negated=False):
    mean = x.mean()
    scale = (x.apply("SQUARED_DIFFERENCE", mean).mean() + 1e-3).apply("RSQRT") * x.vector(1)
    return x * scale + (mean.apply("NEG") * scale + x.vector() if negated else x.vector() - mean * scale)


def torch_norm(x):
    *rows, columns = x.tensor.shape
    mean = (x.dropped("SUM") * (1 / columns)).reshape(*rows, 1)
    centred = x - mean
    variance = (centred * centred).dropped("SUM") / float(columns)
    return (x - mean) * (variance + 1e-5).apply("RSQRT").reshape(*rows, 1) * x.vector(1) + x.vector()


def jax_norm(x):
    mean = x.mean()
    variance = (x.apply("SQUARE").mean() - mean * mean).apply("MAXIMUM", 0.0)
    return (x - mean) * ((variance + 1e-6).apply("RSQRT") * x.vector(1)) + x.vector()


def onnx_norm(x, axis=-1):
    centred = x - x.mean(axis)
    return centred / ((centred**2).mean(axis) + 1e-5).apply("SQRT")


def broadcast_norm(x):
    shape = x.tensor.shape
    centred = x - Value(x.net, x.net.op("BROADCAST_TO", [x.mean().tensor, shape], shape=shape))
    return centred * (centred.apply("SQUARE").mean() + 1e-5).apply("RSQRT")


NORMS = {
    "keras": ("LAYER_NORM", keras_norm),
    "keras_negated": ("LAYER_NORM", lambda x: keras_norm(x, negated=True)),
    "torch": ("LAYER_NORM", torch_norm),
    "jax": ("LAYER_NORM", jax_norm),
    "onnx": ("LAYER_NORM", lambda x: onnx_norm(x) * x.vector(1) + x.vector()),
    "bare": ("LAYER_NORM", onnx_norm),
    "broadcast": ("LAYER_NORM", broadcast_norm),
    "rms": ("RMS_NORM", lambda x: x * ((x * x).mean() + 1e-6).apply("RSQRT") * x.vector(1)),
    "rms_power": ("RMS_NORM", lambda x: x * ((x**2).mean() + 1e-6) ** -0.5),
    "rms_divided": ("RMS_NORM", lambda x: x / (x.apply("SQUARE").mean() + 1e-6).apply("SQRT") * x.vector(1)),
}
NOT_NORMS = {
    "other_axis": lambda x: onnx_norm(x, axis=0),
    "not_centred": lambda x: x * (x.apply("SQUARED_DIFFERENCE", x.mean()).mean() + 1e-3).apply("RSQRT"),
    "sum_of_squares": lambda x: x * (x * x).dropped("SUM").reshape(6, 1).apply("RSQRT"),
    "across_columns": lambda x: x * ((x * x).dropped("MEAN") + 1e-3).apply("RSQRT"),
    "epsilon_outside": lambda x: x / ((x * x).mean().apply("SQRT") + 0.1),
    "epsilon_by_column": lambda x: x * ((x * x).mean() + x.vector(1)).apply("RSQRT"),
    "clamped_square": lambda x: x * (x.apply("MUL", x, activation="RELU6").mean() + 1e-3).apply("RSQRT"),
}


@pytest.mark.parametrize("shape", [(2, 5, 12), (1, 40)])
@pytest.mark.parametrize("case", NORMS)
def test_norm_is_recognised(case, shape):
    name, spelling = NORMS[case]
    assert rewritten(formula(lambda x: spelling(x + x.vector()), shape)) == ["ADD", name]


@pytest.mark.parametrize("case", NOT_NORMS)
def test_near_miss_of_a_norm(case):
    assert not {"LAYER_NORM", "RMS_NORM"} & set(rewritten(formula(NOT_NORMS[case], (6, 6))))


def keras_fused_norm(x, scale=1.0):
    """A batch norm in training mode over [1, rows, columns, 1] as NCHW, as the converter expands it."""
    net, shape = x.net, x.tensor.shape
    rows = int(np.prod(shape[:-1]))
    y = Value(net, net.transpose(x.reshape(1, rows, shape[-1], 1).tensor, 0, 2, 3, 1))
    scale, zeros = (Value(net, net.constant(np.full(rows, v), "float32")) for v in (scale, 0.0))

    def mean(value):
        return Value(net, net.op("MEAN", [value.tensor, [0, 1, 2]], shape=(rows,)))

    centre = mean(y)
    factor = scale * (mean(y.apply("SQUARED_DIFFERENCE", centre)) + 1e-3).apply("RSQRT")
    y = y * factor + (zeros - centre * factor)
    return Value(net, net.transpose(y.tensor, 0, 3, 1, 2)).reshape(*shape) * x.vector(1) + x.vector()


@pytest.mark.parametrize("shape", [(2, 5, 12), (1, 40), (6, 6)])
def test_fused_norm_loses_its_transposes(shape):
    assert rewritten(formula(keras_fused_norm, shape)) == ["LAYER_NORM", "MUL", "ADD"]


def test_batch_norm_with_a_scale_for_each_channel_is_no_layer_norm():
    assert "LAYER_NORM" not in rewritten(formula(lambda x: keras_fused_norm(x, np.arange(1.0, 7)), (6, 6)))


def test_norm_keeps_a_mean_that_is_an_output():
    net = formula(keras_norm)
    net.output(net.operators[0].outputs[0])
    assert rewritten(net) == ["MEAN", "LAYER_NORM"]


def test_norm_stops_at_a_shared_result():
    net, x = start(4, 12)
    bare = onnx_norm(Value(net, x))
    net.output((bare * bare.vector(1)).tensor, bare.tensor)
    assert rewritten(net) == ["LAYER_NORM", "MUL"]


# ---- Padding and dilation


@pytest.mark.parametrize("form", ["f32", "i8", "u8"])
@pytest.mark.parametrize("padding", ["VALID", "SAME"])
@pytest.mark.parametrize(
    "edges", [BORDER, [[0, 0], [0, 1], [0, 4], [0, 0]], [[0, 0], [5, 5], [4, 4], [0, 0]]]
)
def test_pad_folds_into_every_reader(form, padding, edges):
    net, x = start(2, 9, 8, 16)
    padded = net.pad(x, edges)
    net.output(net.conv(padded, 16, 3, padding=padding), net.conv(padded, 5, 1, padding=padding))
    net.output(net.depthwise(padded, 3, stride=2, padding=padding))
    assert rewritten(*in_form(net, form)) == ["CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D"]


def test_pad_leaves_the_range_of_a_hybrid_input_as_it_is():
    net, x = start(2, 9, 8, 16)
    net.output(net.conv(net.pad(net.unary("EXP", x), BORDER), 16, 3))
    assert steps(*in_form(net, "dyn"), backends="CpuRef") == ["EXP", "CONV_2D"]


@pytest.mark.parametrize(
    ("name", "edges", "extra", "options"),
    [
        ("PADV2", BORDER, [1.0], {}),
        ("MIRROR_PAD", BORDER, [], {"mode": "REFLECT"}),
        ("PAD", [[0, 0], [1, 1], [1, 1], [0, 2]], [], {}),
        ("PAD", [[1, 0], [1, 1], [1, 1], [0, 0]], [], {}),
    ],
)
def test_other_padding_stays(name, edges, extra, options):
    net, x = start()
    padded = net.op(name, [x, edges, *extra], shape=np.add(IMAGE, np.sum(edges, 1)).tolist(), **options)
    assert rewritten(net.output(net.conv(padded, 4, 3))) == [name, "CONV_2D"]


@pytest.mark.parametrize("form", ["f32", "i8"])
@pytest.mark.parametrize(
    ("activation", "pool", "width", "folds"),
    [
        ("RELU", "MAX_POOL_2D", 1, True),
        ("NONE", "MAX_POOL_2D", 1, False),
        ("RELU", "MAX_POOL_2D", 3, False),
        ("RELU", "AVERAGE_POOL_2D", 1, False),
    ],
)
def test_pad_before_a_pool(form, activation, pool, width, folds):
    net, x = start()
    padded = net.pad(net.conv(x, 6, activation=activation), [[0, 0], [width] * 2, [width] * 2, [0, 0]])
    net.output(net.pool(pool, padded, 3, stride=2, padding="VALID"))
    assert ("PAD" not in rewritten(*in_form(net, form))) == folds


def dilated(layer, block=(2, 3), back=None, **options):
    net, x = start(2, 9, 10, 6)
    back = back or block
    extra = [-n % side for n, side in zip((9, 10), block, strict=True)]
    edges = [[side, side + more] for side, more in zip(block, extra, strict=True)]
    sizes = [(n + sum(edge)) // side for n, edge, side in zip((9, 10), edges, block, strict=True)]
    blocks = net.op("SPACE_TO_BATCH_ND", [x, block, edges], shape=(2 * int(np.prod(block)), *sizes, 6))
    y = net.conv(blocks, 4, 3, **options) if layer == "CONV_2D" else net.depthwise(blocks, **options)
    return net.output(net.op("BATCH_TO_SPACE_ND", [y, back, [[0, more] for more in extra]]))


@pytest.mark.parametrize("form", ["f32", "i8"])
@pytest.mark.parametrize("block", [(2, 2), (2, 3), (1, 4)])
@pytest.mark.parametrize("layer", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_dilation_is_restored(layer, block, form):
    assert rewritten(*in_form(dilated(layer, block, padding="VALID"), form)) == [layer]


@pytest.mark.parametrize(
    "options", [{"padding": "SAME"}, {"padding": "VALID", "stride": 2}, {"padding": "VALID", "back": (3, 2)}]
)
def test_near_miss_of_a_dilation(options):
    assert "SPACE_TO_BATCH_ND" in rewritten(dilated("CONV_2D", **options))


# ---- Upsampling


def enlarged(net, name, source=(3, 4), channels=16):
    x = net.input((2, *source, channels))
    return net.op(name, [x, [6, 9]], shape=(2, 6, 9, channels), half_pixel_centers=True)


@pytest.mark.parametrize(
    ("name", "options", "swaps"),
    [
        ("RESIZE_BILINEAR", {}, True),
        ("RESIZE_NEAREST_NEIGHBOR", {"activation": "RELU"}, True),
        ("RESIZE_BILINEAR", {"activation": "RELU"}, False),
        ("RESIZE_BILINEAR", {"size": 3}, False),
        ("RESIZE_BILINEAR", {"stride": 2}, False),
    ],
)
def test_pointwise_convolution_goes_before_a_resize(name, options, swaps):
    net = Network(0)
    net.output(net.conv(enlarged(net, name), 10, **options))
    assert rewritten(net) == (["CONV_2D", name] if swaps else [name, "CONV_2D"])
    assert rewritten(*in_form(net, "i8")) == [name, "CONV_2D"]


@pytest.mark.parametrize("form", ["f32", "f16w"])
@pytest.mark.parametrize("source", [(3, 4), (1, 1)])
@pytest.mark.parametrize(("before", "after"), [([], [5]), ([7], []), ([3, 8], [5])])
def test_enlarged_channels_are_convolved_apart(before, after, source, form):
    net = Network(0)
    parts = [net.input((2, 6, 9, channels)) for channels in before + after]
    parts.insert(len(before), enlarged(net, "RESIZE_BILINEAR", source))
    net.output(net.conv(net.concatenate(parts, 3), 12, activation="RELU6"))
    resize, join = ["RESIZE_BILINEAR"] * (source != (1, 1)), ["CONCATENATION"] * (len(parts) > 2)
    assert rewritten(*in_form(net, form)) == ["CONV_2D", *resize, *join, "CONV_2D", "ADD"]


def test_weights_behind_a_dequantise_are_cut_with_their_scales():
    net = Network(0)
    joined = net.concatenate([net.input((2, 6, 9, 4)), enlarged(net, "RESIZE_NEAREST_NEIGHBOR")], 3)
    stored = net.constant(net.rng.integers(-127, 127, (3, 1, 1, 20)), Type("int8", [0.1, 0.02, 0.5]))
    net.output(net.op("CONV_2D", [joined, net.op("DEQUANTIZE", [stored], "float32"), net.vector(3)]))
    assert rewritten(net) == ["CONV_2D", "RESIZE_NEAREST_NEIGHBOR", "CONV_2D", "ADD"]


# ---- Moves


def test_transposes_merge_and_cancel():
    net, x = start()
    y = net.transpose(net.unary("NEG", x), 0, 3, 1, 2)
    z = net.transpose(net.reshape(y, 2, 6, 72), 0, 2, 1)
    net.output(net.unary("ABS", z), net.transpose(net.transpose(x, 1, 0, 2, 3), 3, 2, 0, 1))
    assert rewritten(net) == ["NEG", "ABS", "TRANSPOSE"]


def test_transposes_that_cut_across_each_other_stay():
    net, x = start(4, 6)
    net.output(net.transpose(net.reshape(net.transpose(x, 1, 0), 4, 6), 1, 0))
    assert rewritten(net) == ["TRANSPOSE", "TRANSPOSE"]


@pytest.mark.parametrize("seed", range(40))
def test_random_chain_of_moves(seed):
    rng = np.random.default_rng(seed)
    net, y = start(*rng.permutation([2, 3, 4, 6]).tolist())
    for move in rng.integers(0, 4, 6):
        axis = int(rng.integers(4))
        if move == 0:
            y = net.transpose(y, *rng.permutation(4).tolist())
        elif move == 1:
            y = net.reshape(y, *rng.permutation(y.shape).tolist())
        elif move == 2:
            y = net.op("REVERSE_V2", [y, [axis]], shape=y.shape)
        else:
            size = [max(n - (i == axis), 1) for i, n in enumerate(y.shape)]
            y = net.op(
                "SLICE", [y, (np.subtract(y.shape, size) * rng.integers(2)).tolist(), size], shape=size
            )
    assert len(rewritten(net.output(y))) <= 6


def test_nodes_that_change_nothing_vanish():
    net, x = start()
    y = net.pad(net.concatenate([net.conv(x, 4)], 1), [[0, 0]] * 4)
    y = net.op("RESIZE_BILINEAR", [y, [9, 8]], shape=y.shape, half_pixel_centers=True)
    net.output(net.unary("RELU", net.unary("CAST", y)))
    assert rewritten(net) == ["CONV_2D"]


@pytest.mark.parametrize("form", ["f32", "u8"])
@pytest.mark.parametrize("name", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
def test_resize_of_one_pixel_is_a_copy_that_merges(name, form):
    net, x = start(2, 1, 1, 5)
    net.output(net.transpose(net.op(name, [x, [3, 4]], shape=(2, 3, 4, 5)), 0, 3, 1, 2))
    assert rewritten(*in_form(net, form)) == [name]


def test_view_moves_below_an_activation():
    net, x = start(6, 10)
    other = net.input((2, 3, 8))
    y = net.binary("ADD", net.reshape(net.dense(x, 8), 2, 3, 8), other)
    net.output(net.unary("RELU", net.reshape(y, 48)), net.unary("RELU6", net.reshape(net.dense(x, 4), 3, 8)))
    assert rewritten(net) == ["FULLY_CONNECTED", "ADD", "FULLY_CONNECTED"]


@pytest.mark.parametrize("operand", [(), (1, 1, 1, 1), (4,), (3, 1, 1), (3, 4, 4), (2, 3, 4, 4)])
def test_moved_view_keeps_the_broadcast(operand):
    net, x = start(6, 10)
    net.output(net.binary("SUB", net.input(operand), net.reshape(net.dense(x, 8), 3, 4, 4)))
    assert rewritten(net) == ["FULLY_CONNECTED", "SUB"]


@pytest.mark.parametrize("form", ["f32", "i8"])
def test_pool_of_the_whole_image_is_a_mean(form):
    net, x = start(2, 8, 8, 5)
    net.output(net.pool("AVERAGE_POOL_2D", x, 8, stride=8), net.pool("AVERAGE_POOL_2D", x, 7, stride=8))
    assert rewritten(*in_form(net, form)) == ["GLOBAL_AVERAGE_POOL", "AVERAGE_POOL_2D"]


def test_repeated_nodes_run_once():
    net, x = start()
    twice = [net.unary("EXP", net.mean(x, [1])) for _ in range(2)]
    others = [net.unary("LEAKY_RELU", x, alpha=alpha) for alpha in (0.1, 0.2)]
    net.output(*twice, net.mean(x, [2]), *others)
    assert rewritten(net) == ["MEAN", "EXP", "LEAKY_RELU", "LEAKY_RELU", "MEAN"]


# ---- Products and attention


@pytest.mark.parametrize("form", ["f32", "i8"])
def test_transposes_fold_into_a_product(form):
    net, a = start(2, 5, 3, 7)
    b = net.input((2, 9, 21))
    product = net.matmul(net.transpose(a, 0, 2, 1, 3), net.transpose(net.reshape(b, 2, 9, 3, 7), 0, 2, 3, 1))
    net.output(net.reshape(net.transpose(product, 0, 2, 1, 3), 10, 27))
    assert rewritten(*in_form(net, form)) == ["BATCH_MATMUL"]


def test_transposes_that_leave_nothing_adjacent_stay():
    net, a = start(5, 7, 3)
    net.output(net.transpose(net.matmul(net.transpose(a, 2, 0, 1), net.input((3, 7, 4))), 0, 2, 1))
    assert rewritten(net) == ["TRANSPOSE", "BATCH_MATMUL", "TRANSPOSE"]


def attention(scale="after", mask=None, flat=False, beta=1.0, batch=2, expose=False):
    """Three heads of 8 over 10 positions, cut from one projection."""
    net, x = start(batch, 10, 72)
    parts = net.transpose(net.reshape(x, batch, 10, 3, 3, 8), 2, 0, 3, 1, 4)
    q, k, v = net.op("UNPACK", [parts], [x.type] * 3, shape=(batch, 3, 10, 8), num=3)
    if scale == "before":
        q, k = net.binary("MUL", q, 0.5), net.binary("DIV", k, 1.5)
    k = net.transpose(k, 0, 1, 3, 2)
    if flat:
        q, k, v = (net.reshape(t, batch * 3, *t.shape[2:]) for t in (q, k, v))
    scores = net.reshape(net.matmul(q, k), batch, 3, 10, 10)
    if scale == "after":
        scores = net.binary("MUL", 0.35, scores)
    if mask is not None:
        scores = net.binary("ADD", net.input(mask), scores)
    if scale == "last":
        scores = net.binary("MUL", scores, 0.35)
    shares = net.unary("SOFTMAX", scores, beta=beta)
    mixed = net.reshape(net.matmul(net.reshape(shares, *v.shape[:-1], 10), v), batch, 3, 10, 8)
    net.output(net.reshape(net.transpose(mixed, 0, 2, 1, 3), batch, 10, 24))
    return net.output(shares) if expose else net


@pytest.mark.parametrize("mask", [None, (10,), (10, 10), (2, 1, 1, 10), (1, 3, 10, 10), (10, 1)])
@pytest.mark.parametrize("scale", ["before", "after", None])
def test_attention_is_one_node(scale, mask):
    assert rewritten(attention(scale, mask)) == ["ATTENTION"]


@pytest.mark.parametrize(("batch", "mask"), [(1, None), (1, (10, 10)), (2, (2, 1, 1, 10))])
def test_attention_with_heads_in_the_batch(batch, mask):
    assert rewritten(attention(mask=mask, flat=True, batch=batch)) == ["ATTENTION"]


def test_attention_takes_the_softmax_temperature():
    assert rewritten(attention(beta=0.7)) == ["ATTENTION"]


@pytest.mark.parametrize(
    "options", [{"scale": "last", "mask": (10,)}, {"beta": 0.7, "mask": (10,)}, {"expose": True}]
)
def test_near_miss_of_attention(options):
    assert "SOFTMAX" in rewritten(attention(**options))
