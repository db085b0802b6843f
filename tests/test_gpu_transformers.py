"""What transformers and other PyTorch conversions need of GpuAcc: attention, norms, embeddings and masks."""

import numpy as np
import pytest

import gpu
import host
from builder import Type
from layers import Network
from test_gpu import backends, check


@pytest.fixture(scope="module")
def only_gpu():
    gpu.require_device()
    return gpu.Traced()


def kernels(traced, model, inputs=None):
    """The operators of each step but the transfers, all of which must be on the device."""
    steps = check(traced, model, inputs)
    assert backends(steps) == {"GpuAcc"}
    return [operators for _, operators in steps if operators not in ("UPLOAD", "DOWNLOAD")]


def test_comparisons_and_selections_join_the_kernel_before_them(only_gpu):
    net = Network(0)
    x, flags = net.input((3, 9)), net.input((3, 1), "bool")
    positive = net.op("GREATER", [net.dense(x, 9), 0.0], "bool", shape=x.shape)
    both = net.op("LOGICAL_AND", [flags, positive], shape=x.shape)
    net.output(net.unary("TANH", net.op("SELECT_V2", [both, x, net.vector(9)], x.type, shape=x.shape)))
    assert kernels(only_gpu, net) == ["FULLY_CONNECTED+GREATER+LOGICAL_AND+SELECT_V2+TANH"]


def test_integers_keep_more_bits_than_a_float_has(only_gpu):
    net = Network(0)
    x = net.input((5,), "int32")
    following = net.op("ADD", [x, 1], shape=x.shape)
    net.output(following, net.op("LESS", [x, following], "bool", shape=x.shape))
    assert kernels(only_gpu, net, [np.int32([0, -1, 2**24, 2**31 - 2, 2**31 - 1])]) == ["ADD", "LESS"]


def embedding(kind="int32"):
    net = Network(0)
    table = net.weights(9, 6, fan_in=1)
    return net.output(net.op("GATHER", [table, net.input((2,), kind)], shape=(2, 6)))


@pytest.mark.address_sanitizer
@pytest.mark.parametrize(("kind", "bad"), [("int32", 9), ("int32", -1), ("int64", 2**32 + 1)])
def test_an_index_out_of_range_fails_one_run(kind, bad):
    gpu.require_device()
    model, good = embedding(kind), [np.array([8, 0], kind)]
    interpreter = host.delegated(model, backends="GpuAcc")
    assert host.left_to_host(interpreter) == []
    with pytest.raises(RuntimeError, match=r"GATHER \(node 0\): an index is out of range"):
        host.run(interpreter, [np.array([0, bad], kind)])
    host.assert_agree(host.run(interpreter, good), host.run(host.reference(model), good), tolerance=0)


def in_bytes(net, *shape, axis=None, name="int8"):
    """Weights behind a DEQUANTIZE, with a scale and a zero point for each index of `axis` or for all."""
    count, limits = 1 if axis is None else shape[axis], np.iinfo(name)
    scales = tuple(net.rng.uniform(0.002, 0.01, count))
    zero_points = tuple(net.rng.integers(limits.min + 100, limits.max - 100, count).tolist())
    levels = net.rng.integers(limits.min, limits.max, shape, endpoint=True)
    stored = net.constant(levels, Type(name, scales, zero_points, axis or 0))
    return net.op("DEQUANTIZE", [stored], "float32", shape=shape)
