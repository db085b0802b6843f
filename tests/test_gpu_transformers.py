"""What transformers and other PyTorch conversions need of GpuAcc: attention, norms, embeddings and masks."""

import numpy as np
import pytest

import gpu
import host
from builder import Type
from layers import Network
from spelling import formula
from test_attention import decoder
from test_gpu import backends, check
from test_group_norms import standardised, torch
from test_passes import FLAGS, attention, jax_attention, selecting


@pytest.fixture(scope="module")
def only_gpu():
    gpu.require_device()
    return gpu.Traced()


def kernels(traced, model, inputs=None):
    """The operators of each step but the transfers, all of which must be on the device."""
    steps = check(traced, model, inputs)
    assert backends(steps) == {"GpuAcc"}
    return [operators for _, operators in steps if operators not in ("UPLOAD", "DOWNLOAD")]


def plain_attention(queries, keys, depth, width, *, masked=False):
    """k is [depth, keys], so its rows are not a key's."""
    net = Network(0)
    scores = net.matmul(net.input((2, queries, depth)), net.input((2, depth, keys)))
    scores = net.binary("ADD", scores, net.input((queries, keys))) if masked else scores
    return net.output(net.matmul(net.unary("SOFTMAX", scores, beta=1.0), net.input((2, keys, width))))


def single_head():
    """As converters write it: dense layers, whose weights come at run time."""
    net = Network(0)
    scores = net.op("FULLY_CONNECTED", [net.input((20, 8)), net.input((30, 8)), None], shape=(20, 30))
    shares = net.unary("SOFTMAX", scores, beta=1.0)
    return net.output(net.op("FULLY_CONNECTED", [shares, net.input((5, 30)), None], shape=(20, 5)))


def biased_and_masked():
    return attention(mask=(1, 3, 10, 10), select=lambda net, x: net.binary("ADD", x, net.input((10,))))


ATTENTIONS = {
    "heads_of_one_projection": attention,
    "bias_and_mask": biased_and_masked,
    "hidden_queries": lambda: selecting(FLAGS["hidden_queries"], -2.0),
    "many_blocks_of_keys": lambda: plain_attention(5, 150, 7, 19),
    "wider_than_a_team": lambda: plain_attention(1, 3, 2, 263),
    "narrower_than_a_four": lambda: plain_attention(6, 9, 5, 3),
    "single_head": single_head,
    "transposed": lambda: jax_attention("flag"),
    "capped_with_shared_keys": lambda: decoder("transposed values", 2, 3, 1, cap=3.0),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_is_one_kernel(only_gpu, name):
    assert kernels(only_gpu, ATTENTIONS[name]()) == ["ATTENTION"]


def test_attention_survives_blocks_that_are_wholly_masked(only_gpu):
    net = plain_attention(5, 150, 7, 19, masked=True)
    q, k, mask, v = host.seeded_inputs(net)
    mask[0, :140], mask[1, 10:], mask[2], mask[3] = -np.inf, -np.inf, np.finfo("float32").min, -np.inf
    mask[4] = np.arange(150) * 50
    assert kernels(only_gpu, net, [q, k, mask, v]) == ["ATTENTION"]


def group_norm(shape=(2, 9, 8, 6)):
    return formula(lambda x: torch(x, 2).apply("TANH"), shape)


def test_group_norm_is_one_step_with_what_follows(only_gpu):
    assert kernels(only_gpu, group_norm()) == ["GROUP_NORM+TANH"]


def test_a_large_mean_does_not_swamp_the_variance(only_gpu):
    net = formula(lambda x: standardised(x, 1, 2), (1, 300, 300, 3))
    x = (net.rng.standard_normal((1, 300, 300, 3)) + 1000).astype(np.float32)
    centred = x - x.mean((1, 2), float)
    only_gpu.new_steps()
    (result,) = host.run(only_gpu.open(net), [x])
    assert ("GpuAcc", "INSTANCE_NORM") in only_gpu.new_steps()
    assert np.abs(result - centred / np.sqrt(centred.var((1, 2)) + 1e-3)).max() < 1e-3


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
