"""`python -m ablegate`, and the page that is made from its results."""

import json
import os
import pty
import subprocess
import sys
import time
import wave
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import gpu
import host
from ablegate._compare import check, files, report
from ablegate._compare.accuracy import Judge, why_meaningless
from ablegate._compare.check import Check
from ablegate._compare.engines import Job
from ablegate._compare.ports import Port, Ports
from ablegate._compare.process import Runner
from builder import Model, Type
from processes import run_python
from quantiser import quantise
from small_models import classifier, echo, partly_declined, save


def compare(*words, status=0):
    return run_python("-m", "ablegate", "--seconds", 0.01, "--no-openvino", *words, status=status).stdout


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, model in {"a": classifier(), "b": b"", "c<": partly_declined()}.items():
        save(model, folder, f"{name}.tflite")
    return json.loads(compare(folder, "--json", "--paced", "--threads", 2, status=1))


def test_measures_every_model_in_a_folder(results):
    whole, broken, partial = results["models"]
    assert results["threads"] == 2 and set(results["versions"]) == {"ablegate", "ai_edge_litert"}
    assert (whole["nodes"], whole["declined"], whole["accuracy"]["agrees"]) == (3, [], True)
    ours, theirs = whole["engines"]["ablegate"], whole["engines"]["xnnpack"]
    assert set(ours) == set(theirs) == {"ms", "start_ms", "memory_mb", "paced_ms", "paced_cpu_ms"}
    assert whole["speedup"] == theirs["ms"] / ours["ms"]
    assert "it is empty" in broken["failure"]
    assert [(x["node"], x["operator"]) for x in partial["declined"]] == [(1, "MATRIX_DIAG")]
    assert results["speedup"] == pytest.approx((whole["speedup"] * partial["speedup"]) ** 0.5)


def test_makes_a_table_and_a_chart(results, tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(results))
    tool = host.ROOT / "tools" / "performance_page.py"
    table = run_python(tool, tmp_path / "results.json", "--chart", tmp_path / "chart.svg").stdout
    assert "| b | failed |" in table and f"| Geometric mean |  |  | **{results['speedup']:.2f}** |" in table
    labels = {element.text for element in ElementTree.parse(tmp_path / "chart.svg").iter()}
    assert {"a", "c<", f"{results['models'][0]['speedup']:.2f}"} <= labels


def test_prints_a_verdict_for_given_inputs(tmp_path):
    np.save(tmp_path / "images.npy", np.ones((2, 8, 8, 4), "float32"))
    said = compare(save(classifier(), tmp_path), "--input", tmp_path / "images.npy")
    assert all(words in said for words in ("times XNNPACK's speed", "outputs agree", "largest difference"))


@pytest.mark.parametrize("position", [0, 2, 4])
def test_names_the_first_node_that_differs(tmp_path, position):
    """Every engine negates exactly, but no two approximate TANH to the same bits."""
    model = Model()
    x = model.input([1000])
    for index in range(5):
        x = model.op("TANH" if index == position else "NEG", [x], shape=[1000])
    said = compare(save(model.output(x), tmp_path), "--tolerance", 0, status=1)
    assert f"the first node that differs is {position}, TANH" in said


def test_lists_what_only_the_delegate_declines(tmp_path):
    """Without an interpreter, ablegate would run the WHERE too."""
    model = Model()
    x = model.input([1000])
    places = model.op("WHERE", [x], "int64", shape=[1, 1])
    model.output(places, model.op("TANH", [x], shape=[1000]), model.op("NEG", [x], shape=[1000]))
    said = compare(save(model, tmp_path), "--tolerance", 0, status=1)
    assert "declined 1 WHERE: its output's shape depends on the values" in said
    assert "the first node that differs is 1, TANH" in said


def port(shape, dtype="float32", scale=0, zero_point=0, dynamic_axes=()):
    return Port("x", np.dtype(dtype), shape, dynamic_axes, scale, zero_point, scale)


@pytest.mark.parametrize(("planted", "agrees"), [(0, True), (0.01, False), (np.nan, False)])
def test_one_wrong_float_is_a_mismatch(planted, agrees):
    right = np.linspace(0, 1, 1000, dtype="float32")
    wrong = right + np.where(np.arange(1000) == 500, planted, 0)
    assert Judge(Ports([], [port((1000,))], False), [[right]], None).verdict([[wrong]]).agrees == agrees


BYTES = Ports([], [port((1000,), "int8", 0.5, -3)], True)
RAMP = np.linspace(-128, 127, 1000).astype("int8")


def changed(values, where, steps):
    values = values.astype(int)
    values[where] += steps
    return [[values.astype("int8")]]


def test_a_few_quantised_elements_that_are_far_off_are_a_mismatch():
    verdict = Judge(BYTES, [[RAMP]], None).verdict(changed(RAMP, 0, 141))
    assert verdict.error < verdict.limit and not verdict.agrees
    assert (verdict.largest_difference, verdict.largest_steps, verdict.range) == (70.5, 141, 127.5)


@pytest.mark.parametrize(("jump", "agrees"), [(100, True), (20, False)])
def test_unless_they_jump_as_far_for_the_host(jump, agrees):
    verdict = Judge(BYTES, [[RAMP]], None).verdict(changed(RAMP, 0, 141), shaken=[changed(RAMP, 7, jump)])
    assert (verdict.agrees, verdict.host_difference) == (agrees, jump / 2)


@pytest.mark.parametrize(("steps", "tolerance", "agrees"), [(1, None, True), (2, None, False), (1, 0, False)])
def test_a_nearly_constant_output_may_be_one_step_off(steps, tolerance, agrees):
    ((flat,),) = changed(np.zeros(1000), 3, 1)
    assert Judge(BYTES, [[flat]], tolerance).verdict(changed(flat, slice(500), steps)).agrees == agrees


def test_a_dequantised_output_is_judged_in_steps(tmp_path):
    model = Model()
    x = model.op(
        "LOGISTIC", [model.input([100], Type("int8", 0.1))], Type("int8", 1 / 256, -128), shape=[100]
    )
    model.output(model.op("DEQUANTIZE", [x], Type(), shape=[100]))
    accuracy = Check(Job(save(model, tmp_path)), Runner()).accuracy()
    assert accuracy["largest_steps"] in (0, 1) and 0.9 < accuracy["range"] < 1


@pytest.mark.parametrize(
    ("runs", "reason"),
    [
        ([[1, 2], [2, 1]], None),
        ([[1, 2], [1, 2]], "hardly depends on the input"),
        ([[5, 5], [5, 5.001]], "is nearly constant"),
        ([[0, 1e-9], [1e-8, 0]], "is nearly zero"),
        ([[np.nan, np.inf]], "is not finite"),
    ],
)
def test_tells_why_an_output_is_meaningless(runs, reason):
    assert why_meaningless([[np.float32(x)] for x in runs], 0, port((2,))) == reason


def test_does_not_say_that_meaningless_outputs_agree(tmp_path):
    model = Model()
    x = model.op("SUB", [model.input([9]), np.float32([5])], shape=[9])
    said = compare(save(model.output(model.op("RELU", [x], shape=[9])), tmp_path))
    assert "on seeded inputs, output 0 is nearly zero" in said and "agree" not in said


def test_measures_the_distance_from_the_float_model(tmp_path):
    """The int8 model lists its outputs the other way round."""

    def two_outputs():
        model = Model("serving_default")
        x = model.input([500], name="x")
        model.output(model.op("ADD", [x, x], shape=[500]), model.op("MUL", [x, x], shape=[500]))
        model.outputs[0].name, model.outputs[1].name = "twice", "square"
        return model

    values, model = np.linspace(-0.9, 1.13, 500, dtype="float32"), two_outputs()
    (stored,) = quantise(model, "i8", [values])
    model.outputs.reverse()
    np.save(tmp_path / "x.npy", values)
    reference = save(two_outputs(), tmp_path, "float.tflite")
    words = [save(model, tmp_path), "--reference", reference, "-i", tmp_path / "x.npy", "--json"]
    (record,) = json.loads(compare(*words))["models"]

    def real(tensor, array):
        return (array.astype(float) - tensor.type.zero_point) * tensor.type.scale

    x, outputs = real(model.inputs[0], stored), host.run(host.delegated(model), [stored])
    pairs = zip(model.outputs, outputs, (x * x, 2 * x), strict=True)
    expected = max(np.linalg.norm(real(y, ours) - truth) / np.linalg.norm(truth) for y, ours, truth in pairs)
    distances = record["accuracy"]["reference"]
    assert distances["ablegate"] == pytest.approx(expected, 1e-3) and 0 < distances["xnnpack"] < 0.01
    assert "quantised with scale" in record["inputs"][0]

    refusal = compare(words[0], "--reference", save(echo([3]), tmp_path, "other.tflite"), status=1)
    assert "the reference's inputs have the shapes [[3]], and this model's [[500]]" in refusal


def planted(monkeypatch, tmp_path, gains, **flags):
    """The conclusion on a quantised model, were each engine's outputs off the float model's by its gain."""
    honest = check.answers

    def answers(job, samples, name, *rest):
        if gains[name] is None:
            time.sleep(3600)
        return [[x * gains[name] for x in run] for run in honest(job, samples, name, *rest)]

    monkeypatch.setattr(check, "answers", answers)
    model = Model()
    x = model.op("QUANTIZE", [model.input([5000])], Type("int16", 1e-4), shape=[5000])
    path = save(model.output(model.op("DEQUANTIZE", [x], Type(), shape=[5000])), tmp_path)
    accuracy = Check(Job(path, **flags), Runner()).accuracy()
    return accuracy["agrees"], report.conclusion(
        {"models": [{"accuracy": accuracy}], "threads": 1, "speedup": 1}
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees", "finding"),
    [
        (1.007, 1.005, False, "further from"),
        (0.95, 1.05, True, "about as near"),
        (1.005, 1.005, True, "agree"),
    ],
)
def test_the_float_model_outranks_xnnpack(monkeypatch, tmp_path, ours, theirs, agrees, finding):
    gains = {"ablegate": ours, "xnnpack": theirs}
    verdict, said = planted(
        monkeypatch, tmp_path, gains, reference=save(echo([5000]), tmp_path, "float.tflite")
    )
    assert verdict == agrees and finding in said


@pytest.mark.parametrize(
    ("reference", "seconds", "agrees", "finding"),
    [
        (1, 600, False, "outputs differ."),
        (1.08, 600, True, "as much as"),
        (None, 0.3, False, "no time to see"),
    ],
)
def test_the_interpreter_s_other_kernels_are_witnesses(
    monkeypatch, tmp_path, reference, seconds, agrees, finding
):
    gains = {"ablegate": 1.1, "xnnpack": 1, "optimised": 1, "reference": reference}
    verdict, said = planted(monkeypatch, tmp_path, gains, check_seconds=seconds)
    assert verdict == agrees and finding in said


def test_says_when_a_precision_changes_nothing(tmp_path):
    said = compare(save(echo([9]), tmp_path), "--precisions")
    assert said.count("changed nothing") == 2 and "full precision" in said


def test_shows_speed_beside_error_for_a_precision_that_does(tmp_path):
    gpu.require_device()
    words = [save(classifier(), tmp_path), "--precisions", "-o", "backends=GpuAcc", "--json"]
    result = run_python("-m", "ablegate", "--seconds", 0.01, "--no-openvino", *words)
    (record,) = json.loads(result.stdout)["models"]
    full, half = (record["precisions"][name]["distance"] for name in ("ablegate", "reduce-fp32-to-fp16"))
    assert full < 1e-5 < half < 1e-2
    assert (
        f"{record['engines']['reduce-fp32-to-fp16']['ms']:.3f} ms, distance from XNNPACK {half:.2e}"
        in result.stderr
    )


# Stands in for OpenVINO on a model that gives back its input. Its default precision is off by ERROR.
OPENVINO = """
import numpy as np
class Tensor:
    shape = property(None, lambda self, shape: setattr(self, "data", np.zeros(shape, "f")))
class Core:
    def compile_model(self, path, device, settings):
        self.error = 0 if settings.get("INFERENCE_PRECISION_HINT") == "f32" else ERROR
        return self
    def create_infer_request(self):
        self.input, self.output, self.input_name = Tensor(), Tensor(), None
        return self
    def infer(self, share_outputs):
        self.output.data = self.input.data * (1 + self.error)
    def get_tensor(self, name):
        self.input_name = self.input_name or name
        return self.input if name == self.input_name else self.output
"""


@pytest.mark.parametrize("error", [0, 0.02])
def test_shows_openvino_at_its_default_precision_too(error, tmp_path, monkeypatch):
    (tmp_path / "openvino.py").write_text(OPENVINO.replace("ERROR", str(error)))
    (tmp_path / "openvino-1.dist-info").mkdir()
    (tmp_path / "openvino-1.dist-info" / "METADATA").write_text("Name: openvino\nVersion: 1\n")
    monkeypatch.chdir(tmp_path)
    model = Model()
    model.output(model.op("RESHAPE", [model.input([9]), [9]], shape=[9]))
    result = run_python("-m", "ablegate", "--seconds", 0.01, "--json", save(model, tmp_path))
    (record,) = json.loads(result.stdout)["models"]
    expected = {"openvino": 0} | ({"openvino-default": pytest.approx(error, rel=1e-3)} if error else {})
    assert record["openvino_distances"] == expected and set(expected) <= set(record["engines"])
    assert ("OpenVINO's default" in result.stderr) == bool(error)
    (tmp_path / "results.json").write_text(result.stdout)
    page = run_python(host.ROOT / "tools" / "performance_page.py", tmp_path / "results.json").stdout
    assert ("2.0e-02 to 2.0e-02 from XNNPACK's" if error else "the same bits here") in page


def test_a_check_that_overruns_is_stopped():
    with pytest.raises(TimeoutError):
        Runner().run("waiting", time.sleep, 3600, deadline=0)
    with pytest.raises(RuntimeError, match="ended with status 3, in leaving"):
        Runner().run("leaving", os._exit, 3)


def test_says_which_checks_it_had_no_time_for(tmp_path):
    model = Model()
    model.output(model.op("TANH", [model.op("NEG", [model.input([1000])], shape=[1000])], shape=[1000]))
    said = compare(save(model, tmp_path), "--tolerance", 0, "--check-seconds", 1e-9, status=1)
    assert "DIFFERS" in said and "no time for the search for the first node that differs" in said


def test_shows_progress_on_a_terminal(tmp_path):
    screen, terminal = pty.openpty()
    words = [
        sys.executable,
        "-m",
        "ablegate",
        "--seconds",
        "0.01",
        "--no-openvino",
        save(echo([9]), tmp_path),
    ]
    environment = os.environ | {"PYTHONPATH": str(host.ROOT / "python")}
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=terminal, env=environment, check=True)
    shown = os.read(screen, 4096).decode()
    os.close(screen), os.close(terminal)
    assert "[1/1] model: xnnpack's outputs (" in shown and "[1/1] model: speed (" in shown


PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), "uint8")


@pytest.mark.parametrize(
    ("target", "scaling", "expected", "said"),
    [
        (port((1, 6, 8, 3)), None, PIXELS / 255, "0 to 1"),
        (port((1, 3, 6, 8)), "signed", PIXELS.transpose(2, 0, 1) / 127.5 - 1, "-1 to 1"),
        (
            port((6, 8, 3)),
            "imagenet",
            (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
            "ImageNet",
        ),
        (port((2, 1, 1, 3), dynamic_axes=(1, 2)), "bytes", np.stack([PIXELS] * 2), "8x6 RGB"),
        (port((1, 6, 8, 3), "uint8"), None, PIXELS, "stored as 0 to 255"),
        (port((1, 6, 8, 3), "int8", 0.3), None, PIXELS.astype(int) - 128, "stored as -128 to 127"),
        (port((1, 6, 8, 3), "int8", 0.01, 5), "unit", np.round(PIXELS / 2.55) + 5, "0 to 1"),
    ],
)
def test_reads_a_photo(tmp_path, target, scaling, expected, said):
    Image.fromarray(PIXELS).save(tmp_path / "photo.png")
    values, how = files.load(tmp_path / "photo.png", target, scaling)
    assert values.dtype == target.dtype and said in how
    np.testing.assert_allclose(values.squeeze(), expected, atol=1e-5)


def test_reads_a_photo_that_is_turned_or_has_16_bits(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation of a phone held upright
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "turned.png", exif=exif)
    assert np.array_equal(files.load(tmp_path / "turned.png", port((6, 8, 3), "uint8"), None)[0], PIXELS)
    Image.fromarray(PIXELS[..., 0].astype("uint16") * 257).save(tmp_path / "deep.png")
    assert np.array_equal(
        files.load(tmp_path / "deep.png", port((6, 8, 1), "uint8"), None)[0], PIXELS[..., :1]
    )


def write_wave(path, width=2):
    """Two channels, whose means are -0.5, 0 and 0.25."""
    values = np.array([-1, 0, 0.5, -0.5, 0.25, 0.25]) * 2 ** (8 * width - 1) + 128 * (width == 1)
    with wave.open(str(path), "wb") as file:
        file.setparams((2, width, 8000, 0, "NONE", ""))
        file.writeframes(b"".join(int(x).to_bytes(width, "little", signed=width > 1) for x in values))
    return path


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_reads_a_wav_file(tmp_path, width):
    path = write_wave(tmp_path / "sound.wav", width)
    values, how = files.load(path, port((1, 4)), None)
    assert (
        values.tolist() == [[-0.5, 0, 0.25, 0]]
        and "8000 Hz, padded with zeros to 4, scaled to -1 to 1" in how
    )
    assert files.load(path, port((2,), "int16"), None)[0].tolist() == [-16384, 0]
    assert files.load(path, port((1,), dynamic_axes=(0,)), None)[0].tolist() == [-0.5, 0, 0.25]


def test_states_the_scaling_of_a_jpeg(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo.jpg")
    said = compare(save(echo([1, 4, 5, 3]), tmp_path), "-i", tmp_path / "photo.jpg")
    assert "photo.jpg: resized to 5x4 RGB, with pixels scaled to 0 to 1" in said and "outputs agree" in said


@pytest.mark.parametrize(
    ("name", "shape", "reason"),
    [
        ("sound.wav", (1, 49, 10), "give features"),
        ("cut.wav", (9,), "not a whole WAV file"),
        ("photo.png", (1, 128), "it is a photo"),
        ("notes.txt", (1, 6, 8, 3), "not a NumPy file, a photo or a WAV file"),
        ("bytes.npy", (6, 8, 3), "it holds uint8"),
        ("floats.npy", (3, 6, 8), "the axes in another order"),
        ("both.npz", (6, 8, 3), "it is an archive"),
    ],
)
def test_says_why_a_file_does_not_fit(tmp_path, name, shape, reason):
    (tmp_path / "cut.wav").write_bytes(write_wave(tmp_path / "sound.wav").read_bytes()[:20])
    Image.fromarray(PIXELS).save(tmp_path / "photo.png")
    (tmp_path / "notes.txt").write_text("1 2 3")
    np.save(tmp_path / "bytes.npy", PIXELS)
    np.save(tmp_path / "floats.npy", PIXELS / 255)
    np.savez(tmp_path / "both.npz", PIXELS, PIXELS)
    with pytest.raises(ValueError, match=f"{name} cannot be input 'x', float32 .*{reason}"):
        files.load(tmp_path / name, port(shape), None)


def test_memory_counts_what_an_engine_takes_from_the_freed_heap(tmp_path):
    """Checking the outputs has freed arrays of the size that the interpreter then asks for."""
    model, shape = Model(), [1 << 20]
    path = save(model.output(model.op("NEG", [model.input(shape)], shape=shape)), tmp_path)
    (record,) = json.loads(compare(path, "--json"))["models"]
    assert min(engine["memory_mb"] for engine in record["engines"].values()) >= 2 * 4  # the two tensors
