"""What the importer declines and why, what the shape rules reject, and the operator manual."""

import subprocess

import numpy as np
import pytest
from flatbuffers import flexbuffers

import ablegate
import host
from builder import Model, Type
from lstm import add_lstm
from quantiser import quantise

INT8 = Type("int8", 0.1)
POOL_3D = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 1, 1, 1, 1], "padding": "VALID", "data_format": "NDHWC"}


def ones(*shape):
    return np.ones(shape, np.float32)


def single(name, shape, *operands, kind="float32", to=None, **options):
    """One operator on an input of `shape`. An operand may be a function of the model."""
    model = Model()
    inputs = [model.input(shape, kind), *(x(model) if callable(x) else x for x in operands)]
    result = (model.op if name.isupper() else model.custom)(name, inputs, to, **options)
    return model.output(*(result if isinstance(result, list) else [result]))


def int8_conv(weights):
    filters = lambda model: model.constant(ones(2, 1, 1, 3), weights)  # noqa: E731
    return single("CONV_2D", (1, 4, 4, 3), filters, [0, 0], kind=INT8)


def pool_3d(options):
    return single("MaxPool3D", (1, 3, 3, 3, 2), options=options)


def blockwise(scales, zero_points=None, shape=None):
    model = single("FULLY_CONNECTED", (1, 64), lambda m: m.constant(np.ones((4, 64)), "int4"), version=17)
    weights = model.operators[0].inputs[1]
    weights.block_scales, weights.block_shape = model.constant(scales), shape
    weights.block_zero_points = zero_points and model.constant(zero_points)
    return model


def general_gather(indices, **options):
    layout = {"offset_dims": [1], "collapsed_slice_dims": [0], "slice_sizes": [1, 3], "index_vector_dim": 1}
    return single("STABLEHLO_GATHER", (2, 3), indices, **layout | options)


def scatter_by(*names):
    layout = {"inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0], "index_vector_dim": 1}
    layout |= {"update_window_dims": [1], "update_computation_subgraph_index": 1}
    model = single("STABLEHLO_SCATTER", (2, 3), [[1]], ones(1, 3), **layout)
    body = model.subgraph()
    old, new = body.input(()), body.input(())
    for name in names:
        new = body.op(name, [old, new])
    body.output(new)
    return model


def lstm(drop=None, **options):
    model = Model()
    model.output(add_lstm(model, np.random.default_rng(0), model.input((1, 2, 3)), 1, 4, **options))
    if drop:
        model.operators[0].inputs[drop] = None
    return model


DECLINED = {
    "the operator is not supported": single("MATRIX_DIAG", (3,)),
    "it is a Flex operator": single("FlexSub", (3,), ones(3)),
    "hash tables are not supported": single("HASHTABLE_SIZE", (1,), kind="resource", to="int64"),
    "it combines float32 values by SUB": scatter_by("SUB"),
    "it combines values by 2 operators": scatter_by("ADD", "MUL"),
    "its type is string": single("RESHAPE", (3,), [3, 1], kind="string"),
    "its type is float64": single("CAST", (3,), to="float64"),
    "is int32, which is not supported": single("SQRT", (3,), kind="int32"),
    "is int32, which differs from the others": single("ADD", (3,), [1, 2, 3]),
    "is unquantised int8": single("TANH", (3,), kind="int8"),
    "too many tensors": single("NEG", (3,), ones(3)),
    "a tensor that it needs is absent": single("ADD", (3,), None),
    "it has a zero point of 300": single("ABS", (3,), kind=Type("int8", 0.1, 300)),
    "it has a scale of -1": single("ABS", (3,), kind=Type("int8", -1.0)),
    "shape depends on the values of tensor 1": single("TILE", (3,), lambda m: m.input((1,), "int32")),
    "it has a stride of 0": single("MAX_POOL_2D", (1, 4, 4, 1), filter=2, stride=0),
    "it has a window size of 0": single("AVERAGE_POOL_2D", (1, 4, 4, 1), filter=0),
    "it has a dilation of -1": single("CONV_2D", (1, 4, 4, 1), ones(1, 1, 1, 1), ones(1), dilation=-1),
    "its weights have a zero point": int8_conv(Type("int8", 0.1, 3)),
    "quantised along axis 3": int8_conv(Type("int8", (0.1, 0.2, 0.3), axis=3)),
    "does not suit the input": int8_conv(Type("uint8", 0.1)),
    "its fused activation is no clamp": single("FULLY_CONNECTED", (1, 3), ones(2, 3), activation="SIGN_BIT"),
    "it has a fused activation": single("CONCATENATION", (3,), ones(3), activation="RELU"),
    "both align_corners and half_pixel_centers": single(
        "RESIZE_BILINEAR", (1, 2, 2, 1), [3, 3], align_corners=True, half_pixel_centers=True
    ),
    "float16 scale for each block": blockwise(np.ones((5, 1), np.float16)),
    "which is int4": single("QUANTIZE", (4,), to=Type("int4", 0.1)),
    "input 6 is absent": lstm(drop=6),
    "input 5 is out of place": lstm(drop=1),
    "its activation is not supported": lstm(activation="SIGN_BIT"),
    "its options are truncated": single(
        "Convolution2DTransposeBias", (1, 2, 2, 1), ones(1, 2, 2, 1), ones(1), options=b"\1\0\0\0"
    ),
    "not a FlexBuffers map": pool_3d(b"\xff\xff\xff"),
    "its ksize is not": pool_3d(POOL_3D | {"ksize": [2, 2, 2]}),
    "neither SAME nor VALID": pool_3d(POOL_3D | {"padding": "FULL"}),
    "its data_format is not NDHWC": pool_3d(POOL_3D | {"data_format": "NCDHW"}),
}


@pytest.mark.parametrize("reason", DECLINED)
def test_declines_with_a_reason(reason):
    with pytest.raises(RuntimeError, match=f"declined .*{reason}"):
        host.delegated(DECLINED[reason], disable_tflite_runtime_fallback=True)


def test_blocks_with_zero_points_are_declined_unless_all_are_zero():
    scales = np.ones((4, 2), np.float16)
    host.check(blockwise(scales, [0] * 8), host=host.optimised, tolerance=host.DYNAMIC_RANGE_TOLERANCE)
    with pytest.raises(RuntimeError, match="declined .*its blocks have zero points"):
        host.delegated(blockwise(scales, [0] * 7 + [3]), disable_tflite_runtime_fallback=True)
    with pytest.raises(ablegate.Error, match="its blocks have zero points"):
        ablegate.Model(bytes(blockwise(scales, [0] * 7 + [3])))


def test_blocks_that_have_a_shape_are_left_to_the_host():
    model = blockwise(np.arange(8, dtype=np.float16), shape=(4, 8))
    with pytest.raises(ablegate.Error, match="the quantisation of tensor 't1' is not supported"):
        ablegate.Model(bytes(model))
    model = blockwise(np.arange(8, dtype=np.float16).reshape(1, 8), shape=(4, 8))
    host.check(model, host=host.optimised, left=["FULLY_CONNECTED"])


def test_declines_every_truncation_of_custom_options():
    options = bytes(flexbuffers.Dumps(POOL_3D))
    for length in range(len(options)):
        with pytest.raises(RuntimeError, match="declined MaxPool3D"):
            host.delegated(pool_3d(options[:length]), disable_tflite_runtime_fallback=True)


REJECTED = {
    "cannot broadcast": single("ADD", (2, 3), ones(2)),
    "more than one -1": single("RESHAPE", (2, 3), [-1, -1]),
    r"cannot reshape \[2,3\] to \[4,-1\]": single("RESHAPE", (2, 3), [4, -1]),
    "cannot squeeze axis 1": single("SQUEEZE", (1, 3), squeeze_dims=[1]),
    "axis 2 is out of range": single("SUM", (2, 3), [2]),
    "names axis 0 twice": single("TRANSPOSE", (2, 3), [0, -2]),
    "out of range on axis 1": single("SLICE", (2, 3), [0, 4], [1, 2]),
    "is not two powers of two": single("RFFT2D", (2, 6), [2, 6], to="complex64"),
    "does not hold one int32": single("BITCAST", (2, 3), kind="int8", to="int32"),
    "negative or not sorted": single("SEGMENT_SUM", (3,), [0, 1, 0]),
    "segment ids of shape": single("UNSORTED_SEGMENT_MAX", (3, 2), [0, 1], 2),
    "cannot be 0 apart": single("DILATE", (3,), [0], 0.0),
    "does not hold vectors of 1": general_gather([[0, 1]], start_index_map=[0]),
    "repeated, out of order or out of range": general_gather([[0, 1]], start_index_map=[0, 0]),
    "does not fit in": general_gather([[0]], start_index_map=[0], slice_sizes=[1, 4]),
    "a stride is 0": single("STRIDED_SLICE", (3,), [0], [3], [0]),
    "index 3 is out of range": single("STRIDED_SLICE", (3,), [3], [4], [1], shrink_axis_mask=1),
    "do not add up to 5": single("SPLIT_V", (5,), [2, 2], 0, to=["float32"] * 2, num_splits=2),
    "too many elements": single("TILE", (2, 3), [2**20, 2**20]),
    "would have size -2": single("BROADCAST_TO", (1,), [-2]),
    "cannot pad axis 0": single("MIRROR_PAD", (3,), [[3, 0]], mode="REFLECT"),
    "does not go with": single("CONCATENATION", (2, 3), ones(2, 4)),
    "does not divide into blocks": single("SPACE_TO_BATCH_ND", (1, 5, 1), [2], [[0, 0]]),
    "cannot take the top 4": single("TOPK_V2", (3,), 4, to=["float32", "int32"]),
    "do not fit weights": single("CONV_2D", (1, 4, 4, 5), ones(2, 1, 1, 3), ones(2)),
    "the bias must have 2 elements": single("FULLY_CONNECTED", (1, 3), ones(2, 3), ones(5)),
    "cannot multiply": single("BATCH_MATMUL", (2, 3), ones(4, 2)),
    "a window that spans": single("CONV_2D", (1, 4, 4, 1), ones(1, 99, 1, 1), ones(1), dilation=2**24),
    "cannot resize the empty image": single("RESIZE_BILINEAR", (1, 0, 2, 1), [3, 3]),
}


@pytest.mark.parametrize("reason", REJECTED)
def test_shapes_that_do_not_fit_are_an_error(reason):
    with pytest.raises(RuntimeError, match=reason):
        host.delegated(REJECTED[reason])


def strided_slice(rng, shape):
    """Returns the operator's operands and options, and the same as a numpy index."""
    named = int(rng.integers(1, len(shape) + 1))
    entries = ["shrink" if rng.random() < 0.25 else "range" for _ in range(named)]
    for extra in ("ellipsis", "new_axis"):
        if rng.random() < 0.4:
            entries.insert(rng.integers(len(entries) + 1), extra)
    begin, end = rng.integers(-6, 7, (2, len(entries))).tolist()
    strides = rng.choice([-3, -1, 1, 1, 2], len(entries)).tolist()
    masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
    index = []
    for i, entry in enumerate(entries):
        if entry == "range":
            open_begin, open_end = (rng.random(2) < 0.5).tolist()
            masks["begin"] |= open_begin << i
            masks["end"] |= open_end << i
            index.append(slice(None if open_begin else begin[i], None if open_end else end[i], strides[i]))
        elif entry == "shrink":
            begin[i], strides[i] = int(rng.integers(-min(shape), min(shape))), 1
            masks["shrink_axis"] |= 1 << i
            index.append(begin[i])
        else:
            masks[entry] |= 1 << i
            index.append(... if entry == "ellipsis" else None)
    return (begin, end, strides), {f"{name}_mask": mask for name, mask in masks.items()}, tuple(index)


@pytest.mark.parametrize("rank", range(1, 7))
def test_random_strided_slices_agree_with_numpy(rank):
    rng = np.random.default_rng(rank)
    for _ in range(60):
        x = host.random_array(rng, rng.integers(1, 6, rank), "float32")
        operands, options, index = strided_slice(rng, x.shape)
        interpreter = host.delegated(single("STRIDED_SLICE", x.shape, *operands, **options))
        assert host.left_to_host(interpreter) == []
        host.assert_agree(host.run(interpreter, [x]), [np.asarray(x[index])], tolerance=0)


OTHER = Type("int8", 0.3, 7)
STORED_NUMBERS = {
    "MAXIMUM": single("MAXIMUM", (37,), lambda m: m.input((37,), OTHER), kind=INT8),
    "SELECT": single(
        "SELECT", (9,), lambda m: m.input((9,), OTHER), lambda m: m.input((9,), INT8), kind="bool", to=INT8
    ),
    "TRANSPOSE": single("TRANSPOSE", (3, 5), [1, 0], kind=INT8, to=OTHER),
    "MAX_POOL_2D": single("MAX_POOL_2D", (1, 4, 4, 3), kind=INT8, to=OTHER, filter=2),
    "plain MAX_POOL_2D": single("MAX_POOL_2D", (1, 4, 4, 3), kind="int8", filter=2),
    "RESIZE": single("RESIZE_NEAREST_NEIGHBOR", (1, 2, 2, 3), [5, 3], kind=INT8, to=OTHER),
    "NEG": single("NEG", (37,), kind=OTHER),
    "FLOOR_DIV": single("FLOOR_DIV", (37,), lambda m: m.constant([7], OTHER), kind=OTHER),
}


@pytest.mark.parametrize("name", STORED_NUMBERS)
def test_quantisation_is_ignored_where_the_host_ignores_it(name):
    host.check(STORED_NUMBERS[name], host=host.optimised)


@pytest.mark.parametrize(
    "source, target", [(Type("int32", 0.01, 5), INT8), (Type("int16", 0.1), Type("int32", 0.03, 9))]
)
def test_quantize_reads_and_writes_int32(source, target):
    x = np.arange(-2000, 2000, 37).astype(source.dtype)
    host.check(single("QUANTIZE", x.shape, kind=source, to=target), [x], steps=1)


@pytest.mark.parametrize("adj_y", [False, True])
def test_hybrid_matmul_has_a_scale_for_each_column(adj_y):
    rng = np.random.default_rng(0)
    kind = Type("int8", tuple(rng.uniform(0.01, 0.1, 5)), axis=0 if adj_y else 1)
    values = rng.integers(-127, 128, (5, 12) if adj_y else (12, 5))
    model = single("BATCH_MATMUL", (2, 3, 12), lambda m: m.constant(values, kind), adj_y=adj_y)
    host.check(model, host=host.optimised, tolerance=host.DYNAMIC_RANGE_TOLERANCE)


@pytest.mark.parametrize("form", ["dyn_w4", "i8_w4"])
@pytest.mark.parametrize("shape", [(5, 7), (19, 64)])
def test_int4_weights_may_be_an_input(form, shape):
    model = single("FULLY_CONNECTED", (3, shape[1]), lambda m: m.input(shape), None)
    inputs = quantise(model, form, host.seeded_inputs(model))
    host.check(model, inputs, host=host.optimised, tolerance=host.DYNAMIC_RANGE_TOLERANCE, steps=1)
    with pytest.raises(ablegate.Error, match="its type is not supported"):  # the C API has no int4
        ablegate.Model(bytes(model))


def test_a_large_embedding_table_is_not_expanded():
    table = lambda m: m.constant(np.ones((4000, 500)), INT8)  # noqa: E731
    model = single("EMBEDDING_LOOKUP", (3,), table, kind="int32", to="float32")
    host.check(model, [np.int32([0, 3999, 7])], max_memory_mb=4)  # half of what it would take as float32


def test_the_manual_holds_the_operator_table():
    table = subprocess.check_output([host.LIBRARY.parent / "list_operators"], text=True)
    manual = (host.ROOT / "docs" / "operators.md").read_text()
    assert manual.endswith("\n\n" + table), "replace the manual's last table with build/list_operators"
