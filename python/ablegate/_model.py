"""Runs a model on NumPy arrays, with no interpreter."""

import copy
import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._library import CTensor, Error, Handle, Section, Source, library, listed, open_model, text
from ._turns import new_lock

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


def _quantise(value: ArrayLike, tensor: CTensor) -> ArrayLike:
    """Floats for a quantised input become its levels; anything else is left as it is."""
    array, dtype = np.asarray(value), _DTYPES[tensor.type]
    if not tensor.scale or dtype.kind not in "iu" or array.dtype.kind != "f":
        return value
    if np.isnan(array).any():
        raise ValueError(f"input '{text(tensor.name)}' is {dtype}, which cannot hold NaN")
    levels = np.rint(array.astype(np.float64) / tensor.scale) + tensor.zero_point
    return np.asarray(np.clip(levels, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def _dequantise(array: NDArray[Any], tensor: CTensor) -> NDArray[Any]:
    if not tensor.scale or array.dtype.kind not in "iu":
        return array
    return np.asarray((array.astype(np.float32) - tensor.zero_point) * tensor.scale, np.float32)


def _copy_out(tensor: CTensor) -> NDArray[Any]:
    array = np.empty(_shape(tensor), _DTYPES[tensor.type])
    ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
    return array


def _find(which: int | str, tensors: Sequence[CTensor], shown: Sequence[int], role: str) -> int:
    """The library's index for a name, or for a place among the tensors that are `shown`."""
    if not isinstance(which, str):
        if not 0 <= which < len(shown):
            raise Error(f"there is no {role} {which}; the model has {len(shown)}")
        return shown[which]
    names = [text(tensor.name) for tensor in tensors]
    if which not in names:
        raise TypeError(f"the model has no {role} '{which}'; its {role}s are {names}")
    return names.index(which)


class Model:
    """One signature of a .tflite or .litertlm model, given as a path or as bytes; by default its main graph.

    Options are those of `load_delegate`. Calls from several threads take turns: give each thread a `clone`
    to run them at once. With `real_values`, `run` quantises the floats that it is given for a quantised
    input, and returns quantised outputs as float32."""

    _session: Handle

    def __init__(
        self,
        source: Source,
        signature: str | None = None,
        *,
        real_values: bool = False,
        **options: object,
    ) -> None:
        self._api = library()
        self._model = open_model(source, options)
        self._real_values = real_values
        self._start_session(signature, shares_variables=False)

    def _start_session(self, signature: str | None, shares_variables: bool) -> None:
        api, name = self._api, None if signature is None else signature.encode()
        if shares_variables:
            create, origin = api.ablegate_session_create_sharing, self._session
        else:
            create, origin, self._lock = api.ablegate_session_create, self._model, new_lock()
        self._session = Handle(create, api.ablegate_session_destroy, origin, name)
        self._signature = signature
        self._inputs = listed(api.ablegate_input, self._session)
        self._outputs = listed(api.ablegate_output, self._session)
        self._indices = {text(x.name): index for index, x in reversed(list(enumerate(self._inputs)))}
        self._carried: dict[int, int] = {}  # from an output to an input
        # What `run` takes and returns.
        self._taken, self._returned = list(range(len(self._inputs))), list(range(len(self._outputs)))

    def _check(self, succeeded: bool) -> None:
        if not succeeded:
            raise Error(text(self._api.ablegate_last_error(self._session)))

    @property
    def signatures(self) -> list[str]:
        """The names of all the model's signatures."""
        return [text(x.name) for x in listed(self._api.ablegate_model_signature, self._model) if x.name]

    @property
    def inputs(self) -> list[Tensor]:
        return [_describe(self._inputs[index]) for index in self._taken]

    @property
    def outputs(self) -> list[Tensor]:
        """Their shapes are those of the last run, or before one the file's."""
        return [_describe(self._outputs[index]) for index in self._returned]

    @property
    def state(self) -> dict[str, NDArray[Any]]:
        """Copies of the carried values, by the names of their inputs."""
        with self._lock:
            return {text(self._inputs[i].name): _copy_out(self._inputs[i]) for i in self._carried.values()}

    def _sections(self) -> list[Section]:
        return [Section(self._model, x) for x in listed(self._api.ablegate_model_section, self._model)]

    def clone(self, signature: str | None = None, *, share_variables: bool = False) -> "Model":
        """A fresh session of this signature or of another, which shares the packed weights.

        It carries what this one does, as far as it has the same names. With `share_variables` it also has
        this one's variables and carried values, and the two take turns."""
        other = copy.copy(self)
        other._start_session(self._signature if signature is None else signature, share_variables)
        outputs = {text(tensor.name) for tensor in other._outputs}
        for output, index in self._carried.items():
            source, target = text(self._outputs[output].name), _describe(self._inputs[index])
            if source in outputs and target.name in other._indices:
                if target.dynamic_axes or other._signature == self._signature:
                    other.resize(target.name, target.shape)
                other.carry(source, target.name)
        return other

    def resize(self, which: int | str, shape: Sequence[int]) -> None:
        """Gives an input, by index or name, any shape. Dynamic axes follow the arrays without this."""
        self._resize(_find(which, self._inputs, self._taken, "input"), shape)

    def _resize(self, index: int, shape: Sequence[int]) -> None:
        extents = (ctypes.c_int32 * len(shape))(*shape)
        if list(extents) != list(shape):
            raise ValueError(f"the shape {tuple(shape)} is too large")
        with self._lock:
            self._check(self._api.ablegate_resize_input(self._session, index, extents, len(shape)))

    def carry(self, output: int | str, to: int | str | None = None) -> None:
        """Keeps an output as an input's value for the next run; by default, as that of the same name.

        It starts as zeros, and is updated in place. Both leave `inputs`, `outputs` and `run`, which may still
        be given the input by name to set it."""
        with self._lock:
            source = _find(output, self._outputs, self._returned, "output")
            name = text(self._outputs[source].name) if to is None else to
            target = _find(name, self._inputs, self._taken, "input")
            self._check(self._api.ablegate_carry(self._session, source, target))
            self._carried[source] = target
            self._returned.remove(source)
            self._taken.remove(target)

    def _follow_shape(self, index: int, arrays: Mapping[int, NDArray[Any]]) -> None:
        tensor, shape = _describe(self._inputs[index]), arrays[index].shape
        fixed = [axis for axis in range(len(tensor.shape)) if axis not in tensor.dynamic_axes]
        if len(shape) != len(tensor.shape) or any(shape[axis] != tensor.shape[axis] for axis in fixed):
            advice = "; see Model.resize" if self._could_resize(arrays) else ", and the model fixes that"
            raise ValueError(f"input '{tensor.name}' has shape {tensor.shape}, not {shape}{advice}")
        self._resize(index, shape)

    def _could_resize(self, arrays: Mapping[int, NDArray[Any]]) -> bool:
        """Whether a session of its own can be planned for these shapes."""
        trial = self.clone()
        try:
            for index, array in arrays.items():
                if array.shape != _shape(trial._inputs[index]):
                    trial._resize(index, array.shape)
            trial._check(self._api.ablegate_plan(trial._session))
        except Error:
            return False
        return True

    def _gather(self, inputs: Sequence[ArrayLike], named: Mapping[str, ArrayLike]) -> dict[int, NDArray[Any]]:
        """The arguments of `run`, converted, by the library's indices."""
        given = dict(zip(self._taken, inputs, strict=False))
        for name, value in named.items():
            given[
                self._indices[name] if name in self._indices else _find(name, self._inputs, [], "input")
            ] = value
        if len(given) != len(inputs) + len(named) or not given.keys() >= set(self._taken):
            raise TypeError(f"the model takes each of {[x.name for x in self.inputs]} once")
        if self._real_values:
            given = {index: _quantise(value, self._inputs[index]) for index, value in given.items()}
        return {index: _convert(value, self._inputs[index]) for index, value in given.items()}

    def run(self, /, *inputs: ArrayLike, **named: ArrayLike) -> list[NDArray[Any]]:
        """Takes every input, in order or by name, and returns the outputs as new arrays."""
        arrays, api, session = self._gather(inputs, named), self._api, self._session
        with self._lock:
            for index, array in arrays.items():
                if array.shape != _shape(self._inputs[index]):
                    self._follow_shape(index, arrays)
                self._check(api.ablegate_bind_input(session, index, array.ctypes.data, array.nbytes))
            self._check(api.ablegate_plan(session))
            tensors = [self._outputs[index] for index in self._returned]
            bound = [None if x.is_sized_by_run else np.empty(_shape(x), _DTYPES[x.type]) for x in tensors]
            for index, output in zip(self._returned, bound, strict=True):
                place = (None, 0) if output is None else (output.ctypes.data, output.nbytes)
                self._check(api.ablegate_bind_output(session, index, *place))
            self._check(api.ablegate_run(session))
            outputs = [
                _copy_out(x) if array is None else array for array, x in zip(bound, tensors, strict=True)
            ]
        return list(map(_dequantise, outputs, tensors)) if self._real_values else outputs

    def cancel(self) -> None:
        """Makes a `run` on another thread raise `Error`, as for a loop that does not end."""
        self._api.ablegate_cancel(self._session)

    def reset(self) -> None:
        """Returns recurrent state, variables and carried values to their start."""
        with self._lock:
            self._api.ablegate_reset(self._session)
