"""Post-training quantisation of a float builder.Model, by the converter's conventions."""

from dataclasses import dataclass

import numpy as np

import host
from builder import Operator, Tensor, Type


@dataclass(frozen=True)
class Form:
    activations: str
    weights: str
    per_channel: bool = False
    bias: str = "int32"


FORMS = {
    "f16w": Form("float32", "float16"),
    "i8": Form("int8", "int8", per_channel=True),
    "i8_tensor": Form("int8", "int8"),
    "i8_w4": Form("int8", "int4", per_channel=True),
    "u8": Form("uint8", "uint8"),
    "i16": Form("int16", "int8", per_channel=True, bias="int64"),
    "i16_tensor": Form("int16", "int8", bias="int64"),
    "i16_bias32": Form("int16", "int8", per_channel=True),
    "i16_w4": Form("int16", "int4", per_channel=True, bias="int64"),
    "dyn": Form("float32", "int8", per_channel=True),
    "dyn_tensor": Form("float32", "int8"),
    "dyn_w4": Form("float32", "int4", per_channel=True),
    "dyn_w2": Form("float32", "int2", per_channel=True),
    "dyn_w4_tensor": Form("float32", "int4"),
}

# Positions of the activations and the bias, and the output channel's axis in the weights, which come second.
_WEIGHTED = {
    "CONV_2D": (0, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 2, 3),
    "FULLY_CONNECTED": (0, 2, 0),
    "TRANSPOSE_CONV": (2, 3, 0),
}
# Operators whose operands and results must share one scale and zero point.
_SAME_SCALE = (
    "AVERAGE_POOL_2D BATCH_TO_SPACE_ND CONCATENATION DEPTH_TO_SPACE EXPAND_DIMS GATHER MAXIMUM MAX_POOL_2D "
    "MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR "
    "SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK"
)
# The prescribed scale and zero point of some int8 results, and the scale of their int16 form.
_FIXED = {
    "LOGISTIC": (2**-8, -128, 2**-15),
    "SOFTMAX": (2**-8, -128, 2**-15),
    "TANH": (2**-7, 0, 2**-15),
    "L2_NORMALIZATION": (2**-7, 0, 2**-15),
    "LOG_SOFTMAX": (2**-4, 127, None),
}


def limits(name):
    narrow = {"int2": (-2, 1), "int4": (-8, 7)}
    return narrow.get(name) or (int(np.iinfo(name).min), int(np.iinfo(name).max))


def _along_axis(numbers, kind, values):
    return np.reshape(numbers, [-1 if axis == kind.axis else 1 for axis in range(np.ndim(values))])


def decode(values, kind):
    """The real values that quantised ones stand for."""
    scale, zero_point = (_along_axis(x, kind, values) for x in (kind.scale, kind.zero_point))
    return ((values.astype(float) - zero_point) * scale).astype(np.float32)


def encode(values, kind):
    """Real values in the representation of a Type."""
    if kind.scale is None:
        return np.asarray(values, kind.dtype)
    steps = np.round(np.asarray(values, float) / _along_axis(kind.scale, kind, values)) + kind.zero_point
    return np.asarray(np.clip(steps, *limits(kind.name)), kind.dtype)


def covering(name, low, high):
    """The type that spans [low, high] and zero. An int16 one is symmetric."""
    low, high = min(float(low), 0.0), max(float(high), 1e-6)
    least, most = limits(name)
    if name == "int16":
        return Type(name, max(-low, high) / most)
    scale = (high - low) / (most - least)
    return Type(name, scale, round(least - low / scale))


def symmetric(name, values, axis=None):
    """The type for signed weights, with a scale for each index of `axis` if there is one."""
    others = tuple(i for i in range(values.ndim) if i != axis)
    scale = np.maximum(np.abs(values).max(axis=others), 1e-6) / limits(name)[1]
    return Type(name, scale.astype(np.float32), axis=axis or 0)


def _calibrate(model, samples):
    """The values of every float tensor."""
    interpreter = host.optimised(model, experimental_preserve_all_tensors=True)
    host.run(interpreter, samples)
    floats = [(i, x) for i, x in enumerate(model.tensors()) if x.type.name == "float32"]
    return {x: interpreter.get_tensor(i) if x.data is None else x.data for i, x in floats}


def _activation_types(model, values, name, margin):
    groups = {x: [x] for x in values}
    fixed, clamped = {}, set()
    for op in model.operators:
        if op.name in _SAME_SCALE.split():
            group = list(dict.fromkeys(y for x in op.inputs + op.outputs for y in groups.get(x, [])))
            groups.update(dict.fromkeys(group, group))
        if op.name in _FIXED:
            scale, zero_point, scale16 = _FIXED[op.name]
            narrow = Type(name, scale, zero_point + 128 * (name == "uint8"))
            fixed[op.outputs[0]] = Type(name, scale16) if name == "int16" else narrow
        if op.name.startswith("RELU") or op.options.get("activation", "NONE") != "NONE":
            clamped.add(op.outputs[0])

    def choose(group):
        low, high = min(values[x].min() for x in group), max(values[x].max() for x in group)
        extra = margin * (high - low) * any(x in clamped for x in group)
        return next((fixed[x] for x in group if x in fixed), covering(name, low - extra, high + extra))

    return {x: choose(group) for x, group in groups.items()}


def _weight_type(values, form, axis):
    if form.weights == "uint8":
        return covering("uint8", values.min(), values.max())
    return symmetric(form.weights, values, axis if form.per_channel else None)


def _choose_types(model, form, samples, margin):
    integer = form.activations != "float32"
    values = _calibrate(model, samples)
    types = _activation_types(model, values, form.activations, margin) if integer else {}
    for op in model.operators:
        if op.name == "BATCH_MATMUL" and not integer and op.inputs[1].data is not None:
            types[op.inputs[1]] = _weight_type(op.inputs[1].data, form, None)
        if op.name in ("ADD", "SUB") and form.activations == "int16":
            op.options["pot_scale_int16"] = False
        if op.name not in _WEIGHTED:
            continue
        source, bias, axis = _WEIGHTED[op.name]
        weights = types[op.inputs[1]] = _weight_type(values[op.inputs[1]], form, axis)
        if integer and any(op.inputs[bias:]):
            types[op.inputs[bias]] = Type(form.bias, types[op.inputs[source]].scale * weights.scale)
        if form.activations == "int16" and form.bias == "int32":
            op.options["quantized_bias_type"] = "INT32"
    return types


def _store_as_halves(model):
    for x in model.tensors():
        if x.data is not None and x.type.name == "float32":
            half = Tensor(Type("float16"), x.shape, x.data.astype(np.float16))
            model.operators.insert(0, Operator("DEQUANTIZE", [half], [x]))
            x.data = None


def quantise(model, form, samples, margin=0.0):
    """Converts a model in place to one of FORMS, calibrating on the inputs `samples`, and returns those in
    its new input types. `margin` widens the range of a clamped result, so that saturation alone does not do
    the clamp's work."""
    if form == "f16w":
        _store_as_halves(model)
        return samples
    for x, kind in _choose_types(model, FORMS[form], samples, margin).items():
        x.type = kind
        x.data = None if x.data is None else encode(x.data, kind)
    return [encode(values, x.type) for x, values in zip(model.inputs, samples, strict=True)]
