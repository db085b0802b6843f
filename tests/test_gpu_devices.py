"""GpuAcc on devices of other kinds, which gpu_layer.c makes of the one at hand."""

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import gpu
import host
from layers import Network
from quantiser import quantise
from test_gpu import convolution
from test_gpu_transformers import ATTENTIONS, group_norm, in_bytes


class Outcome(NamedTuple):
    outputs: list
    steps: list  # the backend and the kernel of each
    log: str

    @property
    def kernels(self):
        return [kernel for backend, kernel in self.steps if backend == "GpuAcc"]


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    gpu.require_device()
    if not Path("/usr/include/CL/cl_layer.h").exists():
        pytest.skip("install opencl-c-headers")
    path = tmp_path_factory.mktemp("layer") / "layer.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", path, host.ROOT / "tests/support/gpu_layer.c"], check=True
    )
    return path


@pytest.fixture
def check(layer, tmp_path):
    """Compares with CpuRef. It runs the command, since the driver reads its environment once."""

    def run(model, *options, inputs=None, tolerance=host.FLOAT_TOLERANCE, driver=None, **device):
        inputs = inputs or host.seeded_inputs(model)
        (tmp_path / "model.tflite").write_bytes(bytes(model))
        words = [host.LIBRARY.parent / "ablegate", "run", "model.tflite", "--output-dir", "."]
        words += [f"--option={x}" for x in ("backends=GpuAcc,CpuAcc,CpuRef", "profile-file=trace", *options)]
        for i, values in enumerate(inputs):
            np.save(tmp_path / f"input_{i}.npy", values)
            words += ["--input", f"input_{i}.npy"]
        environment = {f"DEVICE_{key.upper()}": str(value) for key, value in device.items()}
        environment |= os.environ | {"OPENCL_LAYERS": str(layer)} | (driver or {})
        done = subprocess.run(
            words, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr

        outputs = [np.load(tmp_path / f"output_{i}.npy") for i in range(len(model.outputs))]
        expected = host.run(host.delegated(model, backends="CpuRef", optimise=False), inputs)
        host.assert_agree(outputs, expected, tolerance=tolerance)
        events = [x for x in json.loads((tmp_path / "trace").read_text())["traceEvents"] if x["ph"] == "X"]
        return Outcome(outputs, [(x["cat"], x["args"]["kernel"]) for x in events], done.stderr)

    return run


def on_the_host(net, x):
    return net.op("CUMSUM", [x, net.constant(np.int32(1))], shape=x.shape)


def transfers(outcome):
    return [kernel for kernel in outcome.kernels if kernel in ("mapping", "copy", "transfer")]


@pytest.mark.parametrize(("shares", "expected"), [(1, ["copy"] * 2 + ["mapping"] * 3), (0, ["transfer"] * 5)])
def test_with_shared_memory_only_the_callers_buffers_are_copied(check, shares, expected):
    net = Network(0)
    first = net.conv(net.input((1, 32, 32, 16)), 32, 3)
    summed = net.reshape(on_the_host(net, net.reshape(first, 1, 16, 64, 32)), *first.shape)
    second = net.conv(net.concatenate([summed, first], 0), 32, 3)
    net.output(on_the_host(net, second), net.conv(summed, 32, 3))
    assert sorted(transfers(check(net, shares=shares))) == expected


def test_debug_data_reads_a_tensor_that_is_only_mapped(check):
    net = Network(0)
    net.output(on_the_host(net, net.conv(net.input((1, 32, 32, 16)), 32, 3)))
    mapped, copied = (check(net, "debug-data=true", shares=shares) for shares in (1, 0))
    assert "mapping" in mapped.kernels
    assert "DOWNLOAD" in mapped.log
    assert mapped.log == copied.log


@pytest.mark.parametrize("name", ["basic", "pthread"])
def test_pocl_device_that_is_a_gpu_is_preferred(check, name):
    outcome = check(
        convolution(4), "logging-severity=info", driver={"POCL_DEVICES": "basic pthread"}, gpu=name
    )
    assert f"GpuAcc runs on {name}" in outcome.log


def test_weights_over_the_limit_on_buffers_move_their_step_to_the_cpu(check):
    net = Network(0)
    x = net.conv(net.input((1, 32, 32, 16)), 32, 3)
    net.output(net.dense(net.reshape(x, 1, 32768), 16))
    outcome = check(net, largest=1 << 20)
    assert [backend for backend, _ in outcome.steps] == ["GpuAcc"] * 3 + ["CpuAcc"]
    assert "FULLY_CONNECTED (node 2): a buffer of 2097152 bytes is over the device's limit" in outcome.log


def test_only_the_step_that_fails_to_build_moves_to_the_cpu(check):
    net = Network(0)
    net.output(net.conv(net.depthwise(net.conv(net.input((1, 32, 32, 16)), 32, 3)), 32, 3))
    outcome = check(net, rejects="DEPTHWISE 1")
    assert [backend for backend, _ in outcome.steps] == ["GpuAcc"] * 3 + ["CpuAcc"] + ["GpuAcc"] * 3
    warning = (
        "warning: using the CPU for the steps that failed on GpuAcc: DEPTHWISE_CONV_2D (node 1): cannot build"
    )
    assert warning in outcome.log


def test_products_are_in_half_precision_where_the_device_has_it(check):
    net = Network(0)
    x = net.input((1, 12, 12, 96))
    net.output(net.conv(x, 62, 3), net.depthwise(x, 7), net.conv(x, 4, stride=2))
    options = ("backends=GpuAcc", "reduce-fp32-to-fp16=true")
    stored = check(net, *options, tolerance=1e-3, halves=0, units=1)
    computed = check(net, *options, tolerance=3e-3, halves=1, units=1)
    assert [sum("halves" in x for x in outcome.kernels) for outcome in (stored, computed)] == [0, 3]
    assert not any(map(np.array_equal, stored.outputs, computed.outputs))
    assert not any("halves" in x for x in check(convolution(), halves=1).kernels)


def test_weight_only_int8_stays_int8(check):
    """No buffer of this device could hold the table or the dense layer's weights as floats."""
    net = Network(0)
    rows = net.op("GATHER", [in_bytes(net, 700, 64, axis=0), net.input((6,), "int32")], shape=(6, 64))
    net.output(net.op("FULLY_CONNECTED", [rows, in_bytes(net, 701, 64, axis=0), None], shape=(6, 701)))
    image = net.reshape(rows, 1, 8, 8, 6)
    taps = in_bytes(net, 1, 3, 3, 6, axis=3)
    image = net.op("DEPTHWISE_CONV_2D", [image, taps, net.vector(6)], shape=image.shape, depth_multiplier=1)
    grouped = in_bytes(net, 10, 3, 3, 3, name="uint8")
    net.output(net.op("CONV_2D", [image, grouped, net.vector(10)], shape=(1, 8, 8, 10)))
    ids = np.int32([0, 699, 5, 5, 300, 1])
    kernels = check(net, "backends=GpuAcc", inputs=[ids], largest=100_000).kernels
    assert "gather_dequantises" in kernels
    assert sum("bytes" in x for x in kernels) == 3


def test_an_embedded_device_is_skipped_unless_it_has_long(check):
    assert check(convolution(), long=1).kernels
    outcome = check(convolution(), "logging-severity=info", long=0)
    assert not outcome.kernels
    assert f"skipped backend GpuAcc: {gpu.devices()[0]} has no 64-bit integers" in outcome.log


# The height and width of the output, and its channels, that get each tile on a device of one unit. None is a
# multiple of the tile. The operator cases are small, so on most devices they all get 1x4.
TILES = {"4x8": (18, 18, 42), "4x4": (22, 18, 10)}


@pytest.mark.parametrize("form", ["f32", "i8"])
def test_every_kind_of_convolution_with_every_tile(check, form):
    net, expected = Network(0), set()
    for tile, (height, width, out) in TILES.items():
        x = net.input((1, height - 1, width + 1, 66))
        halved = net.input((1, height // 2, width // 2, 66))
        grouped = [net.input((1, height // 2, width + 1, 132)), net.weights(2 * out, 3, 3, 66, fan_in=600)]
        grouped = net.op("CONV_2D", [*grouped, net.vector(2 * out)], shape=(*grouped[0].shape[:3], 2 * out))
        net.output(net.conv(x, out, 3), net.conv(x, out), net.upsample(halved, out, 3), grouped)
        expected |= {f"convolve_{kind}{tile}" for kind in ("", "pointwise_", "transposed_")}
    net.output(net.depthwise(net.input((1, 13, 11, 66))))
    if form == "i8":
        quantise(net, form, host.seeded_inputs(net))
    kernels = check(net, "backends=GpuAcc", units=1, shares=0).kernels
    assert {x.replace("_integers", "") for x in kernels} == expected | {"convolve_depthwise_4x4", "transfer"}


OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")


@pytest.fixture
def simulate(check, tmp_path):
    """Oclgrind reports what a CPU forgives and a GPU may not: races, barriers that some work-items miss,
    access that is misaligned or out of bounds, and misuse of the API."""
    if not OCLGRIND.exists():
        pytest.skip("install oclgrind")

    def run(model, **arguments):
        log = tmp_path / "oclgrind.log"
        driver = {"OCL_ICD_VENDORS": str(OCLGRIND), "OCLGRIND_LOG": str(log), "OCLGRIND_NUM_THREADS": "1"}
        driver |= {f"OCLGRIND_{option}": "1" for option in ("DATA_RACES", "UNIFORM_WRITES", "CHECK_API")}
        outcome = check(model, "backends=GpuAcc", driver=driver, **arguments)
        assert log.read_text() == ""
        assert "runtime error" not in outcome.log
        return outcome

    return run


@pytest.mark.parametrize(("form", "shares"), [("f32", 0), ("i8", 1)])
def test_oclgrind_finds_no_fault_in_the_kernels_of_image_models(simulate, form, shares):
    net = Network(0)
    x = net.input((1, 3, 3, 18))
    joined = net.concatenate([net.depthwise(x), net.conv(x, 7, 3), net.squeeze_excite(x)], 3)
    image = net.op("RESIZE_BILINEAR", [net.pool("MAX_POOL_2D", joined, 2), (5, 2)], shape=(1, 5, 2, 43))
    scores = net.matmul(net.reshape(image, 1, 10, 43), net.transpose(net.reshape(joined, 1, 9, 43), 0, 2, 1))
    net.output(net.unary("SOFTMAX", scores, beta=1.0), net.upsample(x, 5, 3))
    net.output(net.pad(x, [[0, 0], [1, 0], [0, 2], [0, 0]]))
    if form == "i8":
        quantise(net, form, host.seeded_inputs(net))

    outcome = simulate(net, shares=shares)
    families = {"convolve", "reduce", "map", "move", "multiply", "resize", "rows"}
    assert {x.split("_")[0] for x in outcome.kernels} == families | {"copy" if shares else "transfer"}
    assert {x.split("_")[0] for x in outcome.kernels if "teams" in x} == {"convolve", "reduce", "rows"}


@pytest.mark.parametrize("name", gpu.sample(["bias_and_mask", "many_blocks_of_keys"], ATTENTIONS))
def test_oclgrind_finds_no_fault_in_attention(simulate, name):
    assert any(x.startswith("attention") for x in simulate(ATTENTIONS[name]()).kernels)


def test_oclgrind_finds_no_fault_in_a_group_norm(simulate):
    assert "group_norm" in simulate(group_norm((2, 5, 7, 6))).kernels


def test_oclgrind_finds_no_fault_in_an_embedding(simulate):
    net = Network(0)
    ids = net.op("ADD", [net.input((3,), "int32"), 1], shape=(3,))
    rows = net.op("GATHER", [in_bytes(net, 9, 7, axis=0), ids], shape=(3, 7))
    net.output(net.op("FULLY_CONNECTED", [rows, in_bytes(net, 5, 7), None], shape=(3, 5)))
    kernels = simulate(net, inputs=[np.int32([7, -1, 3])], shares=1).kernels
    assert [x.split("_")[0] for x in kernels] == ["copy", "integers", "gather", "convolve", "copy"]


FUNCTIONS = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOGISTIC NEG ROUND RSQRT SIGN SQRT SQUARE"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
LOGIC = "LOGICAL_AND LOGICAL_OR LOGICAL_NOT REDUCE_ALL REDUCE_ANY"


def test_functions_of_floats_on_oclgrind(simulate):
    net = Network(0)
    x, positive = net.input((3, 19)), net.input((3, 19))
    for name in FUNCTIONS.split():
        net.output(net.unary(name, positive if name in ("LOG", "SQRT", "RSQRT") else x))
    steps = np.arange(57, dtype=np.float32).reshape(3, 19)
    assert simulate(net, inputs=[steps / 8 - 3.5, steps + 0.5]).kernels.count("map") == len(net.outputs)


def test_comparisons_and_logic_on_oclgrind(simulate):
    net = Network(0)
    x, y, p, q = (net.input((4, 2), kind) for kind in ("float32", "float32", "bool", "bool"))
    for name in COMPARISONS.split():
        net.output(net.op(name, [x, y], "bool", shape=x.shape))
    for name in LOGIC.split():
        if name.startswith("REDUCE"):
            net.output(net.op(name, [p, [1]], shape=(4,)))
        else:
            net.output(net.op(name, [p] if name == "LOGICAL_NOT" else [p, q], shape=p.shape))
    numbers = np.float32([[1, 2, 3, np.nan, 0, np.inf, -1, 5], [2, 2, 2, np.nan, -0.0, np.inf, -2, np.nan]])
    flags = np.bool_([[0, 0, 0, 1, 1, 0, 1, 1], [0, 1, 0, 1, 0, 1, 0, 1]])
    kernels = simulate(net, inputs=[values.reshape(4, 2) for values in (*numbers, *flags)]).kernels
    assert sum(x.startswith(("map", "reduce")) for x in kernels) == len(net.outputs)
