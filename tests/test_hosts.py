"""One binary in hosts of several releases, and the examples."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import arm_host
import c_host
import host
import scenes
from processes import finish
from scenes import SCENES

HERE = Path(__file__).parent
# The folder under .venv-hosts, the module, and the first Python for which it has no wheel.
PYTHON_HOSTS = [
    ("litert-1", "ai_edge_litert.interpreter", (3, 13)),
    ("tflite-runtime", "tflite_runtime.interpreter", (3, 12)),
]


def smoke(tmp_path, python, module, library, **variables):
    """Runs every scene in one process of another host, and returns what that printed."""
    folders = [tmp_path / name for name in SCENES]
    for folder, (model, *_) in zip(folders, SCENES.values(), strict=True):
        folder.mkdir()
        (folder / "model.tflite").write_bytes(bytes(model))
        np.savez(folder / "inputs.npz", *scenes.inputs())
    result = finish(*python, HERE / "hosts/smoke.py", module, library, *folders, env=os.environ | variables)

    for folder, (model, left, partitions) in zip(folders, SCENES.values(), strict=True):
        print(folder.name)  # shown on failure
        log, expected = (folder / "log").read_text(), host.optimised(model)
        assert set(re.findall(r"declined (\w+)", log)) == left
        unprepared = 0 if {"WHILE", "IF"} & left else len(model.graphs) - 1
        assert log.count("planned") >= partitions - unprepared
        host.assert_agree(
            list(np.load(folder / "outputs.npz").values()),
            [y for x in scenes.inputs() for y in host.run(expected, [x])],
        )
    return result.stdout


@pytest.mark.parametrize(("folder", "module", "too_new"), PYTHON_HOSTS, ids=[x[0] for x in PYTHON_HOSTS])
def test_older_python_hosts(tmp_path, folder, module, too_new):
    if sys.version_info >= too_new:
        pytest.skip("this host has no wheel for this Python")
    printed = smoke(tmp_path, [sys.executable], module, host.LIBRARY, PYTHONPATH=str(c_host.HOSTS / folder))
    assert printed.startswith(str(c_host.HOSTS / folder))
    assert "released" in printed or folder != "tflite-runtime"


@arm_host.needed
@pytest.mark.parametrize(("core", "isa"), [("cortex-a53", "neon"), ("cortex-a76", "dotprod")])
def test_the_arm_host(tmp_path, core, isa):
    library = Path(f"{host.LIBRARY.parent}-aarch64") / host.LIBRARY.name
    printed = smoke(tmp_path, arm_host.python(tmp_path, core), "ai_edge_litert.interpreter", library)
    assert printed.startswith(str(arm_host.FOLDER))
    assert f"CpuAcc uses {isa}" in (tmp_path / "whole" / "log").read_text()


def assert_example_works(tmp_path, *command):
    model = tmp_path / "model.tflite"
    model.write_bytes(bytes(scenes.classifier()))
    result = finish(*command, model, "logging-severity=info")
    assert "took 5 of 5 nodes" in result.stderr
    (expected,) = host.run(host.reference(model), [np.ones((1, 4, 4, 3), np.float32)])
    host.assert_agree([np.float32(result.stdout.split())], [expected.ravel()])


def test_the_python_example(tmp_path):
    assert_example_works(tmp_path, sys.executable, host.ROOT / "examples/delegate.py", host.LIBRARY)


@pytest.mark.parametrize("create", ["ablegate_opaque_delegate_create", "ablegate_delegate_create"])
def test_the_c_example(tmp_path, create):
    program = tmp_path / "delegate"
    flags = ["-Wall", "-Wextra", "-Werror", f"-Dablegate_opaque_delegate_create={create}"]
    flags += [f"-I{host.ROOT}/include", f"-I{HERE}/hosts/include"]
    libraries = [word for x in (host.LIBRARY, c_host.LIBRARY) for word in (x, f"-Wl,-rpath,{x.parent}")]
    finish("cc", *flags, host.ROOT / "examples/delegate.c", *libraries, "-o", program)
    assert_example_works(tmp_path, program)

    refused = finish(program, "model.tflite", "isa", status=2)
    assert refused.stderr == "option 'isa' is not of the form key=value\n"
