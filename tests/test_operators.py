"""Every case, in the host, on each way that ablegate has of computing it."""

from functools import lru_cache

import pytest

import host
from cases import CASES

SETTINGS = {
    "CpuRef": {"backends": "CpuRef"},
    "default": {},
    "threaded": {"threads": 3},
    "portable": {"isa": "portable"},
}


@lru_cache(maxsize=len(SETTINGS))
def two_invocations(case, setting):
    interpreter = host.delegated(case.content, **SETTINGS[setting])
    assert case.may_leave or host.left_to_host(interpreter) == []
    return [host.run(interpreter, case.inputs) for _ in range(2)]


@pytest.mark.parametrize(
    ("case", "setting"), [pytest.param(c, s, id=f"{c.name}-{s}") for c in CASES for s in SETTINGS]
)
def test_agrees_with_the_host(case, setting):
    for invocation, outputs in enumerate(two_invocations(case, setting)):
        case.check(outputs, invocation)
        if case.repeatable and setting != "CpuRef":
            host.assert_agree(outputs, two_invocations(case, "CpuRef")[invocation])


def test_case_names_are_unique():
    assert len({case.name for case in CASES}) == len(CASES)
