"""GpuAcc on devices of other kinds, which gpu_layer.c makes of the one at hand."""

import json
import os
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

import gpu
import host
from layers import Network
from quantiser import quantise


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
    path = tmp_path_factory.mktemp("layer") / "layer.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, host.ROOT / "tests/gpu_layer.c"], check=True)
    return path


@pytest.fixture
def check(layer, tmp_path):
    """Compares with CpuRef, bit for bit in integers. The driver reads its environment once, hence the command."""

    def run(model, *options, tolerance=host.FLOAT_TOLERANCE, **device):
        inputs = host.seeded_inputs(model)
        (tmp_path / "model.tflite").write_bytes(bytes(model))
        words = [host.LIBRARY.parent / "ablegate", "run", "model.tflite", "--output-dir", "."]
        words += [f"--option={x}" for x in ("backends=GpuAcc,CpuAcc,CpuRef", "profile-file=trace", *options)]
        for i, values in enumerate(inputs):
            np.save(tmp_path / f"input_{i}.npy", values)
            words += ["--input", f"input_{i}.npy"]
        environment = {f"DEVICE_{key.upper()}": str(value) for key, value in device.items()}
        environment |= os.environ | {"OPENCL_LAYERS": str(layer)}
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


def test_only_the_step_that_fails_to_build_moves_to_the_cpu(check):
    net = Network(0)
    net.output(net.conv(net.depthwise(net.conv(net.input((1, 32, 32, 16)), 32, 3)), 32, 3))
    outcome = check(net, rejects="DEPTHWISE 1")
    assert [backend for backend, _ in outcome.steps] == ["GpuAcc"] * 3 + ["CpuAcc"] + ["GpuAcc"] * 3
    warning = (
        "warning: using the CPU for the steps that failed on GpuAcc: DEPTHWISE_CONV_2D (node 1): cannot build"
    )
    assert warning in outcome.log
