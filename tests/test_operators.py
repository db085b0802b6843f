"""Every case, in the host, on each way that ablegate has of computing it."""

import copy
import re

import numpy as np
import pytest

import ablegate
import host
from builder import Model
from cases import CASES
from cases.case import HALF_STEP, TYPES
from cases.elementwise import COMPARISONS
from instruction_sets import NATIVE

pytestmark = pytest.mark.address_sanitizer

SETTINGS = {
    "CpuRef": {"backends": "CpuRef"},
    "default": {},
    "threaded": {"threads": 3},
} | {isa: {"isa": isa} for isa in NATIVE[:-1]}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_the_host(case):
    first = {}
    for setting, options in SETTINGS.items():
        print(setting)  # shown on failure
        interpreter = host.delegated(case.content, **options)
        assert case.may_leave or host.left_to_host(interpreter) == []
        for invocation in range(2):
            outputs = host.run(interpreter, case.inputs)
            if case.repeatable and invocation in first:
                host.assert_agree(outputs, first[invocation])
            else:
                case.check(outputs, invocation)
                first[invocation] = outputs


def test_case_names_are_unique():
    assert len({case.name for case in CASES}) == len(CASES)


# For each builtin operator in the manual, its newest version and its types.
MANUAL = {
    name: (int(version), types)
    for name, version, types in re.findall(
        r"^\| (\w+) \| (\d+) \| (.*?) \|", (host.ROOT / "docs" / "operators.md").read_text(), re.MULTILINE
    )
    if name != "DENSIFY"  # which only makes constants: see test_graph.py
}


def first_case(name):
    """A case of the operator alone, in float32 if it takes that, and a copy of its model to change."""
    cases = [x for x in CASES if x.name.startswith(name + "-")]
    case = next((x for x in cases if x.form == "float32"), cases[0])
    model = Model()
    model.inputs, model.outputs, model.operators, model.graphs[1:] = copy.deepcopy(
        (case.model.inputs, case.model.outputs, case.model.operators, case.model.graphs[1:])
    )
    assert [op.name for op in model.operators] == [name]
    return case, model


@pytest.mark.parametrize("name", MANUAL)
def test_the_newest_version_is_taken_and_no_later_one(name):
    case, model = first_case(name)
    (op,) = model.operators
    op.version = MANUAL[name][0]
    interpreter = host.delegated(model)
    assert host.left_to_host(interpreter) == []
    case.check(host.run(interpreter, case.inputs))
    op.version += 1
    with pytest.raises(ablegate.Error, match=f"version {op.version} is newer"):
        ablegate.Model(bytes(model))


def forms_without_a_case(name):
    types = MANUAL[name][1].replace("any", "float32, float16, int8†, uint8†, int16†, int32, int64, bool")
    listed = {*re.findall(r"\w+", types), *("plain_" + x for x in re.findall(r"(\w+)†", types))}
    if name in COMPARISONS:
        listed -= {"plain_int8", "plain_uint8"}  # on which the host aborts
    calibrated = {"i8": "int8", "u8": "uint8", "i16": "int16"}
    covered = {calibrated.get(x.form, x.form) for x in CASES if x.name.startswith(name + "-")}
    return sorted(listed & TYPES.keys() - covered)


def retyped(name, kind):
    """The operator's first case in another type. Integers are small, and are no cause to divide by zero."""
    case, model = first_case(name)
    rng, span = np.random.default_rng(0), (0, 2) if kind.name == "bool" else (1, 6)

    def convert(values):
        if values is None or values.dtype != np.float32:
            return values
        return np.asarray(values if kind.name == "float16" else rng.integers(*span, values.shape), kind.dtype)

    for x in (x for graph in model.graphs for x in graph.tensors()):
        if x.type.name == "float32":
            x.type, x.data = kind, convert(x.data)
    return model, [convert(x) for x in case.inputs]


def test_the_types_that_have_no_case_agree_with_the_host_too():
    compared = 0
    for name in sorted(MANUAL.keys() - {"QUANTIZE", "DEQUANTIZE"}):  # whose cases name their own types
        for form in forms_without_a_case(name):
            print(name, form)  # shown on failure
            model, inputs = retyped(name, TYPES[form])
            try:
                host.run(host.optimised(model), inputs)
            except RuntimeError:
                continue  # the host has no kernel to compare with
            rounds = name in ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
            host.check(model, inputs, host=host.optimised, tolerance=HALF_STEP, steps=int(rounds))
            compared += 1
    assert compared > 150
