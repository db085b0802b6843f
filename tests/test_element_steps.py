"""CpuAcc's steps without weights, where the operator cases do not reach: in chains, on slices of wider
tensors, and at sizes that take several pieces and threads. The oracle is CpuRef with nothing fused."""

import numpy as np
import pytest

import host
from builder import Model, Type

BINARY = ("ADD", "SUB", "MUL", "MAXIMUM", "SQUARED_DIFFERENCE")


class Maker:
    """Adds random operators to a model, and keeps track of the shape of its newest tensor."""

    def __init__(self, form, seed):
        self.model, self.rng, self.form = Model(), np.random.default_rng(seed), form
        channels = self.choose((1, 2, 3, 7, 8, 17, 24, 40, 67))
        self.shape = [self.choose((1, 2)), self.choose((3, 14, 31)), self.choose((2, 9, 40)), channels]
        self.x = self.sliced_input(self.shape, self.new_kind())

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def new_kind(self):
        if self.form == "float32":
            return Type()
        return Type(
            self.form, self.rng.uniform(0.02, 0.04), self.choose((-9, 4)) + 128 * (self.form == "uint8")
        )

    def sliced_input(self, shape, kind):
        """Some channels of a wider input, which the memory plan turns into a view with a pitch."""
        wide = self.model.input([*shape[:-1], shape[-1] + 5], kind)
        return self.model.op("SLICE", [wide, [0] * (len(shape) - 1) + [2], list(shape)])

    def apply(self, name, *operands, kind=None, **options):
        self.x = self.model.op(name, [self.x, *operands], kind, **options)

    def binary(self):
        name = self.choose(BINARY if self.form != "uint8" else BINARY[:-1])
        kind = self.x.type if name == "MAXIMUM" else self.new_kind()
        keep = self.choose((0, 0.5, 0.5, 1))
        shape = [n if self.rng.random() < keep else 1 for n in self.shape][self.choose((0, 0, 1, 3)) :]
        if self.choose((True, False)):
            other = self.sliced_input(shape, kind)
        else:
            other = self.model.constant(host.random_array(self.rng, shape, kind.dtype), kind)
        self.x = self.model.op(name, [self.x, other][:: self.choose((1, -1))], kind)

    def unary(self):
        self.apply(self.choose(("RELU6", "HARD_SWISH", "LEAKY_RELU")), kind=self.new_kind())

    def through_floats(self):
        if self.form != "float32":
            self.apply("DEQUANTIZE", kind=Type())
        self.apply("ABS")
        self.apply("SQRT" if self.form != "float32" else "TANH")
        if self.form != "float32":
            self.apply("QUANTIZE", kind=self.new_kind())

    def through_integers(self):
        """Every step of this is exact, so that a cast cannot magnify a rounding error."""
        kind = self.x.type
        self.apply("CAST", kind=Type("int32"))
        for name in (self.choose(("MUL", "MINIMUM", "SQUARED_DIFFERENCE")), self.choose(("ADD", "SUB"))):
            shape = [self.choose((1, n)) for n in self.shape]
            self.apply(name, self.sliced_input(shape, Type("int32")))
        self.apply("CAST", kind=Type())
        if self.form != "float32":
            self.apply("QUANTIZE", kind=kind)

    def compare(self):
        x = self.x
        self.apply("CAST", kind=Type(self.choose(("float32", "int32"))))
        other = self.sliced_input([self.choose((1, n)) for n in self.shape], self.x.type)
        name = self.choose(("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"))
        mask = self.model.op(name, [self.x, other][:: self.choose((1, -1))], "bool")
        self.x = self.model.op("SELECT_V2", [mask, x, self.model.input([], x.type)], x.type)

    def reverse(self):
        self.apply("REVERSE_V2", [self.choose((1, 2, 3, 3))])

    def pool(self):
        stride = self.choose((1, 2))
        self.apply(self.choose(("MAX_POOL_2D", "AVERAGE_POOL_2D")), filter=self.choose((2, 3)), stride=stride)
        self.shape[1:3] = [-(-n // stride) for n in self.shape[1:3]]

    def reduce(self):
        axes = [axis for axis in range(4) if self.choose((True, False, False))] or [1, 2]
        self.apply(self.choose(("MEAN", "REDUCE_MAX", "REDUCE_MIN")), axes, keep_dims=True)
        self.shape = [1 if axis in axes else n for axis, n in enumerate(self.shape)]

    def resize(self):
        self.shape[1:3] = self.choose((5, 28)), self.choose((4, 70))
        name = self.choose(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"))
        self.apply(name, self.shape[1:3], half_pixel_centers=self.choose((True, False)))

    def softmax(self):
        kind = Type() if self.form == "float32" else Type(self.form, 1 / 256, -128 * (self.form == "int8"))
        self.apply("SOFTMAX", kind=kind, beta=1.0)

    def transpose(self):
        order = self.rng.permutation(4).tolist()
        self.apply("TRANSPOSE", order)
        self.shape = [self.shape[axis] for axis in order]

    def pad(self):
        mirror = self.choose((None, None, "REFLECT", "SYMMETRIC"))
        widths = [[min(self.choose((0, 0, 1, 3)), n - 1) for _ in range(2)] for n in self.shape]
        if not mirror and self.choose((True, False)):
            widths = [[0, 0]] * 3 + [[0, self.choose((1, 4, 9))]]
        self.apply("MIRROR_PAD" if mirror else "PAD", widths, **({"mode": mirror} if mirror else {}))
        self.shape = [n + sum(width) for n, width in zip(self.shape, widths, strict=True)]

    def concatenate(self, axis=None):
        axis = self.choose((1, 2, 3)) if axis is None else axis
        other = self.sliced_input([3 if i == axis else n for i, n in enumerate(self.shape)], self.x.type)
        self.x = self.model.op("CONCATENATION", [self.x, other][:: self.choose((1, -1))], axis=axis)
        self.shape[axis] += 3


STEPS = [
    "binary",
    "unary",
    "through_floats",
    "pool",
    "reduce",
    "resize",
    "softmax",
    "transpose",
    "pad",
    "concatenate",
    "through_integers",
    "compare",
    "reverse",
]


@pytest.mark.parametrize("form", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("step", STEPS)
def test_step_between_views_and_chains(step, form):
    for seed in range(12):
        maker = Maker(form, [seed, STEPS.index(step)])
        getattr(maker, step)()
        for _ in range(seed % 4):
            getattr(maker, maker.choose(("binary", "binary", "unary", "through_floats")))()
        maker.concatenate(axis=3)
        maker.apply("REVERSE_V2", [1])  # the model's own output could have no gaps
        model = maker.model.output(maker.x)
        inputs = host.seeded_inputs(model, seed)
        expected = host.run(host.delegated(model, backends="CpuRef", optimise=False), inputs)
        for options in ({}, {"threads": 3}, {"isa": "portable"}):
            interpreter = host.delegated(model, **options)
            assert host.left_to_host(interpreter) == []
            host.assert_agree(host.run(interpreter, inputs), expected)


@pytest.mark.parametrize("form", ["float32", "int8", "int32", "int64"])
@pytest.mark.parametrize(
    "other", [(1, 1, 1, 24), (3, 1, 1, 24), (1, 40, 9, 24), (3, 40, 1, 24), (3, 1, 9, 1), (1, 40, 9, 1)]
)
def test_broadcast_over_many_short_rows(other, form):
    kind = Type(form, 0.03 if form == "int8" else None)
    for order in (1, -1):
        model = Model()
        operands = [model.input((3, 40, 9, 24), kind), model.input(other, kind)]
        model.output(model.op("SUB", operands[::order]))
        for threads in (1, 3):
            host.check(model, steps=form == "int8", threads=threads)


@pytest.mark.parametrize("form", ["float32", "int32"])
def test_power_of_one_exponent(form):
    model = Model()
    model.output(model.op("POW", [model.input((5, 301), form), model.input((), form)]))
    for exponent in (0, 1, 2, 3, 8, 9):
        host.check(model, [host.seeded_inputs(model)[0], np.array(exponent, form)])


@pytest.mark.parametrize("kind", [Type(), Type("int8", 0.03)], ids=lambda kind: kind.name)
def test_threads_share_the_channels_of_a_reduction(kind):
    model = Model()
    model.output(model.op("MEAN", [model.input((2, 61, 1601), kind), [1]]))
    host.check(model, steps=1, threads=3)


def agrees_with_the_reference(model, inputs=None):
    inputs = inputs or host.seeded_inputs(model)
    expected = host.run(host.delegated(model, backends="CpuRef", optimise=False), inputs)
    for options in ({}, {"threads": 3}, {"isa": "portable"}):
        interpreter = host.delegated(model, **options)
        assert host.left_to_host(interpreter) == []
        for ours, wanted in zip(host.run(interpreter, inputs), expected, strict=True):
            np.testing.assert_array_equal(ours, wanted)


@pytest.mark.parametrize("name", ["ADD", "SUB"])
@pytest.mark.parametrize("form", ["int8", "uint8"])
@pytest.mark.parametrize(
    "scales",
    [
        (0.1, 0.1, 0.2),
        (0.0371, 0.0113, 0.0412),
        (1e-6, 0.1, 0.1),
        (0.100002, 0.1, 0.03),
        (0.100002, 0.1, 0.001),
    ],
    ids=str,
)
def test_every_pair_of_bytes_is_added_within_a_step(name, form, scales):
    """The last scales have no close enough ratio of whole numbers."""
    centre = 128 * (form == "uint8")
    a, b, out = (Type(form, scale, centre + zero) for scale, zero in zip(scales, (-7, 30, 5), strict=True))
    model = Model()
    model.output(model.op(name, [model.input((256, 1), a), model.input((256,), b)], out))
    levels = np.arange(256).astype(form)
    inputs = [levels.reshape(256, 1), levels]
    host.check(model, inputs, steps=1)
    agrees_with_the_reference(model, inputs)
    real = (inputs[0] - float(a.zero_point)) * a.scale, (inputs[1] - float(b.zero_point)) * b.scale
    exact = (real[0] + real[1] * (1 if name == "ADD" else -1)) / out.scale + out.zero_point
    (ours,) = host.run(host.delegated(model), inputs)
    assert np.abs(ours - exact.clip(centre - 128, centre + 127)).max() <= 0.5 + 1 / 32


def test_a_chain_of_int64_keeps_every_bit():
    model = Model()
    x, row, column = (model.input(shape, "int64") for shape in ((130, 45), (45,), (130, 1)))
    larger = model.op("MAXIMUM", [model.op("NEG", [model.op("SUB", [x, row])]), column])
    model.output(model.op("GREATER", [larger, row], "bool"), model.op("MEAN", [x, [0]]))
    model.output(model.op("CAST", [model.op("ADD", [x, column])], "int32"), model.op("REDUCE_MIN", [x, [1]]))
    rng = np.random.default_rng(0)
    inputs = [rng.integers(-(2**55), 2**55, shape) for shape in ((130, 45), (45,), (130, 1))]
    host.check(model, inputs)
    agrees_with_the_reference(model, inputs)


@pytest.mark.parametrize("shape, axis", [((140000,), 0), ((20000, 9), 0), ((3, 70001), 1)])
def test_a_sum_of_int16_may_pass_32_bits(shape, axis):
    model = Model()
    model.output(model.op("MEAN", [model.input(shape, Type("int16", 0.01)), [axis]]))
    agrees_with_the_reference(model, [np.random.default_rng(0).integers(-32768, -32000, shape, np.int16)])


@pytest.mark.parametrize("name", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
@pytest.mark.parametrize("form", ["int8", "int16"])
def test_pools_of_narrow_pixels(name, form):
    for channels, size, stride, width in (
        (1, 2, 40, 90),
        (3, 7, 7, 50),
        (5, 3, 2, 2100),
        (16, 3, 2, 5),
        (24, 2, 3, 9),
    ):
        model = Model()
        x = model.input((1, 7, width, channels), Type(form, 0.01))
        model.output(model.op(name, [x], filter=size, stride=stride))
        agrees_with_the_reference(model)


@pytest.mark.parametrize("form", ["float32", "int8"])
@pytest.mark.parametrize("channels", [1, 2, 3, 5])
def test_moves_of_a_few_bytes(form, channels):
    for width in (6, 38, 130):
        model = Model()
        x = model.input((2, 10, width, channels), Type(form, 0.01 if form == "int8" else None))
        deep = model.op("SPACE_TO_DEPTH", [x], block_size=2)
        model.output(
            deep, model.op("DEPTH_TO_SPACE", [deep], block_size=2), model.op("TRANSPOSE", [x, [0, 2, 1, 3]])
        )
        host.check(model)
        agrees_with_the_reference(model)
