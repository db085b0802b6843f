"""Adds an LSTM with random weights to a builder.Graph."""

import numpy as np

from builder import Type
from quantiser import encode, symmetric

INTEGER_INPUT = Type("int8", 1 / 48, -8)


def add_lstm(graph, rng, x, batch, cells, *, form="float32", features=(), name=None, **options):
    """`form` is float32, hybrid (int8 weights) or int8. `features` holds any of cifg, peephole, layer_norm,
    diagonal, projection and projection_bias. The operator is the sequence one, or else `name`."""
    integer = form == "int8"
    width = cells - 2 if "projection" in features else cells
    state = Type("int8", 1 / 100, 3) if integer else Type()
    hidden = Type("int8", 1 / 128, -2) if "projection" in features else state
    gates = [gate for gate in "ifco" if gate != "i" or "cifg" not in features]

    def weights(stored, *shape, centre=0.0):
        values = centre + rng.uniform(-1.5, 1.5, shape) / np.sqrt(shape[-1])
        kind = Type() if stored == "float32" else symmetric(stored, values)
        return graph.constant(encode(values, kind), kind)

    def bias(size, scale):
        kind = Type("int32", scale()) if integer else Type()
        return graph.constant(encode(rng.uniform(-0.5, 0.5, size), kind), kind)

    matrix, peephole, gain = {
        "float32": ("float32", "float32", "float32"),
        "hybrid": ("int8", "int8", "float32"),
        "int8": ("int8", "int16", "int16"),
    }[form]
    from_input = {gate: weights(matrix, cells, x.shape[-1]) for gate in gates}
    from_state = {gate: weights(matrix, cells, width) for gate in gates}
    if "diagonal" in features:
        from_state = {gate: weights("float32", cells, centre=0.3) for gate in gates}
        options["diagonal_recurrent_tensors"] = True
    from_cell = {gate: weights(peephole, cells) for gate in gates if "peephole" in features}
    gains = {gate: weights(gain, cells, centre=1.0) for gate in gates if "layer_norm" in features}

    def gate_bias(gate):
        if gains:
            return bias(cells, lambda: gains[gate].type.scale / 1024)
        return bias(cells, lambda: from_input[gate].type.scale * x.type.scale)

    projection = weights(matrix, width, cells) if "projection" in features else None
    inputs = [x, *map(from_input.get, "ifco"), *map(from_state.get, "ifco"), *map(from_cell.get, "ifo")]
    inputs += [gate_bias(gate) if gate in gates else None for gate in "ifco"]
    inputs += [projection, None]
    if "projection_bias" in features:
        inputs[-1] = bias(width, lambda: projection.type.scale * hidden.scale)
    inputs += [graph.variable((batch, width), state)]
    inputs += [graph.variable((batch, cells), Type("int16", 2**-11) if integer else Type())]
    inputs += map(gains.get, "ifco")
    intermediates = [Type("int16", 2**-12)] * 4 + [hidden] if integer else []
    name, options = name or "UNIDIRECTIONAL_SEQUENCE_LSTM", {"activation": "TANH"} | options
    return graph.op(name, inputs, state, shape=(*x.shape[:-1], width), intermediates=intermediates, **options)
