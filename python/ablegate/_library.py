"""Finds the shared library and declares what include/ablegate.h does."""

import ctypes
import functools
import os
from collections.abc import Mapping
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int32, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

_FILE_NAME = "libablegate.so"


class Error(RuntimeError):
    """A model could not be opened or run."""


class CTensor(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("type", c_int),
        ("rank", c_int),
        ("shape", c_int32 * 8),
        ("dynamic_axes", c_uint32),
        ("scale", c_float),
        ("zero_point", c_int32),
        ("bytes", c_size_t),
        ("data", c_void_p),
        ("is_sized_by_run", c_bool),
    ]


class CNode(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("declined", c_char_p)]


class CSignature(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("input_count", c_int),
        ("output_count", c_int),
        ("node_count", c_int),
        ("inputs", c_void_p),
        ("outputs", c_void_p),
        ("nodes", POINTER(POINTER(CNode))),
    ]


class CSection(ctypes.Structure):
    _fields_ = [("kind", c_int), ("model_type", c_char_p), ("data", c_void_p), ("bytes", c_size_t)]


# The result, then the parameters.
_FUNCTIONS: dict[str, list[Any]] = {
    "version": [c_char_p],
    "model_open": [c_void_p, c_char_p, POINTER(c_char_p), c_char_p, c_size_t],
    "model_open_memory": [c_void_p, c_void_p, c_size_t, POINTER(c_char_p), c_char_p, c_size_t],
    "model_close": [None, c_void_p],
    "model_signature": [POINTER(CSignature), c_void_p, c_int],
    "model_section": [POINTER(CSection), c_void_p, c_int],
    "session_create": [c_void_p, c_void_p, c_char_p, c_char_p, c_size_t],
    "session_create_sharing": [c_void_p, c_void_p, c_char_p, c_char_p, c_size_t],
    "session_destroy": [None, c_void_p],
    "last_error": [c_char_p, c_void_p],
    "input": [POINTER(CTensor), c_void_p, c_int],
    "output": [POINTER(CTensor), c_void_p, c_int],
    "resize_input": [c_bool, c_void_p, c_int, POINTER(c_int32), c_int],
    "bind_input": [c_bool, c_void_p, c_int, c_void_p, c_size_t],
    "bind_output": [c_bool, c_void_p, c_int, c_void_p, c_size_t],
    "carry": [c_bool, c_void_p, c_int, c_int],
    "plan": [c_bool, c_void_p],
    "run": [c_bool, c_void_p],
    "cancel": [None, c_void_p],
    "reset": [None, c_void_p],
}


def library_path() -> str:
    """The shared library, for tools that load a delegate by path.

    It is the one that ABLEGATE_LIBRARY names, else the package's own, else a checkout's build."""
    if chosen := os.environ.get("ABLEGATE_LIBRARY"):
        return os.path.abspath(chosen)
    package = Path(__file__).resolve().parent
    for folder in (package, package.parent.parent / "build"):
        if (folder / _FILE_NAME).exists():
            return str(folder / _FILE_NAME)
    raise Error(f"{_FILE_NAME} is missing: install the package with pip, or run `make` in the checkout")


@functools.cache
def library() -> ctypes.CDLL:
    """Calls through it release the GIL."""
    loaded = ctypes.CDLL(library_path())
    for name, (result, *parameters) in _FUNCTIONS.items():
        function = getattr(loaded, "ablegate_" + name)
        function.restype, function.argtypes = result, parameters
    return loaded


def text(value: bytes) -> str:
    return value.decode(errors="replace")


def spell_options(options: Mapping[str, object]) -> dict[str, str]:
    """From keyword arguments to the library's keys and values."""
    spelt = {}
    for key, value in options.items():
        name = "number-of-threads" if key == "threads" else key.replace("_", "-")
        spelt[name] = ",".join(value) if isinstance(value, list | tuple) else str(value)
    return spelt


class Handle:
    """Owns what `create(*arguments, error, error_size)` returns, and keeps the arguments alive as long."""

    _as_parameter_ = None

    def __init__(self, create: Any, destroy: Any, *arguments: object) -> None:
        self._destroy, self._arguments = destroy, arguments
        error = ctypes.create_string_buffer(1024)
        self._as_parameter_ = create(*arguments, error, len(error))
        if not self._as_parameter_:
            raise Error(text(error.value))

    def __del__(self) -> None:
        self._destroy(self._as_parameter_)


class Section:
    """A part of a .litertlm file, where it lies. It keeps the file open."""

    def __init__(self, model: Handle, section: CSection) -> None:
        self._model, self._as_parameter_, self._size = model, section.data, section.bytes
        self.kind: int = section.kind
        self.model_type = text(section.model_type).lower()

    def __len__(self) -> int:
        return int(self._size)

    def __bytes__(self) -> bytes:
        return ctypes.string_at(self._as_parameter_, self._size)


Source = str | os.PathLike[str] | bytes | Section


def open_model(source: Source, options: Mapping[str, object]) -> Handle:
    pairs = [f"{key}={value}".encode() for key, value in spell_options(options).items()]
    c_options = (c_char_p * (len(pairs) + 1))(*pairs)
    api = library()
    if isinstance(source, bytes | Section):
        return Handle(
            api.ablegate_model_open_memory, api.ablegate_model_close, source, len(source), c_options
        )
    return Handle(api.ablegate_model_open, api.ablegate_model_close, os.fsencode(source), c_options)


def listed(function: Any, handle: Handle) -> list[Any]:
    """The structs that `function(handle, index)` points to, until it gives NULL."""
    items: list[Any] = []
    while pointer := function(handle, len(items)):
        items.append(pointer.contents)
    return items
