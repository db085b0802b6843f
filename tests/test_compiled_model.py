"""LiteRT's CompiledModel, in the pinned release and in the oldest that has its accelerator interface."""

import ctypes
import os
import pickle
import re
import shutil
import sys
from pathlib import Path

import ai_edge_litert
import numpy as np
import pytest

import ablegate
import c_host
import decoders
import host
from builder import Model
from cases import CASES
from processes import finish
from small_models import classifier, partly_declined, save

HOSTS = Path(__file__).parent / "hosts"
ACCELERATOR = host.LIBRARY.parent / "ablegate-litert" / "libLiteRtGpuAccelerator.so"
RELEASES = {"pinned": Path(ai_edge_litert.__file__).parents[1], "2.2": c_host.HOSTS / "litert-2.2"}
PRELUDE = """
import sys, numpy as np, ablegate
from ai_edge_litert.compiled_model import CompiledModel, CpuKernelMode, CpuOptions, Options
from compiled import run
path = sys.argv[1]
def mark(): print("MARK", file=sys.stderr, flush=True)
"""


@pytest.fixture(params=RELEASES)
def release(request):
    return RELEASES[request.param]


def python(release, *words, status=0, **variables):
    path = os.pathsep.join(map(str, (release, host.ROOT / "python", HOSTS)))
    return finish(sys.executable, *words, status=status, env=os.environ | {"PYTHONPATH": path} | variables)


def logs(release, script, model, folder):
    """What a script writes to standard error after each of its marks."""
    return python(release, "-c", PRELUDE + script, save(model, folder)).stderr.split("MARK\n")[1:]


def run_jobs(release, jobs, folder):
    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    python(release, HOSTS / "compiled.py", folder / "jobs", folder / "results")
    return pickle.loads((folder / "results").read_bytes())


def test_every_case_that_it_can_run_by_itself(tmp_path):
    """It has no variable tensors, no shapes that depend on data, and in 2.2 no empty tensors."""
    jobs = [(case.content, case.inputs, case.expected()) for case in CASES]
    for name, release in RELEASES.items():
        ran = 0
        for case, (runs, log, without) in zip(CASES, run_jobs(release, jobs, tmp_path), strict=True):
            try:
                if isinstance(runs, str):
                    assert isinstance(without, str), runs + log
                    continue
                counts = re.findall(r"took (\d+) of (\d+) nodes", log)
                assert counts and (case.may_leave or all(taken == nodes for taken, nodes in counts)), log
                for invocation, outputs in enumerate(runs):
                    case.check(outputs, invocation)
                ran += 1
            except AssertionError as failure:
                raise AssertionError(f"{case} in release {name}") from failure
        assert ran > 0.9 * len(CASES)


def test_what_is_declined_goes_to_litert(release, tmp_path):
    model = partly_declined()
    inputs = host.seeded_inputs(model)
    expected = host.run(host.reference(model), inputs)
    ((runs, log, _),) = run_jobs(release, [(bytes(model), inputs, expected)], tmp_path)
    assert "took 1 of 2 nodes" in log
    host.assert_agree(runs[1], expected)


def test_each_environment_keeps_its_options_and_others_have_none(release, tmp_path):
    script = """
first = ablegate.environment(threads=2, logging_severity="info")
second = ablegate.environment(threads=3, logging_severity="info", max_delegated_nodes=1)
ablegate.environment(logging_severity="info").close()
for environment in (first, second, None, first):
    mark()
    model = CompiledModel.from_file(path, environment=environment)
    run(model, [np.ones((1, 8, 8, 4), "f")], [np.ones(5, "f")])
"""
    first, second, default, again = logs(release, script, classifier(), tmp_path)
    assert all("took 3 of 3" in log and "threads 2" in log for log in (first, again))
    assert "took 1 of 3" in second and "threads 3" in second
    assert "ablegate info" not in default


def test_follows_the_cpu_options(release, tmp_path):
    script = """
environment = ablegate.environment(logging_severity="info")
modes = [CpuOptions(kernel_mode=mode) for mode in (CpuKernelMode.REFERENCE, CpuKernelMode.BUILTIN)]
for cpu in (CpuOptions(num_threads=3), *modes):
    mark()
    model = CompiledModel.from_file(path, environment=environment, options=Options(cpu_options=cpu))
    run(model, [np.ones((1, 8, 8, 4), "f")], [np.ones(5, "f")])
"""
    threaded, reference, builtin = logs(release, script, classifier(), tmp_path)
    assert "threads 3" in threaded and "ablegate info" not in reference + builtin


def test_follows_a_resize_and_new_buffers(release, tmp_path):
    script = """
model = CompiledModel.from_file(path, environment=ablegate.environment(logging_severity="info"))
mark()
for batch in (1, 3, 2, 2):
    images = np.random.rand(batch, 8, 8, 4).astype("f")
    expected = ablegate.Model(path).run(images)
    model.resize_input_tensor(0, images.shape)
    np.testing.assert_array_equal(run(model, [images], expected), expected)
"""
    (log,) = logs(release, script, classifier(), tmp_path)
    assert log.count("planned") >= 2


def shifted():
    """Reads its input again after the output's first elements are written."""
    model = Model()
    x = model.input([64, 64])
    return model.output(
        model.op("ADD", [model.op("TRANSPOSE", [x, [1, 0]], shape=[64, 64]), x], shape=[64, 64])
    )


def multiplied():
    model, weights = Model(), host.random_array(np.random.default_rng(0), (64, 64), "float32")
    return model.output(model.op("FULLY_CONNECTED", [model.input([64, 64]), weights, None], shape=[64, 64]))


def transposed():
    model = Model()
    return model.output(model.op("TRANSPOSE", [model.input([64, 64]), [1, 0]], shape=[64, 64]))


def updated():
    """As a language model updates its cache."""
    model = Model()
    row = np.arange(64, dtype="float32")[None]
    return model.output(
        model.op("DYNAMIC_UPDATE_SLICE", [model.input([64, 64]), row, [5, 0]], shape=[64, 64])
    )


def test_one_buffer_is_both_input_and_output(release, tmp_path):
    script = """
environment = ablegate.environment(logging_severity="info")
for path in sys.argv[1:]:
    model = CompiledModel.from_file(path, environment=environment)
    values = np.random.default_rng(0).random((64, 64), "f")
    buffers = model.create_input_buffers(0)
    buffers[0].write(values)
    for _ in range(3):
        model.run_by_index(0, buffers, buffers)
        (values,) = ablegate.Model(path).run(values)
        np.testing.assert_array_equal(buffers[0].read(values.size, np.float32), values.ravel(), path)
"""
    paths = [save(build(), tmp_path, build.__name__) for build in (shifted, multiplied, transposed, updated)]
    log = python(release, "-c", PRELUDE + script, *paths).stderr
    assert len(re.findall(r"took (\d) of \1 nodes", log)) == len(paths)


def test_a_decode_step_updates_its_cache_in_place(tmp_path):
    """A page near the start of each cache is read-only, so a copy of the whole would crash."""
    script = """
import ctypes, mmap, ai_edge_litert
from ctypes import c_void_p, pythonapi
litert = ctypes.CDLL(ai_edge_litert.__path__[0] + "/libLiteRt.so")
pythonapi.PyCapsule_GetName.restype = pythonapi.PyCapsule_GetPointer.restype = c_void_p
def protect(buffer, access):
    capsule, address = ctypes.py_object(buffer.capsule), c_void_p()
    handle = pythonapi.PyCapsule_GetPointer(capsule, c_void_p(pythonapi.PyCapsule_GetName(capsule)))
    assert litert.LiteRtGetTensorBufferHostMemory(c_void_p(handle), ctypes.byref(address)) == 0
    page = c_void_p(-(-address.value // mmap.PAGESIZE) * mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), access) == 0
environment = ablegate.environment(logging_severity="info")
for path in sys.argv[1:]:
    model, alone = CompiledModel.from_file(path, environment=environment), ablegate.Model(path)
    arrays = dict(np.load(path + ".npz"))
    expected = dict(zip((x.name for x in alone.outputs), alone.run(**arrays)))
    given = {name: model.create_input_buffer_by_name("decode", name) for name in arrays}
    for name, values in arrays.items():
        given[name].write(values)
    caches = {name: given[name] for name in given if name in expected}
    taken = caches | {"logits": model.create_output_buffer_by_name("decode", "logits")}
    for cache in caches.values():
        protect(cache, mmap.PROT_READ)
    model.run_by_name("decode", given, taken)
    for cache in caches.values():
        protect(cache, mmap.PROT_READ | mmap.PROT_WRITE)
    for name, values in expected.items():
        np.testing.assert_array_equal(taken[name].read(values.size, np.float32), values.ravel(), path)
"""
    paths = [save(decoders.decoder(x, (), contexts=[4096]), tmp_path, x) for x in decoders.ROUTES]
    for path in paths:
        model = ablegate.Model(path)
        values = decoders.inputs(model, [7], 4000)
        arrays = {x.name: np.full(x.shape, values.get(x.name, 0), x.dtype) for x in model.inputs}
        np.savez(f"{path}.npz", **arrays)
    counts = re.findall(
        r"took (\d+) of (\d+) nodes", python(RELEASES["pinned"], "-c", PRELUDE + script, *paths).stderr
    )
    assert len(counts) >= len(paths) and all(taken == nodes for taken, nodes in counts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": 2}, "unknown option 'thread'"),
        ({"threads": -1}, "cannot be '-1'"),
        ({"isa": "a\nb"}, "line break"),
    ],
)
def test_a_bad_option_raises_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        ablegate.environment(**options)


@pytest.mark.parametrize("folder", ["litert-2.1", "litert-1"])
def test_an_older_release_is_refused(folder):
    if folder == "litert-1" and sys.version_info >= (3, 13):
        pytest.skip("this host has no wheel for this Python")
    said = python(c_host.HOSTS / folder, "-c", "import ablegate; ablegate.environment()", status=1).stderr
    assert re.search(
        r"Error: ablegate does not know the accelerator interface of LiteRT .*use an Interpreter", said
    )


@pytest.mark.parametrize(("size", "major"), [(400, 2), (144, 1)])
def test_a_runtime_of_an_unknown_layout_fails_the_model(capfd, size, major):
    definition = (ctypes.c_void_p * 25).in_dll(ctypes.CDLL(str(ACCELERATOR)), "LiteRtAcceleratorImpl")
    create = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5)(definition[5])
    assert create((ctypes.c_uint16 * 4)(size, major), None, None, None, ctypes.byref(ctypes.c_void_p())) != 0
    assert "use its Interpreter" in capfd.readouterr().err


def test_a_missing_accelerator_is_an_error(tmp_path):
    alone = shutil.copy(host.LIBRARY, tmp_path)
    words = ["-c", "import ablegate; ablegate.environment()"]
    assert "cannot be loaded" in python(RELEASES["pinned"], *words, status=1, ABLEGATE_LIBRARY=alone).stderr


def test_the_c_example_finds_an_installed_accelerator(release, tmp_path):
    source, program = host.ROOT / "examples" / "compiled_model.c", tmp_path / "example"
    for header in re.findall(r"#include <(litert/.*)>", source.read_text()):
        (tmp_path / header).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / header).symlink_to(HOSTS / "include" / "litert.h")
    runtime = release / "ai_edge_litert"
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{tmp_path}", f"-L{runtime}", f"-Wl,-rpath,{runtime}"]
    finish("cc", source, *flags, "-lLiteRt", "-o", program)
    finish("cmake", "--install", host.LIBRARY.parent, "--prefix", tmp_path / "prefix")
    (description,) = tmp_path.rglob("ablegate.pc")
    folder = finish("pkg-config", "--variable=acceleratordir", description).stdout.strip()

    model = save(classifier(), tmp_path)
    result = finish(program, folder, model, "logging-severity=info\nnumber-of-threads=2")
    assert "took 3 of 3 nodes" in result.stderr and "threads 2" in result.stderr
    (expected,) = host.run(host.reference(model), [np.ones((1, 8, 8, 4), np.float32)])
    host.assert_agree([np.float32(result.stdout.split())], [expected.ravel()])
    assert "not of the form key=value" in finish(program, folder, model, "isa", status=1).stderr
    assert "LiteRT did not load ablegate" in finish(program, tmp_path, model, status=1).stderr
