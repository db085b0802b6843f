"""TFLite's C library as a host, with as much of Python's Interpreter as host.py needs."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_size_t, c_void_p
from functools import cache

import flatbuffers
import numpy as np

import host

HOSTS = host.ROOT / ".venv-hosts"
LIBRARY = HOSTS / "c" / "pymicro_wakeword" / "lib" / "libtensorflowlite_c.so"

_DTYPES = {1: "f4", 2: "i4", 3: "u1", 4: "i8", 6: "?", 7: "i2", 8: "c8", 9: "i1", 10: "f2"} | {
    13: "u8",
    16: "u4",
    17: "u2",
}


@cache
def library():
    return ctypes.CDLL(str(LIBRARY))


def call(name, *arguments, result=c_void_p):
    """Calls TfLite<name>. Every integer argument travels in a register of a pointer's size."""
    return CFUNCTYPE(result, *[c_void_p] * len(arguments))(("TfLite" + name, library()))(*arguments)


def _succeed(name, *arguments):
    if call(name, *arguments, result=c_int):
        raise RuntimeError(f"TfLite{name} failed")


class _Plugin(Structure):
    _fields_ = [
        ("create", CFUNCTYPE(c_void_p, c_void_p)),
        ("destroy", CFUNCTYPE(None, c_void_p)),
        ("get_errno", CFUNCTYPE(c_int, c_void_p)),
    ]


class _StableDelegate(Structure):
    _fields_ = [("abi", c_char_p), ("name", c_char_p), ("version", c_char_p), ("plugin", POINTER(_Plugin))]


def stable_entry():
    return _StableDelegate.in_dll(ctypes.CDLL(str(host.LIBRARY)), "TFL_TheStableDelegate")


def settings(
    *, xnnpack_threads=0, cpu_threads=-1, max_partitions=0, backends=None, fastmath=True, extra=None
):
    """A TFLiteSettings flatbuffer. Fields at their defaults are left out, as a writer does."""
    builder = flatbuffers.Builder()

    def threads_table(count, default):
        builder.StartObject(1)
        builder.PrependInt32Slot(0, count, default)
        return builder.EndObject()

    xnnpack, cpu = threads_table(xnnpack_threads, 0), threads_table(cpu_threads, -1)
    strings = [0 if text is None else builder.CreateString(text) for text in (backends, extra)]
    builder.StartObject(3)
    builder.PrependUOffsetTRelativeSlot(0, strings[0], 0)
    builder.PrependBoolSlot(1, fastmath, False)
    builder.PrependUOffsetTRelativeSlot(2, strings[1], 0)
    armnn = builder.EndObject()
    builder.StartObject(16)
    for field, table in {4: xnnpack, 6: cpu, 15: armnn}.items():
        builder.PrependUOffsetTRelativeSlot(field, table, 0)
    builder.PrependInt32Slot(7, max_partitions, 0)
    builder.Finish(builder.EndObject())
    return bytes(builder.Output())


class StableDelegate:
    """From TFL_TheStableDelegate's plugin, given the bytes of settings() or None."""

    def __init__(self, content=None):
        self.plugin = stable_entry().plugin.contents
        buffer = content and ctypes.create_string_buffer(content)
        table = content and ctypes.addressof(buffer) + int.from_bytes(content[:4], "little")
        self.handle = self.plugin.create(table)
        if not self.handle:
            raise ValueError("the plugin made no delegate")

    @property
    def is_opaque(self):
        inside = host._Delegate.from_address(self.handle)
        return bool(inside.opaque_builder) and not inside.prepare

    def destroy(self):
        self.plugin.destroy(self.handle)
        self.handle = None

    __del__ = destroy


def _read_plan(context):
    plan, steps = POINTER(c_int)(), []
    _succeed("OpaqueContextGetExecutionPlan", context, ctypes.byref(plan))
    for index in plan[1 : 1 + plan[0]]:
        node, op = c_void_p(), c_void_p()
        _succeed("OpaqueContextGetNodeAndRegistration", context, index, ctypes.byref(node), ctypes.byref(op))
        name = host._OPERATOR_NAMES[call("OperatorGetBuiltInCode", op, result=c_int)]
        own_name = (
            call("OperatorGetCustomName", op, result=c_char_p) if name in ("CUSTOM", "DELEGATE") else None
        )
        steps.append(host.Step(index, own_name.decode() if own_name else name, name == "DELEGATE"))
    return steps


class Interpreter:
    def __init__(self, model, delegate=None, cancellable=False):
        plans = []

        def prepare(context, _):
            plans.append(_read_plan(context))
            return 0

        spy = host._Delegate(prepare=host._Prepare(prepare), flags=host._ALLOW_DYNAMIC_TENSORS)
        self.content, self.delegate = ctypes.create_string_buffer(bytes(model)), delegate
        loaded = call("ModelCreate", self.content, len(self.content))
        options = call("InterpreterOptionsCreate")
        if cancellable:
            call("InterpreterOptionsEnableCancellation", options, True)
        if delegate:
            call("InterpreterOptionsAddDelegate", options, delegate.handle)
        call("InterpreterOptionsAddDelegate", options, ctypes.addressof(spy))
        self.handle = call("InterpreterCreate", loaded, options)
        call("InterpreterOptionsDelete", options)
        call("ModelDelete", loaded)
        if not self.handle:
            raise RuntimeError("the host made no interpreter")
        self.census = (plans, spy)

    def close(self):
        call("InterpreterDelete", self.handle)
        self.handle = None

    __del__ = close

    def allocate_tensors(self):
        _succeed("InterpreterAllocateTensors", self.handle)

    def invoke(self):
        _succeed("InterpreterInvoke", self.handle)

    def _details(self, role, index):
        tensor = call(f"InterpreterGet{role}Tensor", self.handle, index)
        rank = call("TensorNumDims", tensor, result=c_int)
        shape = [call("TensorDim", tensor, axis, result=c_int) for axis in range(rank)]
        dtype = _DTYPES[call("TensorType", tensor, result=c_int)]
        return {"index": index, "tensor": tensor, "shape": shape, "dtype": dtype}

    def _all_details(self, role):
        count = call(f"InterpreterGet{role}TensorCount", self.handle, result=c_int)
        return [self._details(role, index) for index in range(count)]

    def get_input_details(self):
        return self._all_details("Input")

    def get_output_details(self):
        return self._all_details("Output")

    def resize_tensor_input(self, index, shape):
        _succeed("InterpreterResizeInputTensor", self.handle, index, (c_int * len(shape))(*shape), len(shape))

    def place_tensor(self, index, address, size):
        """Has a tensor, by its index in the model, live in the caller's memory."""
        allocation = (c_size_t * 2)(address, size)
        _succeed("InterpreterSetCustomAllocationForTensor", self.handle, index, allocation, 0)
        self.allocate_tensors()

    def set_tensor(self, index, values):
        _succeed(
            "TensorCopyFromBuffer", self._details("Input", index)["tensor"], values.tobytes(), values.nbytes
        )

    def get_tensor(self, index):
        x = self._details("Output", index)
        size = call("TensorByteSize", x["tensor"], result=c_size_t)
        return np.frombuffer(ctypes.string_at(call("TensorData", x["tensor"]), size), x["dtype"]).reshape(
            x["shape"]
        )


def delegated(model, content=None, **options):
    """With the opaque delegate, made from settings or else from options, as in host.delegated."""
    library()
    extra = ",".join(f"{key.replace('_', '-')}={value}" for key, value in options.items())
    delegate = StableDelegate(settings(extra=extra) if options else content)
    assert delegate.is_opaque
    interpreter = Interpreter(model, delegate)
    interpreter.allocate_tensors()
    return interpreter
