"""Whole graphs on GpuAcc: placement, transfers, its options, and what happens when the device fails."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpu
import host
from builder import Type
from layers import Network
from models import MODELS
from random_graphs import random_graph

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture(scope="module")
def device():
    gpu.require_device()


@pytest.fixture(scope="module")
def only_gpu(device):
    return gpu.Traced()


@pytest.fixture(scope="module")
def gpu_first(device):
    return gpu.Traced("GpuAcc,CpuAcc,CpuRef")


def plain(model, inputs):
    return host.run(host.delegated(model, backends="CpuRef", optimise=False), inputs)


def check(traced, model, inputs=None, tolerance=host.FLOAT_TOLERANCE):
    """Integers must be CpuRef's, bit for bit. Returns the steps of one run."""
    inputs = inputs or host.seeded_inputs(model)
    expected, interpreter = plain(model, inputs), traced.open(model)
    assert host.left_to_host(interpreter) == []
    for _ in range(2):
        traced.new_steps()
        host.assert_agree(host.run(interpreter, inputs), expected, tolerance=tolerance)
    return traced.new_steps()


def backends(steps):
    return {backend for backend, _ in steps}


def convolution(size=32):
    """One kernel, with enough work to be worth a transfer."""
    net = Network(0)
    return net.output(net.conv(net.input((1, size, size, 16)), 32, 3))


@pytest.mark.parametrize(
    "name", gpu.sample(["mobilenet_i8"], ["mobilenet_f32", "mobilenet_u8", "transformer_f32"])
)
def test_a_whole_model_crosses_once_each_way(only_gpu, name):
    steps = check(only_gpu, MODELS[name]())
    names = [operators for _, operators in steps]
    assert backends(steps) == {"GpuAcc"}
    assert (names[0], names[-1]) == ("UPLOAD", "DOWNLOAD")
    assert not {"UPLOAD", "DOWNLOAD"} & set(names[1:-1])
    assert any(re.search(r"\+ADD", operators) for operators in names)


@pytest.mark.parametrize("seed", gpu.sample([0], range(1, 20)))
@pytest.mark.parametrize("form", gpu.sample(["i8"], ["f32", "u8"]))
def test_random_graph(only_gpu, form, seed):
    assert "GpuAcc" in backends(
        check(only_gpu, *random_graph(seed, form, extreme=form != "f32" and seed > 9))
    )


@pytest.mark.address_sanitizer
def test_a_mixed_graph_has_transfers_both_ways(gpu_first):
    net = Network(0)
    first = net.conv(net.input((1, 32, 32, 16)), 32, 3)
    summed = net.op("CUMSUM", [first, net.constant(np.int32(1))], shape=first.shape)
    net.output(net.conv(summed, 32, 3), first, summed)
    island = [("GpuAcc", "UPLOAD"), ("GpuAcc", "CONV_2D"), ("GpuAcc", "DOWNLOAD")]
    assert check(gpu_first, net) == [*island, ("CpuRef", "CUMSUM"), *island]


def test_a_small_island_stays_on_the_cpu(gpu_first, only_gpu):
    net = Network(0)
    first = net.conv(net.input((1, 32, 32, 16)), 32, 3)
    net.output(net.unary("ABS", net.op("CUMSUM", [first, net.constant(np.int32(1))], shape=first.shape)))
    assert check(gpu_first, net)[2:] == [("GpuAcc", "DOWNLOAD"), ("CpuRef", "CUMSUM"), ("CpuAcc", "ABS")]
    assert backends(check(gpu_first, convolution(16))) == {"CpuAcc"}
    assert backends(check(only_gpu, convolution(16))) == {"GpuAcc"}


def test_no_name_in_the_softmax_kernel_hides_the_function_sign(only_gpu):
    net = Network(0)
    net.output(net.unary("SIGN", net.unary("LOG_SOFTMAX", net.input((3, 9)))))
    assert ("GpuAcc", "LOG_SOFTMAX+SIGN") in check(only_gpu, net)


@pytest.mark.address_sanitizer
def test_resizing_moves_work_between_the_sides(gpu_first):
    model = convolution()
    interpreter = gpu_first.open(model)
    for size, backend in (32, "GpuAcc"), (4, "CpuAcc"), (48, "GpuAcc"), (40, "GpuAcc"):
        inputs = host.seeded_inputs(convolution(size))
        gpu_first.new_steps()
        host.assert_agree(host.run(interpreter, inputs), plain(model, inputs))
        assert backends(gpu_first.new_steps()) == {backend}


@pytest.mark.address_sanitizer
def test_interpreters_share_a_device_between_threads():
    model, delegate = bytes(convolution()), host.delegate(backends="GpuAcc")

    def work(seed):
        interpreter = host.optimised(model, experimental_delegates=[delegate])
        inputs = host.seeded_inputs(interpreter, seed)
        for _ in range(5):
            host.assert_agree(host.run(interpreter, inputs), plain(model, inputs))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


@pytest.mark.address_sanitizer
def test_half_precision_is_close_but_not_the_same():
    net = Network(0)
    x = net.conv(net.input((1, 16, 16, 16)), 8, 3)
    net.output(net.concatenate([x, net.conv(x, 6)], 3))
    halves = gpu.Traced(reduce_fp32_to_fp16=True)
    assert backends(check(halves, net, tolerance=2e-3)) == {"GpuAcc"}
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(halves, net, tolerance=1e-5)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_child_of_a_fork_gets_an_error_and_not_a_hang():
    model = convolution()
    interpreter, inputs = host.delegated(model, backends="GpuAcc"), host.seeded_inputs(model)
    expected = host.run(interpreter, inputs)
    if not (child := os.fork()):
        code = 1
        try:
            with pytest.raises(RuntimeError, match="after a fork"):
                interpreter.invoke()
            del interpreter
            host.assert_agree(host.run(host.delegated(model, backends="GpuAcc,CpuRef"), inputs), expected)
            code = 0
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0


# The driver reads its environment once, so the rest goes through the command.


@pytest.fixture
def command(tmp_path):
    def run(verb, *options, model=None, environment=None, flags=("--json",)):
        (tmp_path / "model.tflite").write_bytes(bytes(model or convolution()))
        words = [host.LIBRARY.parent / "ablegate", verb, "model.tflite", *flags]
        words += [f"--option={option}" for option in ("backends=GpuAcc,CpuAcc", *options)]
        environment = os.environ | (environment or {})
        return subprocess.run(
            words, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )

    return run


def planned(done):
    assert done.returncode == 0, done.stderr
    return {step["backend"] for step in json.loads(done.stdout)["steps"]}


def test_inspect_lists_the_devices_and_prints_nothing_else(command):
    done = command("inspect")
    assert (planned(done), done.stderr) == ({"GpuAcc"}, "")
    assert json.loads(done.stdout)["gpu_devices"] == gpu.devices()
    assert f"gpu-device 0: {gpu.devices()[0]}\n" in command("inspect", "backends=CpuAcc", flags=()).stdout


def test_a_device_is_picked_by_index_or_name(capfd):
    name = gpu.devices()[0]
    for choice in 0, name[1:].upper():
        host.delegate(backends="GpuAcc", gpu_device=choice, logging_severity="info")
        assert f"GpuAcc runs on {name}" in capfd.readouterr().err
    for choice in 99, "abacus":
        with pytest.raises(ValueError, match=re.escape(f"gpu-device matches none of these: 0 '{name}'")):
            host.delegate(backends="GpuAcc,CpuAcc", gpu_device=choice)


@pytest.mark.parametrize(
    ("environment", "size", "message"),
    [
        ({"POCL_EXTRA_BUILD_FLAGS": "-Dlocate=1"}, 32, "cannot build a kernel"),
        ({"POCL_MEMORY_LIMIT": "1"}, 2000, "over the device's limit"),
    ],
)
def test_pocl_failing_falls_back_or_says_why(command, environment, size, message):
    arguments = {"model": convolution(size), "environment": environment}
    done = command("inspect", "gpu-device=pthread", **arguments)
    assert planned(done) == {"CpuAcc"}
    assert re.search(f"warning: using the CPU instead of GpuAcc: .*{message}", done.stderr)
    done = command("inspect", "gpu-device=pthread", "backends=GpuAcc", **arguments)
    assert done.returncode == 1
    assert message in done.stderr


def test_pocl_with_tiny_work_groups_gives_the_same_integers(command):
    net = Network(0)
    x = net.input((5, 300), Type("int8", 0.05, -3))
    net.output(net.op("SOFTMAX", [x], Type("int8", 1 / 256, -128), shape=x.shape, beta=1.0))
    arguments = {"model": net, "environment": {"POCL_MAX_WORK_GROUP_SIZE": "3"}}
    done = command("run", "backends=GpuAcc", "gpu-device=pthread", "gpu-tuning-level=3", **arguments)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == command("run", "backends=CpuRef", **arguments).stdout


def test_the_device_times_its_kernels(command):
    done = command("bench", "gpu-kernel-profiling-enabled=1", flags=("--json", "--profile", "--runs=2"))
    assert planned(done) == {"GpuAcc"}
    assert all(step["ms"] > 0 for step in json.loads(done.stdout)["steps"])


# For each kind of file: the option that names it, the one that has it written, and the work that it saves.
FILES = {
    "programs": ("cached-network-filepath=kept", "save-cached-network=true", "compiling a kernel"),
    "groups": ("gpu-tuning-file=kept", "gpu-tuning-level=1", "tuning a kernel"),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_saves_the_work_unless_it_is_unfit(command, tmp_path, kind):
    path, write, work = FILES[kind]
    kept = tmp_path / "kept"

    def log(*options):
        done = command("run", path, "logging-severity=debug", *options)
        assert done.returncode == 0, done.stderr
        assert done.stdout == expected
        return done.stderr

    expected = command("run").stdout
    assert "ignored 'kept': No such file" in log()
    assert work in (first := log(write))
    assert "warning" not in first
    assert sorted(file.name for file in tmp_path.iterdir()) == ["kept", "model.tflite"]
    assert not re.search(f"warning|{work}", log(write))

    good = kept.read_bytes()
    for content, fault in [
        (good[:-1], "truncated or damaged"),
        (good[:-1] + bytes([good[-1] ^ 1]), "truncated or damaged"),
        (good[:16] + bytes(8) + good[24:], "for another option, device or driver"),
        (b"Arm NN's file", "not in ablegate's format"),
    ]:
        kept.write_bytes(content)
        assert f"warning: ignored 'kept': it is {fault}" in log()
        assert kept.read_bytes() == content
    assert work in log(write)
    assert "warning" not in log()


def test_a_file_that_cannot_be_written_costs_only_a_warning(command):
    done = command("inspect", "gpu-tuning-file=no/such/folder", "gpu-tuning-level=1")
    assert planned(done) == {"GpuAcc"}
    assert "warning: cannot write 'no/such/folder': No such file" in done.stderr
