"""Runs TensorFlow Lite and LiteRT models faster: inside an interpreter, or with none.

Interpreter("model.tflite", experimental_delegates=[ablegate.load_delegate()])
CompiledModel.from_file("model.tflite", environment=ablegate.environment())
outputs = ablegate.Model("model.tflite").run(image)
text = "".join(ablegate.LanguageModel("model.litertlm").generate("Why is the sky blue?"))
"""

from ._environment import environment
from ._host import load_delegate
from ._library import Error, library_path
from ._llm.language_model import LanguageModel, Reply
from ._model import Model, Tensor

__all__ = [
    "Error",
    "LanguageModel",
    "Model",
    "Reply",
    "Tensor",
    "environment",
    "library_path",
    "load_delegate",
]
