"""Faults that delegates have had: in how the process is treated, and at the edges of memory and range."""

import ctypes
import ctypes.util
import mmap
import os
import signal
import struct
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ablegate
import host
from ablegate import _library
from builder import Model, Type
from cases import CASES
from hostile import single
from layers import Network
from models import MODELS
from processes import python

libc = ctypes.CDLL(None)


class Threaded:
    """A model with enough work for every thread."""

    net = Network(0)
    content = bytes(net.output(net.conv(net.conv(net.input((1, 48, 48, 32)), 32, 3), 32)))
    inputs = host.seeded_inputs(net)

    @classmethod
    def start(cls, threads=4):
        interpreter = host.delegated(cls.content, number_of_threads=threads)
        assert host.left_to_host(interpreter) == []
        cls.check(interpreter)
        return interpreter

    @classmethod
    def check(cls, interpreter):
        if not hasattr(cls, "expected"):
            cls.expected = host.run(host.optimised(cls.content), cls.inputs)
        host.assert_agree(host.run(interpreter, cls.inputs), cls.expected)


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def status(thread="self"):
    path = Path("/proc/self/status" if thread == "self" else f"/proc/self/task/{thread}/status")
    return dict(line.split(":\t", 1) for line in path.read_text().splitlines() if ":\t" in line)


def start_workers():
    before = thread_ids()
    interpreter = Threaded.start()
    workers = thread_ids() - before
    assert len(workers) == 3
    return interpreter, workers


def test_the_child_of_a_fork_runs_resizes_and_destroys():
    interpreter = Threaded.start()
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        code = 1
        try:
            signal.alarm(120)  # a hang fails
            Threaded.check(interpreter)
            host.run(interpreter, [np.zeros((2, 40, 40, 32), "float32")])
            Threaded.check(interpreter)
            del interpreter
            Threaded.start()
            code = 0
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0
    Threaded.check(interpreter)


def test_interpreters_come_and_go_on_many_threads_and_the_oldest_runs_last():
    oldest = Threaded.start()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda i: Threaded.check(Threaded.start(1 + i % 3)), range(18)))
    Threaded.check(oldest)


def test_more_threads_than_cores():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        before = thread_ids()
        interpreter = host.delegated(Threaded.content, threads=8)
        Threaded.check(interpreter)
        assert thread_ids() <= before  # the interpreter's count is cut to the cores
        Threaded.start(threads=32)  # the option's is not, and must still finish
    finally:
        os.sched_setaffinity(0, allowed)


def test_idle_workers_sleep_and_stay_asleep():
    _interpreter, workers = start_workers()

    def activity():
        return [[status(x)[key] for key in ("State", "voluntary_ctxt_switches")] for x in workers]

    for _ in range(300):
        before = activity()
        time.sleep(0.1)
        if activity() == before and all(state.startswith("S") for state, _ in before):
            return
    pytest.fail(f"the workers are still active: {before}")


def test_signals_are_left_to_the_hosts_threads_and_handlers():
    def handling():
        own = status(threading.get_native_id())
        return [own[key] for key in ("SigBlk", "SigIgn", "SigCgt")]

    Threaded.start()  # the C library installs a handler of its own with the first thread
    before = handling()
    _interpreter, workers = start_workers()
    assert handling() == before
    for worker in workers:
        blocked = int(status(worker)["SigBlk"], 16)
        assert all(blocked >> number - 1 & 1 for number in (signal.SIGINT, signal.SIGALRM, signal.SIGPROF))


def float_mode():
    """How this thread rounds, and whether it keeps subnormal numbers."""
    one, tiny = np.float32(1), np.float32(1e-38)
    with np.errstate(all="ignore"):
        return [x.tobytes() for x in (one / np.float32(3), -one / np.float32(3), tiny / 16, tiny / 16 * 16)]


@pytest.mark.parametrize("name", ["mobilenet_i8", "transformer_f32"])
def test_the_callers_float_mode_is_kept_and_changes_no_result(name):
    libm, toward_zero = (
        ctypes.CDLL(ctypes.util.find_library("m")),
        0xC00 if os.uname().machine == "x86_64" else 3 << 22,
    )
    model = MODELS[name]()
    content, inputs, usual = bytes(model), host.seeded_inputs(model), float_mode()
    expected = ablegate.Model(content, number_of_threads=2).run(*inputs)
    assert float_mode() == usual
    assert libm.fesetround(toward_zero) == 0
    try:
        unusual = float_mode()
        outputs = ablegate.Model(content, number_of_threads=2).run(*inputs)
        assert float_mode() == unusual != usual
    finally:
        libm.fesetround(0)
    host.assert_agree(outputs, expected, tolerance=0)


def test_a_thousand_loads_leave_memory_flat():
    script = """
import os, re, host, small_models
content = bytes(small_models.classifier())
def cycles(count):
    for _ in range(count):
        interpreter = host.delegated(content, number_of_threads=2)
        host.run(interpreter, host.seeded_inputs(interpreter))
    del interpreter
    kilobytes = re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]
    print(kilobytes, len(os.listdir("/proc/self/fd")))
cycles(100)
cycles(1000)
"""
    (early_kb, early_files), (late_kb, late_files) = (
        map(int, x.split()) for x in python(script).splitlines()
    )
    assert late_kb - early_kb < 2000  # Python's own heap grows a megabyte at a time
    assert late_files == early_files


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
@pytest.mark.parametrize("options", [{}, {"isa": "portable"}, {"backends": "CpuRef"}], ids=str)
def test_special_floats(name, options):
    model = Model()
    interpreter = host.delegated(model.output(model.op(name, [model.input([1])])), **options)
    assert host.left_to_host(interpreter) == []
    for x in (np.tile(SPECIAL, 7), *np.split(SPECIAL, len(SPECIAL))):
        with np.errstate(all="ignore"):
            expected = FUNCTIONS[name](x)
        np.testing.assert_allclose(host.run(interpreter, [x])[0], expected, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("name", ["DIV", "MINIMUM", "MAXIMUM", "LESS", "ARG_MIN", "ARG_MAX"])
@pytest.mark.parametrize("options", [{}, {"isa": "portable"}, {"backends": "CpuRef"}], ids=str)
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
