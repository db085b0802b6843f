"""Runs models with ablegate in the host that MODULE names, and saves the outputs of each run.

python smoke.py MODULE LIBRARY FOLDER...

A folder holds model.tflite and inputs.npz, and is given outputs.npz and the log. It imports nothing of the
other tests, whose host and NumPy may be of other releases.
"""

import ctypes
import importlib
import os
import sys
from pathlib import Path

import numpy as np

module, library, *folders = sys.argv[1:]
host = importlib.import_module(module)
print(host.__file__)
# Python has no call for this, but tflite-runtime exports the C++ method.
wrapper = ctypes.CDLL(host._interpreter_wrapper.__file__)
release = getattr(wrapper, "_ZN6tflite4impl11Interpreter26ReleaseNonPersistentMemoryEv", None)


def run(folder):
    delegate = host.load_delegate(library, {"logging-severity": "debug"})
    interpreter = host.Interpreter(
        str(folder / "model.tflite"), experimental_delegates=[delegate], num_threads=2
    )
    interpreter.allocate_tensors()
    results = []
    for values in np.load(folder / "inputs.npz").values():
        index = interpreter.get_input_details()[0]["index"]
        interpreter.resize_tensor_input(index, values.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(index, values)
        interpreter.invoke()
        results += [interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()]
        if release:
            assert release(ctypes.c_void_p(interpreter._native_handle())) == 0
            print("released non-persistent memory")
    np.savez(folder / "outputs.npz", *results)


terminal = os.dup(sys.stderr.fileno())
for folder in map(Path, folders):
    print(folder)  # the last one printed is that which failed
    with open(folder / "log", "w") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    try:
        run(folder)
    finally:
        os.dup2(terminal, sys.stderr.fileno())
