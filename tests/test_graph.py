"""Constants that are computed, RESHAPE, and shapes that are computed from other shapes."""

import numpy as np
import pytest

import host
from builder import Model, Type
from quantiser import encode, symmetric

pytestmark = pytest.mark.address_sanitizer


def stored_as(model, form, values):
    """A float tensor that the model computes from a constant in another form."""
    if form == "float16":
        return model.op("DEQUANTIZE", [values.astype(np.float16)], "float32", shape=values.shape)
    if form.startswith("int"):
        kind = symmetric(form[:4], values, 0 if form.endswith("per_channel") else None)
        return model.op(
            "DEQUANTIZE", [model.constant(encode(values, kind), kind)], "float32", shape=values.shape
        )
    block = (2, 1, 1, 4) if form == "sparse_blocks" else (1, 1, 1, 1)
    sparse = model.constant(values, "float16" if form == "sparse_float16" else "float32", sparse_block=block)
    dense = model.op("DENSIFY", [sparse], shape=values.shape)
    return (
        model.op("DEQUANTIZE", [dense], "float32", shape=values.shape) if form == "sparse_float16" else dense
    )


def convolution_with_stored_weights(form):
    rng, model = np.random.default_rng(0), Model()
    values = rng.standard_normal((10, 3, 3, 8)) * np.kron(
        rng.random((5, 3, 3, 2)) < 0.4, np.ones((2, 1, 1, 4))
    )
    weights = stored_as(model, form, values)
    model.output(model.op("CONV_2D", [model.input((1, 6, 5, 8)), weights, np.ones(10, np.float32)]))
    return model, weights


STORED_FORMS = ["float16", "int8", "int8_per_channel", "int4", "sparse", "sparse_blocks", "sparse_float16"]


@pytest.mark.parametrize("form", STORED_FORMS)
def test_stored_weights_stay_in_the_partition(form):
    model, _ = convolution_with_stored_weights(form)
    host.check(model)
    assert host.partition_count(host.delegated(model)) == 1


@pytest.mark.parametrize("form", STORED_FORMS)
def test_stored_weights_reach_a_declined_reader(form):
    model, weights = convolution_with_stored_weights(form)
    model.output(model.op("MATRIX_DIAG", [weights]))
    interpreter, expected = host.delegated(model), host.reference(model)
    assert host.left_to_host(interpreter) == ["MATRIX_DIAG"]
    for seed, batch in enumerate((1, 1, 9, 2)):  # a resize moves the tensor that the host reads
        inputs = host.seeded_inputs(model, seed)
        inputs[0] = np.repeat(inputs[0], batch, 0)
        host.assert_agree(host.run(interpreter, inputs), host.run(expected, inputs))


@pytest.mark.parametrize("form", STORED_FORMS)
def test_stored_weights_can_be_an_output(form):
    model, weights = convolution_with_stored_weights(form)
    host.check(model.output(weights))


def test_one_stored_constant_serves_operators_that_pack_it_differently():
    model = Model()
    x = model.input((1, 7, 7, 8))
    w = stored_as(model, "float16", np.random.default_rng(0).standard_normal((1, 3, 3, 8)))
    model.output(model.op("CONV_2D", [x, w, [0.5]]), model.op("CONV_2D", [x, w, [-2.0]], stride=2))
    model.output(model.op("DEPTHWISE_CONV_2D", [x, w, np.ones(8, np.float32)], depth_multiplier=1))
    host.check(model.output(model.op("MUL", [model.op("SLICE", [x, [0] * 4, [1, 3, 3, 8]]), w])))


def test_weights_computed_from_constants():
    model = Model()
    w = stored_as(model, "float16", np.random.default_rng(0).standard_normal((9, 12)))
    w = model.op("TRANSPOSE", [model.op("MUL", [w, 0.5]), [1, 0]])
    host.check(model.output(model.op("FULLY_CONNECTED", [model.input((3, 9)), w, None])))


def reshaped(operand=None, **options):
    """The NEG puts the new shape to use inside the partition."""
    model = Model()
    inputs = [model.input((2, 3, 4))] + [operand] * (operand is not None)
    return model.output(model.op("NEG", [model.op("RESHAPE", inputs, **options)]))


@pytest.mark.parametrize(
    ("operand", "options", "shape"),
    [
        ([6, 4], {}, (6, 4)),
        ([-1], {}, (24,)),
        ([2, -1, 1, 3], {}, (2, 4, 1, 3)),
        (None, {"new_shape": [4, 6]}, (4, 6)),
        (None, {"new_shape": [-1, 8]}, (3, 8)),
        ([12, 2], {"new_shape": [3, 8]}, (12, 2)),  # the operand wins
        ([[12, 2]], {"new_shape": [3, 8]}, (3, 8)),  # unless it is no vector
    ],
)
def test_reshape_forms(operand, options, shape):
    assert host.check(reshaped(operand, **options))[0].shape == shape


def test_reshape_to_a_scalar_in_the_legacy_form():
    model = Model()
    model.output(model.op("RESHAPE", [model.input((1, 1))], new_shape=[0]))
    assert host.check(model)[0].shape == ()


@pytest.mark.parametrize("shape", [[5, 5], [-1, 5], [-1, -1], [-2, -12], [0, -1], [65536, 65536, 24]])
def test_impossible_reshape_is_an_error(shape):
    with pytest.raises(RuntimeError, match="RESHAPE"):
        host.delegated(reshaped(shape))


def test_reshape_error_gives_the_shapes_and_a_later_resize_recovers():
    model = reshaped([-1, 8])
    interpreter = host.delegated(model)
    assert host.left_to_host(interpreter) == []
    with pytest.raises(RuntimeError, match=r"RESHAPE.*\[1,5,7\].*\[-1,8\]"):
        host.run(interpreter, [np.ones((1, 5, 7), np.float32)])
    x = np.arange(40, dtype=np.float32).reshape(2, 5, 4)
    host.assert_agree(host.run(interpreter, [x]), [-x.reshape(5, 8)], tolerance=0)


def dimension(model, x, axis):
    shape = model.op("SHAPE", [x], "int32", out_type="int32")
    return model.op("STRIDED_SLICE", [shape, [axis], [axis + 1], [1]], shrink_axis_mask=1)


def vector(model, *parts):
    return model.op("PACK", parts, "int32", values_count=len(parts))


def flatten(model, x):
    pixels = model.op("MUL", [dimension(model, x, 1), dimension(model, x, 2)])
    return model.op("RESHAPE", [x, vector(model, dimension(model, x, 0), pixels, -1)])


def flatten_by_product(model, x):
    shape = model.op("SHAPE", [x], "int32", out_type="int32")
    rows = model.op("REDUCE_PROD", [model.op("GATHER", [shape, [0, 1, 2]]), [0]], keep_dims=True)
    return model.op("RESHAPE", [x, model.op("CONCATENATION", [rows, [4]])])


def double(model, x):
    size = model.op("MUL", [vector(model, dimension(model, x, 1), dimension(model, x, 2)), 2])
    return model.op("RESIZE_BILINEAR", [x, size], half_pixel_centers=True)


def scale_by_a_float(model, x):
    size = model.op("CAST", [vector(model, dimension(model, x, 1), dimension(model, x, 2))], "float32")
    return model.op("RESIZE_NEAREST_NEIGHBOR", [x, model.op("CAST", [model.op("MUL", [size, 1.5])], "int32")])


def transpose_convolve(model, x):
    height, width = (model.op("MUL", [dimension(model, x, axis), 2]) for axis in (1, 2))
    weights = np.random.default_rng(0).standard_normal((5, 3, 3, 4), np.float32)
    shape = vector(model, dimension(model, x, 0), height, width, 5)
    return model.op("TRANSPOSE_CONV", [shape, weights, x], "float32", stride=2)


def add_positions(model, x):
    positions = model.op("CAST", [model.op("RANGE", [0, dimension(model, x, 2), 1])], "float32")
    return model.op("ADD", [x, model.op("EXPAND_DIMS", [positions, 1])])


def append_filler(model, x):
    filler = model.op("FILL", [model.op("SHAPE", [x], "int32", out_type="int32"), 0.25], "float32")
    return model.op("CONCATENATION", [x, filler], axis=2)


def pad_to_a_multiple(model, x):
    missing = model.op("FLOOR_MOD", [model.op("NEG", [dimension(model, x, 1)]), 4])
    return model.op("PAD", [x, model.op("RESHAPE", [vector(model, 0, 0, 0, missing, 0, 0, 0, 0), [4, 2]])])


def tile_by_the_batch(model, x):
    return model.op("TILE", [x, vector(model, 1, dimension(model, x, 0), 1, 1)])


def report_a_size(model, x):
    return model.op("ADD", [dimension(model, x, 1), model.op("RANK", [x], "int32")])


@pytest.mark.parametrize(
    "build",
    [
        flatten,
        flatten_by_product,
        double,
        scale_by_a_float,
        transpose_convolve,
        add_positions,
        append_filler,
        pad_to_a_multiple,
        tile_by_the_batch,
        report_a_size,
    ],
)
def test_shape_arithmetic_follows_resizes(build):
    model, rng = Model(), np.random.default_rng(0)
    x = model.op("TANH", [model.input((1, 3, 5, 4), signature=(-1, -1, -1, 4))])
    model.output(model.op("NEG", [build(model, x)]))
    interpreter = host.delegated(model)
    assert host.left_to_host(interpreter) == []
    assert host.partition_count(interpreter) == 1
    for shape in ((1, 3, 5, 4), (3, 8, 6, 4), (2, 1, 1, 4), (1, 3, 5, 4)):
        inputs = [rng.standard_normal(shape, np.float32)]
        host.assert_agree(host.run(interpreter, inputs), host.run(host.reference(model), inputs))


def test_shape_arithmetic_across_a_declined_node():
    model, rng = Model(), np.random.default_rng(0)
    x = model.op("TANH", [model.input((1, 3, 5, 4))])
    shape = vector(model, dimension(model, x, 0), -1)
    model.output(model.op("RESHAPE", [model.op("MATRIX_DIAG", [model.op("EXP", [x])]), shape]))
    interpreter = host.delegated(model)
    assert "MATRIX_DIAG" in host.left_to_host(interpreter)
    for batch in (1, 4, 2):
        inputs = [rng.standard_normal((batch, 3, 5, 4), np.float32)]
        host.assert_agree(host.run(interpreter, inputs), host.run(host.reference(model), inputs))


@pytest.mark.parametrize("bad", [-1, 5, 2**31 - 1])
@pytest.mark.parametrize("name", ["GATHER", "GATHER_ND", "EMBEDDING_LOOKUP", "SCATTER_ND"])
def test_index_out_of_range_is_an_error_and_the_next_run_works(name, bad):
    model, table = Model(), np.arange(15, dtype=np.float32).reshape(5, 3)
    indices = model.input((2, 1) if name.endswith("_ND") else (2,), "int32")
    operands = {"EMBEDDING_LOOKUP": [indices, table], "SCATTER_ND": [indices, table[:2], [5, 3]]}
    model.output(model.op(name, operands.get(name, [table, indices]), Type()))
    interpreter = host.delegated(model)
    assert host.left_to_host(interpreter) == []
    with pytest.raises(RuntimeError, match=name):
        host.run(interpreter, [np.int32([1, bad]).reshape(indices.shape)])
    good = [np.int32([4, 0]).reshape(indices.shape)]
    host.assert_agree(host.run(interpreter, good), host.run(host.reference(model), good), tolerance=0)
