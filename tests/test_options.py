"""Options: how they are parsed, and the reports that they ask for."""

import ctypes
import gc
import itertools
import json
import re
import subprocess

import numpy as np
import pydot
import pytest

import ablegate
import host
import scenes
from builder import Model, Type

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pydot")

# Arm NN's keys for what ablegate does not do, each with a value that asks and one that does not.
UNHEEDED = dict.fromkeys(
    [
        "reduce-fp32-to-fp16",
        "gpu-enable-profiling",
        "gpu-kernel-profiling-enabled",
        "enable-external-profiling",
        "timeline-profiling",
        "file-only-external-profiling",
    ],
    ("true", "0"),
) | {
    "dynamic-backends-path": ("backends", ""),
    "gpu-tuning-level": ("3", "0"),
    "gpu-tuning-file": ("tuning.bin", ""),
    "gpu-mlgo-tuning-file": ("mlgo.bin", ""),
    "outgoing-capture-file": ("out.bin", ""),
    "incoming-capture-file": ("in.bin", ""),
    "counter-capture-period": ("100u", "0"),
    "profiling-file-format": ("binary", ""),
}
HEEDED = {
    "backends": "GpuAcc,CpuAcc,CpuRef",
    "number-of-threads": 2,
    "logging-severity": "Warning",
    "disable-tflite-runtime-fallback": True,
    "enable-fast-math": "true",
    "serialize-to-dot": "",
    "debug-data": 0,
    "enable-internal-profiling": False,
    "internal-profiling-detail": 2,
    "infer-output-shape": 1,
    "allow-expanded-dims": "TRUE",
    "memory-import": True,
}


@pytest.mark.parametrize("order", [1, -1])
def test_every_arm_nn_key_is_accepted_in_any_order(capfd, order):
    options = HEEDED | {key: harmless for key, (_, harmless) in UNHEEDED.items()}
    host.check(scenes.classifier(), **dict(list(options.items())[::order]))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("key", UNHEEDED)
def test_asking_for_what_is_not_done_logs_a_warning(capfd, tmp_path, monkeypatch, key):
    monkeypatch.chdir(tmp_path)
    host.check(scenes.classifier(), **{key: UNHEEDED[key][0]})
    assert re.fullmatch(f"ablegate warning: option {key} has no effect. .+\n", capfd.readouterr().err)
    host.delegate(**{key: UNHEEDED[key][0]}, logging_severity="error")
    assert capfd.readouterr().err == ""
    assert list(tmp_path.iterdir()) == []


def test_a_standalone_model_warns_once_too(capfd):
    ablegate.Model(bytes(scenes.classifier()), timeline_profiling=True)
    assert capfd.readouterr().err.count("has no effect") == 1


@pytest.mark.parametrize("value", [True, False, "true", "FALSE", 1, 0, " 1 "])
def test_spellings_of_booleans(capfd, value):
    host.delegate(reduce_fp32_to_fp16=value)
    assert bool(capfd.readouterr().err) == (value not in (False, "FALSE"))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (
            "number-of-thread",
            2,
            "unknown option 'number-of-thread'.* number-of-threads, .*profiling-file-format$",
        ),
        ("x" * 5000, 2, "unknown option 'xxx.*profiling-file-format$"),
        ("debug-data", "maybe", "debug-data cannot be 'maybe'; it takes true, false, 1, 0"),
        ("memory-import", "", "memory-import cannot be ''"),
        ("logging-severity", "warn", "'warn'; it takes trace, debug, info, warning, error, fatal"),
        ("number-of-threads", -2, "number-of-threads cannot be '-2'; it takes 0 to 256"),
        ("number-of-threads", "2x", "cannot be '2x'"),
        ("max-delegated-nodes", 10**30, "max-delegated-nodes cannot be"),
        ("internal-profiling-detail", 3, "it takes 0 to 2"),
        ("backends", ",", "backends cannot be ','; it takes a list of CpuAcc, CpuRef, GpuAcc"),
        ("backends", "CpuRef," * 50, "backends cannot be"),
        ("backends", "Abacus,Loom", "none of 'Abacus,Loom' is available; CpuAcc and CpuRef"),
        ("isa", "mmx", "'mmx' is not one of portable"),
        ("profile-file", "x" * 5000, "profile-file cannot be"),
        ("profile-file", "no/such/folder.json", "cannot write 'no/such/folder.json': No such file"),
        ("serialize-to-dot", ".", "cannot write '.': Is a directory"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_option_is_named_with_the_choices(key, value, message):
    with pytest.raises(ValueError, match=message):
        host.delegate(**{key: value})


def test_a_loader_without_an_error_callback_gets_the_reason_in_the_log(capfd):
    library = ctypes.CDLL(str(host.LIBRARY))
    keys, values = (ctypes.c_char_p * 1)(b"colour"), (ctypes.c_char_p * 1)(b"red")
    assert not library.tflite_plugin_create_delegate(keys, values, 1, None)
    assert "ablegate error: unknown option 'colour'" in capfd.readouterr().err


def test_a_backend_that_is_lacking_is_skipped(capfd):
    host.check(scenes.classifier(), backends="EthosNAcc, CpuRef", logging_severity="info")
    assert "skipped backend EthosNAcc" in capfd.readouterr().err


def test_the_manual_has_the_table():
    table = subprocess.check_output([host.LIBRARY.parent / "options_table"], text=True)
    assert table in (host.ROOT / "docs/options.md").read_text(), "paste in the output of build/options_table"


def test_the_command_lists_the_options():
    text = subprocess.check_output([host.LIBRARY.parent / "ablegate", "--options"], text=True)
    assert set(re.findall(r"^([\w-]+)=", text, re.MULTILINE)) > {*HEEDED, *UNHEEDED}
    assert "number-of-threads=0  (0 to 256)\n    0 follows the interpreter.\n" in text


def stderr_of_runs(capfd, model, inputs, **options):
    interpreter = host.delegated(model, **options)
    for x in inputs:
        host.run(interpreter, [x])
    del interpreter
    gc.collect()
    return capfd.readouterr().err


def test_the_profile_has_a_table_for_each_plan(capfd):
    options = {"enable_internal_profiling": True, "backends": "CpuRef", "optimise": False}
    text = stderr_of_runs(capfd, scenes.classifier(), scenes.inputs()[:5], **options)
    assert re.findall(r"profile: plan (\d), threads 1, runs (\d)", text) == [("0", "2"), ("1", "3")]
    *rows, total = (line.split() for line in text.split("ablegate profile")[2].splitlines()[2:])
    names = ["CONV_2D", "TANH", "MEAN", "FULLY_CONNECTED", "SOFTMAX"]
    assert [(row[0], row[4], row[5]) for row in rows] == [(str(i), x, "CpuRef") for i, x in enumerate(names)]
    assert " ".join(rows[0]).endswith("[8,4,4,3] [3,3,3,3] -> float32[8,4,4,3]")
    assert sum(float(row[1]) for row in rows) == pytest.approx(float(total[1]), abs=0.3)
    multiply_adds = 8 * 4 * 4 * 3 * 27
    assert float(rows[0][3]) == pytest.approx(multiply_adds / float(rows[0][1]) / 1000, rel=0.05, abs=0.06)


@pytest.mark.parametrize(
    ("detail", "times", "kernels"), [(0, True, False), (1, True, True), (2, False, True)]
)
def test_profile_detail(capfd, detail, times, kernels):
    options = {"enable_internal_profiling": 1, "internal_profiling_detail": detail}
    text = stderr_of_runs(capfd, scenes.classifier(), scenes.inputs()[:1], **options)
    assert ("mean us" in text, "kernel" in text, "SOFTMAX" in text) == (times, kernels, True)


def statistics(text):
    return [[float(x) for x in row] for row in re.findall(r"min (\S+) max (\S+) mean (\S+) nan (\d+)", text)]


def test_debug_data_gives_real_values_and_counts_nans(capfd):
    model = Model()
    x = model.input([4])
    model.output(model.op("SQRT", [x]), model.op("QUANTIZE", [x], Type("int8", 0.5, -3)))
    text = stderr_of_runs(capfd, model, [np.float32([-1, 1, 4, 36])], debug_data=True)
    assert statistics(text) == [[1, 6, 3, 1], [-1, 36, 10, 0]]
    assert "ablegate data: node 0 SQRT 't1' float32[4]" in text


@pytest.mark.parametrize("kind", ["uint16", "uint32", "complex64"])
def test_debug_data_reads_the_rarer_types(kind, capfd):
    model = Model()
    model.output(model.op("GATHER", [model.input([2], kind), [1, 0]]))
    text = stderr_of_runs(capfd, model, [np.array([300, 500], kind)], debug_data=True)
    assert statistics(text) == [[300, 500, 400, 0]]


def test_debug_data_follows_an_output_into_a_concatenation(capfd):
    model = Model()
    x = model.input([2, 2])
    model.output(model.op("CONCATENATION", [model.op("NEG", [x]), model.op("ABS", [x])], axis=1))
    text = stderr_of_runs(capfd, model, [np.float32([[1, 2], [3, 6]])], debug_data=True)
    assert statistics(text)[:2] == [[-6, -1, -3, 0], [1, 6, 3, 0]]


AWKWARD = 'a"]; b -> c [\\ \n&lt;{é}\\'.encode() + b"\xff\xed\xa0\x80\xc3"


def awkwardly_named():
    model = scenes.chain(1, 1)
    model.outputs[0].name = AWKWARD
    return model


def invoke(interpreter, times):
    """Without asking for the output's details, whose name Python cannot decode."""
    interpreter.set_tensor(0, scenes.inputs()[0])
    for _ in range(times):
        interpreter.invoke()


def test_the_trace_is_complete_after_every_run(tmp_path):
    path = tmp_path / "trace.json"
    interpreter = host.delegated(awkwardly_named(), profile_file=path, backends="CpuRef")
    for runs in range(3):
        events = [x for x in json.loads(path.read_text("utf-8"))["traceEvents"] if x["ph"] == "X"]
        assert [(x["name"], x["cat"], x["args"]["node"]) for x in events] == runs * [
            ("CONV_2D", "CpuRef", 0),
            ("CONV_2D", "CpuRef", 2),
        ]
        invoke(interpreter, 1)
    assert events[1]["args"]["output"] == AWKWARD.decode(errors="replace")
    assert all(a["ts"] < a["ts"] + a["dur"] < b["ts"] for a, b in itertools.pairwise(events))


def boxes_and_edges(path):
    (graph,) = pydot.graph_from_dot_data(path.read_text("utf-8"))
    clusters = graph.get_subgraphs()
    labels = {x.get_name(): x.get_label() or "output" for cluster in clusters for x in cluster.get_nodes()}
    edges = [(x.get_source(), x.get_destination()) for cluster in clusters for x in cluster.get_edges()]
    first_line = {name: label.strip('"').split("\\n")[0] for name, label in labels.items()}
    return list(labels.values()), [(first_line[a], first_line[b]) for a, b in edges]


def test_the_drawing_has_every_partition_and_names_stay_text(tmp_path):
    path = tmp_path / "graph.dot"
    invoke(host.delegated(awkwardly_named(), serialize_to_dot=path, backends="CpuRef"), 2)
    labels, edges = boxes_and_edges(path)
    assert edges == [("x", "CONV_2D"), ("CONV_2D", "output"), ("t4", "CONV_2D"), ("CONV_2D", "output")]
    assert sum(label.startswith('"CONV_2D\\nCpuRef\\n') for label in labels) == 2
    assert any('a\\"]; b -> c [\\\\  &amp;lt;{é}\\\\' in label for label in labels)


def test_the_drawing_shows_nodes_that_cost_nothing(tmp_path):
    model, x = scenes.start()
    model.output(model.op("SOFTMAX", [model.op("RESHAPE", [scenes.conv(model, x), [-1, 6]])], beta=1.0))
    host.check(model, serialize_to_dot=tmp_path / "graph.dot", optimise=False)
    _, edges = boxes_and_edges(tmp_path / "graph.dot")
    assert set(edges) == set(itertools.pairwise(["x", "CONV_2D", "RESHAPE", "SOFTMAX", "output"]))
