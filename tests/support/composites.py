"""The composites that ablegate knows, decomposed as litert-torch does. Their arguments make near misses."""

import numpy as np

from builder import Model
from programs import composite
from scenes import weights

HEADS, KEY_HEADS, ROWS, KEYS, DEPTH = 4, 2, 3, 5, 8
GROUP = HEADS // KEY_HEADS


def rms_norm(name="odml.rms_norm", axis=2, epsilon=0.25, by_sum=False, last=lambda graph, y: y):
    def decomposition(graph, x, gain):
        squares = graph.op("MUL", [x, x], shape=x.shape)
        mean = graph.op("SUM" if by_sum else "MEAN", [squares, [axis]], keep_dims=True)
        mean = graph.op("MUL", [mean, 1 / DEPTH]) if by_sum else mean
        scale = graph.op("RSQRT", [graph.op("ADD", [mean, epsilon])])
        return last(graph, graph.op("MUL", [graph.op("MUL", [x, scale]), gain]))

    model = Model()
    operands = [model.input([2, ROWS, DEPTH]), weights(DEPTH)]
    return model.output(*composite(model, model, name, decomposition, operands, epsilon=0.25))


def attention(scale=0.3, beta=1.0, cap=False, mask_heads=1, key_heads=KEY_HEADS):
    def heads_first(graph, x):
        return graph.op("TRANSPOSE", [x, [0, 2, 1, 3]])

    def for_each_head(graph, x):
        x = graph.op("RESHAPE", [heads_first(graph, x), [1, key_heads, 1, KEYS, DEPTH]])
        x = graph.op("BROADCAST_TO", [x, [1, key_heads, HEADS // key_heads, KEYS, DEPTH]])
        return graph.op("RESHAPE", [x, [1, HEADS, KEYS, DEPTH]])

    def decomposition(graph, q, k, v, mask):
        q, k = (graph.op("MUL", [x, scale**0.5]) for x in (heads_first(graph, q), for_each_head(graph, k)))
        scores = graph.op("BATCH_MATMUL", [q, k], adj_y=True)
        scores = graph.op("TANH", [scores]) if cap else scores
        shares = graph.op("SOFTMAX", [graph.op("ADD", [scores, mask])], beta=beta)
        return heads_first(graph, graph.op("BATCH_MATMUL", [shares, for_each_head(graph, v)]))

    model = Model()
    keys = [1, KEYS, key_heads, DEPTH]
    operands = [model.input(x) for x in ([1, ROWS, HEADS, DEPTH], keys, keys, [1, mask_heads, ROWS, KEYS])]
    name = "odml.scaled_dot_product_attention"
    return model.output(*composite(model, model, name, decomposition, operands, scale=0.3))


def transposed_attention(scale=None):
    def decomposition(graph, q, k, v, mask, _):
        q = graph.op("RESHAPE", [q, [1, KEY_HEADS, GROUP * ROWS, DEPTH]])
        q = graph.op("MUL", [q, scale]) if scale else q
        mask = graph.op("CONCATENATION", [mask] * GROUP, axis=2)
        scores = graph.op("SELECT_V2", [mask, graph.op("BATCH_MATMUL", [q, k], adj_y=True), -1e4], "float32")
        result = graph.op("BATCH_MATMUL", [graph.op("SOFTMAX", [scores], beta=1.0), v], adj_y=True)
        return graph.op("RESHAPE", [result, [1, HEADS, ROWS, DEPTH]])

    model = Model()
    shapes = [1, HEADS, ROWS, DEPTH], [1, KEY_HEADS, KEYS, DEPTH], [1, KEY_HEADS, DEPTH, KEYS]
    operands = [*map(model.input, shapes), model.input([1, 1, ROWS, KEYS], "bool"), np.zeros(7, "int32")]
    name = "odml.sdpa_transposed"
    return model.output(*composite(model, model, name, decomposition, operands, k_ts_idx=2, v_ts_idx=3))


KNOWN = {
    "odml.rms_norm": rms_norm,
    "odml.scaled_dot_product_attention": attention,
    "odml.sdpa_transposed": transposed_attention,
}
