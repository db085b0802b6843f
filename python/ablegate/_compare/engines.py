"""The engines being compared, behind one small interface."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .._host import host, load_delegate

Arrays = list[NDArray[Any]]


@dataclass(frozen=True)
class Job:
    model: Path
    threads: int
    options: dict[str, str]
    inputs: list[Path]  # .npy files; none for seeded inputs
    seed: int
    seconds: float
    tolerance: float | None


class Engine(Protocol):
    invoke: Callable[[], object]

    def feed(self, inputs: Arrays) -> None: ...
    def results(self) -> Arrays: ...


class Interpreter:
    """The host, as "ablegate" or "xnnpack", or on its own "optimised" or "reference" kernels.

    What ablegate declines goes to XNNPACK, as it does in a user's program."""

    _RESOLVERS = {"optimised": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reference": "BUILTIN_REF"}

    def __init__(self, job: Job, name: str, **options: object) -> None:
        self.host = host().Interpreter(
            model_path=str(job.model),
            num_threads=job.threads,
            experimental_delegates=[load_delegate(**job.options | options)] if name == "ablegate" else [],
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
    """OpenVINO's CPU device, held to float32 where it would otherwise choose a lower precision."""

    def __init__(self, job: Job) -> None:
        # Importing OpenVINO reports usage over the network, unless this package cannot be imported.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": job.threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            # The other engines leave the placing of threads to the system too.
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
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
    return OpenVino(job) if name == "openvino" else Interpreter(job, name)
