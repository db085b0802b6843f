"""Past a limit, a model is refused quickly and by name, before the memory is taken."""

import struct

import numpy as np
import pytest

import ablegate
import host
from builder import Model
from hostile import MOST, hostile_models, single
from layers import Network
from processes import finish, python
from small_models import save


def summed(model, x):
    return model.output(model.op("SUM", [x, [0, 1]]))


def inner_tensor():
    model = Model()
    return summed(model, model.op("ADD", [model.input([2000, 1]), model.input([1, 2000])]))


def folded_constants():
    """Each is small enough to be worth folding."""
    model = Model()
    x = model.input([1, 16000])
    for i in range(200):
        x = model.op("ADD", [x, model.op("FILL", [[1, 16000], float(i)], "float32")])
    return model.output(x)


def sparse_weights():
    model, weights = Model(), np.zeros((1500, 1500), "float32")
    weights[3, 4] = 1
    stored = model.constant(weights, sparse_block=(1, 1))
    return summed(model, model.op("DENSIFY", [stored], shape=stored.shape))


def packed_weights():
    net = Network(0)
    return net.output(net.dense(net.input((8, 1500)), 1500))


def expanded_weights():
    model = Model()
    stored = model.constant(np.ones((1500, 1500), "float16"))
    weights = model.op("DEQUANTIZE", [stored], "float32", shape=stored.shape)
    return summed(model, model.op("MUL", [model.input([]), weights]))


def output():
    return single("FILL", [3000, 1000], ())


GREEDY = [inner_tensor, folded_constants, sparse_weights, packed_weights, expanded_weights, output]


def run_alone(model, **options):
    alone = ablegate.Model(bytes(model), **options)
    return alone.run(*(np.ones(x.shape, x.dtype) for x in alone.inputs))


@pytest.mark.parametrize("build", GREEDY)
def test_the_limit_on_memory_counts(build):
    content = bytes(build())
    with pytest.raises(ablegate.Error, match="more than 7 MB of memory; the option max-memory-mb"):
        run_alone(content, max_memory_mb=7)
    assert np.isfinite(run_alone(content, max_memory_mb=64)[0]).all()


def test_the_delegate_names_the_limit_and_recovers():
    interpreter = host.delegated(single("NEG", (4,)), max_memory_mb=1)
    assert host.left_to_host(interpreter) == []
    with pytest.raises(RuntimeError, match="max-memory-mb"):
        host.run(interpreter, [np.ones(10**6, "float32")])
    for size in range(50000, 50020):  # plans that have gone do not count
        assert np.all(host.run(interpreter, [np.ones(size, "float32")])[0] == -1)


def test_weights_too_large_to_densify_are_left_to_the_host():
    model = sparse_weights()
    del model.operators[1:]
    model.outputs = model.operators[0].outputs
    host.check(model, left=["DENSIFY"], host=host.optimised, max_memory_mb=1)


def several_huge_tensors():
    model = Model()
    return model.output(*(model.op("FILL", [[MOST], model.input([])], "float32") for _ in range(2)))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (several_huge_tensors(), "more than 8192 MB"),
        (single("FILL", [MOST // 2], ()), "out of memory"),
        (single("FILL", [MOST, MOST, MOST], ()), "too many elements"),
        (single("NEG", (1,) * 9), "rank 9, above 8"),
    ],
    ids=["limit", "system", "overflow", "rank"],
)
def test_refusals_with_little_address_space(model, reason, tmp_path):
    script = """
import resource, sys, ablegate
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 200_000_000
resource.setrlimit(resource.RLIMIT_AS, (size, size))
try:
    model = ablegate.Model(sys.argv[1])
    model.run(*[0.0] * len(model.inputs))
except ablegate.Error as error:
    print(error)
"""
    assert reason in python(script, save(model, tmp_path))


def test_the_command_refuses_before_it_makes_up_inputs(tmp_path):
    path, command = save(single("NEG", (MOST,)), tmp_path), host.LIBRARY.with_name("ablegate")
    result = finish("sh", "-c", 'ulimit -v 500000 && "$0" run "$1"', command, path, status=1)
    assert "more than 8192 MB" in result.stderr


def negations(nodes, tensors=None):
    """A chain of NEGs on a scalar. The builder would take too long, so new lists are appended to a file."""
    content = bytearray(bytes(single("NEG", ())))
    subgraph = host.schema.Model.GetRootAs(bytes(content)).Subgraphs(0)._tab

    def replace_list(field, count, *words):
        pointer = subgraph.Pos + subgraph.Offset(4 + 2 * field)
        struct.pack_into("<I", content, pointer, len(content) - pointer)
        content.extend(np.concatenate([[count], *words]).astype("<i4").tobytes())

    # All tensors are one empty table, which is followed by its vtable.
    count = tensors or nodes + 1
    replace_list(0, count, 4 * np.arange(count, 0, -1), [-4, 4 | 4 << 16])
    replace_list(2, 1, [nodes])
    # An operator is seven words: its table and its two lists. One vtable follows them all.
    i = np.arange(nodes)
    operators = np.stack(np.broadcast_arrays(-28 * (nodes - i), 8, 12, 1, i, 1, i + 1), axis=1)
    replace_list(3, nodes, 4 * (nodes - i) + 28 * i, operators.ravel(), [10 | 12 << 16, 4 << 16, 8])
    return bytes(content)


def test_a_file_at_the_limits_on_nodes_and_tensors_runs():
    assert run_alone(negations(100_000, 1_000_000)) == [1]


@pytest.mark.parametrize(("nodes", "tensors"), [(100_001, 100_002), (1, 1_000_001)])
def test_a_file_past_them_is_refused(nodes, tensors):
    reason = f"{nodes} nodes and {tensors} tensors; the limits are 100000 and 1000000"
    with pytest.raises(ablegate.Error, match=reason):
        ablegate.Model(negations(nodes, tensors))


def test_the_delegate_leaves_nodes_past_the_limit_to_the_host(capfd):
    interpreter = host.delegated(negations(100_003), logging_severity="info")
    assert "(node 100000 and 2 more): the model has more than 100000 nodes" in capfd.readouterr().err
    assert host.left_to_host(interpreter) == ["NEG"] * 3
    interpreter.set_tensor(0, np.float32(2))
    interpreter.invoke()
    assert interpreter.get_tensor(100_003) == -2


def many_signatures(count):
    model = Model("first")
    for graph in [model] + [model.subgraph(f"other{i}") for i in range(count - 1)]:
        graph.output(graph.op("NEG", [graph.input([])]))
    return model


def many_outputs(count):
    model = single("NEG", ())
    return model.output(*model.outputs * (count - 1))


@pytest.mark.parametrize(("build", "limit"), [(many_signatures, 256), (many_outputs, 4096)])
def test_the_limits_on_signatures(build, limit):
    assert run_alone(build(limit))[0] == -1
    with pytest.raises(ablegate.Error, match=f"the model has more than {limit} "):
        ablegate.Model(bytes(build(limit + 1)))


def test_the_limit_on_the_side_of_an_image():
    """An empty batch lets it be planned without the memory."""
    at_limit, past = (single("MAX_POOL_2D", (0, 1, 2**29 + more, 1), filter=1) for more in (0, 1))
    assert run_alone(at_limit)[0].shape == (0, 1, 2**29, 1)
    with pytest.raises(ablegate.Error, match=r"over \[0,1,536870913,1\] is too large"):
        run_alone(past)


def test_the_limit_on_the_span_of_a_window():
    def convolution(size, dilation):
        return single("CONV_2D", (1, 1, 3, 1), np.ones((1, 1, size, 1)), [0.0], dilation=(1, dilation))

    assert run_alone(convolution(234, (2**29 - 1) // 233))[0].shape == (1, 1, 3, 1)  # 233 divides it
    with pytest.raises(ablegate.Error, match="a window that spans 536870913 "):
        run_alone(convolution(33, 2**24))
    with pytest.raises(ablegate.Error, match="it has a dilation of 16777217"):
        run_alone(convolution(1, 2**24 + 1))


def test_a_cycle_is_an_error():
    model = Model()
    first = model.op("ADD", [model.input([2]), None], shape=[2])
    model.operators[0].inputs[1] = model.op("NEG", [first], shape=[2])
    with pytest.raises(ablegate.Error, match="has a value already"):
        ablegate.Model(bytes(model.output(first)))


def test_a_tensor_that_nothing_writes_is_an_error():
    model = single("ADD", (2,), (2,))
    model.inputs.pop()
    with pytest.raises(ablegate.Error, match="has no value"):
        ablegate.Model(bytes(model))


def outcome(content, **options):
    try:
        return run_alone(content, max_memory_mb=16, **options)
    except ablegate.Error as error:
        return str(error)


@pytest.mark.parametrize("model", list(hostile_models()), ids=lambda model: model.operators[-1].name)
def test_a_hostile_model_fares_alike_on_both_backends(model):
    fast, plain = outcome(bytes(model)), outcome(bytes(model), backends="CpuRef", optimise=False)
    if isinstance(plain, str):
        assert fast == plain
    else:
        assert not isinstance(fast, str), fast
        host.assert_agree(fast, plain)
