"""What keeps a model quick and small. Nothing is timed: each test checks the mechanism."""

import ctypes
import json
import re

import numpy as np
import pytest

import host
from layers import Network
from lstm import add_lstm
from models import MODELS
from processes import python, thread_ids
from quantiser import FORMS, quantise
from small_models import save


def traced(model, folder):
    """The trace's events for one run, which is all ablegate's."""
    interpreter = host.delegated(model, profile_file=folder / "trace.json")
    assert host.left_to_host(interpreter) == []
    host.run(interpreter, host.seeded_inputs(model))
    return [x for x in json.loads((folder / "trace.json").read_text())["traceEvents"] if x["ph"] == "X"]


@pytest.mark.parametrize("name", MODELS)
def test_every_form_of_a_model_stays_on_the_vector_kernels(name, tmp_path):
    """A quantised model is slower than its float twin when a step falls to plain loops or goes by floats."""
    events = traced(MODELS[name](), tmp_path)
    assert {event["cat"] for event in events} == {"CpuAcc"}
    assert not [event["name"] for event in events if "QUANTIZE" in event["name"]]


def test_a_step_that_goes_to_the_plain_loops_says_so(tmp_path):
    """One line is too few for the vector search."""
    net = Network(0)
    net.output(
        net.op("ARG_MAX", [net.input((1, 40)), net.constant(1)], "int32", shape=(1,), output_type="int32")
    )
    assert [event["cat"] for event in traced(net, tmp_path)] == ["CpuRef"]


@pytest.mark.parametrize("form", ["i8", "u8"])
def test_an_8_bit_network_works_in_less_memory_than_in_floats(form, capfd):
    for each in (form, "f32"):
        host.delegated(MODELS[f"mobilenet_{each}"](), logging_severity="info")
    narrow, wide = map(int, re.findall(r"working memory (\d+)", capfd.readouterr().err))
    assert narrow < wide


def small_dense(net):
    return net.unary("SOFTMAX", net.dense(net.dense(net.input((1, 40)), 64, activation="RELU"), 10), beta=1.0)


def small_lstm(net):
    return add_lstm(net, net.rng, net.input((1, 4, 16)), 1, 16)


@pytest.mark.parametrize("build", [small_dense, small_lstm])
def test_a_tiny_model_starts_no_thread(build):
    net = Network(0)
    net.output(build(net))
    inputs, before = host.seeded_inputs(net), thread_ids()
    interpreter = host.delegated(net, number_of_threads=4)
    assert host.left_to_host(interpreter) == []
    host.assert_agree(host.run(interpreter, inputs), host.run(host.reference(net), inputs))
    assert thread_ids() <= before


@pytest.mark.parametrize("isa", ["", "portable"])
@pytest.mark.parametrize("form", ["f32", "i8", "dyn"])
def test_a_resize_packs_no_weights_again(form, isa):
    """The model's own copy is wiped once it is packed, so packing again would show."""
    net = Network(0)
    net.output(net.dense(net.mean(net.conv(net.input((1, 8, 8, 16)), 24), [1, 2]), 10))
    if form in FORMS:
        quantise(net, form, host.seeded_inputs(net))
    content, expected = bytes(net), host.delegated(bytes(net), backends="CpuRef")
    interpreter = host.delegated(content, **({"isa": isa} if isa else {}))
    assert host.left_to_host(interpreter) == []
    start = np.frombuffer(content, "u1").ctypes.data
    for weights in (net.operators[i].inputs[1].data for i in (0, 2)):
        ctypes.memset(start + content.index(weights.tobytes()), 0, weights.nbytes)
    for batch in (1, 8, 1):
        inputs = [host.random_array(net.rng, (batch, 8, 8, 16), net.inputs[0].type.dtype)]
        host.assert_agree(host.run(interpreter, inputs), host.run(expected, inputs))


@pytest.mark.parametrize(("form", "packed_bytes"), [("f32", 4), ("f16w", 4), ("i8", 2), ("dyn", 2)])
def test_an_interpreter_keeps_one_copy_of_the_weights(form, packed_bytes, tmp_path):
    """At most: a set without a dot product packs bytes as int16."""
    net = Network(0)
    net.output(net.dense(net.input((4, 2048)), 4096))
    if form in FORMS:
        quantise(net, form, host.seeded_inputs(net))
    script = """
import re, sys, host, small_models
def resident():
    return 1024 * int(re.search(r"VmRSS:\\s+(\\d+)", open("/proc/self/status").read())[1])
host.check(small_models.classifier())
before = resident()
interpreter = host.delegated(sys.argv[1])
host.run(interpreter, host.seeded_inputs(interpreter))
print(resident() - before, *host.left_to_host(interpreter))
"""
    assert int(python(script, save(net, tmp_path))) < 1.25 * packed_bytes * 2048 * 4096 + 2e6
