"""Models at other shapes than they were made for, beside the interpreter as it comes. After a resize, XNNPACK
runs some that the builtin kernels refuse."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import ablegate
import host
from builder import Model, Type
from cases import CASES
from quantiser import quantise

INT8 = Type("int8", 0.1, -3)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def single(name, shape, *operands, kind="float32", **options):
    model = Model()
    model.output(model.op(name, [model.input(shape, kind), *operands], **options))
    return host.settle_shapes(model)


def assert_follows_the_stock_interpreter(model, shapes, **closeness):
    """Returns the shapes of the outputs."""
    stock, ours, alone = (
        Interpreter(model_content=bytes(model)),
        host.delegated(model),
        ablegate.Model(bytes(model)),
    )
    stock.allocate_tensors()
    assert host.left_to_host(ours) == []
    results = []
    for shape in shapes:
        inputs = [host.random_array(np.random.default_rng(0), shape, model.inputs[0].type.dtype)]
        expected = host.run(stock, inputs)
        host.assert_agree(host.run(ours, inputs), expected, **closeness)
        host.assert_agree(alone.run(*inputs), expected, **closeness)
        results.append(expected[0].shape)
    return results


def resizable(model):
    model.inputs[0].signature = (-1,) * len(model.inputs[0].shape)
    return model


IMAGES = [(2, 8, 8, 4), (1, 12, 5, 4), (3, 2, 9, 4), (1, 8, 8, 4)]
# The padding, the size of the filter, the stride, and the size of the output for an input of 8.
UPSAMPLINGS = [
    ("SAME", 3, 2, 16),
    ("SAME", 4, 2, 15),
    ("SAME", 3, 1, 8),
    ("VALID", 3, 2, 18),
    ("VALID", 2, 3, 25),
]


@pytest.mark.parametrize("form", ["float32", "i8"])
@pytest.mark.parametrize(("padding", "size", "stride", "out"), UPSAMPLINGS)
def test_a_transposed_convolution_follows_its_input(form, padding, size, stride, out):
    model = Model()
    operands = [[1, out, out, 3], normal(3, size, size, 4), model.input((1, 8, 8, 4)), normal(3)]
    model.output(model.op("TRANSPOSE_CONV", operands, "float32", padding=padding, stride=stride))
    host.settle_shapes(model)
    if form != "float32":
        quantise(model, form, host.seeded_inputs(model))
    shapes = assert_follows_the_stock_interpreter(resizable(model), IMAGES, steps=1)
    assert shapes[1] == (1, out + 4 * stride, out - 3 * stride, 3)


@pytest.mark.parametrize(("padding", "size", "stride", "out"), UPSAMPLINGS)
def test_mediapipes_transposed_convolution_follows_its_input(padding, size, stride, out):
    model = Model()
    operands = [model.input((1, 8, 8, 4)), normal(3, size, size, 4), normal(3)]
    options = struct.pack("<10i", 1 if padding == "SAME" else 2, stride, stride, *[0] * 7)
    model.output(
        model.custom("Convolution2DTransposeBias", operands, shape=(1, out, out, 3), options=options)
    )
    assert_follows_the_stock_interpreter(resizable(model), IMAGES)


def test_a_computed_output_shape_must_fit_the_input():
    model = Model()
    x, like = model.input((1, 8, 8, 4)), model.input((1, 20, 20, 3))
    operands = [model.op("SHAPE", [like], "int32", out_type="INT32"), normal(3, 2, 2, 4), x]
    model.output(model.op("TRANSPOSE_CONV", operands, "float32", stride=2))
    with pytest.raises(RuntimeError, match=r"cannot give an output of \[1,20,20,3\]"):
        host.run(host.delegated(model), host.seeded_inputs(model))


@pytest.mark.parametrize(("size", "stride"), [(8, 8), (8, 1), (4, 2)])
@pytest.mark.parametrize(
    ("name", "kind"), [("MAX_POOL_2D", "float32"), ("MAX_POOL_2D", INT8), ("AVERAGE_POOL_2D", "float32")]
)
def test_a_pool_may_outgrow_its_image(name, kind, size, stride):
    model = single(
        name, (1, 8, 8, 19), kind=kind, padding="VALID", filter=size, stride=stride, activation="RELU"
    )
    images = [(1, 3, 2, 19), (2, 3, 11, 19), (1, 17, 1, 19), (1, 8, 8, 19)]
    assert assert_follows_the_stock_interpreter(resizable(model), images)[0] == (1, 1, 1, 19)


@pytest.mark.parametrize(
    "model",
    [
        single("CONV_2D", (1, 8, 8, 4), normal(3, 3, 3, 4), normal(3), padding="VALID", dilation=2),
        single("DEPTHWISE_CONV_2D", (1, 8, 8, 4), normal(1, 5, 5, 4), normal(4), padding="VALID"),
        single("L2_POOL_2D", (1, 8, 8, 4), padding="VALID", filter=5),
    ],
    ids=lambda model: model.operators[0].name,
)
def test_any_other_window_that_outgrows_its_image_is_an_error(model):
    interpreter = host.delegated(model)
    with pytest.raises(RuntimeError, match=r"window is larger than the input of \[1,4,8,4\]"):
        host.run(interpreter, [normal(1, 4, 8, 4)])
    inputs = [normal(1, 5, 8, 4)]
    host.assert_agree(host.run(interpreter, inputs), host.run(host.reference(model), inputs))


def test_a_stored_slice_stops_at_the_end_of_a_smaller_input():
    model = resizable(single("SLICE", (1, 8, 8, 4), [0, 1, 1, 0], [1, 7, 4, -1]))
    shapes = assert_follows_the_stock_interpreter(model, [(1, 3, 2, 4), (2, 7, 9, 3)], tolerance=0)
    assert shapes == [(1, 2, 1, 4), (1, 6, 4, 3)]


def test_detection_allocates_a_batch_but_runs_one_image():
    case = next(x for x in CASES if x.name.startswith("TFLITE_DETECTION"))
    interpreter = host.delegated(case.content)
    for x in interpreter.get_input_details():
        interpreter.resize_tensor_input(x["index"], [2, *x["shape"][1:]])
    interpreter.allocate_tensors()
    with pytest.raises(RuntimeError, match="one image at a time, not a batch of 2"):
        interpreter.invoke()
    case.check(host.run(interpreter, case.inputs))
