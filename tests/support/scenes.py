"""Small models that exercise the boundary between ablegate and its host. Each has one input, of any batch."""

import numpy as np

from builder import Model

DECLINED = "FAKE_QUANT"  # keeps its input's type and shape, and ablegate lacks it above 16 bits


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / np.float32(np.sqrt(shape[-1]))


def declined(graph, x):
    """Clamps to [-0.125, 64], and rounds too finely to matter."""
    return graph.op(DECLINED, [x], min=-0.125, max=64.0, num_bits=24)


def conv(graph, x, kernel=None):
    kernel = weights(3, 3, 3, 3) if kernel is None else kernel
    return graph.op("CONV_2D", [x, kernel, weights(3)], padding="SAME")


def half_weights(graph):
    return graph.op("DEQUANTIZE", [weights(3, 3, 3, 3).astype(np.float16)], "float32", shape=(3, 3, 3, 3))


def start():
    model = Model()
    return model, model.input([1, 4, 4, 3], name="x")


def classifier():
    model, x = start()
    x = model.op("MEAN", [model.op("TANH", [conv(model, x)]), [1, 2]])
    x = model.op("FULLY_CONNECTED", [x, weights(5, 3), weights(5)])
    return model.output(model.op("SOFTMAX", [x], beta=1.0))


def chain(*lengths):
    """Runs of so many convolutions, with a declined node between each two."""
    model, x = start()
    for position, length in enumerate(lengths):
        x = declined(model, x) if position else x
        for _ in range(length):
            x = conv(model, x)
    return model.output(x)


def late_half_weights(also_output=False):
    """The host puts the DEQUANTIZE in the first partition and its reader in the second."""
    model, x = start()
    kernel = half_weights(model)
    model.output(conv(model, declined(model, conv(model, x)), kernel))
    return model.output(kernel) if also_output else model


def only_weights_before_the_host():
    """The first partition holds nothing but the DEQUANTIZE."""
    model, x = start()
    kernel = half_weights(model)
    return model.output(conv(model, declined(model, x), kernel))


def shared_half_weights():
    model, x = start()
    kernel = half_weights(model)
    return model.output(conv(model, x, kernel), declined(model, kernel))


def shape_from_another_partition():
    """The RESHAPE's shape is an output of the first partition."""
    model, x = start()
    shape = model.op("SHAPE", [x], "int32", shape=[4], out_type="int32")
    flat = model.op("RESHAPE", [declined(model, conv(model, x)), [-1]])
    return model.output(model.op("TANH", [model.op("RESHAPE", [flat, shape])]))


def data_dependent():
    """The host's WHERE gives the second partition a dynamic input."""
    model, x = start()
    positive = model.op("GREATER", [conv(model, x), np.float32([0])], "bool")
    places = model.op("CAST", [model.op("WHERE", [positive], "int64")], "float32")
    return model.output(model.op("MUL", [places, weights(4)]))


def open_height():
    """The converter stores an open dimension as 1, which is what the host allocates for before a resize."""
    model = Model()
    return model, model.input([1, 1, 4, 3], name="x", signature=(-1, -1, 4, 3))


def row_beyond_the_placeholder():
    model, x = open_height()
    row = model.op(
        "STRIDED_SLICE",
        [conv(model, x), [0, 3], [0, 4], [1, 1]],
        begin_mask=1,
        end_mask=1,
        shrink_axis_mask=2,
    )
    return model.output(model.op("MATRIX_DIAG", [row]))


def skip_connection():
    """One row becomes two. The host gets no further than the resize, whose size it has only in a run."""
    model, x = open_height()
    small = model.op("MAX_POOL_2D", [conv(model, x)], filter=2, stride=2, padding="VALID")
    size = model.op("SLICE", [model.op("SHAPE", [small], "int32", out_type="int32"), [1], [2]])
    large = model.op("RESIZE_BILINEAR", [small, model.op("MUL", [size, 2])])
    return model.output(model.op("CONCATENATION", [x, large], axis=3))


def loop(grows=False, hosted=False):
    """Three turns of a body that, if it `grows`, doubles the batch. The host runs a `hosted` one."""
    model, x = start()
    condition, body = model.subgraph(), model.subgraph()
    turn, _ = condition.input([], "int32"), condition.input(x.shape)
    condition.output(condition.op("LESS", [turn, 3], "bool"))
    turn, state = body.input([], "int32"), body.input(x.shape)
    result = body.op("TANH", [conv(body, declined(body, state) if hosted else state)])
    result = body.op("CONCATENATION", [result, state], axis=0) if grows else result
    body.output(body.op("ADD", [turn, 1]), result)
    operands = [0, conv(model, x)]
    _, y = model.op(
        "WHILE", operands, ["int32", "float32"], cond_subgraph_index=condition, body_subgraph_index=body
    )
    return model.output(conv(model, y))


def branch(hosted=False):
    """Which branch runs depends on the sign of the input's sum, and their outputs differ in shape."""
    model, x = start()
    then, otherwise = model.subgraph(), model.subgraph()
    given = then.input(x.shape)
    then.output(conv(then, declined(then, given) if hosted else given))
    otherwise.output(otherwise.op("MAX_POOL_2D", [otherwise.input(x.shape)], filter=2, stride=2))
    test = model.op("GREATER", [model.op("SUM", [x, [0, 1, 2, 3]]), 0.0], "bool")
    y = model.op("IF", [test, x], "float32", then_subgraph_index=then, else_subgraph_index=otherwise)
    return model.output(conv(model, y))


def accumulator(interrupted=False):
    """Keeps a running mean of its inputs in a resource variable. A declined node may part its users."""
    model, x = start()
    first = model.subgraph()
    first.op("ASSIGN_VARIABLE", [first.op("VAR_HANDLE", [], "resource", shared_name="total"), weights(3)], [])
    model.op("CALL_ONCE", [], [], init_subgraph_index=first)
    handle = model.op("VAR_HANDLE", [], "resource", shared_name="total")
    before = model.op("READ_VARIABLE", [handle], "float32", shape=[3])
    total = model.op("ADD", [before, model.op("MEAN", [x, [0, 1, 2]])])
    model.op("ASSIGN_VARIABLE", [handle, declined(model, total) if interrupted else total], [])
    return model.output(model.op("MUL", [model.op("READ_VARIABLE", [handle], "float32", shape=[3]), x]))


VARIABLE_OPERATORS = {"CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}

# Name: the model, the operators left to the host, and the number of partitions. A subgraph that runs inside
# its caller's partition has one too, which is never prepared.
SCENES = {
    "whole": (classifier(), set(), 1),
    "declined between partitions": (chain(1, 2, 1), {DECLINED}, 3),
    "nothing to delegate": (chain(0, 0), {DECLINED}, 0),
    "weights in another partition": (late_half_weights(), {DECLINED}, 2),
    "weights that are an output": (late_half_weights(also_output=True), {DECLINED}, 2),
    "a partition of weights alone": (only_weights_before_the_host(), {DECLINED}, 2),
    "weights that the host reads too": (shared_half_weights(), {DECLINED}, 1),
    "shape from another partition": (shape_from_another_partition(), {DECLINED}, 2),
    "dynamic input": (data_dependent(), {"WHERE"}, 2),
    "an index beyond a placeholder": (row_beyond_the_placeholder(), {"MATRIX_DIAG"}, 1),
    "shapes that clash at a placeholder": (skip_connection(), set(), 1),
    "while": (loop(), set(), 3),
    "while with growing shapes": (loop(grows=True), set(), 3),
    "the host's while": (loop(hosted=True), {"WHILE", DECLINED}, 4),
    "the host's while with growing shapes": (loop(grows=True, hosted=True), {"WHILE", DECLINED}, 4),
    "if": (branch(), set(), 3),
    "the host's if": (branch(hosted=True), {"IF", DECLINED}, 4),
    "resource variable": (accumulator(), set(), 2),
    "resource variable in two partitions": (accumulator(interrupted=True), {DECLINED}, 3),
}
# The opaque interface cannot show that nothing else uses a variable.
OPAQUE_SCENES = SCENES | {
    "resource variable": (accumulator(), VARIABLE_OPERATORS, 2),
    "resource variable in two partitions": (
        accumulator(interrupted=True),
        VARIABLE_OPERATORS | {DECLINED},
        2,
    ),
}


def inputs():
    """For successive runs: the batch grows and shrinks, and the sum changes sign."""
    rng = np.random.default_rng(0)
    runs = [(1, 1), (1, -1), (8, 1), (8, -1), (8, 1), (1, -1), (1, 1)]
    return [rng.normal(mean, 1, (batch, 4, 4, 3)).astype(np.float32) for batch, mean in runs]
