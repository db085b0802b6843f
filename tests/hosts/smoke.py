"""Runs a model with ablegate in the host that MODULE names, and saves the outputs of each run.

python smoke.py MODULE LIBRARY MODEL INPUTS.npz OUTPUTS.npz

It imports nothing of the other tests, whose host and NumPy may be of other releases.
"""

import ctypes
import importlib
import sys

import numpy as np

module, library, model, inputs, outputs = sys.argv[1:]
host = importlib.import_module(module)
print(host.__file__)
delegate = host.load_delegate(library, {"logging-severity": "info"})
interpreter = host.Interpreter(model, experimental_delegates=[delegate], num_threads=2)
interpreter.allocate_tensors()
# Python has no call for this, but tflite-runtime exports the C++ method.
wrapper = ctypes.CDLL(host._interpreter_wrapper.__file__)
release = getattr(wrapper, "_ZN6tflite4impl11Interpreter26ReleaseNonPersistentMemoryEv", None)
results = []
for values in np.load(inputs).values():
    index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(index, values.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(index, values)
    interpreter.invoke()
    results += [interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()]
    if release:
        assert release(ctypes.c_void_p(interpreter._native_handle())) == 0
        print("released non-persistent memory")
np.savez(outputs, *results)
