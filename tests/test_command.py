"""The `ablegate` command."""

import io
import itertools
import json

import numpy as np
import pytest

import host
from builder import Model
from layers import Network
from processes import finish
from small_models import classifier, difference, echo, partly_declined, save

COMMAND = host.LIBRARY.with_name("ablegate")
VALUES = np.float32([[1, -2.5, 3], [40, 0.125, 6]])


def call(*words, status=0, **arguments):
    done = finish(COMMAND, *words, status=status, **arguments)
    assert bool(done.stderr) == bool(status)
    return done.stderr or done.stdout


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


@pytest.fixture
def feed(tmp_path):
    """Runs a model on a file with these bytes. Returns its first output or, with status 1, the message."""

    def run(content, *flags, name="input", model=None, status=0):
        (tmp_path / name).write_bytes(content)
        path, folder = save(model or echo([2, 3]), tmp_path), tmp_path / "new" / "folder"
        said = call("run", path, "--input", tmp_path / name, "--output-dir", folder, *flags, status=status)
        return said if status else np.load(folder / "output_0.npy")

    return run


@pytest.mark.parametrize(
    "content",
    [
        b"1 -2.5 3 40 0.125 6",
        b"1,-2.5,3\r\n40,.125,6\r\n",
        b"\xef\xbb\xbf1\t-2.5\t3\t\n\n4e1\t0.125\t+6\t\n\n",
        b"1;-2.5;3;\r40;0.125;6;\r",
        b'"1","-2.5","3"\n"40","0.125","6"\n',
        b"# a heading, 9\n[[1, -2.5, 3], # the first row\n [40, 0.125, 6]]",
        VALUES.tobytes(),
        npy(VALUES),
        npy(VALUES, (2, 0)),
        npy(VALUES, (3, 0)),
        npy(np.asfortranarray(VALUES)),
        npy(VALUES.astype(">f4")),
        npy(VALUES.astype("f8")),
        npy(VALUES.astype("f2")),
        npy(VALUES.ravel()),
        npy(VALUES[None, :, None]),
    ],
    ids=itertools.count(),
)
def test_reads_ordinary_inputs_alike(feed, content):
    host.assert_agree([feed(content)], [VALUES], tolerance=0)


def test_reads_fortran_order_in_any_rank(feed):
    values = np.arange(24, dtype=">i2").reshape(2, 3, 4)
    np.testing.assert_array_equal(
        feed(npy(np.asfortranarray(values)), model=echo([2, 3, 4], "int32")), values
    )


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("int8", b"-128 127 1.0e+00", [-128, 127, 1]),
        ("uint8", b"0 255 007", [0, 255, 7]),
        ("int16", b"-32768 32767 0", [-32768, 32767, 0]),
        ("int64", b"9223372036854775807 -9223372036854775808 1", [2**63 - 1, -(2**63), 1]),
        ("bool", b"True false 1", [True, False, True]),
        ("float16", b"65504 -0.1 6e-8", [65504, -0.1, 6e-8]),
        ("float32", b"inf -Infinity NaN", [np.inf, -np.inf, np.nan]),
    ],
)
def test_reads_and_writes_every_type(feed, kind, text, expected):
    host.assert_agree([feed(text, model=echo([3], kind))], [np.array(expected, kind)], tolerance=0)


def test_a_raw_file_that_looks_like_text_goes_by_its_extension(feed):
    assert feed(b"1 2", name="input.bin", model=echo([3], "uint8")).tolist() == [49, 32, 50]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"1 2 3", "holds 3 numbers, but input 'x' is float32 [2,3] and needs 6"),
        ("a.txt", b"", "holds 0 numbers"),
        ("a.csv", b"1,5;2,5;3,5\n4,5;5,5;6,5", "write 1.5, not 1,5"),
        ("a.csv", b"1,2,3\r\n4,five,6", "line 2: 'five' is not a number"),
        ("a.csv", b"1,#N/A,3\n4,5,6", "line 1: '#N/A' is not a number"),
        ("a.csv", b"1,,3\n4,5,6", "an empty cell"),
        ("a.txt", b"1 2 3 4 5 1e39", "1e39 does not fit"),
        ("a.txt", "1 2 3 4 5 6".encode("utf-16"), "not UTF-8"),
        ("a.bin", bytes(23), "23 bytes of raw data, but input 'x' is float32 [2,3] and needs 24"),
        ("a.npy", npy(VALUES.T), "holds float32 [3,2], but input 'x' is float32 [2,3]"),
        ("a.npy", npy(VALUES.astype("int32")), "holds int32 [2,3], but input 'x' is float32 [2,3]"),
        ("a.npy", npy(VALUES.astype("complex64")), "'<c8'"),
        ("a.npy", npy(VALUES.astype(object)), "'|O'"),
        ("a.npy", npy(np.zeros(6, [("a", "f4")])), "structured"),
        ("a.npy", npy(VALUES)[:-1], "holds 5 of its 6 values"),
        ("a.npy", npy(VALUES)[:40], "cut short in its header"),
        ("a.npy", npy(VALUES).replace(b"(2, 3)", b"(2,-3)"), "shape is not valid"),
        ("a.npy", VALUES.tobytes(), "not a .npy file"),
        ("a.png", b"\x89PNG\r\n\x1a\n" + bytes(40), "is a PNG image, which this command does not decode"),
        ("photo", b"\xff\xd8\xff\xe0" + bytes(40), "is a JPEG image"),
        ("a.wav", b"RIFF\0\0\0\0WAVE" + bytes(40), "is a WAV file"),
        ("a.npz", b"PK\3\4", "unzip it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_says_what_is_wrong_with_an_input(feed, name, content, message):
    assert message in feed(content, name=name, status=1)


@pytest.mark.parametrize("content", [b"1 256", b"1 -1", b"1 0.5", b"1 nan", npy(np.int64([1, 256]))], ids=len)
def test_never_wraps_or_rounds_an_integer(feed, content):
    assert "does not fit input 'x'" in feed(content, model=echo([2], "uint8"), status=1)


def test_resizes_by_flag_or_along_a_dynamic_axis(feed):
    model, images = classifier(), host.random_array(np.random.default_rng(0), (3, 8, 8, 4), "float32")
    expected = host.run(host.reference(model), [images])
    host.assert_agree([feed(npy(images), "--threads", 2, model=model)], expected)
    for shape in ("3,8,8,4", "image=3x8x8x4", "0=3,8,8,4"):
        host.assert_agree([feed(images.tobytes(), "--shape", shape, model=model)], expected)
    for shape, message in (("other=1", "no such input"), ("1,a", "expected up to 8"), ("1,3,3,4", "holds")):
        assert message in feed(npy(images), "--shape", shape, model=model, status=1)


def test_takes_several_inputs_and_a_pipe(tmp_path):
    path = save(difference(), tmp_path)
    np.save(tmp_path / "a.npy", VALUES)
    call("run", path, "-i", tmp_path / "a.npy", "-i", "/dev/stdin", "--output-dir", tmp_path, input="1 " * 6)
    outputs = [np.load(tmp_path / f"output_{index}.npy") for index in range(2)]
    host.assert_agree(outputs, [VALUES - 1, -np.ones_like(VALUES)], tolerance=0)
    assert "takes 2 inputs" in call("run", path, "-i", tmp_path / "a.npy", status=1)
    assert "cannot write" in call("run", path, "--output-dir", tmp_path / "a.npy", status=1)


def test_summarises_outputs(tmp_path):
    path, flags = save(echo([2, 3]), tmp_path), ["-i", "/dev/stdin"]
    said = call("run", path, *flags, input="1 nan 9 -4 9 0")
    assert said == "output 0 't2': float32 [2,3]\n  min -4, max 9 at 2, mean 3, 1 NaN\n  1 nan 9 -4 9 0\n"
    (output,) = json.loads(call("run", path, *flags, "--json", input="1 nan 9 -4 9 0"))["outputs"]
    expected = {"shape": [2, 3], "min": -4, "max": 9, "argmax": 2, "mean": 3, "nans": 1}
    assert {key: output[key] for key in expected} == expected
    assert output["first_values"] == [1, None, 9, -4, 9, 0]


def test_seeded_inputs_repeat(tmp_path):
    path = save(classifier(), tmp_path)
    assert call("run", path) == call("run", path, "--seed", 0) != call("run", path, "--seed", 1)


def test_bench_reports_times_and_a_profile(tmp_path):
    path = save(classifier(), tmp_path)
    figures = json.loads(call("bench", path, "--runs", 20, "--profile", "--json"))
    times = [figures[f"{name}_ms"] for name in ("min", "median", "p90", "p99", "max")]
    assert figures["runs"] == 20 and times == sorted(times)
    assert min(times[0], figures["load_ms"], figures["first_run_ms"], figures["peak_memory_mb"]) > 0
    assert sum(step["multiply_adds"] for step in figures["steps"]) == 8 * 8 * 4 * 36 + 5 * 256
    assert all(step["ms"] > 0 and step["kernel"] for step in figures["steps"])
    said = call("bench", path, "--seconds", 0.01, "--profile")
    assert all(word in said for word in ("median", "peak memory", "GMAC/s", "CONV_2D"))


def test_the_cost_of_a_huge_window_is_known_before_a_run(tmp_path):
    net = Network(0)
    pooled = net.pool("AVERAGE_POOL_2D", net.input((1, 300, 200, 7)), 1 << 20)
    net.output(
        net.unary("LOCAL_RESPONSE_NORMALIZATION", pooled, radius=1 << 20, bias=1.0, alpha=1.0, beta=1.0)
    )
    steps = json.loads(call("inspect", save(net, tmp_path), "--json"))["steps"]
    assert [step["multiply_adds"] for step in steps] == [300 * 200 * 7 * taps for taps in (300 * 200, 7)]


def test_inspect_shows_the_plan(tmp_path):
    path = save(classifier(), tmp_path)
    found = json.loads(call("inspect", path, "--json", "--shape", "2,8,8,4", "-o", "backends=CpuRef"))
    assert found["signatures"] == ["classify"]
    assert (found["inputs"][0]["dynamic_axes"], found["outputs"][0]["shape"]) == ([0], [2, 5])
    operators = ["CONV_2D", "ADD", "FULLY_CONNECTED"]
    assert found["nodes"] == [{"operator": name, "declined": None} for name in operators]
    assert [(x["operators"], x["backend"]) for x in found["steps"]] == [(x, "CpuRef") for x in operators]
    assert "it has classify" in call("inspect", path, "--signature", "other", status=1)


def test_inspect_shows_what_was_fused(tmp_path):
    model = Model()
    model.output(model.op("TANH", [model.op("NEG", [model.input([100])])]))
    assert "NEG+TANH" in call("inspect", save(model, tmp_path))
    assert "NEG+TANH" not in call("inspect", save(model, tmp_path), "-o", "optimise=false")


def test_a_declined_node_is_listed_by_inspect_and_stops_a_run(tmp_path):
    path = save(partly_declined(), tmp_path)
    assert "node 1, MATRIX_DIAG: " in call("inspect", path)
    nodes = json.loads(call("inspect", path, "--json"))["nodes"]
    assert [bool(node["declined"]) for node in nodes] == [False, True]
    assert "MATRIX_DIAG" in call("run", path, status=1)


def test_any_name_stays_text_in_json(tmp_path):
    model, name = Model(), 'a"b\\c\n\u00e9\U0001f600'
    model.output(model.op("NEG", [model.input([1], name=name.encode() + b"\xff\xed\xa0\x80")]))
    found = json.loads(call("inspect", save(model, tmp_path), "--json"))
    assert found["inputs"][0]["name"] == name + "\xff\xed\xa0\x80"


@pytest.mark.parametrize("command", ["run", "bench", "inspect"])
def test_help_and_mistakes(tmp_path, command):
    assert command in call("--help")
    assert all(flag in call(command, "--help") for flag in ("--json", "--threads", "--shape"))
    path = save(classifier(), tmp_path)
    for words in ([], [path, path], [path, "--nonsense"], [path, "--threads", "0"], [path, "--seed", "-1"]):
        assert "--help" in call(command, *words, status=2)
    assert "no-such-key" in call(command, path, "-o", "no-such-key=1", status=1)
    assert "a folder" in call(command, tmp_path, status=1)
    assert "not a command" in call(command + "s", status=2)
