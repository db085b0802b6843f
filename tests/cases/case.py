"""What a case is, and the vocabulary in which the families write theirs.

A case is a recipe, which adds operators to a Sketch, in a form. The form is either one of TYPES,
which the recipe's operands then have, or one of the quantiser's, which converts the recipe's float model.
"""

import re
import zlib
from dataclasses import replace
from functools import cached_property

import numpy as np

import host
from builder import Model, Type, as_type
from quantiser import FORMS, decode, quantise

TYPES = {
    name: Type(name)
    for name in ("float32", "float16", "int32", "int64", "bool", "uint16", "uint32", "uint64", "complex64")
} | {
    "hybrid": Type(),  # float activations, with weights that the recipe quantises itself
    "int8": Type("int8", 0.05, -3),
    "uint8": Type("uint8", 0.05, 131),
    "int16": Type("int16", 0.0002),
    "plain_int8": Type("int8"),
    "plain_uint8": Type("uint8"),
    "plain_int16": Type("int16"),
}
HALF_STEP = 2**-10  # the tolerance for a float16 result
ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1")


class Sketch(Model):
    """A model under construction, with its inputs' values and the terms on which it is judged."""

    def __init__(self, form, seed):
        super().__init__()
        self.form, self.rng, self.samples = form, np.random.default_rng(seed), []
        self.kind = TYPES.get(form, Type())
        self.host = None  # host.optimised or host.reference, where the other misleads
        self.oracle = None  # a function from inputs to outputs, where the host has no kernel
        self.host_only = []  # operands that the host's kernel demands and ablegate is not given
        self.may_leave = False  # an output's shape depends on data, so the host may keep the node
        dynamic_range = form.startswith(("dyn", "hybrid"))
        self.tolerance = host.DYNAMIC_RANGE_TOLERANCE if dynamic_range else host.FLOAT_TOLERANCE
        self.tolerance = HALF_STEP if form == "float16" else self.tolerance
        self.steps = 1  # for quantised outputs

    def exact(self):
        self.tolerance = self.steps = 0

    def values(self, shape, span=None, kind=None):
        kind = as_type(kind or self.kind)
        if kind.dtype.kind == "c":
            return np.asarray(
                self.values(shape, span, "float32") + 1j * self.values(shape, span, "float32"), kind.dtype
            )
        if kind.dtype.kind == "f":
            return np.asarray(self.rng.uniform(*(span or (-2.5, 3)), shape), kind.dtype)
        if span and kind.dtype.kind != "b":
            return np.asarray(self.rng.integers(*span, shape, endpoint=True), kind.dtype)
        return host.random_array(self.rng, shape, kind.dtype, kind.scale is not None)

    def operand(self, values, kind=None, *, constant=False):
        kind = as_type(kind or self.kind)
        if constant:
            return self.constant(values, kind)
        self.samples.append(np.asarray(values, kind.dtype))
        return self.input(self.samples[-1].shape, kind)

    def random(self, shape, span=None, kind=None, *, constant=False):
        return self.operand(self.values(shape, span, kind), kind, constant=constant)

    def blockwise(self, rows, columns, block):
        """An int4 constant with a scale, of either sign, for each `block` values of a row."""
        matrix = self.random((rows, columns), (-8, 7), "int4", constant=True)
        scales = self.values((rows, columns // block), (0.002, 0.03), "float16")
        matrix.block_scales = self.constant(scales * self.rng.choice([1, 1, -1], scales.shape), "float16")
        return matrix

    def disguise_as_uint8(self):
        """Hybrid weights as the first converter wrote them: int8 values, under the type uint8."""
        for x in self.tensors():
            if x.type.name == "int8":
                x.type, x.data = replace(x.type, name="uint8"), x.data.view(np.uint8)

    def weights(self, shape, fan_in, axis=0, *, constant=True):
        """Off-centre, so that uint8 gets a zero point of its own, and of another size in each channel."""
        gains = self.values([n if i == axis else 1 for i, n in enumerate(shape)], (0.5, 2), "float32")
        values = self.values(shape, (-2.8, 3), "float32") * gains / np.sqrt(fan_in)
        return self.operand(values, "float32", constant=constant)


class Case:
    def __init__(self, name, form, recipe):
        self.name, self.form, self._recipe = name, form, recipe

    def __repr__(self):
        return self.name

    @cached_property
    def _built(self):
        sketch = Sketch(self.form, zlib.crc32(self.name.encode()))
        self._recipe(sketch)
        if not sketch.outputs:
            sketch.output(*sketch.operators[-1].outputs)
        if self.form in FORMS:
            sketch.samples = quantise(sketch, self.form, sketch.samples, margin=0.1)
        expected = [sketch.oracle(sketch.samples)] * 2 if sketch.oracle else _ask_host(sketch)
        for op in sketch.operators:
            op.inputs = [None if x in sketch.host_only else x for x in op.inputs]
        for x, values in zip(sketch.outputs, expected[0], strict=True):
            x.shape = values.shape
        return sketch, expected

    @property
    def model(self):
        """The builder.Model, which is shared: copy it before changing it."""
        return self._built[0]

    @cached_property
    def content(self):
        """The bytes of the .tflite file."""
        return bytes(self.model)

    @property
    def inputs(self):
        return self.model.samples

    @property
    def may_leave(self):
        return self.model.may_leave

    @property
    def repeatable(self):
        """Whether every backend, instruction set and thread count must give the same bits."""
        return all(x.type.dtype.kind not in "fc" for x in self.model.outputs)

    def expected(self, invocation=0):
        """The outputs of the first or the second invocation on the same inputs: a model may have state."""
        return self._built[1][invocation]

    def check(self, outputs, invocation=0):
        model = self.model
        for x, ours, theirs in zip(model.outputs, outputs, self.expected(invocation), strict=True):
            steps = 0 if x.type.scale is None else model.steps
            host.assert_agree([ours], [theirs], tolerance=model.tolerance, steps=steps)


def _on_grid(rows):
    """Each row rounded to the 256 levels that span it and zero."""
    least, most = rows.min(1, initial=0, keepdims=True), rows.max(1, initial=0, keepdims=True)
    step = np.where(most > least, (most - least) / 255, 1)
    lowest = np.round(least / step)
    return (np.clip(np.round(rows / step), lowest, lowest + 255) * step).astype(np.float32)


def _question(sketch):
    """The model and inputs for the host. Its kernels round the input of a dynamic-range layer more
    coarsely than ablegate does, so it gets the float layer, with an input that is rounded here."""
    op = sketch.operators[-1]
    is_layer = sketch.form in ("dyn", "dyn_w4", "dyn_w2") and op.name in ("CONV_2D", "FULLY_CONNECTED")
    if not is_layer or op.inputs[1].data is None or op.inputs[1].type.scale is None:
        return bytes(sketch), sketch.samples
    weights, (x, *others) = op.inputs[1], sketch.samples
    stored = weights.type, weights.data
    weights.type, weights.data = Type(), decode(weights.data, weights.type)
    content = bytes(sketch)
    weights.type, weights.data = stored
    if op.name == "FULLY_CONNECTED":
        length = weights.shape[-1]
    else:
        length = x.shape[-1] if tuple(weights.shape[1:3]) == (1, 1) else x[0].size
    rounded, used = x.flatten(), x.size - x.size % length
    rounded[:used] = _on_grid(rounded[:used].reshape(-1, length)).ravel()
    return content, [rounded.reshape(x.shape), *others]


def _ask_host(sketch):
    content, samples = _question(sketch)
    try:
        interpreter = (sketch.host or host.reference)(content)
    except ValueError as error:
        if "Didn't find op" not in str(error):  # the reference resolver lacks some operators and versions
            raise
        interpreter = host.optimised(content)
    return [host.run(interpreter, samples) for _ in range(2)]


def _label(value):
    text = value.name if isinstance(value, Type) else str(value)
    return re.sub(r"[^\w.-]+", "x", text.strip("[](),'")) or "none"


def variants(recipe, forms, *arguments, **options):
    """A case of recipe(sketch, *arguments, **options) in each of the space-separated forms."""
    words = [_label(x) for x in arguments] + [f"{key}_{_label(x)}" for key, x in options.items()]
    title = words.pop(0) if arguments and isinstance(arguments[0], str) else recipe.__name__.upper()
    return [
        Case("-".join([title, form, *words]), form, lambda sketch: recipe(sketch, *arguments, **options))
        for form in forms.split()
    ]


class X:
    """Stands for an input of random values in `span`, of the form's type unless it has its own."""

    constant = False

    def __init__(self, *shape, span=None, kind=None):
        self.shape, self.span, self.kind = shape, span, kind

    def __str__(self):
        kind = "." + _label(self.kind) if self.kind else ""
        return "const" * self.constant + (_label(self.shape) if self.shape else "scalar") + kind

    def add_to(self, sketch):
        return sketch.random(self.shape, self.span, self.kind, constant=self.constant)


class C(X):
    """Stands for a random constant."""

    constant = True


class Given:
    """Stands for an input, or a constant, with these values."""

    def __init__(self, values, kind=None, constant=False):
        self.values, self.kind, self.constant = values, kind, constant

    def __str__(self):
        values = _label(self.values) if np.size(self.values) < 9 else _label(np.shape(self.values))
        return ("const" if self.constant else "given") + values + (f".{_label(self.kind)}" * bool(self.kind))

    def add_to(self, sketch):
        return sketch.operand(self.values, self.kind, constant=self.constant)


def longs(values):
    return Given(values, "int64", constant=True)


def one(sketch, name, *operands, to=None, results=None, **options):
    """The recipe for a single operator. Its results have the form's type unless `to` names another."""
    inputs = [x.add_to(sketch) if isinstance(x, X | Given) else x for x in operands]
    kind = TYPES.get(to, to) if isinstance(to, str) else to or sketch.kind
    sketch.op(name, inputs, [kind] * (results or 1), **options)


def exactly(sketch, name, *operands, **options):
    """The recipe for a single operator that does no rounding."""
    one(sketch, name, *operands, **options)
    sketch.exact()


def data_dependent(sketch, name, *operands, **options):
    exactly(sketch, name, *operands, **options)
    sketch.may_leave = True
