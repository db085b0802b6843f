"""Weights of int4 and int2, by blocks or by channels. Their products are exact."""

import flatbuffers
import numpy as np
import pytest

import ablegate
import host
from builder import Model, Type
from instruction_sets import NATIVE
from quantiser import limits

pytestmark = pytest.mark.address_sanitizer

SETTINGS = [{"backends": "CpuRef"}, {"threads": 3}, *({"isa": isa} for isa in NATIVE)]


def matrix(model, name, levels, scales):
    """A constant, by channels if it has one scale to a row and else by blocks; and its real values."""
    if scales.ndim == 1:
        return model.constant(levels, Type(name, scales.astype(np.float32))), levels * scales[:, None]
    weights = model.constant(levels, name)
    weights.block_scales = model.constant(scales, "float16")
    each = np.repeat(weights.block_scales.data.astype(float), levels.shape[1] // scales.shape[1], axis=1)
    return weights, levels * each


def dense(model, x, weights):
    return model.op("FULLY_CONNECTED", [x, weights, None], version=14, shape=(x.shape[0], weights.shape[0]))


def whole_numbers(rng, rows, depth):
    """Rows that span 256 levels exactly, so that dynamic range rounds nothing. Their zero points differ."""
    levels = rng.integers(0, 256, (rows, depth))
    levels[:, :2] = 0, 255
    return (levels - rng.integers(0, 256, (rows, 1))).astype(np.float32)


def assert_gives(model, inputs, expected):
    content = bytes(model)
    for options in SETTINGS:
        interpreter = host.delegated(content, **options)
        assert host.left_to_host(interpreter) == []
        wanted = [np.float32(x) for x in expected]
        host.assert_agree(host.run(interpreter, inputs), wanted, tolerance=2e-6)
    host.assert_agree(ablegate.Model(content).run(*inputs), wanted, tolerance=2e-6)


@pytest.mark.parametrize("name", ["int4", "int2"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "block"),
    [
        (1, 576, 333, 32),
        (1, 384, 200, 128),
        (1, 1000, 150, None),
        (3, 60, 17, 12),
        (23, 512, 70, 64),
        (70, 192, 130, 32),
        (9, 260, 45, None),
    ],
)
def test_products_are_exact(name, rows, depth, columns, block):
    rng, model = np.random.default_rng(depth), Model()
    levels = rng.integers(*limits(name), (columns, depth), endpoint=True)
    scales = rng.uniform(-1, 1, (columns, depth // block)) if block else rng.uniform(0.1, 1, columns)
    weights, reals = matrix(model, name, levels, scales)
    model.output(dense(model, model.input((rows, depth)), weights))
    x = whole_numbers(rng, rows, depth)
    assert_gives(model, [x], [x @ reals.T])


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("by_blocks", [False, True])
def test_the_largest_sums_do_not_saturate(by_blocks, rows):
    model, levels = Model(), np.repeat(np.resize([-8, 7], 130)[:, None], 512, axis=1)
    weights, reals = matrix(model, "int4", levels, np.ones((130, 2) if by_blocks else 130))
    model.output(dense(model, model.input((rows, 512)), weights))
    x = np.full((rows, 512), 255, np.float32)
    assert_gives(model, [x], [x @ reals.T])


def test_a_coarse_block_leaves_the_fine_ones_their_precision():
    rng, model = np.random.default_rng(0), Model()
    scales = np.tile([1000, 1e-3, 2e-3, 1e-3], (20, 1))
    levels = rng.integers(-8, 8, (20, 128))
    weights, reals = matrix(model, "int4", levels, scales)
    model.output(dense(model, model.input((2, 128)), weights))
    x = np.float32(rng.integers(0, 256, (2, 128)) * (np.arange(128) >= 32))
    x[:, -1] = 255
    assert_gives(model, [x], [x @ reals.T])


def test_the_same_levels_may_have_other_scales():
    """A converter stores equal buffers once."""
    rng, model = np.random.default_rng(0), Model()
    levels, x, values = rng.integers(-8, 8, (40, 64)), model.input((2, 64)), whole_numbers(rng, 2, 64)
    both = [matrix(model, "int4", levels, rng.uniform(0.1, 1, (40, 2))) for _ in range(2)]
    model.output(*(dense(model, x, weights) for weights, _ in both))
    assert_gives(shared_buffers(model), [values], [values @ reals.T for _, reals in both])


def shared_buffers(model):
    tree = host.schema.ModelT.InitFromPackedBuf(bytes(model), 0)
    first, second = (x for x in tree.subgraphs[0].tensors if x.type == host.schema.TensorType.INT4)
    second.buffer = first.buffer
    builder = flatbuffers.Builder()
    builder.Finish(tree.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def test_a_scale_that_is_not_finite_spoils_only_its_own_channel():
    model, scales = Model(), np.ones((20, 2))
    scales[3, 0], scales[7, 1] = np.inf, np.nan
    model.output(dense(model, model.input((1, 64)), matrix(model, "int4", np.ones((20, 64)), scales)[0]))
    for options in SETTINGS:
        (y,) = host.run(host.delegated(model, **options), [np.full((1, 64), 255, np.float32)])
        assert np.flatnonzero(y != 64 * 255).tolist() == np.flatnonzero(~np.isfinite(y)).tolist() == [3, 7]


@pytest.mark.parametrize(("name", "block"), [("int4", 32), ("int4", None), ("int2", 64), ("int2", None)])
def test_a_table_serves_as_an_embedding_and_as_the_output_head(name, block):
    rng, model = np.random.default_rng(0), Model()
    levels = rng.integers(*limits(name), (2100, 128), endpoint=True)
    scales = rng.uniform(0.1, 1, (2100, 128 // block) if block else 2100)
    table, reals = matrix(model, name, levels, scales)
    rows = model.op("EMBEDDING_LOOKUP", [model.input([4], "int32"), table], Type(), shape=(4, 128), version=4)
    model.output(rows, dense(model, model.input((1, 128)), table))
    tokens, x = np.int32([2099, 0, 17, 1024]), whole_numbers(rng, 1, 128)
    assert_gives(model, [tokens, x], [reals[tokens], x @ reals.T])


def test_blocks_must_be_constant():
    model = Model()
    weights = model.input((4, 64), "int4")
    weights.block_scales = model.constant(np.ones((4, 2)), "float16")
    model.output(dense(model, model.input((1, 64)), weights))
    with pytest.raises(RuntimeError, match="declined"):
        host.delegated(model, disable_tflite_runtime_fallback=True)
