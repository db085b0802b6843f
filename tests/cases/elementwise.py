"""Operators that work element by element, with broadcasting."""

import itertools

import numpy as np

from builder import Type

from .case import ACTIVATIONS, C, Given, X, exactly, one, variants

QUANTISED = "i8 u8 i16"
ANY, POSITIVE = (-7, 8), (0.05, 9)
# Each operator's forms besides float32, and the span of its input.
UNARY = {
    "ABS": ("i8 i16 int32 plain_int16", ANY),
    "CEIL": ("", ANY),
    "COS": ("", (-40, 40)),
    "ELU": ("i8", ANY),
    "EXP": ("i8 i16", (-5, 3)),
    "FLOOR": ("", ANY),
    "GELU": (QUANTISED, ANY),
    "HARD_SWISH": ("i8 u8", ANY),
    "LOG": ("i8 i16", POSITIVE),
    "LOGISTIC": (QUANTISED, ANY),
    "NEG": ("int32 int64", ANY),
    "RELU": (QUANTISED, ANY),
    "RELU6": (QUANTISED, ANY),
    "RELU_0_TO_1": ("i8 u8", (-2, 2)),
    "RELU_N1_TO_1": ("i8 u8", (-2, 2)),
    "ROUND": ("", ANY),
    "RSQRT": ("i8 i16", (0.5, 9)),
    "SIGN": ("int32", ANY),
    "SIN": ("", (-40, 40)),
    "SQRT": ("i8 i16", POSITIVE),
    "SQUARE": ("", ANY),
    "TANH": (QUANTISED, (-4, 4)),
    "ZEROS_LIKE": ("int32 int64", ANY),
}
# Each operator's forms besides float32, and the spans of its operands.
BINARY = {
    "ADD": (QUANTISED + " int32 int64 plain_int16", None, (-4, 2)),
    "SUB": (QUANTISED + " int32 int64", None, (-4, 2)),
    "MUL": (QUANTISED + " int32 int64 plain_int16", None, (-4, 2)),
    "DIV": (QUANTISED + " int32", None, (1, 4)),
    "FLOOR_DIV": ("int32 plain_int16 plain_int8", (-50, 50), (1, 7)),
    "FLOOR_MOD": ("int32 int64 plain_int16 plain_int8", (-50, 50), (1, 7)),
    "MAXIMUM": ("int8 uint8 int16 int32 int64", None, None),
    "MINIMUM": ("int8 uint8 int16 int32 int64", None, None),
    "POW": ("int32", (1, 4), (0, 3)),
    "SQUARED_DIFFERENCE": ("i8 int32", None, (-4, 2)),
    "PRELU": ("i8 u8", None, (-1, 1)),
}
COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
PAIRS = (((3, 37), (3, 37)), ((2, 3, 5, 19), (19,)), ((), (2, 21)))
BROADCASTS = (
    ((), ()),
    ((2, 21), ()),
    ((19,), (2, 5, 19)),
    ((2, 5, 1), (2, 5, 19)),
    ((2, 4, 3, 9), (2, 1, 1, 9)),
    ((4, 1, 5), (1, 3, 1)),
    ((2, 1, 3, 1, 2), (1, 2, 1, 4, 2)),
    ((2, 1, 2, 1, 3, 1), (1, 3, 1, 2, 1, 5)),
)
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-20]
HUGE = [5e29, -5e29, 100.0, -100.0, 20.0, -20.0, 0.0]


def _unary():
    for name, (forms, span) in UNARY.items():
        yield from variants(one, "float32 " + forms, name, X(2, 3, 59, span=span))
        for shape in ((), (2, 0, 3), (2, 1, 2, 1, 3, 1)):
            yield from variants(one, "float32", name, X(*shape, span=span))
        if name != "SIGN":
            # Three times, so that each value meets both the body and the tail of a vector loop.
            yield from variants(one, "float32", name, Given(SPECIAL * 3))
    for name in ("LOGISTIC", "TANH", "ELU", "GELU", "HARD_SWISH", "FLOOR", "CEIL", "ROUND"):
        yield from variants(one, "float32", name, Given(HUGE * 3))
    yield from variants(one, "float32", "EXP", Given([-5e29, -200, -80, 0, 1, 100, 5e29] * 3))
    yield from variants(one, "float32 i8", "TANH", X(70001))
    yield from variants(one, "float32 " + QUANTISED, "GELU", X(5, 61, span=ANY), approximate=True)
    for alpha in (0.2, 1.5, -0.5):
        yield from variants(one, "float32 " + QUANTISED, "LEAKY_RELU", X(5, 61), alpha=alpha)
    yield from variants(one, "bool", "LOGICAL_NOT", X(3, 37))


def special_arithmetic(sketch, name):
    """The host's kernels turn infinities into the largest float. Only DIV follows them in that."""
    one(sketch, name, Given([[x] for x in SPECIAL]), Given(SPECIAL[:-1]))
    if name != "DIV":
        function = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}[name]
        sketch.oracle = np.errstate(invalid="ignore")(lambda inputs: [function(*inputs)])


def _binary():
    for name, (forms, left, right) in BINARY.items():
        for a, b in PAIRS[: 2 if name == "PRELU" else 3]:
            yield from variants(one, "float32 " + forms, name, X(*a, span=left), X(*b, span=right))
        yield from variants(one, "float32", name, X(4, 9, span=left), C(9, span=right))
        if name != "PRELU":
            yield from variants(one, "float32", name, C(9, span=left), X(4, 9, span=right))
            yield from variants(one, "float32", name, X(3, 1, 5, span=left), X(4, 1, span=right))
    for a, b in BROADCASTS:
        for name, forms in (("ADD", "float32 i8 u8"), ("SUB", "float32 i8 int32"), ("MUL", "float32 i8")):
            yield from variants(one, forms, name, X(*a), X(*b))
    for name in ("ADD", "SUB", "MUL", "DIV"):
        for activation in ACTIVATIONS:
            operands = X(3, 23, span=ANY), X(23, span=(1, 3))
            yield from variants(one, "float32 i8 int32", name, *operands, activation=activation)
        yield from variants(one, "float32", name, X(2, 0, 3), X(3))
        yield from variants(special_arithmetic, "float32", name)
    for name in ("ADD", "MUL"):
        yield from variants(one, "float32 i8 u8", name, X(1, 47, 45, 33), X(1, 47, 45, 33))
        yield from variants(one, "f16w " + QUANTISED, name, X(1, 5, 7, 24), C(24))
    yield from variants(one, "float32 i8 u8", "PRELU", X(1, 5, 7, 24), C(1, 1, 24))
    for slopes in (C(1, 1, 24, kind=Type("int8", 0.004, -9)), X(5, 7, 24, kind=Type("int8", 0.01))):
        yield from variants(one, "int16", "PRELU", X(1, 5, 7, 24), slopes)
    fractions = [X(3, 37, kind=Type("int16", 2**-15))] * 2
    for kind in (Type("int8", 2**-7), Type("uint8", 2**-7, 128)):
        yield from variants(one, "int16", "MUL", *fractions, to=kind)
    for name, forms in (("DIV", "int32"), ("FLOOR_DIV", "int32 float32"), ("FLOOR_MOD", "int32 float32")):
        yield from variants(exactly, forms, name, Given([[7], [-7], [6], [0]]), Given([2, -2, 3, -7]))
    yield from variants(one, "float32 float16", "ATAN2", X(3, 37), X(3, 37))
    yield from variants(
        one, "float32", "ATAN2", Given([0, 0, -0.0, 1, np.inf]), Given([0, -1, -1, 0, np.inf])
    )
    for low, high, bits in ((-1.3, 2.0, 8), (0.0, 1.0, 3), (-2.0, 2.5, 16)):
        yield from variants(one, "float32", "FAKE_QUANT", X(3, 37), min=low, max=high, num_bits=bits)
    yield from variants(one, "float32", "POW", X(3, 11, span=(-3, 3)), Given(2, constant=True))
    yield from variants(one, "float32", "POW", X(3, 11, span=POSITIVE), Given(-0.5, constant=True))
    yield from variants(one, "int64", "ADD", Given([2**60 + 1, -(2**55)]), Given([2, 3]))
    yield from variants(one, "int32", "MUL", Given([2**24 + 1, -46341]), Given([3, 46339]))
    powers = X(3, 21, kind=Type("int16", 2**-12)), X(3, 21, kind=Type("int16", 2**-14))
    for name in ("ADD", "SUB"):
        yield from variants(one, "int16", name, *powers, to=Type("int16", 2**-12), pot_scale_int16=True)
    for count in (2, 5):
        yield from variants(one, "float32 int32", "ADD_N", *[X(3, 19)] * count)


def unscaled_not_equal(sketch, name):
    """The host's kernel leaves its output unwritten."""
    one(sketch, name, X(3, 37, span=(-2, 2)), X(37, span=(-2, 2)), to="bool")
    sketch.oracle = lambda inputs: [np.not_equal(*inputs)]


def _logical():
    yield from variants(unscaled_not_equal, "plain_int16", "NOT_EQUAL")
    for name in COMPARISONS:
        wide = " int16" * (name in ("EQUAL", "NOT_EQUAL", "LESS", "GREATER_EQUAL"))
        forms = "float32 int32 int64 int8 uint8" + wide
        for a, b in PAIRS:
            yield from variants(one, forms, name, X(*a, span=(0, 4)), X(*b, span=(0, 4)), to="bool")
        yield from variants(one, "i8 u8", name, X(3, 37), X(37, span=(-1, 2)), to="bool")
        yield from variants(one, "float32", name, X(1, 4, 6, 3), C(), to="bool")
        yield from variants(one, "float32", name, C(3), X(1, 4, 6, 3), to="bool")
        yield from variants(one, "float32", name, Given([[x] for x in SPECIAL]), Given(SPECIAL), to="bool")
    on_booleans = ("LOGICAL_AND", "LOGICAL_OR", "EQUAL", "NOT_EQUAL")
    for name, (a, b) in itertools.product(on_booleans, (*PAIRS, BROADCASTS[5])):
        yield from variants(one, "bool", name, X(*a), X(*b))
    forms = "float32 int8 uint8 int16 int32 int64 bool"
    yield from variants(exactly, "float32 int8", "SELECT_V2", X(9, 1, kind="bool"), X(9, 40), X())
    for condition in ((5, 3, 7), (5,), ()):
        yield from variants(exactly, forms, "SELECT", X(*condition, kind="bool"), X(5, 3, 7), X(5, 3, 7))
    for condition, a, b in (((3, 7),) * 3, ((7,), (2, 3, 1), ()), ((2, 1, 1, 2, 1), (3, 1, 5), (2, 1, 1, 1))):
        yield from variants(exactly, forms, "SELECT_V2", X(*condition, kind="bool"), X(*a), X(*b))


def _conversions():
    plain = ("float32", "float16", "int32", "int64", "plain_int16", "plain_int8", "plain_uint8", "bool")
    for source, to in itertools.product(plain, repeat=2):
        span = (0, 100) if "uint8" in source + to else (-100, 100)
        yield from variants(exactly, source, "CAST", X(3, 13, span=span), to=to)
    yield from variants(exactly, "int32 int64", "CAST", Given([300, -129, 70000, 0]), to="plain_int8")
    yield from variants(exactly, "float32", "CAST", Given([0, -0.0, 0.25, np.nan]), to="bool")
    yield from variants(exactly, "int8", "CAST", X(19), to="float32")  # a cast ignores the scale
    for kind in (Type("int8", 0.02, -7), Type("uint8", 0.02, 120), Type("int16", 0.00009)):
        yield from variants(one, "float32 float16 int8 uint8", "QUANTIZE", X(3, 5, 23), to=kind)
        yield from variants(one, "float32", "DEQUANTIZE", X(3, 5, 23, kind=kind))
    for kind in (Type("int8", 0.04, 5), Type("int16", 0.0003), Type("int32", 0.00001)):
        yield from variants(one, "int16", "QUANTIZE", X(3, 37), to=kind)
    yield from variants(exactly, "int8", "QUANTIZE", X(3, 37), to=Type("uint8", 0.05, 125))
    yield from variants(exactly, "uint8", "QUANTIZE", X(3, 37), to=Type("int8", 0.05, 3))
    yield from variants(one, "float32", "QUANTIZE", Given(np.arange(-140, 140) / 2), to=Type("int8", 1.0))
    yield from variants(one, "float32", "QUANTIZE", Given([1e6, -1e6, 0] * 7), to=Type("int8", 0.1, 9))
    for axis, name in ((0, "int8"), (1, "uint8"), (2, "int8")):
        kind = Type(name, (0.02, 0.03, 0.05), (1, 20, 3), axis)
        shape = [3 if i == axis else 5 for i in range(3)]
        yield from variants(one, "float32", "QUANTIZE", X(*shape), to=kind)
        yield from variants(one, "float32", "DEQUANTIZE", X(*shape, kind=kind))
    yield from variants(exactly, "float32", "DEQUANTIZE", X(3, 37, kind="float16"))
    halves = Given([*SPECIAL[:-1], 6e-8, 65504], "float16")
    yield from variants(exactly, "float32", "DEQUANTIZE", halves)
    yield from variants(one, "float32", "DEQUANTIZE", C(3, 7, span=(-8, 7), kind=Type("int4", 0.3)))


def cases():
    return itertools.chain(_unary(), _binary(), _logical(), _conversions())
