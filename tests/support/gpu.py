"""Runs models on GpuAcc, and reports where each step ran."""

import ctypes
import json
import os
import tempfile
from pathlib import Path

import pytest

import host

# PoCL would otherwise compile each kernel again for every shape of work-group.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")

# PoCL takes a second to compile a kernel, most of it to optimise. So unless this is set, only a sample of the
# tests runs, unoptimised.
EVERYTHING = bool(os.environ.get("ABLEGATE_ALL_GPU_TESTS"))
if not EVERYTHING:
    os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")


def sample(always, otherwise):
    return [*always, *(otherwise if EVERYTHING else ())]


def devices():
    library, name, names = ctypes.CDLL(str(host.LIBRARY)), ctypes.create_string_buffer(256), []
    while library.ablegate_gpu_name(len(names), name, ctypes.c_size_t(len(name))):
        names.append(name.value.decode())
    return names


def require_device():
    if not devices():
        pytest.skip("there is no OpenCL device; install pocl-opencl-icd and ocl-icd-libopencl1")


class Traced:
    """A delegate that serves any number of models, so that each kernel is built once."""

    def __init__(self, backends="GpuAcc", **options):
        self.folder = tempfile.TemporaryDirectory()
        self.trace, self.seen = Path(self.folder.name) / "trace.json", 0
        self.delegate = host.delegate(backends=backends, profile_file=self.trace, **options)

    def open(self, model):
        return host.optimised(model, experimental_delegates=[self.delegate])

    def new_steps(self):
        """The backend and the operators of each step that has run since the last call."""
        with self.trace.open() as file:
            file.seek(self.seen)
            lines = file.read().splitlines()
            self.seen = file.tell() - len("\n]}\n")
        events = [json.loads(line.rstrip(",")) for line in lines if '"ph":"X"' in line]
        return [(event["cat"], event["name"]) for event in events]
