"""CpuRef beyond the operator cases: bad values, whole ranges of inputs, and sizes that span its chunks."""

import numpy as np
import pytest

import host
from builder import Type
from cases.case import C, Given, Sketch, X, one
from cases.custom import tflite_detection_postprocess
from cases.recurrent import FEATURES, lstm
from plans import steps

EVERY_INT16 = np.arange(-(2**15), 2**15)


def sketched(form, recipe, *arguments, **options):
    sketch = Sketch(form, 0)
    recipe(sketch, *arguments, **options)
    if not sketch.outputs:
        sketch.output(*sketch.operators[-1].outputs)
    return sketch


def agrees(form, *arguments, allowed=0, tolerance=0, recipe=one, **options):
    sketch = sketched(form, recipe, *arguments, **options)
    host.check(sketch, sketch.samples, steps=allowed, tolerance=tolerance, backends="CpuRef")


def indices(values):
    return Given(values, "int32")


@pytest.mark.parametrize(
    ("form", "name", "operands", "bad", "message"),
    [
        ("float32", "GATHER", (X(5, 3), indices([0, 4])), [0, 5], "index 5 is out of range"),
        ("float32", "GATHER", (X(5, 3), indices([0, 4])), [-1, 0], "index -1 is out of range"),
        ("float32", "GATHER", (X(5), Given([1], "int64")), [2**32 + 1], "index 4294967297 is out of range"),
        ("float32", "GATHER_ND", (X(5, 3), indices([[4, 2]])), [[0, 3]], "index 3 is out of range"),
        ("float32", "SCATTER_ND", (indices([[1]]), X(1, 3), [4, 3]), [[4]], "index 4 is out of range"),
        ("float32", "EMBEDDING_LOOKUP", (indices([1]), C(4, 3)), [4], "index 4 is out of range"),
        ("float32", "CUMSUM", (X(5, 3), indices(1)), 2, "axis 2 is out of range"),
        ("float32", "UNSORTED_SEGMENT_SUM", (X(2, 3), indices([0, 1]), 2), [0, 2], "id 2 is not below 2"),
        ("float32", "SPARSE_TO_DENSE", (indices([1]), [4], X(1), C()), [4], "index 4 is out of range"),
        ("int32", "DIV", (X(2), indices([1, 2])), [1, 0], "division by zero"),
        ("int32", "FLOOR_MOD", (X(2), indices([1, 2])), [0, 1], "division by zero"),
        ("int32", "POW", (X(2), indices([1, 2])), [1, -1], "negative power"),
    ],
)
def test_a_bad_value_fails_one_run(form, name, operands, bad, message):
    sketch = sketched(form, one, name, *operands)
    interpreter = host.delegated(sketch)
    assert host.left_to_host(interpreter) == []
    position = next(i for i, x in enumerate(operands) if isinstance(x, Given))
    inputs = list(sketch.samples)
    inputs[position] = np.asarray(bad, inputs[position].dtype)
    with pytest.raises(RuntimeError, match=f"{name}.*{message}"):
        host.run(interpreter, inputs)
    host.assert_agree(host.run(interpreter, sketch.samples), host.run(host.optimised(sketch), sketch.samples))


@pytest.mark.parametrize(("name", "result"), [("DIV", -(2**31)), ("FLOOR_DIV", -(2**31)), ("FLOOR_MOD", 0)])
def test_the_lowest_integer_over_minus_one_wraps(name, result):
    sketch = sketched("int32", one, name, Given([-(2**31)]), Given([-1]))
    assert host.run(host.delegated(sketch), sketch.samples)[0].tolist() == [result]


def test_a_sequence_longer_than_its_axis_fails_the_run():
    sketch = sketched("float32", one, "REVERSE_SEQUENCE", X(2, 3), indices([3, 4]), seq_dim=1)
    with pytest.raises(RuntimeError, match="a length of 4 is above 3"):
        host.run(host.delegated(sketch), sketch.samples)


def test_suppression_takes_ties_in_order_and_a_box_without_area_once():
    boxes = Given([[0, 0, 0, 1], [2, 2, 3, 3], [0, 0, 1, 1], [2, 2, 3, 3]])
    operands = boxes, Given([0.9, 0.5, 0.5, 0.5]), 4, 0.5, 0.0
    sketch = sketched("float32", one, "NON_MAX_SUPPRESSION_V4", *operands, to="int32", results=2)
    kept, count = host.run(host.delegated(sketch), sketch.samples)
    assert (kept.tolist(), count) == ([0, 1, 2, 0], 3)


def test_the_tanh_of_an_rnn_is_accurate_at_every_size():
    x = np.float32([0, np.inf, *np.geomspace(1e-30, 50, 5000)])
    x = np.concatenate([x, -x])[:, None]
    sketch = Sketch("float32", 0)
    operands = [sketch.operand(x), [[1.0]], [[0.0]], [0.0], sketch.variable(x.shape)]
    sketch.output(sketch.op("RNN", operands, activation="TANH"))
    np.testing.assert_allclose(host.run(host.delegated(sketch), [x])[0], np.tanh(x, dtype=float), rtol=1e-6)


def test_casts_round_to_every_float16_and_every_tie():
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = np.append((halves[:-2] + halves[1:-1]) / 2, np.float32([65520, 1e30, np.nan]))
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    agrees("float32", "CAST", Given(np.concatenate([values, -values])), to="float16")


@pytest.mark.parametrize("to", ["int32", "int64", "plain_int16", "plain_int8", "plain_uint8"])
def test_casts_to_integers_saturate(to):
    sizes = np.float32([0.9, 127.5, 128, 255.5, 256, 32768, 2**31 - 128, 2**31, 2**63, np.inf, np.nan])
    agrees("float32", "CAST", Given(np.concatenate([sizes, -sizes])), to=to)


@pytest.mark.parametrize(
    ("name", "scale", "out_scale"),
    [
        ("TANH", 2**-12, 2**-15),
        ("TANH", 3.3e-4, 2**-15),
        ("LOGISTIC", 2**-12, 2**-15),
        ("LOGISTIC", 7e-4, 2**-15),
        ("EXP", 2e-4, 0.01),
        ("GELU", 2e-4, 1.9e-4),
        ("LOG", 2e-4, 2e-4),
        ("RSQRT", 2e-4, 1e-3),
    ],
)
def test_int16_functions_follow_the_hosts_tables(name, scale, out_scale):
    x = EVERY_INT16[EVERY_INT16 > 0] if name in ("LOG", "RSQRT") else EVERY_INT16
    agrees("int16", name, Given(x, Type("int16", scale)), to=Type("int16", out_scale), allowed=1)


@pytest.mark.parametrize("name", ["EQUAL", "LESS"])
@pytest.mark.parametrize(("scale", "other"), [(0.05, 0.05), (0.001, 0.001), (0.02, 0.0301)])
def test_every_pair_of_bytes_compares_as_in_the_host(name, scale, other):
    levels = np.arange(-128, 128)
    a, b = Given(levels[:, None], Type("int8", scale, 3)), Given(levels, Type("int8", other, 3))
    agrees("int8", name, a, b, to="bool")


@pytest.mark.parametrize("features", FEATURES, ids="+".join)
def test_an_integer_lstm_does_not_drift(features):
    agrees("int8", "UNIDIRECTIONAL_SEQUENCE_LSTM", (2, 150, 9), 24, features, recipe=lstm)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((700, 3), (3,)),
        ((700, 3), (700, 1)),
        ((3, 700, 1), (3, 1, 3)),
        ((2, 1, 2500), (2, 3, 1)),
        ((2, 1, 400, 5), (3, 1, 1)),
        ((70, 31), (3, 1, 31)),
    ],
)
def test_broadcasting_across_chunks(a, b):
    agrees("int32", "SUB", X(*a, span=(-999, 999)), X(*b, span=(-999, 999)))
    agrees("float32", "SELECT_V2", X(*b, kind="bool"), X(*a), X(*b))


@pytest.mark.parametrize("shape", [(2, 2500, 1), (1100, 21, 1), (2, 5, 1025), (1, 2500, 3), (3, 131, 1)])
@pytest.mark.parametrize("form", ["float32", "int8", "int32"])
def test_reductions_across_chunks(form, shape):
    for name in ("ARG_MAX", "ARG_MIN"):
        agrees(form, name, X(*shape), [1], to="int64", output_type="int64")
    agrees(form, "REDUCE_MIN", X(*shape), [1])
    agrees(form, "MEAN", X(*shape), [1], allowed=form == "int8", tolerance=host.FLOAT_TOLERANCE)


@pytest.mark.parametrize("regular", [False, True])
def test_slots_without_a_detection_are_zero(regular):
    sketch = sketched(
        "float32", tflite_detection_postprocess, 3, use_regular_nms=regular, nms_score_threshold=1e9
    )
    interpreter = host.delegated(sketch)
    assert host.left_to_host(interpreter) == []
    assert not any(output.any() for output in host.run(interpreter, sketch.samples))


def test_a_3d_convolution_is_flattened_only_for_a_faster_backend():
    sketch = sketched("float32", one, "CONV_3D", X(2, 5, 4, 6, 3), C(3, 2, 3, 3, 7), C(7), padding="SAME")
    assert len(steps(sketch)) == 3  # pad, stack the slices, convolve: the weights are rearranged only once
    assert steps(sketch, backends="CpuRef") == ["CONV_3D"]
