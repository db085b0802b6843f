"""The installed TensorFlow Lite or LiteRT interpreter."""

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

from ._library import library_path, spell_options

_HOSTS = {
    "ai_edge_litert": "ai_edge_litert.interpreter",
    "tflite_runtime": "tflite_runtime.interpreter",
    "tensorflow": "tensorflow.lite.python.interpreter",
}


def host() -> ModuleType:
    """The interpreter module of the host that the program has imported, or else of one that it could."""
    for package in sorted(_HOSTS, key=lambda name: name not in sys.modules):
        if sys.modules.get(package) or importlib.util.find_spec(package):
            return importlib.import_module(_HOSTS[package])
    raise ImportError("no interpreter is installed: `pip install ai-edge-litert`, or use ablegate.Model")


def load_delegate(**options: object) -> Any:
    """A delegate for an Interpreter's `experimental_delegates`.

    Underscores in an option's name stand for hyphens, and `threads` is short for `number-of-threads`."""
    return host().load_delegate(library_path(), spell_options(options))
