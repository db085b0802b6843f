"""Each pass fires on the forms that converters emit, leaves near misses alone, and keeps the values."""

import numpy as np
import pytest

from plans import rewritten
from spelling import Value, formula, in_form, start

pytestmark = pytest.mark.address_sanitizer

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


def torch_prelu(x, sign=-1.0):
    return x.apply("RELU") - x.apply("MUL", sign, activation="RELU") * x.vector(0.2)


ACTIVATIONS = {
    "prelu": ("PRELU", torch_prelu),
    "square": ("SQUARE", lambda x: x * x),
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
    "other_side": lambda x: torch_prelu(x, 1.0),
    "clamped_square": lambda x: x.apply("MUL", x, activation="RELU6"),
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
    assert not {name for name, _ in ACTIVATIONS.values()} & set(rewritten(formula(NOT_ACTIVATIONS[case])))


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


def torch_batch_norm(x):
    """LayerNorm by way of a batch norm, whose means take in the leading 1 too."""
    rows = int(np.prod(x.tensor.shape[:-1]))
    y = x.reshape(1, rows, x.tensor.shape[-1])
    mean = y.reduce(0, 2, keep=False)
    variance = y.apply("SQUARED_DIFFERENCE", mean.reshape(1, rows, 1)).reduce(0, 2, keep=False)
    scale = (variance + 1e-5).apply("RSQRT")
    shift = 0.0 - scale * mean
    return (y * scale.reshape(1, rows, 1) + shift.reshape(1, rows, 1)) * x.vector(1) + x.vector()


def keras_3_norm(x):
    """It corrects the variance by what rounding has left of the mean."""
    mean = x.mean()
    centred = x - mean
    error = centred.mean().apply("SQUARE")
    variance = x.apply("SQUARED_DIFFERENCE", mean).mean().apply("SUB", error, activation="RELU")
    return centred * ((variance + 1e-3).apply("RSQRT") * x.vector(1)) + x.vector()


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
    "torch_batch_norm": ("LAYER_NORM", torch_batch_norm),
    "keras_3": ("LAYER_NORM", keras_3_norm),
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
    "both_axes": lambda x: x * ((x * x).reduce(0, 1) + 1e-3).apply("RSQRT"),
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
    assert rewritten(formula(keras_fused_norm, shape)) == ["LAYER_NORM"]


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


def attention(scale="after", mask=None, flat=False, beta=1.0, batch=2, expose=False, select=None):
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
    if select:
        scores = select(net, scores)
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


CAUSAL = np.tril(np.ones((10, 10), bool))
FLAGS = {
    "causal": CAUSAL,
    "for_each_head": np.broadcast_to(CAUSAL, (2, 3, 10, 10)),
    "heads_differ": np.stack([CAUSAL, CAUSAL, CAUSAL.T]),
    "hidden_queries": CAUSAL[:, 5:6],
    "input": None,
}


def selecting(flags, fill, swap=False):
    def select(net, scores):
        given = net.input((2, 1, 10, 10), "bool") if flags is None else net.constant(flags, "bool")
        choices = [scores, fill][:: -1 if swap else 1]
        return net.op("SELECT_V2", [given, *choices], scores.type, shape=scores.shape)

    return attention(select=select)


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("case", FLAGS)
def test_attention_with_a_mask_that_selects(case, swap):
    assert rewritten(selecting(FLAGS[case], -2.4e38, swap)) == ["SELECT_V2"] * (case == "input") + [
        "ATTENTION"
    ]


def test_a_selected_value_replaces_the_scores_however_small_it_is():
    assert rewritten(selecting(FLAGS["hidden_queries"], -2.0)) == ["ATTENTION"]


@pytest.mark.parametrize("second", [(2, 1, 10, 10), (10,), "selects"])
def test_attention_with_a_bias_and_a_mask(second):
    """Swin adds the relative positions of each head, and then the mask of each window."""

    def select(net, scores):
        if second == "selects":
            return net.op(
                "SELECT_V2", [net.constant(CAUSAL, "bool"), scores, -3.0], scores.type, shape=scores.shape
            )
        return net.binary("ADD", net.reshape(scores, 1, *scores.shape), net.input(second))

    assert rewritten(attention(mask=(1, 3, 10, 10), flat=True, select=select)) == ["ATTENTION"]


def test_a_bias_after_a_selection_is_no_attention():
    def select(net, scores):
        kept = net.op(
            "SELECT_V2", [net.constant(CAUSAL, "bool"), scores, -3.0], scores.type, shape=scores.shape
        )
        return net.binary("ADD", kept, net.input((10, 10)))

    assert "SOFTMAX" in rewritten(attention(select=select))


@pytest.mark.parametrize("queries", [1, 2, 37])
@pytest.mark.parametrize("groups", [(2, 1), (1, 2)], ids=["interleaved", "tiled"])
def test_grouped_heads_are_not_repeated(groups, queries):
    """Six heads over a cache [position, head, depth] of two, which is an input."""
    net, q = start(1, 6, queries, 8)

    def repeated(*order):
        cache = net.reshape(net.input((1, 70, 2, 8)), 1, 70, *groups, 8)
        shape = [1, 70, *(3 if n == 1 else n for n in groups), 8]
        whole = net.op("BROADCAST_TO", [cache, shape], shape=shape)
        return net.transpose(net.reshape(whole, 1, 70, 6, 8), *order)

    scores = net.binary("ADD", net.matmul(q, repeated(0, 2, 3, 1)), net.input((6, queries, 70)))
    net.output(net.matmul(net.unary("SOFTMAX", scores, beta=1.0), repeated(0, 2, 1, 3)))
    assert rewritten(net) == ["ATTENTION"]


@pytest.mark.parametrize("mask_heads", [(), (2, 3)])
@pytest.mark.parametrize("queries", [1, 5])
def test_heads_that_are_folded_into_the_rows_may_part_for_the_mask(queries, mask_heads):
    """As in litert-torch's examples with a transposed cache."""
    net, q = start(1, 2, 3 * queries, 8)
    scores = net.op("BATCH_MATMUL", [q, net.input((1, 2, 20, 8))], shape=(1, 2, 3 * queries, 20), adj_y=True)
    masked = capped(Value(net, scores).reshape(2, 3, queries, 20)) + net.input((*mask_heads, queries, 20))
    shares = masked.reshape(*scores.shape).apply("SOFTMAX", beta=1.0).tensor
    net.output(net.op("BATCH_MATMUL", [shares, net.input((1, 2, 8, 20))], shape=q.shape, adj_y=True))
    assert rewritten(net) == ["ATTENTION"]


def capped(scores, cap=2.0):
    return (scores / cap).apply("TANH") * cap


@pytest.mark.parametrize("mask", [None, (10, 10)])
def test_attention_with_a_soft_cap(mask):
    def select(net, scores):
        scores = capped(Value(net, scores))
        return (scores + net.input(mask) if mask else scores).tensor

    assert rewritten(attention(select=select)) == ["ATTENTION"]


def test_a_cap_after_the_mask_is_no_attention():
    net = attention(mask=(10, 10), select=lambda net, scores: capped(Value(net, scores)).tensor)
    assert "SOFTMAX" in rewritten(net)


def test_layers_share_a_mask_that_selects_the_same_value():
    """Each repeats it for the two heads that are folded into its queries."""
    net, x = start(2, 10, 8)
    flags = net.input((1, 5, 10), "bool")
    for fill in (-9.0, -2.0, -9.0, -2.0):
        scores = net.matmul(x, net.transpose(x, 0, 2, 1))
        scores = net.op(
            "SELECT_V2", [net.concatenate([flags] * 2, 1), scores, fill], x.type, shape=(2, 10, 10)
        )
        x = net.matmul(net.unary("SOFTMAX", scores, beta=1.0), x)
    assert rewritten(net.output(x)) == ["CONCATENATION"] + ["SELECT_V2", "ATTENTION"] * 2 + ["ATTENTION"] * 2


def test_a_single_head_of_dense_layers_is_attention():
    net, q = start(1, 20, 8)
    scores = net.op("FULLY_CONNECTED", [q, net.input((30, 8)), None], shape=(20, 30))
    shares = net.unary("SOFTMAX", scores, beta=1.0)
    net.output(net.op("FULLY_CONNECTED", [shares, net.input((5, 30)), None], shape=(20, 5)))
    assert rewritten(net) == ["ATTENTION"]


def test_a_selected_zero_is_no_mask():
    assert "SOFTMAX" in rewritten(selecting(FLAGS["causal"], 0.0))


def jax_attention(turn):
    """The second product is v' softmax', whose operand `turn` transposes: a flag, a node or nothing."""
    net, q = start(2, 3, 7, 4)
    keys = 7 if turn is None else 5
    shares = net.unary("SOFTMAX", net.matmul(q, net.input((2, 3, 4, keys))), beta=1.0)
    v = net.transpose(net.input((2, keys, 3, 6)), 0, 2, 3, 1)
    shares = net.transpose(shares, 0, 1, 3, 2) if turn == "node" else shares
    mixed = net.op("BATCH_MATMUL", [v, shares], shape=(2, 3, 6, 7), adj_y=turn == "flag")
    return net.output(net.transpose(mixed, 0, 3, 1, 2))


@pytest.mark.parametrize("turn", ["flag", "node"])
def test_attention_the_other_way_round(turn):
    assert rewritten(jax_attention(turn)) == ["ATTENTION"]


def test_softmax_across_the_second_product_is_no_attention():
    assert "SOFTMAX" in rewritten(jax_attention(None))


def keras_2_attention(mask=None, early=False, order=(0, 1, 3, 2), q_order=(0, 2, 3, 1)):
    """The first product is k' q', and a constant mask is added before it is transposed."""
    net, q = start(2, 5, 5, 5)
    k, v = (net.transpose(net.input((2, 7, 5, 5)), 0, 2, 1, 3) for _ in range(2))
    scores = net.matmul(k, net.transpose(net.binary("MUL", q, 0.5), *q_order))
    if early:
        scores = net.binary("ADD", scores, net.vector(mask))
    scores = net.transpose(scores, *order)
    if mask and not early:
        scores = net.binary("ADD", scores, net.input(mask))
    return net.output(net.matmul(net.unary("SOFTMAX", scores, beta=1.0), v))


@pytest.mark.parametrize(
    ("mask", "early"),
    [(None, False), ((2, 1, 5, 7), False), ((1, 1, 7, 5), True), ((7, 1), True), ((5,), True)],
)
def test_attention_with_transposed_scores(mask, early):
    assert rewritten(keras_2_attention(mask, early)) == ["ATTENTION"]


@pytest.mark.parametrize("options", [{"order": (0, 3, 1, 2)}, {"q_order": (0, 2, 1, 3)}])
def test_near_miss_of_transposed_scores(options):
    assert "SOFTMAX" in rewritten(keras_2_attention(**options))
