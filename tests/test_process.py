"""How the host's process is treated: its threads, forks, signals, floating-point mode, memory and files."""

import ctypes
import ctypes.util
import os
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ablegate
import host
from layers import Network
from models import MODELS
from processes import python, thread_ids

pytestmark = pytest.mark.address_sanitizer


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


def test_a_model_runs_in_a_child_that_was_forked_during_its_run():
    model = ablegate.Model(Threaded.content, threads=2)
    running, finished = threading.Event(), threading.Event()
    expected = model.run(*Threaded.inputs)

    def keep_running():
        while not finished.is_set():
            running.set()
            model.run(*Threaded.inputs)

    def child_agrees():
        running.clear()
        running.wait()
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
        if child == 0:
            code = 1
            try:
                signal.alarm(30)  # a hang fails
                code = not np.array_equal(model.run(*Threaded.inputs), expected)
            finally:
                os._exit(code)
        return os.waitpid(child, 0)[1] == 0

    with ThreadPoolExecutor(1) as pool:
        runs = pool.submit(keep_running)
        try:
            assert all(child_agrees() for _ in range(5))
        finally:
            finished.set()
        runs.result()


@pytest.mark.thread_sanitizer
def test_interpreters_come_and_go_on_many_threads_and_the_oldest_runs_last():
    oldest = Threaded.start()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda i: Threaded.check(Threaded.start(1 + i % 3)), range(18)))
    Threaded.check(oldest)


@pytest.mark.thread_sanitizer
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


@pytest.mark.thread_sanitizer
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


@pytest.mark.thread_sanitizer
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


@pytest.mark.not_address_sanitizer  # it holds on to freed memory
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


def test_by_default_no_file_is_written_and_no_driver_is_loaded(tmp_path):
    script = """
import os, sys, host, small_models
os.chdir(sys.argv[1])
os.environ.update(HOME=sys.argv[1], TMPDIR=sys.argv[1], XDG_CACHE_HOME=sys.argv[1])
host.check(small_models.classifier(), threads=2)
print(open("/proc/self/maps").read())
"""
    assert "OpenCL" not in python(script, tmp_path)
    assert list(tmp_path.iterdir()) == []
