"""Every case, in the host, on each way that ablegate has of computing it."""

import re

import pytest

import host
from cases import CASES
from instruction_sets import NATIVE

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


def test_every_operator_in_the_manual_has_a_case():
    table = (host.ROOT / "docs" / "operators.md").read_text()
    listed = set(re.findall(r"^\| (\w+) \| \d+ \|", table, re.MULTILINE))
    tested = {case.name.split("-")[0].replace("_", "").upper() for case in CASES}
    untested = {name for name in listed if name.replace("_", "").upper() not in tested}
    assert untested == {"DENSIFY"}  # which only makes constants: see test_graph.py
