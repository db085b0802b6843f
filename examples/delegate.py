"""Runs a model in LiteRT with ablegate, on an input of all ones, and prints the first output.

python delegate.py build/libablegate.so model.tflite [key=value]...
"""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate

library, model, *options = sys.argv[1:]
delegate = load_delegate(library, dict(option.split("=", 1) for option in options))
interpreter = Interpreter(model, experimental_delegates=[delegate])
interpreter.allocate_tensors()

x = interpreter.get_input_details()[0]
interpreter.set_tensor(x["index"], np.ones(x["shape"], x["dtype"]))
interpreter.invoke()
print(*interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).ravel(), sep="\n")
