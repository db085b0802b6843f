"""The instruction sets that this processor may lack: x86's through SIMDe, and Arm's under QEMU."""

import itertools
import platform
import re
import runpy
import shutil
import subprocess
import sys
import zlib

import numpy as np
import pytest

import host
from cases import CASES
from instruction_sets import NATIVE
from layers import Network
from models import MODELS
from processes import repeated, run_python
from quantiser import quantise
from random_graphs import random_graph
from small_models import classifier, save

BUILD = host.LIBRARY.parent
EMULATED, AARCH64 = BUILD / "emulated", BUILD.with_name(BUILD.name + "-aarch64")
INNER_LOOPS = host.ROOT / "tools" / "inner_loops.py"
EMULATED_SETS = ("avxvnni", "avx512", "avx512vnni", "amx")
ARM_CORES = {"cortex-a53": "neon", "cortex-a76": "dotprod", "max": "i8mm"}

needs_simde = pytest.mark.skipif(
    not (EMULATED.exists() and "avx2" in NATIVE), reason="AVX-512 and VNNI need libsimde-dev and AVX2"
)
needs_arm = pytest.mark.skipif(
    not (AARCH64.exists() and shutil.which("qemu-aarch64")),
    reason="the Arm build needs gcc-aarch64-linux-gnu and qemu-user",
)

# An extension replaces only the kernels that multiply by integer weights.
PRODUCTS = re.compile("CONV|FULLY_CONNECTED|MATMUL|LSTM")
# Emulation is slow, so QEMU runs only a fixed quarter of the cases. The command has no host to leave
# a node to whose shape depends on values, and reads no complex inputs.
ARM_CASES = [
    case
    for case in CASES
    if zlib.crc32(case.name.encode()) % 4 == 0
    and not re.match("RANGE.*given|UNIQUE|WHERE|.*complex64", case.name)
]
GRAPHS = list(MODELS) + [
    f"random_{form}_{seed}"
    for form, count in {"f32": 12, "i8": 12, "u8": 4, "dyn": 6}.items()
    for seed in range(count)
]
GRAPHS += [f"extreme_{form}_{seed}" for form in ("i8", "u8") for seed in range(100, 104)]
GRAPHS += ["narrow_f32", "narrow_i8", "narrow_u8"]
WINDOWS = [f"windows_u8_{seed}" for seed in range(5)] + ["windows_i8_0"]
DEEP = ["deep_i8_0", "deep_u8_0", "deep_u8_1", "deep_dyn_0"]
GRAPHS += WINDOWS + DEEP


def has_integer_products(case):
    tensors = case.model.tensors()
    return bool(PRODUCTS.search(case.name)) and any(x.type.scale is not None for x in tensors)


def call(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def on_core(core, program):
    return "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", core, AARCH64 / program


def run_on_core(core, content, inputs, folder, threads=1):
    (folder / "model.tflite").write_bytes(content)
    flags = ["--output-dir", folder / core, "--threads", threads, "-o", "logging-severity=debug"]
    for index, values in enumerate(inputs):
        np.save(folder / f"{index}.npy", values)
        flags += ["--input", folder / f"{index}.npy"]
    assert f"CpuAcc uses {ARM_CORES[core]}," in repeated(
        on_core(core, "repeat"), "run", folder / "model.tflite", *flags
    )
    return [np.load(folder / core / f"output_{i}.npy") for i in range(len(list((folder / core).iterdir())))]


def run_here(content, inputs, **options):
    return host.run(host.delegated(content, **options), inputs)


def narrow_layers(form):
    """Each algorithm, on rows that end inside a vector or fill only half of AVX-512's."""
    net = Network(7)
    image = net.input((1, 11, 13, 3))
    for channels in (3, 8, 12, 24, 40):
        x = net.conv(image, channels, 3)
        net.output(net.conv(x, channels, 3))
        net.output(net.depthwise(x))
        net.output(net.conv(net.depthwise(net.conv(x, channels)), channels))
    if form != "f32":
        quantise(net, form, host.seeded_inputs(net))
    return net


class Lopsided(Network):
    """As uint8, each layer's weights have the next of these zero points. A dot product holds all but 0."""

    def __init__(self, seed):
        super().__init__(seed)
        self.zero_points = itertools.cycle(np.roll([0, 1, 100, 128, 255], seed))

    def weights(self, *shape, fan_in):
        levels = self.rng.integers(0, 256, shape)
        levels.flat[:2] = 0, 255
        return self.constant((levels - next(self.zero_points)) / 128 / fan_in, "float32")


def many_windows(form, seed):
    """Depthwise windows with each remainder of four taps, up to and past the most that bytes are used for."""
    net = Lopsided(seed) if form == "u8" else Network(seed)
    image, pixels = net.input((2, 9, 7, 37)), net.input((1, 1, 3, 70))
    for size, stride in [(1, 1), ((1, 2), 1), ((3, 1), 2), (2, 1), (3, 2), (5, 1), (8, 1), (9, 2)]:
        net.output(net.conv(net.depthwise(net.conv(image, 48), size, stride=stride), 21))
        net.output(net.unary("TANH", net.depthwise(pixels, size, stride=stride)))
    net.output(net.conv(net.unary("TANH", net.depthwise(net.unary("TANH", net.conv(image, 40)))), 8))
    net.output(net.conv(image, 40, (2, 3), stride=2))
    net.output(net.upsample(image, 19, 3))
    net.output(net.dense(net.reshape(pixels, 1, 210), 150))
    quantise(net, form, host.seeded_inputs(net))
    return net


def deep_layers(form, seed):
    """Products that AMX takes, with rows of pixels shorter and longer than its 16, and ragged ends."""
    net = Lopsided(seed) if form == "u8" else Network(seed)
    for shape in [(1, 7, 7, 64), (2, 5, 19, 43)]:
        image = net.input(shape)
        net.output(net.conv(image, 50, 3))
        net.output(net.conv(image, 32, 3, stride=2))
        net.output(net.conv(net.depthwise(net.unary("TANH", net.conv(image, 116))), 24))
    for rows in (1, 37):
        net.output(net.dense(net.input((rows, 330)), 81))
    quantise(net, form, host.seeded_inputs(net))
    return net


def graph(name):
    """Its bytes, its inputs, and a check of its outputs. Integers must be the same bits as CpuRef's."""
    kind, form, *seed = name.split("_")
    if kind in ("windows", "deep"):
        model = (many_windows if kind == "windows" else deep_layers)(form, int(*seed))
        inputs = host.seeded_inputs(model)
    elif seed:
        model, inputs = random_graph(int(*seed), form, extreme=kind == "extreme")
    else:
        model = narrow_layers(form) if kind == "narrow" else MODELS[name]()
        inputs = host.seeded_inputs(model)
    content = bytes(model)
    expected = run_here(content, inputs, backends="CpuRef")
    tolerance = host.DYNAMIC_RANGE_TOLERANCE if form == "dyn" else host.FLOAT_TOLERANCE
    return content, inputs, lambda outputs: host.assert_agree(outputs, expected, tolerance=tolerance)


def case_check(case):
    expected = run_here(case.content, case.inputs, backends="CpuRef") if case.repeatable else None
    return (lambda outputs: host.assert_agree(outputs, expected)) if case.repeatable else case.check


def test_the_best_set_is_picked_unless_capped(tmp_path):
    words = [BUILD / "ablegate", "run", save(classifier(), tmp_path), "-o", "logging-severity=debug"]
    assert f"CpuAcc uses {NATIVE[-1]}," in call(*words)
    for isa in NATIVE:
        assert f"CpuAcc uses {isa}," in call(*words, "-o", f"isa={isa}")


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
@pytest.mark.parametrize(
    ("core", "isa"), [("Opteron_G1", "portable"), ("Haswell,-xsave", "portable"), ("Haswell", "avx2")]
)
def test_an_older_x86_processor_runs_what_it_has(core, isa, tmp_path):
    """Without XSAVE the system cannot save the AVX registers, whatever the processor has."""
    words = [
        BUILD / "ablegate",
        "run",
        save(MODELS["mobilenet_i8"](), tmp_path),
        "-o",
        "logging-severity=debug",
    ]
    assert f"CpuAcc uses {isa}," in call("qemu-x86_64", "-cpu", core, *words)


def test_a_small_signal_stack_costs_only_amx():
    """Linux refuses AMX to a process with a signal stack that its registers would not fit."""
    script = """
import ctypes, struct
stack = ctypes.create_string_buffer(8192)
assert ctypes.CDLL(None).sigaltstack(struct.pack("PiN", ctypes.addressof(stack), 0, len(stack)), None) == 0
import test_instruction_sets
content, inputs, check = test_instruction_sets.graph("deep_i8_0")
check(test_instruction_sets.run_here(content, inputs, logging_severity="debug"))
"""
    best = [isa for isa in NATIVE if isa != "amx"][-1]
    assert f"CpuAcc uses {best}," in run_python("-c", script).stderr


@pytest.mark.parametrize("name", WINDOWS + DEEP)
def test_native_graph(name):
    content, inputs, check = graph(name)
    for threads, isa in enumerate(NATIVE, 1):
        print(isa)
        check(run_here(content, inputs, isa=isa, threads=threads))


@needs_simde
def test_emulated_kernels():
    assert call(EMULATED / "kernels").endswith(f"0 failed, on portable avx2 {' '.join(EMULATED_SETS)}\n")


@needs_simde
@pytest.mark.parametrize("isa", EMULATED_SETS)
def test_the_emulated_library_has_the_set(isa, monkeypatch, capfd):
    monkeypatch.setattr(host, "LIBRARY", EMULATED / "libablegate.so")
    host.delegated(classifier(), isa=isa, logging_severity="debug")
    assert f"CpuAcc uses {isa}," in capfd.readouterr().err


@needs_simde
@pytest.mark.parametrize("case", CASES, ids=str)
def test_emulated_case(case, monkeypatch):
    check = case_check(case)
    monkeypatch.setattr(host, "LIBRARY", EMULATED / "libablegate.so")
    for isa in EMULATED_SETS if has_integer_products(case) else ["avx512"]:
        print(isa)  # shown on failure
        check(run_here(case.content, case.inputs, isa=isa))


@needs_simde
@pytest.mark.parametrize("name", GRAPHS)
def test_emulated_graph(name, monkeypatch):
    content, inputs, check = graph(name)
    monkeypatch.setattr(host, "LIBRARY", EMULATED / "libablegate.so")
    for threads, isa in enumerate(EMULATED_SETS, 1):
        print(isa)
        check(run_here(content, inputs, isa=isa, threads=threads))


@needs_simde
def test_avx512_leaves_eight_channels_to_avx2(monkeypatch):
    """With so long a row AVX-512's own kernel would sum along k, and round differently."""
    monkeypatch.setattr(host, "LIBRARY", EMULATED / "libablegate.so")
    net = Network(7)
    net.output(net.conv(net.input((1, 6, 6, 512)), 8))
    wide, narrow = (run_here(bytes(net), host.seeded_inputs(net), isa=isa) for isa in ("avx512", "avx2"))
    np.testing.assert_array_equal(wide, narrow)


@needs_arm
@pytest.mark.parametrize(
    ("core", "kernels", "sets"),
    [
        ("cortex-a53", "", "neon"),
        ("cortex-a76", "i8", "neon dotprod"),
        ("cortex-a76", "f16", "neon dotprod"),
        ("max", "i8", "neon dotprod i8mm"),
    ],
)
def test_arm_kernels(core, kernels, sets):
    assert call(*on_core(core, "kernels"), kernels).endswith(f"0 failed, on portable {sets}\n")


@needs_arm
@pytest.mark.parametrize("case", ARM_CASES, ids=str)
def test_arm_case(case, tmp_path):
    check = case_check(case)
    for core in ARM_CORES if has_integer_products(case) else ["cortex-a53"]:
        print(core)
        check(run_on_core(core, case.content, case.inputs, tmp_path))


@needs_arm
@pytest.mark.parametrize("name", GRAPHS)
def test_arm_graph(name, tmp_path):
    content, inputs, check = graph(name)
    for threads, core in enumerate(ARM_CORES, 1):
        print(core)
        check(run_on_core(core, content, inputs, tmp_path, threads))


@pytest.mark.skipif(not shutil.which("llvm-mca-19"), reason="the inner loops' check needs llvm-19")
@pytest.mark.parametrize("build", [BUILD, pytest.param(AARCH64, marks=needs_arm)], ids=["native", "aarch64"])
def test_inner_loops(build):
    call(sys.executable, INNER_LOOPS, build)


@pytest.mark.parametrize(
    ("isa", "instruction", "wrong"),
    [
        ("avxvnni", "{vex} vpdpbusd %ymm0, %ymm1, %ymm2", False),
        ("avxvnni", "{vex} vpdpbusd %ymm1, %ymm0, %ymm2", True),
        ("avxvnni", "vpdpbusd %ymm0, %ymm1, %ymm2", True),
        ("avx512vnni", "vpdpbusd %ymm0, %ymm1, %ymm2", False),
        ("avx512vnni", "vpdpbusd %ymm2, %ymm1, %ymm1", True),
    ],
)
def test_the_check_of_vnni_finds_a_wrong_instruction(isa, instruction, wrong):
    loop = ["vmovdqu (%rdx), %ymm0", "vpbroadcastd (%rbx,%rax), %ymm1", instruction]
    assert runpy.run_path(str(INNER_LOOPS))["misuses_vnni"](isa, loop) == wrong
