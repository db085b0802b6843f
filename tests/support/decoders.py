"""Tiny language models with the signatures that litert-torch exports, and the same model in NumPy."""

import numpy as np

from builder import Model, Type
from programs import composite

VOCABULARY, WIDTH, HIDDEN, LAYERS, CONTEXT = 320, 32, 48, 2, 40
HEADS, KEY_HEADS, DEPTH = 4, 2, 8
GROUP, EPSILON = HEADS // KEY_HEADS, 1e-5
FREQUENCIES = (100.0 ** -np.arange(0, 1, 2 / DEPTH)).astype("float32")
ROUTES = ("hf", "sdpa", "example")


def _weights():
    rng = np.random.default_rng(0)
    shapes = {"q": (HEADS * DEPTH, WIDTH), "k": (KEY_HEADS * DEPTH, WIDTH), "v": (KEY_HEADS * DEPTH, WIDTH)}
    shapes |= {
        "o": (WIDTH, HEADS * DEPTH),
        "gate": (HIDDEN, WIDTH),
        "up": (HIDDEN, WIDTH),
        "down": (WIDTH, HIDDEN),
    }
    named = {(name, layer): shape for name, shape in shapes.items() for layer in range(LAYERS)}
    named |= {"table": (VOCABULARY, WIDTH), "head": (VOCABULARY, WIDTH), "gain": (WIDTH,)}
    weights = {
        key: rng.normal(0, 1.5 / shape[-1] ** 0.5, shape).astype("float32") for key, shape in named.items()
    }
    weights["gain"] += 1
    return weights


WEIGHTS = _weights()


def logits(tokens):
    """For each position, with no cache."""

    def norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * WEIGHTS["gain"]

    def heads(x, name, layer, rotates=True):
        x = (x @ WEIGHTS[name, layer].T).reshape(len(x), -1, DEPTH).transpose(1, 0, 2)
        turned = (x[..., : DEPTH // 2] + 1j * x[..., DEPTH // 2 :]) * np.exp(
            1j * np.outer(range(len(tokens)), FREQUENCIES)
        )
        x = np.concatenate([turned.real, turned.imag], -1) if rotates else x
        return x.repeat(HEADS // len(x), 0)

    x = WEIGHTS["table"][tokens].astype(float)
    for layer in range(LAYERS):
        q, k, v = (heads(norm(x), name, layer, name != "v") for name in "qkv")
        weights = np.tril(np.exp(q @ k.transpose(0, 2, 1) / DEPTH**0.5))
        mixed = (weights / weights.sum(-1, keepdims=True) @ v).transpose(1, 0, 2).reshape(len(x), -1)
        x = x + mixed @ WEIGHTS["o", layer].T
        gate, up = (norm(x) @ WEIGHTS[name, layer].T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ WEIGHTS["down", layer].T
    return norm(x) @ WEIGHTS["head"].T


def greedy(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits(tokens)[-1].argmax()))
    return tokens[len(prompt) :]


class _Signature:
    """`hf` has a float mask and its values transposed, `sdpa` a bool mask, its span as an input and a
    composite for the update, and `example` the positions first and a mask of its own."""

    def __init__(self, model, graph, route, rows, context, quantised):
        self.graph, self.op, self.route, self.rows, self.quantised = graph, graph.op, route, rows, quantised
        self.model, self.context, op = model, context, graph.op
        positions = graph.input([rows], "int32", name="input_pos")
        self.start = op("SLICE", [positions, [0], [1]])
        column = op("RESHAPE", [positions, [1, 1, rows, 1]])
        if route == "example":
            seen = op("LESS_EQUAL", [np.arange(context, dtype="int32"), column], "bool")
            self.mask = op("SELECT_V2", [seen, 0.0, -1e38], "float32")
        else:
            self.mask = graph.input(
                [1, 1, rows, context], "bool" if route == "sdpa" else "float32", name="mask"
            )
        if route == "sdpa":
            span = op("RESHAPE", [graph.input([1, 1, 1, 7], "int32", name="param_tensor"), [7]])
            self.start = op("SUB", [op("SLICE", [span, [2], [1]]), [rows]])
        angles = op("MUL", [op("CAST", [column], "float32"), np.tile(FREQUENCIES, 2)])
        self.cos, self.sin = op("COS", [angles]), op("SIN", [angles])

    def dense(self, x, key):
        weights = WEIGHTS[key]
        if self.quantised:
            scales = abs(weights).max(1) / 127
            weights = self.graph.constant(np.rint(weights / scales[:, None]), Type("int8", scales))
        return self.op("FULLY_CONNECTED", [x, weights, None], keep_num_dims=True)

    def norm(self, x):
        mean = self.op("MEAN", [self.op("MUL", [x, x]), [2]], keep_dims=True)
        return self.op(
            "MUL", [self.op("MUL", [x, self.op("RSQRT", [self.op("ADD", [mean, EPSILON])])]), WEIGHTS["gain"]]
        )

    def heads(self, x, key):
        cut = self.op("RESHAPE", [self.dense(x, key), [1, self.rows, -1, DEPTH]])
        return self.op("TRANSPOSE", [cut, [0, 2, 1, 3]])

    def rotate(self, x):
        op = self.op
        low, high = (op("SLICE", [x, [0, 0, 0, at], [-1, -1, -1, DEPTH // 2]]) for at in (0, DEPTH // 2))
        turned = op("CONCATENATION", [op("NEG", [high]), low], axis=3)
        return op("ADD", [op("MUL", [x, self.cos]), op("MUL", [turned, self.sin])])

    def remember(self, k, v, layer):
        """Writes the rows to their caches, and returns all of those, as [1, heads, positions, depth]."""
        orders = [[0, 2, 1, 3]] * 2 if self.route == "example" else [[0, 1, 2, 3], [0, 1, 3, 2]]
        shapes = [np.array([1, KEY_HEADS, self.context, DEPTH])[order].tolist() for order in orders]
        names = f"kv_cache_k_{layer}", f"kv_cache_v_{layer}"

        def write(graph, cache, x, start, order):
            start = graph.op("MUL", [start, [int(axis == 2) for axis in order]])
            operands = [cache, graph.op("TRANSPOSE", [x, order]), start]
            return graph.op("DYNAMIC_UPDATE_SLICE", operands, shape=cache.shape)

        def update(graph, k, v, start, keys, values):
            return write(graph, keys, k, start, orders[0]), write(graph, values, v, start, orders[1])

        operands = [k, v, self.start, *(self.graph.input(shapes[i], name=names[i]) for i in range(2))]
        if self.route == "sdpa":
            caches = composite(self.model, self.graph, "odml.cache_update", update, operands)
        else:
            caches = update(self.graph, *operands)
        for cache, name, shape in zip(caches, names, shapes, strict=True):
            cache.name, cache.shape = name, shape
            self.graph.output(cache)
        return [self.op("TRANSPOSE", pair) for pair in zip(caches, orders, strict=True)]

    def attend(self, x, layer):
        op = self.op
        k, v = self.remember(self.rotate(self.heads(x, ("k", layer))), self.heads(x, ("v", layer)), layer)
        q = op("MUL", [self.rotate(self.heads(x, ("q", layer))), DEPTH**-0.5])
        scores = op("BATCH_MATMUL", [op("RESHAPE", [q, [1, KEY_HEADS, -1, DEPTH]]), k], adj_y=True)
        mask = op("CONCATENATION", [self.mask] * GROUP, axis=2)
        scores = (
            op("SELECT_V2", [mask, scores, -1e4], "float32")
            if self.route == "sdpa"
            else op("ADD", [scores, mask])
        )
        mixed = op(
            "RESHAPE", [op("BATCH_MATMUL", [op("SOFTMAX", [scores], beta=1.0), v]), [1, HEADS, -1, DEPTH]]
        )
        return self.dense(
            op("RESHAPE", [op("TRANSPOSE", [mixed, [0, 2, 1, 3]]), [1, self.rows, -1]]), ("o", layer)
        )

    def feed_forward(self, x, layer):
        gate = self.dense(x, ("gate", layer))
        gate = self.op("MUL", [gate, self.op("LOGISTIC", [gate])])
        return self.dense(self.op("MUL", [gate, self.dense(x, ("up", layer))]), ("down", layer))

    def finish(self, x):
        for layer in range(LAYERS):
            x = self.op("ADD", [x, self.attend(self.norm(x), layer)])
            x = self.op("ADD", [x, self.feed_forward(self.norm(x), layer)])
        if self.graph.signature.startswith("decode"):
            scores = self.dense(self.norm(x), "head")
            scores.name, scores.shape = "logits", (1, 1, VOCABULARY)
            self.graph.output(scores)


def _signatures(lengths):
    model = Model(next(iter(lengths)))
    return model, [
        (model if name == model.signature else model.subgraph(name), x) for name, x in lengths.items()
    ]


def _embed(graph, rows, name):
    return graph.op(
        "GATHER", [WEIGHTS["table"], graph.input([1, rows], "int32", name=name)], shape=(1, rows, WIDTH)
    )


def decoder(route="hf", prefills=(16,), contexts=(CONTEXT,), embeds=True, quantised=False):
    """With several contexts it has its signatures once for each."""
    sizes = {f"prefill_{rows}": rows for rows in prefills} | {"decode": 1}
    suffixes = {f"_cache_{context}" * (len(contexts) > 1): context for context in contexts}
    model, graphs = _signatures({a + b: (rows, n) for a, rows in sizes.items() for b, n in suffixes.items()})
    for graph, (rows, context) in graphs:
        x = _embed(graph, rows, "tokens") if embeds else graph.input([1, rows, WIDTH], name="embeddings")
        _Signature(model, graph, route, rows, context, quantised).finish(x)
    return model


def embedder():
    model, graphs = _signatures({"prefill_embedder_16": 16, "decode_embedder": 1})
    for graph, rows in graphs:
        graph.output(_embed(graph, rows, "token_ids"))
    return model


def _pass_on(graph, name, shape, change, signature=None):
    output = change(graph.input(shape, name=name, signature=signature))
    output.name, output.shape = name, shape
    graph.output(output)
    return output


def _give_logits(graph, table, index):
    scores = graph.op("GATHER", [np.asarray(table, "float32"), index], shape=(1, len(table[0])))
    scores.name = "logits"
    graph.output(scores)


def scripted(table, open_context=False):
    """Whatever the tokens, its logits at a position are that row of the table."""
    model = Model("decode")
    model.input([1, 1], "int32", name="tokens")
    shape, signature = ((1, 1, 1, 1), (1, -1, 1, 1)) if open_context else ((1, len(table), 1, 1), None)
    _pass_on(model, "kv_cache_k_0", shape, lambda cache: model.op("NEG", [cache]), signature)
    _give_logits(model, table, model.input([1], "int32", name="input_pos"))
    return model


def recurrent(prefill=8):
    """Its state sums one more than each token so far. That, modulo the vocabulary, is the next token."""
    model, graphs = _signatures({f"prefill_{prefill}": prefill, "decode": 1})
    for graph, rows in graphs:
        op = graph.op
        graph.input([rows], "int32", name="input_pos")
        graph.input([1, 1, rows, CONTEXT], name="mask")
        tokens = op("CAST", [graph.input([1, rows], "int32", name="tokens")], "float32")
        added = op("SUM", [op("ADD", [tokens, 1.0]), [1]])
        total = _pass_on(
            graph, "kv_cache_r_0", (1,), lambda state, op=op, added=added: op("ADD", [state, added])
        )
    _give_logits(graph, np.eye(VOCABULARY), op("FLOOR_MOD", [op("CAST", [total], "int32"), VOCABULARY]))
    return model


def inputs(model, tokens, start):
    """All but the caches, for an `ablegate.Model` of one of `decoder`'s signatures."""
    end = start + len(tokens)
    values = {
        "tokens": [tokens],
        "input_pos": list(range(start, end)),
        "param_tensor": [[[[start, end, end, 0, 0, 0, 0]]]],
    }
    for mask in (x for x in model.inputs if x.name == "mask"):
        seen = (np.arange(mask.shape[3]) <= np.arange(start, end)[:, None]).reshape(mask.shape)
        values["mask"] = seen if mask.dtype == bool else np.where(seen, 0, -1e38)
    return {x.name: values[x.name] for x in model.inputs if x.name in values}
