"""Small models with control flow, variables or shapes that depend on values, for the tests and the fuzzer."""

import numpy as np

from builder import Model
from programs import WIDTH, assign, branch, case, dense, handle, initialise, is_positive, loop, read, repeat
from scenes import weights


def counting_down():
    """Takes a step off its input until that is zero, which for a negative one is never."""
    model = Model()
    start = [model.input([], "int32"), model.input([1, WIDTH])]

    def body(graph, left, x):
        return [graph.op("SUB", [graph.op("MAXIMUM", [left, -9]), 1]), dense(graph, x)]

    results = loop(model, model, lambda g, left, _: g.op("NOT_EQUAL", [left, 0], "bool"), body, start)
    return model.output(results[1])


def nested(depth, kind="IF"):
    model = Model()

    def level(graph, x, left):
        if not left:
            return dense(graph, x)
        if kind == "WHILE":
            return repeat(model, graph, 1, lambda g, _, x: [level(g, x, left - 1)], [x])[0]
        parts = lambda g, x: level(g, x, left - 1), lambda g, x: g.op("NEG", [x])
        x.shape = (1, WIDTH)
        return branch(model, graph, is_positive(graph, x), *parts, [x])[0]

    return model.output(level(model, model.input([1, WIDTH]), depth))


def three_cases():
    model = Model()
    index, x = model.input([], "int32"), model.input([2, WIDTH])
    branches = [dense, lambda g, x: g.op("NEG", [x]), lambda g, x: g.op("MUL", [x, x])]
    return model.output(*case(model, model, index, branches, [x]))


def doubling():
    """As often as its first input says."""
    model = Model()
    trips, x = model.input([], "int32"), model.input([1, WIDTH])

    def body(graph, left, x):
        return [graph.op("SUB", [left, 1]), graph.op("CONCATENATION", [x, x], axis=0)]

    results = loop(model, model, lambda g, left, _: g.op("GREATER", [left, 0], "bool"), body, [trips, x])
    return model.output(results[1])


def scan(steps=6, skip=1):
    """A recurrent layer as TensorFlow converts it. Its array loses rows if the tail has more to `skip`."""
    model = Model()

    def body(graph, i, array, state, x):
        state = dense(graph, graph.op("ADD", [state, graph.op("GATHER", [x, i])]))

        def vector(number, rest):
            return graph.op("CONCATENATION", [graph.op("RESHAPE", [number, [1]]), [rest, rest]], axis=0)

        head = graph.op("SLICE", [array, [0, 0, 0], vector(i, -1)])
        tail = graph.op("SLICE", [array, vector(graph.op("ADD", [i, skip]), 0), [-1, -1, -1]])
        row = graph.op("RESHAPE", [state, [1, 1, WIDTH]])
        return [graph.op("CONCATENATION", [head, row, tail], axis=0), state, x]

    start = [weights(steps * skip + 1, 1, WIDTH), weights(1, WIDTH), model.input([steps, 1, WIDTH])]
    return model.output(*repeat(model, model, steps, body, start)[:2])


def trainable():
    """`train` adds its input to the variable that `infer` multiplies by."""
    model = Model("train")
    infer = model.subgraph("infer")
    initialise(model, model, infer, w=np.ones(WIDTH, "float32"))
    variable = handle(model, "w")
    total = model.op("ADD", [read(model, variable, [WIDTH]), model.input([WIDTH], name="x")])
    assign(model, variable, total)
    infer.output(infer.op("MUL", [read(infer, handle(infer, "w"), [WIDTH]), infer.input([WIDTH], name="x")]))
    return model.output(total)


def remembering(declared):
    """Returns its previous input, which it reads with the `declared` shape."""
    model = Model()
    initialise(model, model, last=weights(2, WIDTH))
    variable = handle(model, "last")
    before = read(model, variable, declared)
    assign(model, variable, model.input([2, WIDTH], signature=(-1, WIDTH)))
    return model.output(model.op("NEG", [before]))


def first_rows():
    """As many as its second input says, and their sum."""
    model = Model()
    x, count = model.input([5, WIDTH]), model.input([], "int32")
    rows = model.op("SLICE", [x, [0, 0], model.op("PACK", [count, WIDTH], values_count=2)])
    return model.output(dense(model, rows), model.op("SUM", [rows, [0]]))


def examples():
    builders = counting_down, three_cases, doubling, scan, trainable, first_rows
    return {build.__name__: build() for build in builders} | {
        "nested": nested(3, "WHILE"),
        "remembering": remembering([2, WIDTH]),
    }
