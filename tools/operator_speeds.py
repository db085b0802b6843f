"""Times models of one operator, with ablegate and with the host's default kernels.

    PYTHONPATH=tests:tests/support python tools/operator_speeds.py [PATTERN] [--threads N] [--below RATIO]

PATTERN is searched for in each case's name. The two take turns in short bursts, and a row gives the median
ratio: above 1, ablegate is faster. Run it on an idle machine.
"""

import argparse
import re
import statistics
import time
from collections.abc import Iterator
from typing import Any

from ai_edge_litert.interpreter import Interpreter  # type: ignore[import-untyped]

import host  # type: ignore[import-not-found]
from cases.case import C, Case, X, one, variants  # type: ignore[import-not-found]
from cases.convolution import conv_2d, depthwise_conv_2d, transpose_conv  # type: ignore[import-not-found]
from cases.elementwise import BINARY, UNARY  # type: ignore[import-not-found]
from cases.indexing import below, topk_v2  # type: ignore[import-not-found]
from cases.products import fully_connected  # type: ignore[import-not-found]
from cases.reduction import FORMS, reduce  # type: ignore[import-not-found]

ROUNDS, BURST_SECONDS = 7, 0.0004
SETTLE_SECONDS = 0.004  # for the other engine's threads to stop spinning
Shape = tuple[int, ...]
IMAGE: Shape = (1, 56, 56, 32)
PHOTO: Shape = (1, 160, 160, 3)
SEQUENCE: Shape = (1, 128, 768)
TINY: Shape = (1, 16)
WIDTHS = "float32 int8"


def timed(forms: str, name: str, *operands: object, **options: object) -> Any:
    return variants(one, forms, name, *operands, **options)


def maps() -> Iterator[Case]:
    for name, (forms, span) in UNARY.items():
        yield from timed("float32 " + forms, name, X(*IMAGE, span=span))
    yield from timed("float32 i8 u8 i16", "LEAKY_RELU", X(*IMAGE), alpha=0.1)
    yield from timed("float32", "GELU", X(*IMAGE), approximate=True)
    yield from timed("float32 i8", "LOGISTIC", X(*TINY))
    for name, (forms, left, right) in BINARY.items():
        for other in (IMAGE, IMAGE[-1:], ()):
            yield from timed("float32 " + forms, name, X(*IMAGE, span=left), X(*other, span=right))
    for a, b in (
        (TINY, TINY),
        (PHOTO, (3,)),
        (PHOTO, (1, 160, 160, 1)),
        (IMAGE, (1, 56, 56, 1)),
        (SEQUENCE, (768,)),
        (SEQUENCE, (1, 128, 1)),
        ((1, 12, 96, 96), (1, 1, 96, 96)),
        ((300, 1), (1, 300)),
        ((8, 14, 14, 64), (8, 1, 1, 64)),
    ):
        yield from timed("float32 i8 int32", "ADD", X(*a), X(*b))
        yield from timed("i8", "MUL", X(*a), X(*b))
    yield from timed("float32", "POW", X(*IMAGE), C(span=(3, 3)))
    yield from timed("float32 int32", "ADD_N", *[X(*IMAGE)] * 3)


def choices() -> Iterator[Case]:
    for other in (IMAGE, IMAGE[-1:], ()):
        for name in ("EQUAL", "GREATER"):
            yield from timed("float32 int8 i8 int32 int64", name, X(*IMAGE), X(*other), to="bool")
        yield from timed("bool", "LOGICAL_AND", X(*IMAGE), X(*other))
    yield from timed("bool", "LOGICAL_NOT", X(*IMAGE))
    for name, mask, other in (
        ("SELECT", IMAGE, IMAGE),
        ("SELECT", (128,), (128, 768)),
        ("SELECT_V2", (1, 128, 1), SEQUENCE),
        ("SELECT_V2", (768,), SEQUENCE),
    ):
        yield from timed(WIDTHS, name, X(*mask, kind="bool"), X(*other), X(*other))
    yield from timed(WIDTHS, "SELECT_V2", X(*IMAGE, kind="bool"), X(*IMAGE), X())


def conversions() -> Iterator[Case]:
    for kind in ("float16", "int32", "int64", "plain_int16", "plain_uint8", "bool"):
        yield from timed(kind, "CAST", X(*IMAGE, span=(0, 100)), to="float32")
        yield from timed("float32", "CAST", X(*IMAGE, span=(0, 100)), to=kind)
    yield from timed("int64 plain_uint8 bool", "CAST", X(*IMAGE), to="int32")
    yield from timed("int32", "CAST", X(*IMAGE), to="int64")
    for kind in ("int8", "uint8", "int16"):
        yield from timed("float32 int8 uint8", "QUANTIZE", X(*IMAGE), to=kind)
    yield from timed("int16", "QUANTIZE", X(*IMAGE), to="int8")
    yield from timed("int8 uint8 int16 float16", "DEQUANTIZE", X(*IMAGE), to="float32")


def reductions() -> Iterator[Case]:
    for shape, axes in (
        (IMAGE, [1, 2]),
        (IMAGE, [3]),
        (PHOTO, [1, 2]),
        (PHOTO, [3]),
        (SEQUENCE, [1]),
        (SEQUENCE, [2]),
        (SEQUENCE, [0, 1, 2]),
        ((1, 7, 7, 1280), [1, 2]),
        ((8, 32, 8, 32), [1, 3]),
    ):
        for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_PROD", "REDUCE_ANY"):
            forms = "float32 int32 int64" if name == "REDUCE_PROD" else FORMS[name]  # no scale fits these
            yield from variants(reduce, forms, name, shape, axes)
    for shape in (IMAGE, PHOTO, SEQUENCE, (1, 1000)):
        for axis in (1, -1):
            yield from timed(
                "float32 int8 int32", "ARG_MAX", X(*shape), axis, to="int32", output_type="int32"
            )
            yield from timed("float32 int32", "CUMSUM", X(*shape), axis)
        yield from variants(topk_v2, WIDTHS, shape, 3)
    for shape in (IMAGE, PHOTO, SEQUENCE, (1, 1000), TINY, (20000, 2), (4000, 10), (4000, 21)):
        yield from timed("float32 i8 i16", "SOFTMAX", X(*shape), beta=1.0)
        for name in ("LOG_SOFTMAX", "L2_NORMALIZATION"):
            yield from timed("float32 i8", name, X(*shape))
    for beta in (0.5, 0.75):
        yield from timed("float32", "LOCAL_RESPONSE_NORMALIZATION", X(*IMAGE), radius=2, bias=1, beta=beta)


def images() -> Iterator[Case]:
    for shape in (IMAGE, PHOTO, (1, 160, 160, 1), (1, 80, 80, 16), (1, 14, 14, 512)):
        for size, stride in ((2, 2), (3, 1), (3, 2), (7, 7)):
            for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
                yield from timed(WIDTHS + " int16", name, X(*shape), filter=size, stride=stride)
        yield from timed("float32", "L2_POOL_2D", X(*shape), filter=3, stride=2)
        for side in (2 * shape[1], shape[1] * 2 // 3):
            for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
                yield from timed(WIDTHS, name, X(*shape), [side, side], half_pixel_centers=True)


def moves() -> Iterator[Case]:
    for shape in (IMAGE, PHOTO, (1, 160, 160, 1)):
        x, (_, height, width, channels) = X(*shape), shape
        for order in ([0, 3, 1, 2], [0, 2, 3, 1], [0, 2, 1, 3]):
            yield from timed(WIDTHS, "TRANSPOSE", x, order)
        for edges in ([[0, 0], [1, 1], [1, 1], [0, 0]], [[0, 0], [0, 0], [0, 0], [0, 1]]):
            yield from timed(WIDTHS, "PAD", x, edges)
            yield from timed(WIDTHS, "MIRROR_PAD", x, edges, mode="SYMMETRIC")
        for axis in (1, 2, 3):
            yield from timed(WIDTHS, "CONCATENATION", x, x, axis=axis)
            yield from timed(WIDTHS, "PACK", x, x, values_count=2, axis=axis + 1)
            yield from timed(WIDTHS, "REVERSE_V2", x, [axis])
            yield from timed(WIDTHS, "TILE", x, [1 + (i == axis) for i in range(4)])
            yield from timed(WIDTHS, "GATHER", x, below(shape[axis], shape[axis]), axis=axis)
            parts = 3 if shape[axis] == 3 else min(shape[axis], 2)
            yield from timed(WIDTHS, "SPLIT", axis, x, results=parts, num_splits=parts)
        yield from timed(WIDTHS, "SLICE", x, [0, 4, 4, 0], [1, height - 8, width - 8, channels])
        yield from timed(WIDTHS, "STRIDED_SLICE", x, [0] * 4, list(shape), [1, 2, 2, 1])
        yield from timed(WIDTHS, "SPACE_TO_DEPTH", x, block_size=2)
        yield from timed(WIDTHS, "DEPTH_TO_SPACE", X(1, height // 2, width // 2, 4 * channels), block_size=2)
        yield from timed(WIDTHS, "SPACE_TO_BATCH_ND", x, [2, 2], [[2, 2], [2, 2]])
        yield from timed(WIDTHS, "BATCH_TO_SPACE_ND", X(4, *shape[1:]), [2, 2], [[2, 2], [2, 2]])
        yield from timed(WIDTHS, "GATHER_ND", X(*shape[1:]), below(height, 5000, 2))
    for shape, order in (((512, 512), [1, 0]), ((128, 12, 64), [1, 0, 2]), ((128, 12, 64), [1, 2, 0])):
        yield from timed(WIDTHS + " int16", "TRANSPOSE", X(*shape), order)
    for shape in (SEQUENCE, TINY):
        yield from timed(WIDTHS, "RESHAPE", X(*shape), [-1])
        yield from timed(WIDTHS, "FILL", list(shape), X())
        yield from timed(WIDTHS, "BROADCAST_TO", X(*shape[:-1], 1), list(shape))
    yield from timed(WIDTHS, "UNPACK", X(28, 8, 128), results=28, num=28)
    yield from timed(WIDTHS, "GATHER", X(2000, 256), below(2000, 128))
    yield from timed("float32", "EMBEDDING_LOOKUP", below(2000, 128), X(2000, 256))
    yield from timed("float32", "SCATTER_ND", below(500, 300, 1), X(300, 64), [500, 64])
    yield from timed("float32", "ONE_HOT", below(100, 1000), 100, C(), C(), axis=-1)
    yield from timed(WIDTHS, "DYNAMIC_UPDATE_SLICE", X(*SEQUENCE), X(1, 1, 768), below(1, 3))


def layers() -> Iterator[Case]:
    forms = "float32 i8 u8 dyn"
    for side, channels, out, size, stride in (
        (224, 3, 32, 3, 2),
        (224, 3, 64, 7, 2),
        (256, 32, 32, 1, 1),
        (128, 16, 1, 1, 1),
        (128, 16, 2, 3, 1),
        (64, 8, 8, 3, 1),
        (56, 24, 144, 1, 1),
        (56, 64, 64, 3, 1),
        (28, 64, 128, 3, 2),
        (28, 32, 32, 5, 1),
        (7, 960, 320, 1, 1),
        (3, 256, 256, 3, 1),
    ):
        yield from variants(conv_2d, forms, (1, side, side, channels), out, size, stride=stride)
    for side, channels, size, options in (
        (112, 32, 3, {}),
        (112, 96, 3, {"stride": 2}),
        (64, 8, 3, {}),
        (33, 256, 3, {"dilation": 12}),
        (28, 120, 5, {}),
        (14, 384, 7, {}),
        (3, 512, 3, {}),
    ):
        yield from variants(depthwise_conv_2d, forms, (1, side, side, channels), size, **options)
    for size in (2, 3, 4):
        yield from variants(transpose_conv, "float32 i8", (1, 32, 32, 64), (64, 64, 32), size, stride=2)
    for rows, depth, out in ((1, 64, 10), (1, 1280, 1000), (4, 512, 512), (128, 256, 1024), (128, 768, 2)):
        yield from variants(fully_connected, forms, (rows, depth), out)
    for count, side in ((256, 16), (12, 64), (1, 256)):
        yield from timed("float32 i8", "BATCH_MATMUL", X(count, side, side), X(count, side, side))


def cases() -> Iterator[Case]:
    for family in (maps, choices, conversions, reductions, images, moves, layers):
        yield from family()


def burst(interpreter: Any, threads: int) -> float:
    if threads > 1:
        time.sleep(SETTLE_SECONDS)
    interpreter.invoke()
    times: list[float] = []
    while sum(times) < BURST_SECONDS:
        began = time.perf_counter()
        interpreter.invoke()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def compare(content: bytes, inputs: list[Any], threads: int) -> tuple[float, float]:
    """Our microseconds, and the host's time over ours."""
    theirs, ours = (
        Interpreter(model_content=content, num_threads=threads),
        host.delegated(content, threads=threads),
    )
    theirs.allocate_tensors()
    if host.left_to_host(ours):
        raise RuntimeError("ablegate did not take the operator")
    for interpreter in (theirs, ours):
        host.run(interpreter, inputs)
    rounds = [(burst(theirs, threads), burst(ours, threads)) for _ in range(ROUNDS)]
    return 1e6 * statistics.median(b for _, b in rounds), statistics.median(a / b for a, b in rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--below", type=float, default=float("inf"), help="list only the ratios below this")
    arguments = parser.parse_args()
    ratios = []
    for case in cases():
        if re.search(arguments.pattern, case.name):
            microseconds, ratio = compare(case.content, case.inputs, arguments.threads)
            ratios.append(ratio)
            if ratio < arguments.below:
                print(f"{ratio:6.2f} {microseconds:8.1f} us  {case.name}", flush=True)
    if not ratios:
        parser.error("no case has such a name")
    slower = sum(ratio < 0.95 for ratio in ratios)
    print(f"{len(ratios)} cases: geometric mean {statistics.geometric_mean(ratios):.2f}, {slower} below 0.95")


if __name__ == "__main__":
    main()
