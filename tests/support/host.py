"""Runs models in stock LiteRT, with and without ablegate, and compares the results.

    inputs = seeded_inputs(model)
    interpreter = delegated(model, isa="portable", threads=2)
    assert left_to_host(interpreter) == []
    assert_agree(run(interpreter, inputs), run(reference(model), inputs))

check(model) does all of that. A model is a builder.Model, the bytes of one, or a path.
"""

import ctypes
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = Path(os.environ.get("ABLEGATE_LIBRARY", ROOT / "build" / "libablegate.so"))

FLOAT_TOLERANCE = 1e-4  # of the output's largest magnitude
DYNAMIC_RANGE_TOLERANCE = 0.02


def _open(model, resolver, **arguments):
    source = {"model_path": str(model)} if isinstance(model, str | Path) else {"model_content": bytes(model)}
    interpreter = Interpreter(**source, experimental_op_resolver_type=resolver, **arguments)
    interpreter.allocate_tensors()
    return interpreter


def reference(model, **arguments):
    """The host's reference kernels."""
    return _open(model, OpResolverType.BUILTIN_REF, **arguments)


def optimised(model, **arguments):
    """The host's optimised kernels, without XNNPACK."""
    return _open(model, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, **arguments)


def stock(model, **arguments):
    """The interpreter as it comes, XNNPACK included."""
    return _open(model, OpResolverType.AUTO, **arguments)


def delegate(**options):
    """Underscores in a name stand for hyphens."""
    return load_delegate(str(LIBRARY), {key.replace("_", "-"): value for key, value in options.items()})


def delegated(model, *, threads=1, xnnpack=False, **options):
    """Ablegate with `options`. What it leaves goes to the optimised kernels, or first to XNNPACK."""
    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return _open(model, resolver, num_threads=threads, experimental_delegates=[delegate(**options)])


def random_array(rng, shape, dtype, quantised=True):
    """Floats are normal, quantised integers fill their type, and other integers are small."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    if dtype.kind == "c":
        return np.asarray(rng.standard_normal(shape) + 1j * rng.standard_normal(shape), dtype)
    if dtype.kind == "b":
        return np.asarray(rng.integers(0, 2, shape), dtype)
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if quantised else (max(limits.min, -9), 9)
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))


def seeded_inputs(model, seed=0):
    """For a builder.Model, or for an interpreter at its current shapes."""
    rng = np.random.default_rng(seed)
    if isinstance(model, Interpreter):
        specs = [(x["shape"], x["dtype"], x["quantization"][0] != 0) for x in model.get_input_details()]
    else:
        specs = [(x.shape, x.type.dtype, x.type.scale is not None) for x in model.inputs]
    return [random_array(rng, *spec) for spec in specs]


def run(interpreter, inputs):
    """Returns the outputs, first resizing the model if the inputs have other shapes than it."""
    pairs = list(zip(interpreter.get_input_details(), inputs, strict=True))
    resized = [(x["index"], values.shape) for x, values in pairs if tuple(x["shape"]) != values.shape]
    for index, shape in resized:
        interpreter.resize_tensor_input(index, shape)
    if resized:
        interpreter.allocate_tensors()
    for x, values in pairs:
        if values.size:
            interpreter.set_tensor(x["index"], values)
    interpreter.invoke()
    return [_read(interpreter, x) for x in interpreter.get_output_details()]


def _read(interpreter, details):
    if 0 in details["shape"]:  # the host refuses to read a tensor that has no memory
        return np.empty(details["shape"], details["dtype"])
    return interpreter.get_tensor(details["index"])


def settle_shapes(model, host=optimised):
    """Stores in a builder.Model the shapes that the host infers for its main subgraph."""
    tensors = model.tensors()
    computed = {x for op in model.operators for x in op.outputs}
    for details in host(model).get_tensor_details():
        if details["index"] < len(tensors) and tensors[details["index"]] in computed:
            tensors[details["index"]].shape = tuple(details["shape"].tolist())
    return model


class Step(NamedTuple):
    """An entry of an execution plan. A delegate's partition bears the delegate's name."""

    node: int
    name: str
    partition: bool


class _Registration(ctypes.Structure):
    _fields_ = [("functions", ctypes.c_void_p * 5), ("code", ctypes.c_int), ("name", ctypes.c_char_p)]


_GetPlan = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_GetNode = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class _Context(ctypes.Structure):
    _fields_ = [
        ("tensor_count", ctypes.c_size_t),
        ("get_plan", _GetPlan),
        ("unused", ctypes.c_void_p * 5),
        ("get_node", _GetNode),
    ]


_Prepare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Context), ctypes.c_void_p)


class _Delegate(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("prepare", _Prepare),
        ("buffer_functions", ctypes.c_void_p * 3),
        ("flags", ctypes.c_int64),
        ("opaque_builder", ctypes.c_void_p),
    ]


_OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_ALLOW_DYNAMIC_TENSORS = 1


def _read_plan(context):
    plan, steps = ctypes.POINTER(ctypes.c_int)(), []
    context.contents.get_plan(context, ctypes.byref(plan))
    for index in plan[1 : 1 + plan[0]]:
        node, registration = ctypes.c_void_p(), ctypes.POINTER(_Registration)()
        context.contents.get_node(context, index, ctypes.byref(node), ctypes.byref(registration))
        name = _OPERATOR_NAMES[registration.contents.code]
        own_name = registration.contents.name.decode() if name in ("CUSTOM", "DELEGATE") else name
        steps.append(Step(index, own_name, name == "DELEGATE"))
    return steps


def census(interpreter):
    """The execution plan of each subgraph, as a list of Steps.

    Python has no call for it, so a delegate that claims nothing is applied and reads it. That happens once,
    and may reset variables: take the census before setting any tensor."""
    if not hasattr(interpreter, "census"):
        plans = []

        def prepare(context, _):
            plans.append(_read_plan(context))
            return 0

        spy = _Delegate(prepare=_Prepare(prepare), flags=_ALLOW_DYNAMIC_TENSORS)
        interpreter._interpreter.ModifyGraphWithDelegate(ctypes.addressof(spy))
        interpreter.allocate_tensors()
        interpreter.census = (list(plans), spy)  # the host keeps a pointer to the spy
    return interpreter.census[0]


def _is_ours(step):
    return step.partition and "ablegate" in step.name.lower()


def left_to_host(interpreter):
    """Names of the operators, and of other delegates' partitions, that ablegate does not run."""
    return [step.name for plan in census(interpreter) for step in plan if not _is_ours(step)]


def partition_count(interpreter):
    return sum(_is_ours(step) for plan in census(interpreter) for step in plan)


def assert_agree(actual, expected, *, tolerance=FLOAT_TOLERANCE, steps=0):
    """Compares lists of outputs. Floats may differ by `tolerance` of the output's largest finite magnitude
    and integers by `steps`; infinities and NaNs must match."""
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        what = f"output {index}"
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), (
            f"{what} is {ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
        )
        if np.array_equal(ours, theirs):
            continue
        if theirs.dtype.kind in "fc":
            allowed = tolerance * float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=allowed, err_msg=what)
        elif steps:
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), 0, steps, err_msg=what)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=what)


def check(model, inputs=None, *, left=(), host=reference, tolerance=FLOAT_TOLERANCE, steps=0, **options):
    """Asserts that ablegate takes all operators but those in `left` and agrees with the host.

    Returns its outputs."""
    expected = host(model)
    inputs = seeded_inputs(expected) if inputs is None else inputs
    interpreter = delegated(model, **options)
    assert left_to_host(interpreter) == list(left), f"the host was left {left_to_host(interpreter)}"
    outputs = run(interpreter, inputs)
    assert_agree(outputs, run(expected, inputs), tolerance=tolerance, steps=steps)
    return outputs
