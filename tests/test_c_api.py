"""The parts of the C API's contract that ablegate.Model keeps out of sight."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ablegate
import host
from ablegate import _library
from builder import Model
from scenes import declined
from small_models import difference, save

api = _library.library()


@pytest.fixture
def session():
    model = _library.open_model(bytes(difference()), {})
    return _library.Handle(api.ablegate_session_create, api.ablegate_session_destroy, model, None)


def bind(function, session, *arrays):
    for index, array in enumerate(arrays):
        assert function(session, index, array.ctypes.data, array.nbytes)


def refusal(session, succeeded):
    assert not succeeded
    return api.ablegate_last_error(session).decode()


def test_reads_and_writes_the_bound_buffers_at_each_run(session):
    a, b, first, second = np.zeros((4, 8), "float32")
    bind(api.ablegate_bind_input, session, a[:6], b[:6])
    bind(api.ablegate_bind_output, session, first, second)
    for value in (3, 5):
        a[:], b[:] = value, 1
        assert api.ablegate_run(session)
        assert first.tolist() == [value - 1] * 6 + [0, 0]
        assert second.tolist() == [-1] * 6 + [0, 0]


def test_refuses_buffers_that_do_not_fit(session):
    a, b, out = np.zeros((3, 6), "float32")
    assert refusal(session, api.ablegate_run(session)) == "input 'a' has no buffer bound"
    bind(api.ablegate_bind_input, session, a, b[:5])
    assert "'b' has shape [2,3] and needs 24 bytes, but its buffer has 20" in refusal(
        session, api.ablegate_run(session)
    )
    bind(api.ablegate_bind_input, session, a, b)
    for outputs, message in (([out[:5]], "needs 24 bytes"), ([b], "overlaps"), ([out, out], "overlaps")):
        bind(api.ablegate_bind_output, session, *outputs)
        assert message in refusal(session, api.ablegate_run(session))
    assert "aligned to 4" in refusal(session, api.ablegate_bind_input(session, 0, a.ctypes.data + 1, 24))
    assert api.ablegate_bind_output(session, 1, None, 0)
    assert api.ablegate_run(session)


def test_refuses_indices_and_shapes_out_of_range(session):
    assert not api.ablegate_input(session, -1) and not api.ablegate_output(session, 2)
    assert "no input 2" in refusal(session, api.ablegate_bind_input(session, 2, None, 0))
    assert "no output -1" in refusal(session, api.ablegate_bind_output(session, -1, None, 0))
    for shape, message in (([1] * 9, "rank 9"), ([-1], "dimension of -1"), ([2**31 - 1] * 3, "too large")):
        extents = (ctypes.c_int32 * len(shape))(*shape)
        assert message in refusal(session, api.ablegate_resize_input(session, 0, extents, len(shape)))
    assert api.ablegate_input(session, 0).contents.shape[:2] == [2, 3]


def test_planning_gives_the_output_shapes_before_any_buffer_is_bound(session):
    assert api.ablegate_resize_input(session, 0, (ctypes.c_int32 * 3)(4, 1, 3), 3)
    assert api.ablegate_plan(session)
    assert api.ablegate_output(session, 0).contents.shape[:3] == [4, 2, 3]


def test_a_session_outlives_its_closed_model(tmp_path):
    model = api.ablegate_model_open(bytes(save(difference(), tmp_path)), None, None, 0)
    session = api.ablegate_session_create(model, None, None, 0)
    api.ablegate_model_close(model)
    a, b, out = np.float32([[5] * 6, [2] * 6, [0] * 6])
    bind(api.ablegate_bind_input, session, a, b)
    bind(api.ablegate_bind_output, session, out)
    assert api.ablegate_run(session)
    assert out.tolist() == [3] * 6
    api.ablegate_session_destroy(session)


def test_an_error_is_cut_to_its_buffer():
    buffer = ctypes.create_string_buffer(b"x" * 15)
    assert not api.ablegate_model_open(b"absent.tflite", None, buffer, 7)
    assert buffer.raw == b"absent\0xxxxxxxx\0"
    assert not api.ablegate_model_open_memory(None, 0, None, None, 0)


def resident_bytes():
    with open("/proc/self/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("RssAnon"))


def test_sessions_share_packed_weights():
    built, weights = Model(), np.ones((2048, 2048), "float32")
    built.output(built.op("FULLY_CONNECTED", [built.input([8, 2048]), weights, None]))
    model, sessions, growth = _library.open_model(bytes(built), {}), [], []
    for _ in range(4):
        before = resident_bytes()
        sessions.append(
            _library.Handle(api.ablegate_session_create, api.ablegate_session_destroy, model, None)
        )
        assert api.ablegate_plan(sessions[-1])
        growth.append(resident_bytes() - before)
    assert sum(growth[1:]) < weights.nbytes / 2


@pytest.mark.parametrize(("suffix", "table"), [(".so", "--dynamic"), (".a", "--extern-only")])
def test_only_the_public_symbols_show(suffix, table):
    listing = ["nm", table, "--defined-only", "--format=just-symbols", host.LIBRARY.with_suffix(suffix)]
    names = {name for name in subprocess.check_output(listing, text=True).split() if not name.startswith("_")}
    delegates = {"tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate", "TFL_TheStableDelegate"}
    assert {name for name in names if not name.startswith("ablegate_")} == delegates
    header = (host.ROOT / "include" / "ablegate.h").read_text()
    assert all(f"{name}(" in header for name in names - delegates)
    assert len(names - delegates) == header.count("\nABLEGATE_API")


def test_each_kind_of_failure_has_its_code():
    bad_model, unsupported, bad_argument, out_of_memory = range(1, 5)
    content, hosted, large = bytes(difference()), Model(), Model()
    hosted.output(declined(hosted, hosted.input([2])))
    large.output(large.op("ADD", [large.input([2000, 1]), large.input([1, 2000])]))
    sparse = Model()
    weights = sparse.constant(np.eye(600, dtype="float32"), sparse_block=(1, 1))
    sparse.output(sparse.op("DENSIFY", [weights], shape=weights.shape))
    failures = [
        (out_of_memory, lambda: ablegate.Model(bytes(sparse), max_memory_mb=1)),
        (bad_model, lambda: ablegate.Model(content[:100])),
        (bad_argument, lambda: ablegate.Model(content, colour="red")),
        (unsupported, lambda: ablegate.Model(bytes(hosted))),
        (bad_argument, lambda: ablegate.Model("absent.tflite")),
        (
            out_of_memory,
            lambda: ablegate.Model(bytes(large), max_memory_mb=1).run(*host.seeded_inputs(large)),
        ),
        (bad_argument, lambda: ablegate.Model(content, "absent")),
        (bad_argument, lambda: ablegate.Model(content).resize(0, [-1])),
    ]
    for code, fail in failures:
        with pytest.raises(ablegate.Error):
            fail()
        assert api.ablegate_last_error_code() == code
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(api.ablegate_last_error_code).result() == 0


@pytest.mark.parametrize(("operator", "code"), [("ADD", 1), ("GATHER", 3)], ids=["bad model", "bad argument"])
def test_a_run_without_a_plan_tells_whose_fault_it_is(operator, code):
    """No values could make shapes [2] and [3] add up, but other indices would suit the gather."""
    model = Model()
    model.output(model.op(operator, [model.input([2], "int32"), model.input([3], "int32")], shape=[3]))
    opened = _library.open_model(bytes(model), {})
    session = _library.Handle(api.ablegate_session_create, api.ablegate_session_destroy, opened, None)
    inputs = np.int32([1, 2]), np.int32([7, 8, 9])
    bind(api.ablegate_bind_input, session, *inputs)
    assert operator in refusal(session, api.ablegate_run(session))
    assert api.ablegate_last_error_code() == code
