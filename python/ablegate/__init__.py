"""Runs TensorFlow Lite and LiteRT models faster: inside an interpreter, or with none.

Interpreter("model.tflite", experimental_delegates=[ablegate.load_delegate()])
outputs = ablegate.Model("model.tflite").run(image)
"""

from ._host import load_delegate
from ._library import Error, library_path
from ._model import Model, Tensor

__all__ = ["Error", "Model", "Tensor", "library_path", "load_delegate"]
