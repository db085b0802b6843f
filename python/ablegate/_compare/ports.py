"""A model's inputs and outputs, and the real values that their elements stand for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Port:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    dynamic_axes: tuple[int, ...] = ()
    scale: float = 0  # 0 if it is not quantised
    zero_point: int = 0
    step: float = 0  # the scale, or for a float output that of the tensor which it is dequantised from

    def __str__(self) -> str:
        return f"'{self.name}', {self.dtype} {list(self.shape)}"

    def real(self, stored: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((stored.astype(float) - self.zero_point) * self.scale) if self.scale else stored

    def stored(self, real: NDArray[Any]) -> NDArray[Any]:
        if self.scale:
            limits = np.iinfo(self.dtype)
            real = np.clip(np.round(real / self.scale) + self.zero_point, limits.min, limits.max)
        return np.asarray(real, self.dtype)


@dataclass(frozen=True)
class Ports:
    inputs: list[Port]
    outputs: list[Port]
    quantised: bool  # whether any tensor is, be it only weights


def read_ports(interpreter: Any) -> Ports:
    """Ports bear the names of the main graph's signature, which survive quantisation, if it has one."""
    tensors = {x["index"]: x for x in interpreter.get_tensor_details()}
    sources = {
        node["outputs"][0]: tensors[node["inputs"][0]]
        for node in interpreter._get_ops_details()
        if node["op_name"] == "DEQUANTIZE"
    }

    def port(details: dict[str, Any], names: dict[int, str]) -> Port:
        index, dtype = details["index"], np.dtype(details["dtype"])
        scale, zero_point = details["quantization"] if dtype.kind in "iu" else (0, 0)
        dynamic_axes = tuple(np.flatnonzero(details["shape_signature"] < 0).tolist())
        step = sources[index]["quantization"][0] if index in sources else scale
        shape = tuple(details["shape"].tolist())
        return Port(names.get(index, details["name"]), dtype, shape, dynamic_axes, scale, zero_point, step)

    signatures = interpreter._get_full_signature_list().values()

    def side(kind: str, ports: list[dict[str, Any]]) -> list[Port]:
        candidates = ({index: name for name, index in each[kind].items()} for each in signatures)
        names = next((x for x in candidates if x.keys() == {each["index"] for each in ports}), {})
        return [port(details, names) for details in ports]

    return Ports(
        side("inputs", interpreter.get_input_details()),
        side("outputs", interpreter.get_output_details()),
        any(len(x["quantization_parameters"]["scales"]) for x in tensors.values()),
    )
