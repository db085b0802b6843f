"""The operator cases on GpuAcc, against the host and, for integers, against CpuRef bit for bit."""

import pytest

import gpu
import host
from cases import CASES
from test_gpu_devices import COMPARISONS, FUNCTIONS, LOGIC

# The operators that must run on the device: as floats, as 8-bit values too, and in any type.
FLOAT = """CEIL COS FLOOR LOG NEG ROUND SIGN SIN SQRT SQUARE DIV POW ADD_N REDUCE_PROD LOG_SOFTMAX
    L2_NORMALIZATION L2_POOL_2D CONVOLUTION_2D_TRANSPOSE_BIAS AveragePool3D MaxPool3D"""
QUANTISED = """CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED SPARSE_FULLY_CONNECTED
    EXTREME_FULLY_CONNECTED BATCH_MATMUL ABS ELU EXP GELU HARD_SWISH LOGISTIC RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 RSQRT TANH LEAKY_RELU ADD SUB MUL MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU QUANTIZE
    DEQUANTIZE MEAN SUM REDUCE_MAX REDUCE_MIN SOFTMAX AVERAGE_POOL_2D MAX_POOL_2D RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR"""
MOVES = """TRANSPOSE SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND SLICE STRIDED_SLICE
    SPLIT SPLIT_V UNPACK CONCATENATION PACK PAD PADV2 MIRROR_PAD TILE BROADCAST_TO REVERSE_V2"""
# Those that must run there in the forms that follow them.
OTHERS = {
    "GATHER GATHER_ND EMBEDDING_LOOKUP SELECT SELECT_V2": "float32 int8 uint8 int16 int32 int64 bool",
    COMPARISONS: "float32 int32 int64 bool",
    LOGIC: "bool",
    "ADD SUB MUL ABS NEG MINIMUM MAXIMUM": "int32 int64 plain_int16",
    "CAST": "float32 int32 int64 bool int8 plain_int8 plain_uint8 plain_int16",
}
FLOAT_FORMS, BYTE_FORMS = {"float32", "f16w"}, {"int8", "uint8", "i8", "u8", "i8_tensor", "i8_w4"}


def operator(case):
    return case.name.split("-")[0]


def is_among_the_others(case):
    return any(
        operator(case) in names.split() and case.form in forms.split() for names, forms in OTHERS.items()
    )


def is_for_the_device(case):
    floats, is_byte = case.form in FLOAT_FORMS, case.form in BYTE_FORMS
    lists = [MOVES, QUANTISED * (floats or is_byte), FLOAT * floats]
    return is_among_the_others(case) or any(operator(case) in names.split() for names in lists)


def must_run_on_the_device(case):
    """Not if weights or positions come at run time, a type is unusual, or there is nothing to do."""
    name, inputs, outputs = operator(case), case.inputs, case.expected()
    if case.may_leave or not inputs or not any(x.size for x in outputs):
        return False
    if b"".join(x.tobytes() for x in outputs) == inputs[0].tobytes():
        return False
    if is_among_the_others(case):
        unusual = ("to_float16", "to_uint", "activation", "9x23.int8")  # the last has a scale for each row
        return not any(word in case.name for word in unusual)
    if name in MOVES.split():
        return len(inputs) == 1 or name in ("CONCATENATION", "PACK")
    types = [x.type for x in case.model.inputs + case.model.outputs]
    usual = all(x.dtype.name in ("float32", "int8", "uint8") and not x.per_channel for x in types)
    return usual and (len(inputs) == 1 or not ("CONV" in name or "FULLY_CONNECTED" in name))


SUITABLE = list(filter(is_for_the_device, CASES))
# Each operator's first case in 8 bits, and its first in float.
FIRSTS = {(operator(case), case.form in BYTE_FORMS): case for case in reversed(SUITABLE)}.values()
# These reach what those do not of the kernels' flags, element types, ways to load and store, and functions.
# test_gpu_devices.py has the variants that depend on the device.
OTHER_VARIANTS = """
    ADD-i8-4x1x5-1x3x1 CONV_2D-float32-1x6x5x9-10-3-bias_absent CONV_2D-float32-1x7x6x17-9-3-activation_RELU
    CONV_2D-float32-2x6x7x34-18-3-groups_2 CONV_2D-i8-1x6x5x9-10-3-bias_absent
    CONV_2D-i8-1x7x6x17-9-3-activation_RELU CONV_2D-u8-2x6x7x4-6-1-groups_2
    DEPTH_TO_SPACE-int32-2x3x2x36-block_size_3 DEPTH_TO_SPACE-int64-2x3x2x36-block_size_3
    DEPTH_TO_SPACE-uint8-2x3x2x36-block_size_3 GELU-float32-5x61-approximate_True
    L2_NORMALIZATION-float32-2x8 LOG_SOFTMAX-float32-2x8 RESIZE_BILINEAR-float32-1x1x1x40-3x5
    RESIZE_BILINEAR-int8-1x1x1x40-3x5 SOFTMAX-i8-2x8-beta_1.0 SUM-float32-1061x2-1 SUM-i8-1061x2-1
    TILE-bool-2x3x5-2x1x3 TILE-int16-2x3x5-2x1x3 TILE-int32-2x3x5-2x1x3 TILE-int64-2x3x5-2x1x3
    TRANSPOSE_CONV-i8-1x5x3x17-10x6x7-2-stride_2
"""
BY_NAME = {case.name: case for case in SUITABLE}
# Each of these is a kernel of its own, and Oclgrind compiles faster: test_gpu_devices.py runs them there.
SIMULATED = f"{FUNCTIONS} {COMPARISONS} {LOGIC}".split()
SAMPLE = {case for case in FIRSTS if case.form in BYTE_FORMS or operator(case) not in SIMULATED}
SAMPLE |= {BY_NAME[name] for name in OTHER_VARIANTS.split()}


# A kernel takes long to compile under ASan, which so gets one operator of each family.
FAMILIES = "TRANSPOSE_CONV BATCH_MATMUL MEAN AVERAGE_POOL_2D SOFTMAX TANH ADD RESIZE_BILINEAR MIRROR_PAD"
SANITIZED = [
    case
    for case in FIRSTS
    if operator(case) in FAMILIES.split() and (case.form in BYTE_FORMS) != (operator(case) == "MIRROR_PAD")
]
CHOSEN = [
    pytest.param(case, marks=[pytest.mark.address_sanitizer] * (case in SANITIZED))
    for case in SUITABLE
    if gpu.EVERYTHING or case in SAMPLE
]


@pytest.fixture(scope="module")
def traced():
    gpu.require_device()
    return gpu.Traced()


@pytest.mark.parametrize("case", CHOSEN, ids=str)
def test_agrees_with_the_host(traced, case):
    interpreter = traced.open(case.content)
    left = host.left_to_host(interpreter)
    traced.new_steps()
    outputs = host.run(interpreter, case.inputs)
    if must_run_on_the_device(case):
        assert (left, {backend for backend, _ in traced.new_steps()}) == ([], {"GpuAcc"})
    case.check(outputs)
    if case.repeatable and not left:
        host.assert_agree(outputs, host.run(host.delegated(case.content, backends="CpuRef"), case.inputs))
