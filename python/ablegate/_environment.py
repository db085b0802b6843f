"""An environment in which LiteRT's CompiledModel runs on ablegate."""

import ctypes
import functools
import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._library import Error, library_path, spell_options

_ADVICE = "use an Interpreter, with experimental_delegates=[ablegate.load_delegate()]"


def _litert(module: str) -> Any:
    return importlib.import_module(f"ai_edge_litert.{module}")


def _accelerator() -> Path:
    return Path(library_path()).parent / "ablegate-litert" / "libLiteRtGpuAccelerator.so"


def _create(options: Mapping[str, str]) -> Any:
    """accelerator/accelerator.c reads the options back."""
    lines = "".join(f"{key}={value}\n" for key, value in options.items())
    return _litert("environment").Environment.create(
        runtime_path=str(_accelerator().parent), compiler_plugin_path=f"ablegate\n{lines}"
    )


def _smallest_model() -> bytes:
    """Its output is its input."""
    schema, builder = _litert("schema_py_generated"), importlib.import_module("flatbuffers").Builder()
    graph = schema.SubGraphT([schema.TensorT(shape=[1], name="x")], inputs=[0], outputs=[0], operators=[])
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[graph], buffers=[schema.BufferT()])
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


@functools.cache
def _checked_accelerator() -> ctypes.CDLL:
    """LiteRT passes over an accelerator that it cannot load or whose version it does not know, and runs
    XNNPACK. Only compiling a model shows whether it takes this one."""
    try:
        accelerator = ctypes.CDLL(str(_accelerator()))
    except OSError as failure:
        raise Error(f"the accelerator for CompiledModel cannot be loaded: {failure}") from None
    uses = ctypes.c_int.in_dll(accelerator, "ablegate_accelerator_uses")
    version = importlib.import_module("ai_edge_litert").__version__
    refusal = Error(
        f"ablegate does not know the accelerator interface of LiteRT {version}, "
        f"only that of 2.2 to 2.4; {_ADVICE}"
    )
    try:
        _litert("compiled_model").CompiledModel.from_buffer(_smallest_model(), environment=_create({}))
    except (ImportError, AttributeError, TypeError, RuntimeError) as failure:
        raise refusal from failure
    if not uses.value:
        raise refusal
    return accelerator


def environment(**options: object) -> Any:
    """For the `environment` of `CompiledModel.from_file` or `from_buffer`. Takes `load_delegate`'s options.

    Raises `Error` if the installed LiteRT would not run its models on ablegate."""
    spelt = spell_options(options)
    if any("\n" in key + value for key, value in spelt.items()):
        raise ValueError("an option cannot hold a line break")
    _checked_accelerator()
    # Raises for a bad option, for which compiling a model would give only a number. Warnings wait until then.
    _litert("interpreter").load_delegate(library_path(), {"logging-severity": "fatal"} | spelt)
    return _create(spelt)
