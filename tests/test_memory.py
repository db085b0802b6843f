"""Views, reuse of memory and very large graphs."""

import re
from pathlib import Path

import numpy as np
import pytest

import host
from builder import Type
from layers import Network
from plans import steps
from quantiser import quantise

MOVES = {"CONCATENATION", "SPLIT", "SLICE", "RESHAPE"}


def copies(model, inputs=None):
    return [name for name in steps(model, inputs, threads=2) if name in MOVES]


def start(*shape):
    net = Network(0)
    return net, net.input(shape or (1, 6, 7, 8))


def split(net, x, axis, parts=2):
    shape = [n // parts if i == axis else n for i, n in enumerate(x.shape)]
    return net.op("SPLIT", [axis, x], [x.type] * parts, shape=shape, num_splits=parts)


@pytest.mark.parametrize("axis", [1, 3])
def test_nested_concatenations_are_written_in_place(axis):
    net, x = start()
    inner = net.concatenate([net.conv(x, 8), net.conv(x, 8, 3)], axis)
    net.output(net.conv(net.concatenate([net.unary("TANH", x), inner], axis), 4))
    assert copies(net) == []


def test_detection_heads_write_the_callers_buffer():
    net, x = start()
    heads = [net.concatenate([net.conv(x, 4, stride=s), net.conv(x, 8, stride=s)], 3) for s in (1, 2)]
    net.output(net.concatenate([net.reshape(y, 1, y.shape[1] * y.shape[2], 12) for y in heads], 1))
    assert copies(net) == []


def test_split_then_concatenate():
    net, x = start()
    a, b = split(net, net.conv(x, 16), 3)
    c = net.binary("ADD", b, net.conv(net.conv(b, 8, 3), 8, 3))
    net.output(net.conv(net.concatenate([a, b, c], 3), 8))
    assert copies(net) == []


@pytest.mark.parametrize("order", ["ba", "aab", "a", "acb", "abab"])
@pytest.mark.parametrize("axis", [1, 3])
def test_slices_out_of_order_are_copied(order, axis):
    net, x = start()
    a, b = split(net, net.conv(x, 16), axis)
    parts = {"a": a, "b": b, "c": net.unary("TANH", b)}
    net.output(net.concatenate([parts[key] for key in order] + [net.unary("EXP", a)], axis), b)
    assert "CONCATENATION" in copies(net)


def test_concatenation_of_inputs_constants_and_repeats():
    net, x = start()
    y = net.conv(x, 8)
    net.output(net.concatenate([x, y, net.weights(1, 6, 7, 3, fan_in=1), y], 3), y)
    assert copies(net) == ["CONCATENATION"]


def test_pitch_needs_every_reader_to_accept_it():
    net, x = start()
    a, b = split(net, net.conv(x, 16), 3)
    net.output(net.op("CUMSUM", [a, 1], shape=a.shape), net.conv(b, 4))
    assert copies(net) == ["SPLIT"]


@pytest.mark.parametrize("form", ["f32", "i8"])
def test_padding_of_channels_around_its_input(form):
    net, x = start()
    y = net.conv(x, 12, activation="RELU")
    padded = net.pad(y, [[0, 0], [0, 0], [0, 0], [0, 5]])
    net.output(net.binary("ADD", padded, net.conv(net.depthwise(y), 17)), net.unary("TANH", padded))
    inputs = host.seeded_inputs(net)
    assert "PAD" in steps(net, inputs if form == "f32" else quantise(net, form, inputs))


def test_outputs_that_need_a_copy():
    net, x = start()
    y = net.unary("TANH", x)
    constant = net.unary("NEG", net.vector(3))
    net.output(net.reshape(x, 336), y, net.reshape(y, 42, 8), split(net, y, 1)[1], constant)
    host.check(net)


def test_inputs_are_never_overwritten():
    net, x = start()
    net.output(net.conv(net.unary("TANH", net.reshape(x, 1, 7, 6, 8)), 4))
    interpreter, inputs = host.delegated(net), host.seeded_inputs(net)
    host.run(interpreter, inputs)
    np.testing.assert_array_equal(interpreter.get_tensor(0), inputs[0])


def test_a_tensor_outlives_its_views():
    net, x = start()
    y = net.conv(x, 8)
    top = split(net, y, 1)[0]
    changed = net.pool("MAX_POOL_2D", net.unary("EXP", y), 2)
    net.output(net.concatenate([net.unary("NEG", top), net.conv(changed, 8)], 1))
    assert copies(net) == []


@pytest.mark.parametrize("seed", range(60))
def test_random_slicing_and_joining(seed):
    rng = np.random.default_rng(seed)
    net, x = start(1 + seed % 2, 4, 4, 8)
    pool = [x, net.conv(x, 8)]
    for _ in range(14):
        y, axis = pool[rng.integers(max(len(pool) - 4, 0), len(pool))], int(rng.choice([0, 1, 2, 3, 3, 3]))
        fitting = [t for t in pool if np.array_equal(np.delete(t.shape, axis), np.delete(y.shape, axis))]
        move = rng.integers(6)
        if move == 0 and y.shape[axis] % 2 == 0:
            pool += split(net, y, axis)
        elif move in (1, 2) and np.prod(y.shape) < 2000:
            pool.append(net.concatenate(fitting[-3:] if move == 1 else [y, rng.choice(fitting)], axis))
        elif move == 3:
            pool.append(net.reshape(y, *rng.permutation(y.shape).tolist()))
        elif move == 4:
            pool.append(
                net.binary("SUB", y, rng.choice([t for t in pool if t.shape == y.shape]) if seed % 3 else 1.0)
            )
        else:
            pool.append(net.conv(y, y.shape[3]))
    read = {t for op in net.operators for t in op.inputs}
    net.output(
        *[
            t if rng.integers(2) else net.unary("TANH", t)
            for t in pool[1:]
            if t not in read or rng.random() < 0.1
        ]
    )
    assert steps(net)


def deep(net, x):
    for _ in range(2500):
        turned = net.transpose(net.unary("TANH", x), 1, 0)
        x = net.binary("ADD", x, net.reshape(turned, 3, 4))
    return x


def wide(net, x):
    """Every branch is alive at once."""
    branches = [net.binary("MUL", x, float(i)) for i in range(1, 5001)]
    total = x
    for branch in reversed(branches):
        total = net.binary("ADD", total, branch)
    return total


def nested(net, x):
    y = x
    for i in range(1, 5001):
        y = net.concatenate([y, net.binary("MUL", x, float(i))], 0) if i % 500 else net.mean(y, [0])
    return y


@pytest.mark.parametrize("build", [deep, wide, nested])
def test_ten_thousand_nodes(build):
    net, x = start(3, 4)
    content = bytes(net.output(build(net, x)))
    inputs = host.seeded_inputs(net)
    interpreter = host.delegated(content)
    assert host.left_to_host(interpreter) == []
    host.assert_agree(host.run(interpreter, inputs), host.run(host.reference(content), inputs))


def resident_kilobytes(path):
    entries = re.split(r"\n(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_text())
    return sum(int(re.search(r"^Rss: +(\d+)", entry, re.M)[1]) for entry in entries if str(path) in entry)


def test_packed_weights_leave_the_model_file_out_of_memory(tmp_path):
    net, x = start(4, 2048)
    path = tmp_path / "dense.tflite"
    path.write_bytes(bytes(net.output(net.dense(x, 1024))))
    interpreter = host.delegated(path)
    assert resident_kilobytes(path) < 4096  # of 8192
    inputs = host.seeded_inputs(net)
    host.assert_agree(host.run(interpreter, inputs), host.run(host.reference(path), inputs))
    host.check(net)  # a model in ordinary memory keeps its contents


@pytest.mark.parametrize(("rows", "stays"), [(256, False), (1, True)])
def test_an_embedding_leaves_memory_if_the_run_is_long_for_each_lookup(rows, stays, tmp_path):
    net, x = start(rows, 512)
    levels = net.rng.integers(-127, 128, (8192, 512), np.int8)
    table, token = net.constant(levels, Type("int8", 0.5)), net.input([1], "int32")
    found = net.op("EMBEDDING_LOOKUP", [token, table], Type(), shape=(1, 512))
    path = tmp_path / "embedding.tflite"
    path.write_bytes(bytes(net.output(found, net.dense(x, 512))))
    interpreter, values = host.delegated(path), np.zeros(x.shape, np.float32)
    assert host.left_to_host(interpreter) == []
    for row in range(0, 8192, 256):
        np.testing.assert_array_equal(host.run(interpreter, [values, np.int32([row])])[0][0], levels[row] / 2)
    assert (resident_kilobytes(path) > 1536) == stays  # of the table's 4096
