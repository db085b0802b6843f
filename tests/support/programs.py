"""Models with control flow and state, and random ones of them.

A body or a branch is a Python function of its subgraph and that one's inputs, which returns its outputs."""

import numpy as np
from flatbuffers import flexbuffers

from builder import Model
from scenes import declined, weights

WIDTH = 8


def _subgraph(model, function, arguments):
    graph = model.subgraph()
    results = function(graph, *(graph.input(x.shape, x.type, signature=x.signature) for x in arguments))
    return graph.output(*(results if isinstance(results, list | tuple) else [results]))


def _tensors(graph, values):
    return [x if hasattr(x, "signature") else graph.constant(x) for x in values]


def loop(model, graph, condition, body, start):
    start = _tensors(graph, start)
    parts = [_subgraph(model, function, start) for function in (condition, body)]
    kinds = [x.type for x in start]
    return graph.op("WHILE", start, kinds, cond_subgraph_index=parts[0], body_subgraph_index=parts[1])


def repeat(model, graph, trips, body, start):
    """A loop with a counter, which `body` gets first and does not return."""

    def counted(inner, i, *rest):
        return [inner.op("ADD", [i, 1]), *body(inner, i, *rest)]

    return loop(model, graph, lambda g, i, *_: g.op("LESS", [i, trips], "bool"), counted, [0, *start])[1:]


def branch(model, graph, condition, then, otherwise, arguments):
    parts = [_subgraph(model, function, arguments) for function in (then, otherwise)]
    kinds = [x.type for x in parts[0].outputs]
    return graph.op(
        "IF", [condition, *arguments], kinds, then_subgraph_index=parts[0], else_subgraph_index=parts[1]
    )


def case(model, graph, index, branches, arguments):
    parts = [_subgraph(model, function, arguments) for function in branches]
    kinds = [x.type for x in parts[0].outputs]
    return graph.op(
        "STABLEHLO_CASE", [index, *arguments], kinds, branch_subgraph_indices=[x.index for x in parts]
    )


def composite(model, graph, name, decomposition, arguments, **attributes):
    arguments = _tensors(graph, arguments)
    inner = _subgraph(model, decomposition, arguments)
    outputs = graph.op("STABLEHLO_COMPOSITE", arguments, [x.type for x in inner.outputs])
    graph.operators[-1].options = {
        "name": name,
        "decomposition_subgraph_index": inner,
        "composite_attributes": list(flexbuffers.Dumps(attributes)),
    }
    return outputs


def handle(graph, name):
    return graph.op("VAR_HANDLE", [], "resource", shared_name=name)


def read(graph, variable, shape, kind="float32"):
    return graph.op("READ_VARIABLE", [variable], kind, shape=shape)


def assign(graph, variable, value):
    graph.op("ASSIGN_VARIABLE", [variable, value], [])


def initialise(model, *graphs, **values):
    """Has each of the graphs start by calling one initialiser, once."""
    first = model.subgraph()
    for name, value in values.items():
        assign(first, handle(first, name), value)
    for graph in graphs:
        graph.op("CALL_ONCE", [], [], init_subgraph_index=first)


def open_rows(model):
    return model.input([1, WIDTH], name="x", signature=(-1, WIDTH))


def dense(graph, x):
    return graph.op("TANH", [graph.op("FULLY_CONNECTED", [x, weights(WIDTH, WIDTH), weights(WIDTH)])])


def row_count(graph, x):
    shape = graph.op("SHAPE", [x], "int32", out_type="int32")
    return graph.op("STRIDED_SLICE", [shape, [0], [1], [1]], shrink_axis_mask=1)


def is_positive(graph, x):
    """With a margin, as a layer that takes off the mean leaves a sum whose sign is rounding."""
    return graph.op("GREATER", [graph.op("SUM", [x, [0, 1]]), 0.3], "bool")


def pad_rows(graph, x, multiple=4):
    """Up to a multiple. The host's PAD then has a dynamic output."""
    more = graph.op("FLOOR_MOD", [graph.op("NEG", [row_count(graph, x)]), multiple])
    rows = graph.op("PACK", [graph.constant(0), more], values_count=2)
    return graph.op("PAD", [x, graph.op("PACK", [rows, [0, 0]], values_count=2)])


def upsample(graph, x):
    """Doubles the rows. The stored output shape is for one row; XNNPACK derives the true one."""
    image = graph.op("RESHAPE", [x, [1, -1, 1, WIDTH]], shape=(1, 1, 1, WIDTH))
    operands = [graph.constant([1, 2, 1, WIDTH]), weights(WIDTH, 2, 1, WIDTH), image]
    large = graph.op(
        "TRANSPOSE_CONV", operands, "float32", shape=(1, 2, 1, WIDTH), stride=(2, 1), padding="SAME"
    )
    return graph.op("RESHAPE", [large, [-1, WIDTH]], shape=(2, WIDTH))


class _Generator:
    """Each layer takes and gives [rows, WIDTH]. A branch that may change the rows starts with pad_rows, since
    the host itself writes through a stale pointer if static branches come to differ."""

    def __init__(self, seed, hosted):
        self.rng, self.model, self.hosted = np.random.default_rng(seed), Model(), hosted

    def layers(self, graph, x, depth, keeps_rows=False):
        choices = [self.dense, self.state, self.hand_back]
        choices += [self.branch, self.repeat, self.guard] * (depth < 3) + [self.pad, self.grow] * (
            not keeps_rows
        )
        for _ in range(self.rng.integers(1, 4)):
            x = choices[self.rng.integers(len(choices))](graph, x, depth + 1, keeps_rows)
            x.shape, x.signature = (1, WIDTH), (-1, WIDTH)
        return x

    def dense(self, graph, x, *_):
        return dense(graph, x)

    def hand_back(self, graph, x, *_):
        """To the host, along with whatever calls this subgraph."""
        return declined(graph, x) if self.hosted else graph.op("NEG", [x])

    def pad(self, graph, x, *_):
        return pad_rows(graph, x, int(self.rng.integers(2, 5)))

    def grow(self, graph, x, *_):
        return graph.op("CONCATENATION", [x, graph.op("MEAN", [x, [0]], keep_dims=True)], axis=0)

    def state(self, graph, x, *_):
        variable = handle(graph, "state")
        old = read(graph, variable, [WIDTH])
        assign(graph, variable, graph.op("TANH", [graph.op("ADD", [old, graph.op("MEAN", [x, [0]])])]))
        return graph.op("SUB", [x, old])

    def branch(self, graph, x, depth, keeps_rows):
        keeps_rows = keeps_rows or self.rng.random() < 0.5

        def then(inner, x):
            return self.layers(inner, x if keeps_rows else pad_rows(inner, x), depth, keeps_rows)

        def otherwise(inner, x):
            return self.layers(inner, x, depth, keeps_rows)

        return branch(self.model, graph, is_positive(graph, x), then, otherwise, [x])[0]

    def guard(self, graph, x, depth, keeps_rows):
        """The branch that is not taken has shapes that do not fit."""

        def then(inner, x):
            size = inner.op(
                "PACK",
                [inner.op("ADD", [inner.op("MUL", [row_count(inner, x), 0]), 5]), WIDTH],
                values_count=2,
            )
            first = inner.op("SLICE", [x, [0, 0], size])
            return inner.op("ADD", [x, inner.op("MEAN", [self.hand_back(inner, first), [0]])])

        enough = graph.op("GREATER", [row_count(graph, x), 4], "bool")
        return branch(
            self.model, graph, enough, then, lambda g, x: self.layers(g, x, depth, keeps_rows), [x]
        )[0]

    def repeat(self, graph, x, depth, keeps_rows):
        def body(inner, _, x):
            return [self.layers(inner, x, depth, keeps_rows)]

        return repeat(self.model, graph, int(self.rng.integers(4)), body, [x])[0]


def random_program(seed, hosted=False):
    """With `hosted`, some of its nodes are ones that ablegate leaves to the host."""
    generator = _Generator(seed, hosted)
    model = generator.model
    initialise(model, model, state=weights(WIDTH))
    x = open_rows(model)
    x = upsample(model, x) if seed % 4 == 0 else x
    x.signature = (-1, WIDTH)
    return model.output(generator.layers(model, generator.layers(model, x, 0), 0))


def resized_inputs(seed):
    """The rows shrink and grow, once so far that the host's memory moves, and the sum changes sign."""
    rng = np.random.default_rng(seed)
    rows = [*rng.integers(1, 13, 4), 2003, *rng.integers(1, 13, 3)]
    return [rng.normal(rng.choice([-1, 1]), 1, (count, WIDTH)).astype(np.float32) for count in rows]
