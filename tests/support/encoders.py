"""A small BERT, with its mask and its pooling spelled as various exporters do."""

import numpy as np

from layers import Network

LENGTH, WIDTH, HEADS, WORDS = 48, 24, 3, 50
LOWEST = float(np.finfo(np.float32).min)


def cast(net, x, kind):
    return net.op("CAST", [x], kind, shape=x.shape)


def select(net, condition, a, b):
    a, b = (net.constant(x) if isinstance(x, float) else x for x in (a, b))
    shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
    return net.op("SELECT_V2", [condition, a, b], "float32", shape=shape)


def total(net, x, axis=1):
    return net.op("SUM", [x, [axis]], shape=x.shape[:axis] + x.shape[axis + 1 :])


def cut(net, x, axis, first, count):
    begin, shape = [0] * len(x.shape), list(x.shape)
    begin[axis], shape[axis] = first, count
    return net.op("SLICE", [x, begin, shape], shape=shape)


# ---- Each takes the mask as [batch, 1, 1, keys], and gives a function of the scores


def adding(bias):
    return lambda net, scores: net.binary("ADD", scores, bias)


def subtracted(value):
    return lambda net, m: adding(net.binary("MUL", net.binary("SUB", 1.0, cast(net, m, "float32")), value))


def square(net, m, allowed):
    keys = cast(net, m, "bool")
    shape = (m.shape[0], 1, m.shape[3], m.shape[3])
    return net.op(
        "LOGICAL_AND",
        [net.constant(allowed) if isinstance(allowed, np.ndarray) else allowed, keys],
        "bool",
        shape=shape,
    )


def both_ways(value):
    def masking(net, m):
        flags = square(net, m, net.transpose(cast(net, m, "bool"), 0, 1, 3, 2))
        return adding(select(net, flags, 0.0, value))

    return masking


def banded(net, m):
    near = abs(np.subtract.outer(np.arange(LENGTH), np.arange(LENGTH))) < 4
    return adding(select(net, square(net, m, near), 0.0, -1e9))


MASKINGS = {
    "pytorch": lambda net, m: adding(
        select(net, square(net, m, np.ones((m.shape[3], 1), bool)), 0.0, -np.inf)
    ),
    "causal": lambda net, m: adding(select(net, square(net, m, np.tri(m.shape[3], dtype=bool)), 0.0, LOWEST)),
    "bert": subtracted(-10000.0),
    "keras": both_ways(-1e9),
    "selected": lambda _, m: lambda net, scores: select(net, cast(net, m, "bool"), scores, LOWEST),
}

# ---- Each takes the last layer, and the mask as [batch, positions, 1]


def mean_pool(net, x, m):
    weights = cast(net, m, "float32")
    return net.binary(
        "DIV", total(net, net.binary("MUL", x, weights)), net.binary("MAXIMUM", total(net, weights), 1e-9)
    )


def expanded_pool(net, x, m):
    weights = net.op("BROADCAST_TO", [cast(net, m, "float32"), x.shape], shape=x.shape)
    return total(net, net.binary("MUL", weights, x))


POOLINGS = {
    "mean": mean_pool,
    "first": lambda net, x, _: net.unary("TANH", net.dense(cut(net, x, 1, 0, 1), 5)),
    "expanded": expanded_pool,
    "where": lambda net, x, m: total(net, select(net, cast(net, m, "bool"), x, 0.0)),
    "filled": lambda net, x, m: total(
        net, select(net, net.unary("LOGICAL_NOT", cast(net, m, "bool")), 0.0, x)
    ),
}


def attend(net, x, masking, style):
    batch, length, width = x.shape
    depth = width // HEADS
    if style == "one projection":
        parts = net.transpose(
            net.reshape(net.dense(x, 3 * width), batch, length, 3, HEADS, depth), 2, 0, 3, 1, 4
        )
        q, k, v = net.op("UNPACK", [parts], [x.type] * 3, shape=(batch, HEADS, length, depth), num=3)
    else:
        rows = net.reshape(x, batch * length, width) if style == "flat" else x
        project = (
            (lambda: net.matmul(rows, net.weights(width, width, fan_in=width)))
            if style == "matmul"
            else (lambda: net.dense(rows, width))
        )
        q, k, v = (
            net.transpose(net.reshape(project(), batch, length, HEADS, depth), 0, 2, 1, 3) for _ in "qkv"
        )
    if style == "rotary":
        angles = np.outer(np.arange(length), np.tile(0.5 ** np.arange(depth // 2), 2)).astype(np.float32)

        def rotate(t):
            low, high = (cut(net, t, 3, first, depth // 2) for first in (0, depth // 2))
            turned = net.binary(
                "MUL", net.concatenate([net.unary("NEG", high), low], 3), net.constant(np.sin(angles))
            )
            return net.binary("ADD", net.binary("MUL", t, net.constant(np.cos(angles))), turned)

        q, k = rotate(q), rotate(k)
    scores = net.binary("MUL", net.matmul(q, net.transpose(k, 0, 1, 3, 2)), depth**-0.5)
    mixed = net.matmul(net.unary("SOFTMAX", masking(net, scores), beta=1.0), v)
    return net.dense(net.reshape(net.transpose(mixed, 0, 2, 1, 3), batch, length, width), width)


def encoder(
    masking=MASKINGS["pytorch"],
    pooling=mean_pool,
    *,
    batch=1,
    style=None,
    length=LENGTH,
    width=WIDTH,
    between=None,
    looks_up=True,
):
    net = Network(1)
    x = net.input((batch, length), "int32") if looks_up else net.input((batch, length, width))
    mask = net.input((batch, length), "int32")
    if looks_up:
        x = net.op("GATHER", [net.weights(WORDS, width, fan_in=2), x], shape=(batch, length, width))
    x = net.layer_norm(net.binary("ADD", x, net.weights(1, length, width, fan_in=4))) if looks_up else x
    masked = masking(net, net.reshape(mask, batch, 1, 1, length))
    for layer in range(2):
        x = net.layer_norm(net.binary("ADD", x, attend(net, x, masked, style)))
        x = net.binary("ADD", x, net.dense(net.unary("GELU", net.dense(x, 40)), width))
        if between and not layer:
            x = between(net, x)
    return net.output(pooling(net, x, net.reshape(mask, batch, length, 1)))
