"""The stable delegate in TFLite's C library. test_delegate.py runs its scenes there too."""

import re
import subprocess

import pytest

import c_host
import host
import scenes
from cases import CASES
from layers import Network
from models import MODELS
from processes import python

BATCHES = 8


def host_loads(content):
    try:
        c_host.Interpreter(content)
    except RuntimeError:
        return False
    return True


def is_hidden_from_opaque_code(case):
    """The stable interface shows neither sparsity nor a node's intermediate tensors."""
    sparse = any(x.sparse_block for x in case.model.tensors())
    return sparse or any(op.intermediates for op in case.model.operators)


def check_case(case):
    interpreter = c_host.delegated(case.content)
    assert case.may_leave or is_hidden_from_opaque_code(case) or host.left_to_host(interpreter) == []
    for invocation in range(2):
        case.check(host.run(interpreter, case.inputs), invocation)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_the_operator_cases(batch):
    """In batches, since this release of the host cannot load the few cases of newer operator versions."""
    cases = CASES[batch::BATCHES]
    loadable = [case for case in cases if host_loads(case.content)]
    assert len(loadable) > 0.85 * len(cases)
    failures = []
    for case in loadable:
        try:
            check_case(case)
        except (AssertionError, RuntimeError) as error:
            failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "lstm_i8"])  # it has intermediates
def test_whole_models_give_the_classic_delegates_bits(name):
    model = bytes(MODELS[name]())
    classic, opaque = host.delegated(model, number_of_threads=2), c_host.delegated(model, number_of_threads=2)
    assert (host.left_to_host(opaque), host.partition_count(opaque)) == ([], 1)
    inputs = host.seeded_inputs(classic)
    host.assert_agree(host.run(opaque, inputs), host.run(classic, inputs), tolerance=0)


def test_the_entry_point():
    entry = c_host.stable_entry()
    assert (entry.abi, entry.name) == (b"1.0.0", b"ablegate")
    assert re.fullmatch(rb"\d+\.\d+\.\d+", entry.version)
    c_host.library()
    delegate = c_host.StableDelegate()
    assert delegate.plugin.get_errno(delegate.handle) == 0


def log_of(capfd, extra="", **fields):
    model, x = scenes.chain(1, 2), scenes.inputs()[:1]
    interpreter = c_host.delegated(model, c_host.settings(extra="logging-severity=info," + extra, **fields))
    host.assert_agree(host.run(interpreter, x), host.run(host.reference(model), x))
    del interpreter
    return capfd.readouterr().err


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "threads 1,"),
        ({"xnnpack_threads": 2}, "threads 2,"),
        ({"xnnpack_threads": 2, "cpu_threads": 3}, "threads 3,"),
        ({"cpu_threads": 3, "extra": " number-of-threads = 4 , counter-capture-period=100u,"}, "threads 4,"),
        ({"max_partitions": 1}, "took 2 of 4 nodes"),
        ({"backends": "GpuAcc,CpuRef", "extra": "enable-internal-profiling=1"}, " CpuRef "),
        ({"backends": "CpuAcc", "extra": "backends=GpuAcc,CpuRef,enable-internal-profiling=1"}, " CpuRef "),
        ({"backends": "", "fastmath": True}, "took 3 of 4 nodes"),
    ],
)
def test_settings(capfd, fields, expected):
    assert expected in log_of(capfd, **fields)


@pytest.mark.parametrize("fastmath", [False, True])
def test_fastmath_is_off_when_its_writer_has_left_it_out(capfd, fastmath):
    net = Network(0)
    net.output(net.conv(net.input((1, 32, 32, 64)), 64, 3))
    content = c_host.settings(fastmath=fastmath, extra="enable-internal-profiling=1,isa=portable")
    interpreter, inputs = c_host.delegated(net, content), host.seeded_inputs(net)
    assert host.left_to_host(interpreter) == []
    host.assert_agree(host.run(interpreter, inputs), host.run(host.reference(net), inputs))
    interpreter.close()
    assert ("winograd" in capfd.readouterr().err.lower()) == fastmath


@pytest.mark.parametrize(
    ("fields", "culprit"),
    [
        ({"extra": "number-of-thread=2"}, "unknown option 'number-of-thread'"),
        ({"extra": "debug-data"}, "'debug-data' is not of the form key=value"),
        ({"backends": "Abacus"}, "Abacus"),
        ({"cpu_threads": 100000}, "number-of-threads"),
    ],
)
def test_bad_settings_are_logged(capfd, fields, culprit):
    with pytest.raises(ValueError, match="no delegate"):
        c_host.delegated(scenes.classifier(), c_host.settings(**fields))
    assert culprit in capfd.readouterr().err


def test_strict_mode_names_the_operator(capfd):
    with pytest.raises(RuntimeError):
        c_host.delegated(scenes.chain(1, 1), disable_tflite_runtime_fallback=True)
    assert f"declined {scenes.DECLINED}" in capfd.readouterr().err


def in_a_fresh_process(code):
    """The delegate binds to a host once in a process."""
    return python("import ctypes, c_host, host, scenes\n" + code)


def test_every_opaque_function_is_used_and_older_names_are_found(tmp_path):
    """A library that the delegate finds first forwards each call to the host, and prints its name.

    It names operators as hosts before 2.17 did."""
    declared = (host.ROOT / "src/delegate/opaque_api.h").read_text()
    functions = re.findall(r"^ +X\([^,]+, (\w+), (\w+),", declared, re.MULTILINE)
    source = "#include <dlfcn.h>\n#include <stdio.h>\ntypedef struct { long a, b; } Result;\nvoid *host;\n"
    for family, name in functions:
        real = f"TfLiteOperator{name}" if family == "Operator" else f"TfLiteOpaque{family}{name}"
        older = real.replace("Operator", "RegistrationExternal")
        source += f"""Result {older}(long a, long b, long c, long d) {{
            puts("{family}{name}");
            return ((Result(*)(long, long, long, long))dlsym(host, "{real}"))(a, b, c, d);
        }}\n"""
    shim = tmp_path / "shim.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-ldl", "-o", shim], input=source, text=True, check=True
    )
    called = in_a_fresh_process(f"""
shim = ctypes.CDLL("{shim}")
ctypes.c_void_p.in_dll(shim, "host").value = c_host.library()._handle
model, x = scenes.shape_from_another_partition(), scenes.inputs()[:1]
model.inputs[0].signature = (-1, 4, 4, 3)
host.assert_agree(host.run(c_host.delegated(model), x), host.run(host.reference(model), x))
c_host.delegated(scenes.loop())
model.custom("Unknown", model.inputs)
try:
    c_host.delegated(model, disable_tflite_runtime_fallback=True)
except RuntimeError:
    pass
""")
    assert len(functions) > 30
    assert set(called.split()) == {family + name for family, name in functions}


def test_without_opaque_functions_the_plugin_makes_a_classic_delegate():
    message = in_a_fresh_process("""
delegate = c_host.StableDelegate()
assert not delegate.is_opaque
model, x = scenes.classifier(), scenes.inputs()[:1]
interpreter = host.optimised(model)
interpreter._interpreter.ModifyGraphWithDelegate(delegate.handle)
assert host.left_to_host(interpreter) == []
host.assert_agree(host.run(interpreter, x), host.run(host.reference(model), x))

error = ctypes.create_string_buffer(200)
create = ctypes.CDLL(str(host.LIBRARY)).ablegate_opaque_delegate_create
assert not create(None, error, ctypes.c_size_t(len(error)))
print(error.value.decode())
""")
    assert "exports the TfLiteOpaque functions" in message
