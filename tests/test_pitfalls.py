"""Faults that delegates have had, at the edges of memory, of partitions and of the range of numbers."""

import ctypes
import mmap
import struct

import numpy as np
import pytest

import c_host
import host
import scenes
from ablegate import _library
from builder import Model, Type
from cases import CASES
from hostile import single
from instruction_sets import NATIVE
from layers import Network
from lstm import add_lstm

pytestmark = pytest.mark.address_sanitizer

libc = ctypes.CDLL(None)
EVERY_PATH = [{"isa": isa} for isa in NATIVE] + [{"backends": "CpuRef"}]


class Fenced:
    """Buffers that touch an unmapped page, at their end or at their start."""

    def __init__(self, at_end):
        self.at_end, self.mappings = at_end, []

    def holding(self, content, *, writable=False):
        page, size = mmap.PAGESIZE, -(-len(content) // mmap.PAGESIZE) * mmap.PAGESIZE
        self.mappings.append(mmap.mmap(-1, size + 2 * page))
        base = np.frombuffer(self.mappings[-1], "u1").ctypes.data
        address = base + page + (size - len(content)) * self.at_end
        ctypes.memmove(address, content, len(content))
        libc.mprotect(ctypes.c_void_p(base), size + 2 * page, 0)
        libc.mprotect(ctypes.c_void_p(base + page), size, mmap.PROT_READ | mmap.PROT_WRITE * writable)
        return address


def run_fenced(content, inputs, like, at_end, **options):
    api, fenced = _library.library(), Fenced(at_end)
    listed = (ctypes.c_char_p * (len(options) + 1))(*(f"{k}={v}".encode() for k, v in options.items()))
    where = ctypes.cast(fenced.holding(content), ctypes.c_char_p)
    model = _library.Handle(
        api.ablegate_model_open_memory, api.ablegate_model_close, where, len(content), listed
    )
    session = _library.Handle(api.ablegate_session_create, api.ablegate_session_destroy, model, None)
    for index, x in enumerate(inputs):
        assert api.ablegate_bind_input(session, index, fenced.holding(x.tobytes()), x.nbytes)
    places = [fenced.holding(bytes(x.nbytes), writable=True) for x in like]
    for index, x in enumerate(like):
        assert api.ablegate_bind_output(session, index, places[index], x.nbytes)
    assert api.ablegate_run(session), api.ablegate_last_error(session)
    return [
        np.frombuffer(ctypes.string_at(at, x.nbytes), x.dtype).reshape(x.shape)
        for at, x in zip(places, like, strict=True)
    ]


@pytest.mark.parametrize("share", range(8))
@pytest.mark.not_address_sanitizer  # it has guards of its own around tensors
def test_tensors_that_touch_an_unmapped_page(share):
    for case in (case for case in CASES[share::8] if not case.may_leave):
        print(case)  # shown on failure
        for at_end, options in ((True, {}), (False, {}), (True, {"isa": "portable"})):
            case.check(run_fenced(case.content, case.inputs, case.expected(), at_end, **options))


def weights_last(model, weights):
    """The file with a copy of these weights at its very end, where their buffer now points."""
    content, stored = bytearray(bytes(model)), weights.data.tobytes()
    vector = content.index(stored) - 4
    (pointer,) = (at for at in range(0, vector, 4) if at + struct.unpack_from("<I", content, at)[0] == vector)
    struct.pack_into("<I", content, pointer, len(content) - pointer)
    return bytes(content + struct.pack("<I", len(stored)) + stored)


@pytest.mark.parametrize("layer", ["conv", "depthwise", "dense"])
@pytest.mark.parametrize("operand", [1, 2])
def test_weights_that_end_against_an_unmapped_page(layer, operand):
    net = Network(0)
    x = net.input((1, 5, 7, 3))
    net.output({"conv": net.conv, "depthwise": net.depthwise, "dense": net.dense}[layer](x, 5))
    inputs, content = host.seeded_inputs(net), weights_last(net, net.operators[0].inputs[operand])
    expected = host.run(host.reference(net), inputs)
    host.assert_agree(run_fenced(content, inputs, expected, at_end=True), expected)


def test_buffers_may_move_between_runs():
    """Here the host lays its arena out anew for a larger input of a node that it keeps."""
    model = Model()
    ours = model.op("NEG", [model.input([50])], shape=[50])
    model.output(ours, model.op("MATRIX_DIAG", [model.input([2])], shape=[2, 2]))
    interpreter, x, places = host.delegated(model), np.arange(50, dtype="float32"), set()
    assert host.left_to_host(interpreter) == ["MATRIX_DIAG"]
    for size in (2, 700, 3):
        assert np.array_equal(host.run(interpreter, [x + size, np.ones(size, "float32")])[0], -x - size)
        places.add(interpreter.tensor(interpreter.get_output_details()[0]["index"])().ctypes.data)
    assert len(places) > 1


def test_an_output_may_be_given_a_new_buffer_before_each_run():
    model, (x, *_) = scenes.classifier(), scenes.inputs()
    interpreter, fenced = c_host.delegated(model), Fenced(at_end=False)
    assert host.left_to_host(interpreter) == []
    for sign in (1, -1, 1):
        (expected,) = host.run(host.reference(model), [sign * x])
        address = fenced.holding(bytes(expected.nbytes), writable=True)
        interpreter.place_tensor(model.tensors().index(model.outputs[0]), address, expected.nbytes)
        host.run(interpreter, [sign * x])
        written = np.frombuffer(ctypes.string_at(address, expected.nbytes), "float32")
        host.assert_agree([written], [expected.ravel()])


@pytest.mark.parametrize("xnnpack", [False, True])
def test_dimensions_of_size_one_come_and_go_at_the_edges_of_partitions(xnnpack):
    model, x = scenes.start()
    x = model.op("EXPAND_DIMS", [scenes.conv(model, x), -1])
    x = model.op("SQUEEZE", [scenes.declined(model, x)], squeeze_dims=[4])
    model.output(model.op("TANH", [scenes.conv(model, x)]))
    host.settle_shapes(model)
    last = "TfLiteXNNPackDelegate" if xnnpack else "TANH"
    host.check(model, left=[scenes.DECLINED, last], max_delegated_nodes=4, xnnpack=xnnpack)


@pytest.mark.parametrize("time_major", [False, True])
def test_recurrent_state_carries_over_and_resets(time_major):
    net = Network(0)
    x = net.input((5, 2, 6) if time_major else (2, 5, 6))
    net.output(add_lstm(net, net.rng, x, 2, 8, features=["cifg"], time_major=time_major))
    ours, theirs, inputs = host.delegated(net), host.reference(net), host.seeded_inputs(net)
    assert host.left_to_host(ours) == []
    for _ in range(2):
        first, second = host.run(theirs, inputs), host.run(theirs, inputs)
        assert not np.allclose(first, second)
        host.assert_agree(host.run(ours, inputs) + host.run(ours, inputs), first + second)
        ours.reset_all_variables()
        theirs.reset_all_variables()


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "CONV_2D", "MUL", "QUANTIZE"])
@pytest.mark.parametrize("options", EVERY_PATH, ids=str)
def test_exact_ties_round_to_even(name, options):
    """Each operator halves every byte."""
    model, unit = Model(), Type("int8", 1.0)
    one, zero = (model.constant(v, k) for v, k in (([[[[1]]]], unit), ([0], Type("int32", 1.0))))
    others = {"FULLY_CONNECTED": [model.constant([[1]], unit), zero], "CONV_2D": [one, zero], "MUL": [one]}
    x = np.arange(-128, 128, dtype="int8").reshape(1, 16, 16, 1)
    model.output(model.op(name, [model.input(x.shape, unit), *others.get(name, [])], Type("int8", 2.0, 3)))
    (halves,) = host.check(model, [x], steps=1, **options)
    np.testing.assert_array_equal(halves.ravel(), np.rint(x.ravel() / 2) + 3)


def quantised_layer(name, ratio, bias):
    rng, model = np.random.default_rng(0), Model()
    x = model.input([1, 5, 5, 8], Type("int8", 2e-5, -3))
    shape = {"CONV_2D": (8, 3, 3, 8), "DEPTHWISE_CONV_2D": (1, 3, 3, 8), "FULLY_CONNECTED": (8, 200)}[name]
    weights = model.constant(rng.integers(-127, 128, shape), Type("int8", 2e-5))
    biases = model.constant(bias + rng.integers(-1000, 1000, 8), Type("int32", 4e-10))
    options = {"depth_multiplier": 1} if name == "DEPTHWISE_CONV_2D" else {}
    return model.output(model.op(name, [x, weights, biases], Type("int8", 4e-10 / ratio, 5), **options))


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
@pytest.mark.parametrize(
    ("ratio", "bias"), [(1e-12, -5e8), (2e-7, -5e8), (5e-8, 2e9), (1e-3, 0), (1.5, 0), (1e3, 0)]
)
@pytest.mark.parametrize("backends", ["CpuAcc", "CpuRef"])
def test_extreme_quantisation(name, ratio, bias, backends):
    host.check(quantised_layer(name, ratio, int(bias)), backends=backends, steps=1)


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
@pytest.mark.parametrize("backends", ["CpuAcc", "CpuRef"])
def test_a_large_ratio_saturates(name, backends):
    """The host's own kernels wrap around here."""
    model = quantised_layer(name, 1e4, -500_000_000)
    interpreter = host.delegated(model, backends=backends)
    assert host.left_to_host(interpreter) == []
    assert np.all(host.run(interpreter, host.seeded_inputs(model))[0] == -128)


# An odd count of each, so that every value meets both a whole vector and a tail.
SPECIAL = np.array([np.inf, -np.inf, np.nan, 5e29, -5e29, 0, -0.0, 3e38, -3e38, 100, -100, 1, 0.5], "float32")
FUNCTIONS = {
    "SQRT": np.sqrt,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "EXP": np.exp,
    "LOG": np.log,
    "TANH": np.tanh,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "ABS": np.abs,
    "FLOOR": np.floor,
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("options", EVERY_PATH, ids=str)
def test_special_floats(name, options):
    model = Model()
    interpreter = host.delegated(model.output(model.op(name, [model.input([1])])), **options)
    assert host.left_to_host(interpreter) == []
    for x in (np.tile(SPECIAL, 7), *np.split(SPECIAL, len(SPECIAL))):
        with np.errstate(all="ignore"):
            expected = FUNCTIONS[name](x)
        np.testing.assert_allclose(host.run(interpreter, [x])[0], expected, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("name", ["DIV", "MINIMUM", "MAXIMUM", "LESS", "ARG_MIN", "ARG_MAX"])
@pytest.mark.parametrize("options", EVERY_PATH, ids=str)
def test_pairs_of_special_floats(name, options):
    model, pairs = Model(), [np.ascontiguousarray(x).ravel() for x in np.meshgrid(SPECIAL, SPECIAL)]
    if name.startswith("ARG"):
        pairs = [np.stack(pairs, axis=1)]
        y = model.op(name, [model.input(pairs[0].shape), 1], "int32", output_type="INT32")
    else:
        y = model.op(name, [model.input(x.shape) for x in pairs], "bool" if name == "LESS" else "float32")
    interpreter = host.delegated(model.output(y), **options)
    assert host.left_to_host(interpreter) == []
    (ours,), (theirs,) = host.run(interpreter, pairs), host.run(host.reference(model), pairs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-30)


def test_half_precision_weights_leave_arithmetic_in_single_precision():
    net = Network(0)
    x = net.input((4, 32))
    stored = net.constant(net.rng.standard_normal((24, 32)) * 300, "float16")
    weights = net.op("DEQUANTIZE", [stored], "float32", shape=stored.shape)
    host.check(net.output(net.layer_norm(net.op("FULLY_CONNECTED", [x, weights, None], shape=(4, 24)))))


def test_a_byte_average_over_a_wide_window_does_not_overflow():
    model = Model()
    x = model.input([1, 18, 18, 3], Type("uint8", 0.1, 0))
    model.output(model.op("AVERAGE_POOL_2D", [x], filter=17, padding="VALID"))
    assert np.all(host.check(model, [np.full(x.shape, 255, "uint8")])[0] == 255)


@pytest.mark.parametrize(
    "model",
    [
        single(
            "FULLY_CONNECTED", (2, 1, 2, 1, 3, 1, 4), np.arange(20.0).reshape(5, 4), None, keep_num_dims=True
        ),
        single("LESS", (1, 4, 6, 3), 0.25, to="bool"),
        single("POW", 1.5, (2, 5)),
        single("DIV", (5,), (3, 2, 5)),
        single("MAX_POOL_2D", (1, 8, 7, 3), filter=2, stride=3),
        single("AVERAGE_POOL_2D", (1, 8, 7, 3), filter=2, stride=3),
        single("DEPTHWISE_CONV_2D", (1, 6, 5, 4), np.ones((1, 3, 3, 4)), [0.0] * 4, dilation=9000),
    ],
    ids=lambda model: model.operators[0].name,
)
def test_unusual_forms_are_claimed_and_run(model):
    host.check(model)
