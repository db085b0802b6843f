"""The engines being compared, behind one small interface."""

import importlib
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .._host import host, load_delegate

Arrays = list[NDArray[Any]]

PRECISIONS = ("reduce-fp32-to-bf16", "reduce-fp32-to-fp16")
OPENVINO = ("openvino", "openvino-default")


@dataclass(frozen=True)
class Job:
    """A model, and the command's flags."""

    model: Path
    threads: int = 1
    options: dict[str, str] = field(default_factory=dict)
    inputs: list[Path] = field(default_factory=list)  # none for seeded inputs
    pixels: str | None = None
    seed: int = 0
    seconds: float = 0.5
    check_seconds: float = 30
    tolerance: float | None = None
    reference: Path | None = None
    precisions: bool = False
    paced: bool = False
    openvino: bool = False


class Engine(Protocol):
    invoke: Callable[[], object]

    def feed(self, inputs: Arrays) -> None: ...
    def results(self) -> Arrays: ...


class Interpreter:
    """The host, as "ablegate", one of PRECISIONS, "xnnpack", or its own "optimised" or "reference" kernels.

    What ablegate declines goes to XNNPACK, as it does in a user's program."""

    _RESOLVERS = {"optimised": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reference": "BUILTIN_REF"}

    def __init__(self, job: Job, name: str) -> None:
        # The report says when a precision has no effect, so the library need not.
        precision = {name: "true", "logging-severity": "error"} if name in PRECISIONS else {}
        is_ours = name == "ablegate" or precision
        self.host = host().Interpreter(
            model_path=str(job.model),
            num_threads=job.threads,
            experimental_delegates=[load_delegate(**job.options | precision)] if is_ours else [],
            experimental_op_resolver_type=host().OpResolverType[self._RESOLVERS.get(name, "AUTO")],
        )
        self.invoke: Callable[[], object] = self.host.invoke

    def feed(self, inputs: Arrays) -> None:
        pairs = list(zip(self.host.get_input_details(), inputs, strict=True))
        for details, array in pairs:
            if tuple(details["shape"]) != array.shape:
                self.host.resize_tensor_input(details["index"], array.shape)
        self.host.allocate_tensors()
        for details, array in pairs:
            self.host.set_tensor(details["index"], array)

    def results(self) -> Arrays:
        return [self.host.get_tensor(details["index"]) for details in self.host.get_output_details()]


class OpenVino:
    """OpenVINO's CPU device, held to float32 or at the precision that it chooses."""

    def __init__(self, job: Job, in_float32: bool) -> None:
        # Importing OpenVINO reports usage over the network, unless this package cannot be imported.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": job.threads,
            # The other engines leave the placing of threads to the system too.
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        if in_float32:
            settings |= {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        compiled = importlib.import_module("openvino").Core().compile_model(str(job.model), "CPU", settings)
        self._request = compiled.create_infer_request()
        self.invoke: Callable[[], object] = lambda: self._request.infer(share_outputs=True)
        ports = Interpreter(job, "xnnpack").host
        self._inputs = [details["name"] for details in ports.get_input_details()]
        self._outputs = [details["name"] for details in ports.get_output_details()]

    def feed(self, inputs: Arrays) -> None:
        for name, array in zip(self._inputs, inputs, strict=True):
            tensor = self._request.get_tensor(name)
            tensor.shape = list(array.shape)
            tensor.data[...] = array

    def results(self) -> Arrays:
        return [np.array(self._request.get_tensor(name).data) for name in self._outputs]


def open_engine(job: Job, name: str) -> Engine:
    return OpenVino(job, name == "openvino") if name in OPENVINO else Interpreter(job, name)


def answers(job: Job, samples: list[Arrays], name: str, seconds: float = math.inf) -> list[Arrays]:
    """The outputs for each sample. After so many seconds it starts no further one."""
    engine, runs = open_engine(job, name), []
    deadline = time.monotonic() + seconds
    for inputs in samples:
        engine.feed(inputs)
        engine.invoke()
        runs.append(engine.results())
        if time.monotonic() > deadline:
            break
    return runs
