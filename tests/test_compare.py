"""`python -m ablegate`, and the page that is made from its results."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

import host
from ablegate._compare.accuracy import Judge
from ablegate._compare.engines import Interpreter, Job
from ablegate._compare.samples import samples
from builder import Model
from processes import run_python
from small_models import classifier, partly_declined, save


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


@pytest.mark.parametrize(("planted", "agrees"), [(0, True), (0.01, False), (np.nan, False)])
def test_one_wrong_element_is_a_mismatch(tmp_path, planted, agrees):
    def adding(offsets, name):
        model = Model()
        model.output(model.op("ADD", [model.input([1000]), offsets], shape=[1000]))
        return Job(save(model, tmp_path, name), 1, {}, [], 0, 0, None)

    offsets = np.zeros(1000, "float32")
    job = adding(offsets, "right.tflite")
    offsets[500] = planted
    verdict = Judge(job, samples(job)).verdict(Interpreter(adding(offsets, "wrong.tflite"), "ablegate"))
    assert verdict.agrees == agrees
