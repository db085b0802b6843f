"""The passes that change where elements lie, or which are computed: forms, near misses and values."""

import numpy as np
import pytest

import host
from builder import Type
from layers import Network
from plans import rewritten, steps
from spelling import IMAGE, Value, formula, in_form, start

BORDER = [[0, 0], [1, 2], [2, 0], [0, 0]]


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


@pytest.mark.parametrize(("value", "folds"), [(-np.inf, True), (-0.5, False)])
def test_pad_with_the_lowest_value_before_a_maximum(value, folds):
    net, x = start()
    padded = net.op("PADV2", [x, [[0, 0], [1, 1], [1, 1], [0, 0]], value], shape=(2, 11, 10, 6))
    net.output(net.pool("MAX_POOL_2D", padded, 3, stride=2, padding="VALID"))
    assert ("PADV2" not in rewritten(net)) == folds


def conv_1d(net, x):
    """Keras's Conv1D of size 2."""
    batch, length, channels = x.shape
    inputs = [net.reshape(x, batch, 1, length, channels), net.weights(4, 1, 2, channels, fan_in=12)]
    y = net.op("CONV_2D", [*inputs, net.vector(4)], shape=(batch, 1, length - 1, 4), padding="VALID")
    return net.reshape(y, batch, length - 1, 4)


@pytest.mark.parametrize("form", ["f32", "i8"])
@pytest.mark.parametrize("length", [16, 13])
def test_causal_dilated_gate_is_two_convolutions(length, form):
    net, x = start(2, length, 6)
    extra = [[0, -length % 4]]
    padded = net.pad(x, [[0, 0], [4, 0], [0, 0]])
    blocks = net.op("SPACE_TO_BATCH_ND", [padded, [4], extra], shape=(8, 5, 6))
    for name in ("TANH", "LOGISTIC"):
        y = net.op("BATCH_TO_SPACE_ND", [conv_1d(net, blocks), [4], extra], shape=(2, length, 4))
        net.output(net.unary(name, y))
    assert steps(*in_form(net, form)) == ["CONV_2D+TANH", "CONV_2D+LOGISTIC"]


def test_pad_stays_before_a_reshape_that_regroups_it():
    net, x = start(2, 6, 4)
    net.output(conv_1d(net, net.reshape(net.pad(x, [[0, 0], [3, 0], [0, 0]]), 2, 6, 6)))
    assert rewritten(net) == ["PAD", "CONV_2D"]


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


# ---- Groups


def grouped(outputs, depth):
    net, x = start()
    inputs = [x, net.weights(outputs, 3, 2, depth, fan_in=6), net.vector(outputs)]
    return net.output(net.op("CONV_2D", inputs, shape=(2, 9, 8, outputs)))


@pytest.mark.parametrize("form", ["f32", "f16w", "i8", "i8_w4"])
def test_group_for_each_channel_is_depthwise(form):
    assert rewritten(*in_form(grouped(6, 1), form)) == ["DEPTHWISE_CONV_2D"]


@pytest.mark.parametrize(("outputs", "depth"), [(6, 2), (12, 1)])
def test_other_groups_stay(outputs, depth):
    assert rewritten(grouped(outputs, depth)) == ["CONV_2D"]


def group_norm(x, *axes):
    centred = x - x.reduce(*axes)
    return centred * ((centred * centred).reduce(*axes) + 1e-3).apply("RSQRT")


@pytest.mark.parametrize("form", ["f32", "i8"])
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_arithmetic_on_groups_runs_on_whole_pixels(groups, form):
    def spelling(x):
        y = x.reshape(2, 9, 8, groups, 6 // groups)
        y = y * ((y * y).reduce(1, 2, 4) + 1e-3).apply("RSQRT")
        return (y + x.constant(groups, 6 // groups)).reshape(*IMAGE).apply("TANH")

    found = steps(*in_form(formula(spelling, IMAGE), form))
    assert found[-1] == "MUL+ADD+TANH"
    assert found.count("MEAN") == (2 if form == "f32" and groups == 2 else 1)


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


@pytest.mark.parametrize(
    ("name", "options", "swaps"),
    [
        ("AVERAGE_POOL_2D", {}, True),
        ("AVERAGE_POOL_2D", {"activation": "RELU"}, False),
        ("AVERAGE_POOL_2D", {"size": 3}, False),
        ("MAX_POOL_2D", {}, False),
    ],
)
def test_average_pool_goes_before_a_pointwise_convolution(name, options, swaps):
    net, x = start()
    net.output(net.pool(name, net.conv(x, 16, **options), 3, stride=2, activation="RELU"))
    assert rewritten(net) == ([name, "CONV_2D"] if swaps else ["CONV_2D", name])
    assert rewritten(*in_form(net, "i8")) == ["CONV_2D", name]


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


def test_concatenation_of_a_slice_sized_at_run_time_stays_with_the_host():
    net, x = start(5, 4)
    head = net.op("SLICE", [x, [0, 0], net.input((2,), "int32")], shape=(2, 4))
    net.output(net.concatenate([head, net.unary("NEG", x)], 0))
    inputs = [host.seeded_inputs(net)[0], np.array([2, 4], np.int32)]
    host.check(net, inputs, left=["SLICE", "CONCATENATION"])


# ---- Channels first


def channels_first(spelling):
    """Between two convolutions, as PyTorch's converter leaves it."""
    net, x = start()
    y = spelling(Value(net, net.conv(x, 6)).transpose(0, 3, 1, 2))
    return net.output(net.conv(y.transpose(0, 2, 3, 1).tensor, 4))


def torch_group_norm(x):
    y = x.reshape(2, 2, 3, 72)
    mean = y.reduce(2, 3)
    centred = y - mean
    scale = ((centred * centred).reduce(2, 3, keep=False) + 1e-5).reshape(2, 2, 1, 1).apply("RSQRT")
    scale = scale * x.constant(1, 2, 3, 1, centre=1)
    return x * scale.reshape(2, 6, 1, 1) + (mean * -1.0 * scale).reshape(2, 6, 1, 1)


def causal(x):
    y = x.reshape(2, 6, 72)
    return Value(x.net, x.net.pad(y.tensor, [[0, 0], [0, 0], [3, 0]])).reshape(2, 6, 1, 75)


CHANNELS_FIRST = {
    "activation": lambda x: x.reshape(2, 6, 72).apply("TANH").reshape(2, 6, 9, 8),
    "batch_norm": lambda x: x * x.constant(6, 1, 1) + x.constant(1, 6, 1, 1),
    "position": lambda x: x + x.constant(6, 9, 8) + x.constant(8),
    "instance_norm": lambda x: group_norm(x, 2, 3),
    "group_norm": torch_group_norm,
    "channel_maximum": lambda x: x - x.reduce(1, name="REDUCE_MAX"),
    "padding": causal,
}


@pytest.mark.parametrize("form", ["f32", "i8"])
@pytest.mark.parametrize("case", CHANNELS_FIRST)
def test_transposes_meet_and_cancel(case, form):
    assert not {"TRANSPOSE", "PAD"} & set(rewritten(*in_form(channels_first(CHANNELS_FIRST[case]), form)))


def test_transposes_stay_around_an_operand_that_is_channels_first():
    net = channels_first(lambda x: x + x.net.input(x.tensor.shape))
    assert rewritten(net) == ["CONV_2D", "TRANSPOSE", "ADD", "TRANSPOSE", "CONV_2D"]


def test_transpose_that_is_an_output_is_still_undone():
    net = channels_first(lambda x: x.apply("TANH"))
    net.output(net.operators[2].outputs[0])
    assert rewritten(net) == ["CONV_2D", "TANH", "TRANSPOSE", "CONV_2D"]


def test_channel_shuffle_is_one_copy():
    net = channels_first(lambda x: x.reshape(2, 2, 3, 9, 8).transpose(0, 2, 1, 3, 4).reshape(2, 6, 9, 8))
    assert rewritten(net) == ["CONV_2D", "TRANSPOSE", "CONV_2D"]


def random_move(rng, values):
    x = values[-1 - int(rng.integers(min(len(values), 2)))]
    shape, rank = x.tensor.shape, len(x.tensor.shape)
    axis, some = int(rng.integers(rank)), rng.random(rank) < 0.5
    match rng.integers(8):
        case 0 | 1:
            return x.transpose(*range(axis), *np.roll(range(axis, rank), rng.integers(1, 3)).tolist())
        case 2 if rank < 4 and shape[axis] % 2 == 0:
            return x.reshape(*shape[:axis], shape[axis] // 2, 2, *shape[axis + 1 :])
        case 2 if rank > 2 and axis > 0:
            return x.reshape(*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :])
        case 3:
            return x - x.reduce(*{axis, *np.flatnonzero(some).tolist()}, name="REDUCE_MAX")
        case 4:
            return x * x.constant(*np.where(some, shape, 1)[axis:], centre=1)
        case 5:
            return Value(x.net, x.net.pad(x.tensor, [[int(n), 0] for n in some]))
        case 6:
            size = [-(-n // 2) if d == axis else n for d, n in enumerate(shape)]
            return Value(
                x.net, x.net.op("SLICE", [x.tensor, np.subtract(shape, size).tolist(), size], shape=size)
            )
    return x + next(y for y in values if y.tensor.shape == shape)


@pytest.mark.parametrize("seed", range(60))
def test_random_arithmetic_between_moves(seed):
    rng = np.random.default_rng(seed)
    net, x = start(*rng.permutation([1 + seed % 2, 4, 6, 10])[: 3 + seed % 3].tolist())
    values = [Value(net, x)]
    for _ in range(12):
        values.append(random_move(rng, values))
    net.output(values[-1].tensor, values[int(rng.integers(1, 12))].tensor)
    assert rewritten(*in_form(net, "i8" if seed % 4 == 0 else "f32"))


# ---- Rows that are not read


def classifier(first, count, *, mix=False, expose=False):
    """The end of an encoder, of which only some positions are read."""
    net, x = start(2, 8, 12)
    y = net.layer_norm(net.binary("ADD", net.dense(x, 12), net.vector((2, 8, 12))))
    wide = net.unary("TANH", net.dense(y, 20))
    if mix:
        wide = net.binary("SUB", wide, net.mean(wide, [1]))
    z = net.unary("SOFTMAX", net.binary("ADD", y, net.dense(wide, 12)), beta=1.0)
    net.output(net.op("SLICE", [z, [0, first, 0], [2, count, 12]], shape=(2, count, 12)))
    return net.output(y) if expose else net


@pytest.mark.parametrize("form", ["f32", "i8"])
@pytest.mark.parametrize(("first", "count"), [(0, 1), (7, 1), (2, 3)])
def test_slice_moves_above_all_that_works_by_rows(first, count, form):
    assert rewritten(*in_form(classifier(first, count), form))[:2] == ["SLICE", "FULLY_CONNECTED"]


@pytest.mark.parametrize(("options", "whole"), [({"mix": True}, 2), ({"expose": True}, 1)])
def test_slice_stops_where_all_rows_are_needed(options, whole):
    found = rewritten(classifier(2, 3, **options))
    assert found[: found.index("SLICE")].count("FULLY_CONNECTED") == whole
