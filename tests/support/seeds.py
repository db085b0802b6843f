"""`seeds.py FOLDER` writes the tests' models and inputs for the fuzzers and the sanitizers, in a folder for
each target."""

import io
import struct
import sys
from pathlib import Path

import numpy as np

import c_host
import composites
import containers
import host
import program_models
import scenes
from cases import CASES
from encoders import MASKINGS, POOLINGS, encoder
from hostile import hostile_models
from layers import Network
from models import MODELS
from programs import random_program
from quantiser import quantise
from random_graphs import random_graph


def patterns():
    """What the passes look for, small enough that most mutations hit it."""
    net = Network(0)
    x = net.input((1, 6, 8))
    yield net.output(net.unary("GELU", net.layer_norm(net.binary("ADD", x, net.attention(x, heads=2)))))
    for form in ("f32", "i8"):
        net = Network(0)
        x = net.inverted_residual(net.input((1, 7, 6, 4)), 8, 4, 3, 2, "HARD_SWISH", excite=True, pad=True)
        net.output(net.conv(net.depthwise(net.conv(x, 5, 3, stride=2), dilation=2), 3))
        if form == "i8":
            quantise(net, form, host.seeded_inputs(net))
        yield net
    net = Network(0)
    x = net.op("SPACE_TO_BATCH_ND", [net.input((1, 6, 6, 2)), [2, 2], [[2, 2], [2, 2]]], shape=(4, 5, 5, 2))
    yield net.output(
        net.op("BATCH_TO_SPACE_ND", [net.conv(x, 2, 3, padding="VALID"), [2, 2], [[0, 0], [0, 0]]])
    )
    net = Network(0)
    x = net.op("RESIZE_BILINEAR", [net.input((1, 2, 3, 16)), [4, 6]], shape=(1, 4, 6, 16))
    yield net.output(net.conv(net.concatenate([x, net.input((1, 4, 6, 3))], 3), 4))
    net = Network(0)
    sparse = net.constant(np.eye(4, 8), "float32", sparse_block=(1, 4))
    yield net.output(net.op("FULLY_CONNECTED", [net.input((2, 8)), sparse, None]))
    yield encoder(MASKINGS["causal"], POOLINGS["first"], length=20, width=6)


def models():
    yield from ((f"pattern-{index}", model) for index, model in enumerate(patterns()))
    yield from ((f"case-{case}", case.content) for case in CASES)
    yield from ((f"hostile-{index}", model) for index, model in enumerate(hostile_models()))
    for form in ("f32", "i8", "u8", "dyn"):
        yield from ((f"graph-{form}-{seed}", random_graph(seed, form)[0]) for seed in range(12))
    yield from ((f"whole-{name}", build()) for name, build in MODELS.items())
    yield from ((f"program-{seed}", random_program(seed)) for seed in range(12))
    yield from ((f"program-{name}", model) for name, model in program_models.examples().items())
    yield from ((f"composite-{name}", build()) for name, build in composites.KNOWN.items())
    yield "container", containers.container((containers.TFLITE, "", scenes.classifier()), block=256)
    for build in (
        scenes.classifier,
        scenes.late_half_weights,
        scenes.shape_from_another_partition,
        scenes.loop,
        scenes.branch,
        scenes.accumulator,
    ):
        yield f"scene-{build.__name__}", build()


def custom_options():
    return {op.custom for case in CASES for op in case.model.operators if op.custom}


def arrays():
    for dtype in ("<f4", ">f8", "f2", "u1", ">i8", "?"):
        for order in "CF":
            np.save(file := io.BytesIO(), np.arange(6).reshape(1, 2, 3).astype(dtype, order))
            yield file.getvalue()


def weight_file():
    """Two weights of zeros. The fuzzer's target fills in the directory's checksum."""
    entries = [struct.pack("<4Q", key, 128 + 320 * key, 64, 0) for key in range(2)]
    return (
        struct.pack("<16sQ24s2Q", b"ablegate cpu 1\n", 768, b"portable", 2, 0)
        + b"".join(entries)
        + bytes(640)
    )


def main(folder):
    options = "backends=CpuAcc,CpuRef, number-of-threads=2u,logging-severity=info,isa=avx2,profile-file=a"
    unnamed = {
        "custom_options": sorted(custom_options()),
        "settings": [c_host.settings(cpu_threads=2, max_partitions=1, backends="CpuRef", extra=options)],
        "options": [options.encode(), b"max-memory-mb=9", b"gpu-tuning-file=a,save-cached-network=true"],
        "container": [
            containers.container(
                (containers.METADATA, "", b"12"), (containers.TFLITE, kind, b"34"), block=320
            )
            for kind in ("", containers.PREFILL_DECODE)
        ],
        "npy": arrays(),
        "weight_file": [weight_file(), weight_file() + b"ablegate gpu 1\n"],
        "text": [b"1 2 3 4 5 6", b"\xef\xbb\xbf-1.5e3,\t0x10;inf\r\n\r\nnan 0 1,"],
    }
    for target, seeds in ({"model": models()} | {k: enumerate(v) for k, v in unnamed.items()}).items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for name, content in seeds:
            (folder / target / str(name)[:200]).write_bytes(bytes(content))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
