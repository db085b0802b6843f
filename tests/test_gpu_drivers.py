"""Finding an OpenCL driver, and the declarations through which it is called."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import host
from test_gpu import convolution

# Like a board's driver, it has OpenCL's functions itself and needs no ICD loader.
WHOLE_DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt.so")
NAMES = ["libOpenCL.so.1", "libOpenCL.so", "libGLES_mali.so", "libmali.so", "libmali.so.1"]
HEADER = host.ROOT / "src/backends/opencl/driver.h"


def compile_c(source, *flags):
    subprocess.run(["cc", "-x", "c", "-", *flags], input=source, text=True, check=True)


@pytest.fixture
def inspect(tmp_path):
    """On a board whose libraries are in `tmp_path`, and whose ICD loader knows no driver."""
    (tmp_path / "model.tflite").write_bytes(bytes(convolution()))

    def run(backends="GpuAcc,CpuAcc"):
        words = [host.LIBRARY.parent / "ablegate", "inspect", "model.tflite", "--json"]
        words += [f"--option=backends={backends}", "--option=logging-severity=info"]
        environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path)}
        return subprocess.run(
            words, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )

    return run


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_boards_driver_is_found_when_the_loader_has_none(inspect, tmp_path, name):
    if not WHOLE_DRIVER.exists():
        pytest.skip("install oclgrind")
    (tmp_path / name).symlink_to(WHOLE_DRIVER)
    report = json.loads(inspect().stdout)
    assert report["gpu_devices"] == ["Oclgrind Simulator"]
    assert {step["backend"] for step in report["steps"]} == {"GpuAcc"}


def test_without_a_device_it_says_what_was_wrong_with_each_library(inspect, tmp_path):
    functions = re.findall(r"F\([\w *]+, (\w+),", HEADER.read_text())
    idle = [f"int cl{name}(void) {{ return -1; }}" for name in functions if name != "GetPlatformIDs"]
    one_platform = "int clGetPlatformIDs(int room, void **all, int *count) { *count = 1; return 0; }"
    only_graphics = "void open_window(void); void draw(void) { open_window(); }"
    for name, source in (
        ("libOpenCL.so", "\n".join([*idle, one_platform])),
        ("libGLES_mali.so", only_graphics),
    ):
        compile_c(source, "-shared", "-fPIC", "-o", tmp_path / name)
    (tmp_path / "libmali.so").write_text("damaged")

    faults = ["it lists no platform", "it lists no device", "it lacks clGetPlatformIDs"]
    faults += [".*libmali.so: file too short", "cannot open shared object file: .*"]
    tried = ", ".join(rf"{name} \({fault}\)" for name, fault in zip(NAMES, faults, strict=True))
    done = inspect()
    assert {step["backend"] for step in json.loads(done.stdout)["steps"]} == {"CpuAcc"}
    assert re.search(f"skipped backend GpuAcc: OpenCL finds no device. Tried {tried}\n", done.stderr)
    done = inspect("GpuAcc")
    assert done.returncode == 1
    assert re.search(f"none of 'GpuAcc' is available.*Tried {tried}", done.stderr)


def test_the_declarations_agree_with_the_headers_of_khronos():
    if not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("install opencl-c-headers")
    handles = {"Platform": "platform_id", "Device": "device_id", "Queue": "command_queue", "Buffer": "mem"}
    handles |= {name: name.lower() for name in ("Context", "Program", "Kernel", "Event")}
    constants = re.findall(r"(CL_\w+) = ", HEADER.read_text())
    assert constants
    lines = [f"#define Cl{ours} _cl_{theirs}" for ours, theirs in handles.items()]
    lines += [f'#include "{HEADER}"', *(f"enum {{ OUR_{name} = {name} }};" for name in constants)]
    lines += ["#define CL_TARGET_OPENCL_VERSION 120", "#include <CL/cl.h>"]
    lines += [f'_Static_assert(OUR_{name} == {name}, "{name}");' for name in constants]
    lines += [
        "#define ASSIGN(result, name, ...) .name = cl##name,",
        "Driver theirs = {CL_FUNCTIONS(ASSIGN)};",
    ]
    compile_c("\n".join(lines), "-fsyntax-only", "-Werror", f"-I{host.ROOT / 'src'}")
