"""Weights of fp16 or int8 behind a DEQUANTIZE stay in that type, and give the bits that their floats give."""

import numpy as np
import pytest

import host
from builder import Type
from instruction_sets import NATIVE, WITHOUT_AMX
from layers import Network
from plans import steps

BITS = {"fp16": 16, "int8": 8, "int8 per tensor": 8, "int8 with a zero point": 32}


class Stored(Network):
    """Its weights have the values of a narrow type, and are stored in that or as floats."""

    def __init__(self, kind, as_floats):
        super().__init__(0)
        self.kind, self.as_floats, self.count = kind, as_floats, 0

    def weights(self, *shape, fan_in, axis=0):
        levels = self.rng.integers(-127, 128, shape, "int8")
        scales = self.rng.uniform(0.5, 1.5, shape[axis] if self.kind == "int8" else 1) / 74 / fan_in**0.5
        scales, zero = scales.astype(np.float32), 3 * self.kind.endswith("zero point")
        values = (levels - np.float32(zero)) * scales.reshape(
            [-1 if d == axis else 1 for d in range(len(shape))]
        )
        self.count += levels.size
        if self.kind == "fp16":
            values = values.astype(np.float16)
        if self.as_floats:
            return self.constant(values.astype(np.float32))
        if self.kind == "fp16":
            stored = self.constant(values)
        else:
            stored = self.constant(levels, Type("int8", scales.tolist(), [zero] * len(scales), axis))
        return self.op("DEQUANTIZE", [stored], "float32", shape=shape)


def grouped(net, x):
    inputs = [x, net.weights(330, 2, 2, 128, fan_in=512), net.vector(330)]
    return net.op("CONV_2D", inputs, shape=(*x.shape[:3], 330))


def bottleneck(net, x):
    wide = net.conv(x, 420, activation="RELU6")
    taps = net.rng.standard_normal((1, 3, 3, 420), "float32")
    return net.conv(net.op("DEPTHWISE_CONV_2D", [wide, taps, net.vector(420)], shape=wide.shape), 333)


# As floats, each filter is above a quarter of any L2.
CONVOLUTIONS = {
    "pointwise": ((1, 11, 13, 401), lambda net, x: net.conv(x, 403, activation="RELU")),
    "padded": ((2, 13, 15, 133), lambda net, x: net.conv(x, 125, 3, stride=2)),
    "grouped": ((1, 7, 7, 256), grouped),
    "transposed": ((1, 7, 7, 200), lambda net, x: net.upsample(x, 190, 2)),
    "bottleneck": ((1, 14, 9, 336), bottleneck),
}


def packed_bits(kind, shape, layer, folder, **options):
    """The size of the packed weights, in bits for each, once their results are known to be the floats'."""
    results, path = [], folder / "weights"
    for as_floats in (False, True):
        net = Stored(kind, as_floats)
        net.output(layer(net, net.input(shape)))
        saves = {} if as_floats else {"cached_network_filepath": path, "save_cached_network": True}
        interpreter = host.delegated(net, enable_fast_math=False, **saves, **options)
        assert host.left_to_host(interpreter) == []
        results.append(host.run(interpreter, host.seeded_inputs(net)))
    np.testing.assert_array_equal(*results)
    return path.stat().st_size * 8 / net.count


@pytest.mark.parametrize(("isa", "threads"), [("portable", 1), (NATIVE[-1], 2)])
@pytest.mark.parametrize("kind", ["fp16", "int8 per tensor"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_of_many_pixels(name, kind, isa, threads, tmp_path):
    bits = packed_bits(kind, *CONVOLUTIONS[name], tmp_path, isa=isa, threads=threads)
    assert bits == pytest.approx(BITS[kind], rel=0.2)


@pytest.mark.parametrize("kind", ["int8", "int8 with a zero point"])
@pytest.mark.parametrize("name", ["padded", "grouped"])
def test_scales_and_zero_points(name, kind, tmp_path):
    assert packed_bits(kind, *CONVOLUTIONS[name], tmp_path) == pytest.approx(BITS[kind], rel=0.2)


@pytest.mark.parametrize(
    ("layer", "bits"),
    [
        (lambda net, x: net.dense(x, 2530), 8),
        (lambda net, x: net.matmul(x, net.weights(2530, 2530, fan_in=2530, axis=1)), 8),
        (lambda net, x: net.matmul(x, net.weights(2530, 2530, fan_in=2530, axis=0)), 32),
        (lambda net, x: net.dense(x, 200), 32),
    ],
    ids=["large", "large, by rows", "scales along k", "a model that the caches hold"],
)
def test_dense_layers(layer, bits, tmp_path):
    assert packed_bits("int8", (3, 2530), layer, tmp_path) == pytest.approx(bits, rel=0.2)


def test_few_pixels_do_not_repay_widening(tmp_path):
    layer = CONVOLUTIONS["pointwise"][1]
    assert packed_bits("fp16", (1, 4, 4, 401), layer, tmp_path) == pytest.approx(32, rel=0.2)


@pytest.mark.parametrize("isa", ["portable", WITHOUT_AMX])
def test_special_halves_are_widened_as_they_are(isa):
    net = Network(0)
    halves = np.zeros((403, 1, 1, 401), np.float16)
    halves[:5, 0, 0, 7] = [np.inf, -np.inf, np.nan, 6e-8, -65504]
    weights = net.op("DEQUANTIZE", [net.constant(halves)], "float32", shape=halves.shape)
    inputs = [net.input((1, 7, 7, 401)), weights, np.zeros(403, np.float32)]
    net.output(net.op("CONV_2D", inputs, shape=(1, 7, 7, 403)))
    (result,) = host.run(host.delegated(net, isa=isa), [np.ones((1, 7, 7, 401), np.float32)])
    np.testing.assert_array_equal(result[0, 3, 3], halves[:, 0, 0, 7].astype(np.float32))


def test_a_tight_limit_keeps_any_weights_narrow(capfd):
    net = Stored("int8", False)
    net.output(net.dense(net.input((20, 1000)), 1000))
    assert steps(net, logging_severity="info", max_memory_mb=3) == ["FULLY_CONNECTED"]
    assert "leaner" in capfd.readouterr().err
