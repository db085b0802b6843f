"""What only Arm does: bytes without a dot product, rows for in-order cores, and fp16. All under QEMU."""

import os

import numpy as np
import pytest

import host
from builder import Model, Type
from layers import Network
from models import MODELS
from processes import repeated
from quantiser import quantise
from test_instruction_sets import AARCH64, needs_arm, run_here

pytestmark = needs_arm

# QEMU's processor, and the part number of the MIDR that /proc/cpuinfo shows.
CORES = {"a53": ("cortex-a53", 0xD03), "a55": ("cortex-a76", 0xD05), "a76": ("cortex-a76", 0xD0B)}
IN_HALVES = {"reduce-fp32-to-fp16": "true"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Gives a model's outputs on a core, and keeps what was printed in `log`."""
    folder = tmp_path_factory.mktemp("arm")
    for core, (_, part) in CORES.items():
        (folder / core / "proc").mkdir(parents=True)
        (folder / core / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
        paragraph = "processor\t: {}\nCPU implementer\t: 0x41\nCPU part\t: {:#x}\n\n"
        cpuinfo = "".join(paragraph.format(cpu, part) for cpu in os.sched_getaffinity(0))
        (folder / core / "proc" / "cpuinfo").write_text(cpuinfo)

    def run(core, net, inputs, options=None, threads=1):
        (folder / "model.tflite").write_bytes(bytes(net))
        flags = ["--output-dir", folder, "--threads", threads, "-o", "logging-severity=debug"]
        for key, value in (options or {}).items():
            flags += ["-o", f"{key}={value}"]
        for index, values in enumerate(inputs):
            np.save(folder / f"{index}.npy", values)
            flags += ["--input", folder / f"{index}.npy"]
        program = "qemu-aarch64", "-L", folder / core, "-cpu", CORES[core][0], AARCH64 / "repeat"
        run.log = repeated(program, "run", folder / "model.tflite", *flags)
        return [np.load(folder / f"output_{i}.npy") for i in range(len(net.outputs))]

    return run


def on_reference(net, inputs):
    return run_here(bytes(net), inputs, backends="CpuRef")


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("form", ["f32", "i8", "dyn"])
def test_layers_on_each_kind_of_core(run, core, form):
    """The 3 x 3 depthwise kernel goes down two columns at a time, three lines to a turn."""
    net = Network(3)
    for height, width in [(1, 2), (2, 1), (3, 3), (4, 6), (8, 7), (2, 13)]:
        x = net.input((1, height, width, 24))
        net.output(net.inverted_residual(x, 40, 24))
        net.output(net.inverted_residual(x, 16, 8, 5))
        net.output(net.depthwise(x))
    net.output(net.conv(x, 32, 3))
    inputs = host.seeded_inputs(net)
    if form != "f32":
        inputs = quantise(net, form, inputs, margin=0.2)
    tolerance = host.DYNAMIC_RANGE_TOLERANCE if form == "dyn" else host.FLOAT_TOLERANCE
    host.assert_agree(run(core, net, inputs), on_reference(net, inputs), tolerance=tolerance)
    assert ("that runs in order" in run.log) == (core != "a76")


@pytest.mark.parametrize("core", ["a53", "a76"])
@pytest.mark.parametrize("weight", [-128, -127, 127])
@pytest.mark.parametrize(("depth", "bias"), [(16, 0), (252, 60000), (252, 200000), (16, -(2**22))])
def test_the_largest_products_are_exact(run, core, weight, depth, bias):
    """Two products of -128 overflow int16, and sums from 2^22 on are not small."""
    net = Model()
    x = net.input((1, 3, 4, depth), Type("int8", 1.0, 0))
    for name, shape in [("CONV_2D", (16, 1, 1, depth)), ("DEPTHWISE_CONV_2D", (1, 3, 3, depth))]:
        columns, terms = (16, depth) if name == "CONV_2D" else (depth, 9)
        weights = net.constant(np.full(shape, weight), Type("int8", 1.0, 0))
        biases = net.constant(np.full(columns, bias), Type("int32", 1.0, 0))
        result = Type("int8", (terms * 128 * 128 + abs(bias)) / 120, 0)
        net.output(net.op(name, [x, weights, biases], result, shape=(1, 3, 4, columns)))
    inputs = [np.full(x.shape, -128, np.int8)]
    inputs[0][0, 2] = 127
    host.assert_agree(run(core, net, inputs), on_reference(net, inputs))


@pytest.mark.parametrize("core", ["a53", "a76"])
@pytest.mark.parametrize("zero_point", [-3, 4])
@pytest.mark.parametrize("weight", [1, 100])
def test_ties_and_saturation_keep_their_bits(run, core, zero_point, weight):
    """Half the sums are ties. With weights of 1 the levels fit int16, though their type cannot promise it."""
    net = Model()
    x = net.input((1, 16, 16, 16), Type("int8", 1.0, 0))
    for name, shape in [("CONV_2D", (16, 1, 1, 16)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 16))]:
        weights = net.constant(np.full(shape, weight), Type("int8", 1.0, 0))
        biases = net.constant(np.arange(16), Type("int32", 1.0, 0))
        net.output(net.op(name, [x, weights, biases], Type("int8", 2.0, zero_point), shape=x.shape))
    inputs = host.seeded_inputs(net)
    inputs[0][0, :3], inputs[0][0, -3:] = -128, 127
    np.testing.assert_array_equal(run(core, net, inputs), on_reference(net, inputs))


# ---- fp16


def after_tanh(net, x):
    return net.conv(net.unary("TANH", net.depthwise(net.unary("TANH", net.conv(x, 44)))), 21)


def added_in_the_middle(net, x):
    return net.conv(net.depthwise(net.binary("ADD", net.conv(x, x.shape[3]), x)), 32)


HALF_LAYERS = {
    "dense": ((13, 43), lambda net, x: net.dense(x, 35, activation="RELU")),
    "one long row": ((1, 700), lambda net, x: net.dense(x, 28)),
    "matmul": ((3, 5, 40), lambda net, x: net.matmul(x, net.weights(40, 32, fan_in=40))),
    "first layer": ((1, 13, 12, 3), lambda net, x: net.conv(x, 24, 5, stride=2)),
    "long windows": ((1, 4, 5, 50), lambda net, x: net.conv(x, 23, 3, stride=2)),
    "transposed": ((1, 3, 4, 24), lambda net, x: net.upsample(x, 32, 2)),
    "bottleneck": ((2, 7, 5, 24), lambda net, x: net.inverted_residual(x, 75, 24)),
    "long expansion": ((1, 3, 4, 270), lambda net, x: net.inverted_residual(x, 32, 16, 5, 2, "PRELU")),
    "excited": (
        (1, 6, 6, 16),
        lambda net, x: net.inverted_residual(x, 48, 16, 3, 1, "HARD_SWISH", excite=True),
    ),
    "narrow expansion": ((1, 6, 6, 2), lambda net, x: net.inverted_residual(x, 16, 32)),
    "with chains": ((1, 5, 9, 20), after_tanh),
    "with an addend": ((1, 5, 9, 32), added_in_the_middle),
    "separable": ((1, 6, 7, 28), lambda net, x: net.conv(net.depthwise(x), 36)),
    "separable, strided": ((1, 9, 8, 42), lambda net, x: net.conv(net.depthwise(x, stride=2), 48)),
    "depthwise": ((1, 6, 7, 19), lambda net, x: net.depthwise(x, 5)),
}


def one_layer(shape, layer):
    net = Network(5)
    return net.output(layer(net, net.input(shape)))


@pytest.mark.parametrize("name", HALF_LAYERS)
def test_layers_in_halves(run, name):
    net = one_layer(*HALF_LAYERS[name])
    inputs = host.seeded_inputs(net)
    (expected,) = host.run(host.reference(net), inputs)
    for threads in (1, 2):
        (output,) = run("a76", net, inputs, IN_HALVES, threads)
        assert 5e-5 < np.abs(output - expected).max() / np.abs(expected).max() < 5e-3
    assert "no effect" not in run.log


@pytest.mark.parametrize("name", [name for name in MODELS if name.endswith("_f32")])
def test_whole_models_in_halves_stay_close(run, name):
    net = MODELS[name]()
    inputs = host.seeded_inputs(net)
    host.assert_agree(
        run("a76", net, inputs, IN_HALVES), host.run(host.reference(net), inputs), tolerance=0.02
    )


def test_long_sums_go_on_in_floats(run):
    """In halves a sum of ones stops at 2048, and none passes 65504."""
    net = Network(1)
    weights = net.constant(np.outer(np.arange(1, 33) % 8, np.ones(10240)), "float32")
    net.output(net.op("FULLY_CONNECTED", [net.input((2, 10240)), weights, None], shape=(2, 32)))
    (output,) = run("a76", net, [np.full((2, 10240), 1.0001, np.float32)], IN_HALVES)
    np.testing.assert_array_equal(output, np.tile(np.arange(1, 33) % 8 * 10240, (2, 1)))


@pytest.mark.parametrize(
    "layer",
    [
        lambda net, x: net.unary("SQRT", net.unary("ABS", net.dense(x, 48))),
        lambda net, x: net.matmul(x, net.unary("TANH", x)),
    ],
    ids=["a reader magnifies", "two activations"],
)
def test_some_products_stay_in_floats(run, layer):
    net = one_layer((1, 48, 48), layer)
    inputs = host.seeded_inputs(net)
    np.testing.assert_array_equal(run("a76", net, inputs, IN_HALVES), run("a76", net, inputs))


def test_halves_need_their_own_option_and_core(run):
    net = one_layer(*HALF_LAYERS["bottleneck"])
    inputs = host.seeded_inputs(net)
    expected = host.run(host.reference(net), inputs)
    host.assert_agree(run("a76", net, inputs, {"reduce-fp32-to-bf16": "true"}), expected, tolerance=3e-6)
    host.assert_agree(run("a53", net, inputs, IN_HALVES), expected, tolerance=3e-6)
    assert "option reduce-fp32-to-fp16 has no effect" in run.log
