"""Products on bf16: rounded, when that is asked for, and on AMX split in two, under fast math."""

from pathlib import Path

import numpy as np
import pytest

import host
from instruction_sets import NATIVE
from layers import Network
from models import MODELS
from processes import repeated
from test_attention import KEYS, LAYOUTS, decoder, window
from test_instruction_sets import EMULATED, needs_arm, needs_simde, on_core

FLAGS = set(Path("/proc/cpuinfo").read_text().split())
HAS_AMX = "amx" in NATIVE and "amx_bf16" in FLAGS
GAINS = HAS_AMX or {"AuthenticAMD", "avx512_bf16"} <= FLAGS or {"i8mm", "bf16"} <= FLAGS

AMX = pytest.param("amx", marks=needs_simde)
SPLITTING = [AMX] + ["native"] * HAS_AMX
ROUNDING = [AMX, pytest.param("avx512vnni", marks=needs_simde), pytest.param("arm", marks=needs_arm)]
ROUNDING += ["native"] * GAINS


@pytest.fixture
def run(where, monkeypatch, tmp_path):
    """Runs a model on this processor, on an emulated x86 set, or under QEMU."""

    def on_arm(net, inputs, threads=1, **options):
        (tmp_path / "model.tflite").write_bytes(bytes(net))
        flags = ["--output-dir", tmp_path, "--threads", threads]
        for key, value in options.items():
            flags += ["-o", f"{key.replace('_', '-')}={value}"]
        for index, values in enumerate(inputs):
            np.save(tmp_path / f"{index}.npy", values)
            flags += ["--input", tmp_path / f"{index}.npy"]
        repeated(on_core("max", "repeat"), "run", tmp_path / "model.tflite", *flags)
        return [np.load(tmp_path / f"output_{i}.npy") for i in range(len(net.outputs))]

    def in_host(net, inputs, **options):
        if where != "native":
            monkeypatch.setattr(host, "LIBRARY", EMULATED / "libablegate.so")
            options["isa"] = where
        interpreter = host.delegated(net, **options)
        assert host.left_to_host(interpreter) == []
        return host.run(interpreter, inputs)

    return on_arm if where == "arm" else in_host


def to_bf16(values):
    bits = np.asarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def rounded_reference(net, inputs):
    """The host's float32 arithmetic on rounded inputs and weights."""
    weights = [x for x in net.tensors() if x.data is not None and x.data.ndim > 1]
    kept = [x.data for x in weights]
    for x in weights:
        x.data = to_bf16(x.data)
    outputs = host.run(host.reference(net), [to_bf16(x) for x in inputs])
    for x, data in zip(weights, kept, strict=True):
        x.data = data
    return outputs


def one_layer(shape, layer):
    net = Network(5)
    return net.output(layer(net, net.input(shape)))


def grouped(net, x):
    inputs = [x, net.weights(200, 2, 2, 64, fan_in=256), net.vector(200)]
    return net.op("CONV_2D", inputs, shape=(*x.shape[:3], 200))


# Each is wide and deep enough to be split.
LAYERS = {
    "dense": ((37, 160), lambda net, x: net.dense(x, 100, activation="RELU")),
    "ragged": ((2, 35, 128), lambda net, x: net.unary("TANH", net.dense(x, 121))),
    "matmul": ((3, 17, 192), lambda net, x: net.matmul(x, net.weights(192, 96, fan_in=192))),
    "pointwise": ((2, 5, 3, 128), lambda net, x: net.conv(x, 97)),
    "padded": ((2, 5, 7, 64), lambda net, x: net.conv(x, 96, 3)),
    "strided": ((1, 9, 19, 64), lambda net, x: net.conv(x, 112, 2, stride=2)),
    "dilated": ((1, 1, 40, 64), lambda net, x: net.conv(x, 96, (1, 2), dilation=(1, 3))),
    "grouped": ((1, 3, 9, 128), grouped),
    "transposed": ((1, 3, 8, 128), lambda net, x: net.upsample(x, 96, 2)),
    "short steps": ((40, 121), lambda net, x: net.dense(x, 64)),
    "half a block": ((1, 6, 16, 48), lambda net, x: net.conv(x, 96, 2, stride=2)),
    "one row, large weights": ((1, 516), lambda net, x: net.dense(x, 270)),
}
NOT_SPLIT = {
    "narrow": ((40, 256), lambda net, x: net.dense(x, 16)),
    "shallow": ((40, 16), lambda net, x: net.dense(x, 128)),
    "few rows": ((2, 128), lambda net, x: net.dense(x, 64)),
    "first layer": ((1, 12, 12, 3), lambda net, x: net.conv(x, 64, 3, stride=2)),
}


@pytest.mark.parametrize("where", ROUNDING)
@pytest.mark.parametrize("name", LAYERS)
def test_operands_are_rounded_and_sums_are_not(run, name):
    net = one_layer(*LAYERS[name])
    inputs = host.seeded_inputs(net)
    for threads in (1, 2):
        outputs = run(net, inputs, threads=threads, reduce_fp32_to_bf16=True, enable_fast_math=False)
        host.assert_agree(outputs, rounded_reference(net, inputs), tolerance=3e-6)


@pytest.mark.parametrize("where", SPLITTING)
@pytest.mark.parametrize("name", LAYERS)
def test_split_products_are_near_float32(run, name):
    net = one_layer(*LAYERS[name])
    inputs = host.seeded_inputs(net)
    exact = run(net, inputs, enable_fast_math=False)
    host.assert_agree(exact, host.run(host.reference(net), inputs), tolerance=3e-6)
    for threads in (1, 2):
        outputs = run(net, inputs, threads=threads)
        host.assert_agree(outputs, exact, tolerance=3e-5)
        assert not np.array_equal(outputs, exact)


@pytest.mark.parametrize("where", SPLITTING)
@pytest.mark.parametrize("name", NOT_SPLIT)
def test_other_shapes_are_not_split(run, name):
    net = one_layer(*NOT_SPLIT[name])
    inputs = host.seeded_inputs(net)
    np.testing.assert_array_equal(run(net, inputs), run(net, inputs, enable_fast_math=False))


def with_specials(length, largest):
    """Each special value meets every other, and plain ones, in a sum of its own. The interpreter is no
    oracle here, as it clamps infinities."""
    low_nan = np.uint32(0x7F800001).view(np.float32)
    specials = np.array([np.inf, -np.inf, np.nan, low_nan, 0, 0.5, -0.5, 0.3, -0.3], np.float32)
    net = Network(6)
    weights = net.weights(96, length, fan_in=length)
    weights.data[:9, 0] = specials
    weights.data[:, -1] = 1e-30
    net.output(net.op("FULLY_CONNECTED", [net.input((24, length)), weights, None], shape=(24, 96)))
    (x,) = host.seeded_inputs(net)
    x[1:19:2, 0] = specials
    x[20, -1] = largest
    with np.errstate(invalid="ignore"):
        return net, [x], (x[:, None].astype(np.float64) * weights.data).sum(-1)


@pytest.mark.parametrize("where", SPLITTING)
def test_split_infinities_and_nan(run):
    net, inputs, expected = with_specials(128, np.finfo(np.float32).max)
    outputs = run(net, inputs)
    np.testing.assert_allclose(outputs[0], expected, rtol=3e-5, atol=1e-4)
    assert not np.array_equal(outputs, run(net, inputs, enable_fast_math=False), equal_nan=True)


@pytest.mark.parametrize("where", ROUNDING)
@pytest.mark.parametrize("length", [128, 126, 125])
def test_rounded_infinities_and_nan_stay_in_their_rows(run, length):
    net, inputs, expected = with_specials(length, 3.3e38)
    (output,) = run(net, inputs, reduce_fp32_to_bf16=True)
    np.testing.assert_allclose(output, expected, rtol=1e-2, atol=4e-2)


@pytest.mark.parametrize("where", ROUNDING)
@pytest.mark.parametrize("name", ["dense", "padded"])
@pytest.mark.parametrize("asked", [False, True])
def test_a_reader_that_magnifies_gets_float32(run, name, asked):
    shape, layer = LAYERS[name]
    net = one_layer(shape, lambda net, x: net.unary("SQRT", net.unary("ABS", layer(net, x))))
    inputs = host.seeded_inputs(net)
    exact = run(net, inputs, enable_fast_math=False)
    np.testing.assert_array_equal(run(net, inputs, reduce_fp32_to_bf16=asked), exact)


def attention(queries, keys, depth, width):
    net = Network(7)
    q, k, v = net.input((2, queries, depth)), net.input((2, depth, keys)), net.input((2, keys, width))
    return net.output(net.matmul(net.unary("SOFTMAX", net.matmul(q, k), beta=depth**-0.5), v))


@pytest.mark.parametrize("where", ROUNDING)
@pytest.mark.parametrize("sizes", [(128, 64, 64, 64), (270, 101, 91, 67)], ids=["whole", "ragged"])
def test_attention(run, where, sizes):
    net = attention(*sizes)
    inputs = host.seeded_inputs(net)
    exact = run(net, inputs, enable_fast_math=False)
    for options, tolerance in [({"reduce_fp32_to_bf16": True}, 2e-2)] + [({}, 3e-5)] * (where == "amx"):
        outputs = run(net, inputs, **options)
        host.assert_agree(outputs, exact, tolerance=tolerance)
        assert not np.array_equal(outputs, exact)


@pytest.mark.parametrize("where", ROUNDING)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_attention_still_reads_no_hidden_key(run, layout):
    net = decoder(layout, 1, 3, 70)
    q, k, v, _ = host.seeded_inputs(net)
    mask = np.where(window(70, KEYS - 110, 90), 0, -1e38).astype(np.float32)
    expected = host.run(host.reference(net), [q, k, v, mask])
    for cache, order in zip((k, v), LAYOUTS[layout], strict=True):
        cache.transpose(np.argsort(order))[:, (mask < 0).all(0)] = np.nan
    outputs = run(net, [q, k, v, mask], reduce_fp32_to_bf16=True)
    host.assert_agree(outputs, expected, tolerance=2e-2)
    assert not np.array_equal(outputs, run(net, [q, k, v, mask], enable_fast_math=False))


@pytest.mark.parametrize("where", ROUNDING)
@pytest.mark.parametrize("asked", [False, True])
def test_large_scores_are_computed_in_float32(run, asked):
    """As where a projection's bias is far larger than the rest."""
    net = attention(128, 64, 64, 64)
    q, k, v = host.seeded_inputs(net)
    q[..., 0], k[:, 0] = 40, k[:, 0] + 300
    exact = run(net, [q, k, v], enable_fast_math=False)
    np.testing.assert_array_equal(run(net, [q, k, v], reduce_fp32_to_bf16=asked), exact)


@pytest.mark.parametrize("where", ROUNDING)
@pytest.mark.parametrize("name", [name for name in MODELS if name.endswith("_f32")])
def test_whole_models_stay_close(run, name):
    net = MODELS[name]()
    inputs = host.seeded_inputs(net)
    expected = host.run(host.reference(net), inputs)
    host.assert_agree(run(net, inputs, reduce_fp32_to_bf16=True), expected, tolerance=0.05)


@pytest.mark.parametrize("isa", ["portable", NATIVE[-1]])
def test_a_processor_that_gains_nothing_says_so(isa, capfd):
    net = one_layer(*LAYERS["dense"])
    inputs = host.seeded_inputs(net)
    asked = host.run(host.delegated(net, isa=isa, reduce_fp32_to_bf16=True, logging_severity="info"), inputs)
    stays = isa == "portable" or not GAINS
    assert capfd.readouterr().err.count("ablegate info: CpuAcc stays in float32") == stays
    assert np.array_equal(asked, host.run(host.delegated(net, isa=isa), inputs)) == stays
    host.delegated(net, isa=isa, reduce_fp32_to_bf16=True)
    assert capfd.readouterr().err == ""
