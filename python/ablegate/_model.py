"""Runs a model on NumPy arrays, with no interpreter."""

import copy
import ctypes
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._library import CTensor, Error, Handle, library, listed, open_model, text

# By ablegate_type.
_DTYPES = [
    np.dtype(n)
    for n in (
        "V",
        "float32",
        "float16",
        "int8",
        "uint8",
        "int16",
        "int32",
        "int64",
        "bool",
        "uint16",
        "uint32",
        "uint64",
        "complex64",
    )
]


@dataclass(frozen=True)
class Tensor:
    """An input or an output. If `scale` is not 0, its real values are `scale * (value - zero_point)`."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    dynamic_axes: tuple[int, ...]
    scale: float
    zero_point: int


def _shape(tensor: CTensor) -> tuple[int, ...]:
    return tuple(tensor.shape[: tensor.rank])


def _describe(tensor: CTensor) -> Tensor:
    axes = tuple(axis for axis in range(tensor.rank) if tensor.dynamic_axes >> axis & 1)
    return Tensor(
        text(tensor.name), _DTYPES[tensor.type], _shape(tensor), axes, tensor.scale, tensor.zero_point
    )


def _convert(value: ArrayLike, tensor: CTensor) -> NDArray[Any]:
    """Dense and of the tensor's type. An array does not cross between floats and integers, as that usually
    takes a scaling which only the caller knows."""
    array, dtype = np.asarray(value), _DTYPES[tensor.type]
    if array.dtype != dtype:
        problem = f"input '{text(tensor.name)}' is {dtype}"
        crosses = isinstance(value, np.ndarray) and (array.dtype.kind in "fc") != (dtype.kind in "fc")
        if crosses or array.dtype.kind not in "fiub" + dtype.kind:
            raise TypeError(f"{problem}, not {array.dtype}")
        if dtype.kind not in "fc" and not np.array_equal(array.astype(dtype), array):
            raise ValueError(f"{problem}, which cannot hold the given values")
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    return array.astype(dtype, order="C")


class Model:
    """One signature of a .tflite model, given as a path or as bytes; by default its main graph.

    Options are those of `load_delegate`. Calls from several threads take turns: give each thread a `clone`
    to run them at once."""

    def __init__(
        self, source: str | os.PathLike[str] | bytes, signature: str | None = None, **options: object
    ) -> None:
        self._api = library()
        self._model = open_model(source, options)
        self._start_session(signature)

    def _start_session(self, signature: str | None) -> None:
        api, name = self._api, None if signature is None else signature.encode()
        self._session = Handle(api.ablegate_session_create, api.ablegate_session_destroy, self._model, name)
        self._signature = signature
        self._inputs = listed(api.ablegate_input, self._session)
        self._outputs = listed(api.ablegate_output, self._session)
        self._names = [text(tensor.name) for tensor in self._inputs]
        self._lock = threading.RLock()

    def _check(self, succeeded: bool) -> None:
        if not succeeded:
            raise Error(text(self._api.ablegate_last_error(self._session)))

    @property
    def signatures(self) -> list[str]:
        """The names of all the model's signatures."""
        return [text(x.name) for x in listed(self._api.ablegate_model_signature, self._model) if x.name]

    @property
    def inputs(self) -> list[Tensor]:
        return [_describe(tensor) for tensor in self._inputs]

    @property
    def outputs(self) -> list[Tensor]:
        """Their shapes are those of the last run, or before one the file's."""
        return [_describe(tensor) for tensor in self._outputs]

    def clone(self, signature: str | None = None) -> "Model":
        """A fresh session of this signature, which shares its packed weights, or of another."""
        other = copy.copy(self)
        other._start_session(self._signature if signature is None else signature)
        return other

    def _index(self, name: str) -> int:
        if name not in self._names:
            raise TypeError(f"the model has no input '{name}'; its inputs are {self._names}")
        return self._names.index(name)

    def resize(self, which: int | str, shape: Sequence[int]) -> None:
        """Gives an input, by index or name, any shape. Dynamic axes follow the arrays without this."""
        extents = (ctypes.c_int32 * len(shape))(*shape)
        if list(extents) != list(shape):
            raise ValueError(f"the shape {tuple(shape)} is too large")
        index = self._index(which) if isinstance(which, str) else which
        with self._lock:
            self._check(self._api.ablegate_resize_input(self._session, index, extents, len(shape)))

    def _follow_shape(self, index: int, shape: tuple[int, ...]) -> None:
        tensor = _describe(self._inputs[index])
        fixed = [axis for axis in range(len(tensor.shape)) if axis not in tensor.dynamic_axes]
        if len(shape) != len(tensor.shape) or any(shape[axis] != tensor.shape[axis] for axis in fixed):
            raise ValueError(f"input '{tensor.name}' has shape {tensor.shape}, not {shape}; see Model.resize")
        self.resize(index, shape)

    def run(self, /, *inputs: ArrayLike, **named: ArrayLike) -> list[NDArray[Any]]:
        """Takes every input, in order or by name, and returns the outputs as new arrays."""
        given = dict(enumerate(inputs)) | {self._index(name): value for name, value in named.items()}
        if not len(given) == len(inputs) + len(named) == len(self._inputs):
            raise TypeError(f"the model takes each of {self._names} once")
        arrays = [_convert(given[index], tensor) for index, tensor in enumerate(self._inputs)]
        api, session = self._api, self._session
        with self._lock:
            for index, array in enumerate(arrays):
                if array.shape != _shape(self._inputs[index]):
                    self._follow_shape(index, array.shape)
                self._check(api.ablegate_bind_input(session, index, array.ctypes.data, array.nbytes))
            self._check(api.ablegate_plan(session))
            outputs = [np.empty(_shape(tensor), _DTYPES[tensor.type]) for tensor in self._outputs]
            for index, array in enumerate(outputs):
                self._check(api.ablegate_bind_output(session, index, array.ctypes.data, array.nbytes))
            self._check(api.ablegate_run(session))
        return outputs

    def reset(self) -> None:
        """Returns recurrent state, which otherwise carries from run to run, to its start."""
        with self._lock:
            self._api.ablegate_reset(self._session)
