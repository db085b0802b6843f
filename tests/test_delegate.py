"""The delegate's dealings with its host: what it claims, and the life of a partition."""

import gc
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import c_host
import host
import scenes
from builder import Model
from scenes import DECLINED, SCENES

pytestmark = pytest.mark.address_sanitizer

XNNPACK = "TfLiteXNNPackDelegate"
KINDS = {
    "classic": host.delegated,
    "beside XNNPACK": lambda model, **options: host.delegated(model, xnnpack=True, **options),
    "opaque": c_host.delegated,
}


@pytest.fixture(params=KINDS)
def delegated(request):
    return KINDS[request.param]


def assert_runs_like_the_host(interpreter, model):
    expected = host.optimised(model)
    for x in scenes.inputs():
        host.assert_agree(host.run(interpreter, [x]), host.run(expected, [x]))


@pytest.mark.parametrize("name", SCENES)
def test_scene_through_resizes(delegated, name):
    model, left, partitions = (scenes.OPAQUE_SCENES if delegated is KINDS["opaque"] else SCENES)[name]
    interpreter = delegated(model)
    remaining = set(host.left_to_host(interpreter))
    assert remaining == left or (XNNPACK in remaining and remaining - {XNNPACK} < left)
    assert host.partition_count(interpreter) == partitions
    assert_runs_like_the_host(interpreter, model)


def test_output_shapes_are_known_before_the_first_run(delegated):
    interpreter = delegated(scenes.classifier())
    interpreter.resize_tensor_input(0, [6, 9, 7, 3])
    interpreter.allocate_tensors()
    assert list(interpreter.get_output_details()[0]["shape"]) == [6, 5]


def test_shapes_that_cross_partitions_are_known_before_the_first_run():
    model = scenes.shape_from_another_partition()
    interpreter = host.delegated(model)
    for batch in (6, 2):
        interpreter.resize_tensor_input(0, [batch, 4, 4, 3])
        interpreter.allocate_tensors()
        assert list(interpreter.get_output_details()[0]["shape"]) == [batch, 4, 4, 3]


def test_an_inner_tensor_can_be_kept_readable():
    model, x = scenes.classifier(), scenes.inputs()[:1]
    index = model.tensors().index(model.operators[3].inputs[0])
    expected = host.optimised(model, experimental_preserve_all_tensors=True)
    interpreter = host.optimised(
        model,
        experimental_preserve_all_tensors=True,
        experimental_delegates=[host.delegate(max_delegated_nodes=3)],
    )
    assert host.left_to_host(interpreter) == ["FULLY_CONNECTED", "SOFTMAX"]
    host.assert_agree(host.run(interpreter, x), host.run(expected, x))
    host.assert_agree([interpreter.get_tensor(index)], [expected.get_tensor(index)])


def test_weights_from_another_partition_are_still_constant(delegated, tmp_path):
    """So they are neither an output of the first partition nor an input of the second."""
    delegated(scenes.late_half_weights(), serialize_to_dot=tmp_path / "graph.dot")
    drawing = (tmp_path / "graph.dot").read_text()
    assert [drawing.count(word) for word in ("subgraph", "shape=ellipse", "shape=point")] == [2, 2, 2]


def test_weights_of_the_hosts_nodes_stay_with_the_host():
    model, x = scenes.start()
    kernel = scenes.half_weights(model)
    model.output(scenes.conv(model, scenes.conv(model, x), kernel))
    host.settle_shapes(model)
    host.check(model, left=["DEQUANTIZE", "CONV_2D"], max_delegated_nodes=2)
    assert set(host.left_to_host(host.delegated(model, max_delegated_nodes=2, xnnpack=True))) == {XNNPACK}


def test_signatures_share_a_delegate():
    model = Model("double")
    x = model.input([2, 3], name="x")
    model.output(model.op("ADD", [x, x]))
    other = model.subgraph("project")
    other.output(other.op("FULLY_CONNECTED", [other.input([2, 3], name="x"), scenes.weights(4, 3), None]))
    interpreter = host.delegated(model)
    assert (host.left_to_host(interpreter), host.partition_count(interpreter)) == ([], 2)
    double, project = (interpreter.get_signature_runner(name) for name in ("double", "project"))
    for rows in (2, 7, 2):
        values = scenes.weights(rows, 3)
        host.assert_agree([project(x=values)["output0"]], [values @ scenes.weights(4, 3).T])
        host.assert_agree([double(x=values)["output0"]], [2 * values])


def test_a_bad_resize_is_a_clear_error_and_can_be_undone():
    model, x = scenes.start()
    interpreter = host.delegated(model.output(model.op("RESHAPE", [scenes.conv(model, x), [6, 8]])))
    good, *_ = scenes.inputs()
    with pytest.raises(RuntimeError, match=r"ablegate: RESHAPE \(node 1\): .*\[6,8\]"):
        host.run(interpreter, [np.concatenate([good, good])])
    host.assert_agree(host.run(interpreter, [good]), host.run(host.reference(model), [good]))


def test_shapes_that_clash_at_a_placeholder_fail_the_run_and_others_the_allocation():
    interpreter = host.delegated(scenes.skip_connection())
    with pytest.raises(RuntimeError, match="ablegate: CONCATENATION"):
        interpreter.invoke()
    interpreter.resize_tensor_input(0, [2, 5, 4, 3])
    with pytest.raises(RuntimeError, match="ablegate: CONCATENATION"):
        interpreter.allocate_tensors()
    interpreter.resize_tensor_input(0, [2, 6, 4, 3])
    interpreter.allocate_tensors()
    assert list(interpreter.get_output_details()[0]["shape"]) == [2, 6, 4, 6]


def test_nothing_is_printed_by_default(capfd):
    model = bytes(scenes.chain(1, 1))
    for _ in range(100):
        host.run(host.delegated(model), scenes.inputs()[:1])
    gc.collect()
    assert capfd.readouterr() == ("", "")


def test_a_declined_operator_is_logged_once_with_the_reason(delegated, capfd):
    delegated(scenes.chain(1, 1, 1), logging_severity="info")
    lines = capfd.readouterr().err.splitlines()
    (line,) = (line for line in lines if DECLINED in line)
    assert re.fullmatch(rf"ablegate info: declined {DECLINED} \(node 1 and 1 more\): \w.+", line)
    assert "ablegate info: took 3 of 5 nodes" in lines


def test_each_delegate_has_its_own_log_level(capfd):
    loud = host.delegate(logging_severity="info")
    host.delegated(scenes.chain(1, 1))
    assert capfd.readouterr().err == ""
    Interpreter(model_content=bytes(scenes.chain(1, 1)), experimental_delegates=[loud])
    assert DECLINED in capfd.readouterr().err


def test_strict_mode_lists_every_declined_operator():
    model = scenes.data_dependent()
    model.output(scenes.declined(model, model.inputs[0]))
    with pytest.raises(RuntimeError, match=rf"(?s)WHERE.*{DECLINED}.*disable-tflite-runtime-fallback"):
        host.delegated(model, disable_tflite_runtime_fallback=True)
    host.check(scenes.classifier(), disable_tflite_runtime_fallback=True)


@pytest.mark.parametrize("limit", range(7))
def test_max_delegated_nodes(limit):
    names = ["CONV_2D", "TANH", "MEAN", "FULLY_CONNECTED", "SOFTMAX"]
    host.check(scenes.classifier(), left=names[limit:], max_delegated_nodes=limit)


@pytest.mark.parametrize(
    ("limit", "nodes_left"), [(1, [0, 1, 5, 6, 7]), (2, [0, 1, 5]), (3, [1, 5]), (99, [1, 5])]
)
def test_the_largest_partitions_are_kept(delegated, limit, nodes_left):
    model = scenes.chain(1, 3, 2)
    interpreter = delegated(model, max_delegated_partitions=limit)
    assert host.partition_count(interpreter) == min(limit, 3)
    if delegated is not KINDS["beside XNNPACK"]:
        assert [step.node for step in host.census(interpreter)[0] if not step.partition] == nodes_left
    assert_runs_like_the_host(interpreter, model)


@pytest.mark.parametrize("name", SCENES)
def test_no_subgraph_exceeds_the_limit_on_partitions(name):
    model = SCENES[name][0]
    interpreter = host.delegated(model, max_delegated_partitions=1)
    assert all(sum(step.partition for step in plan) <= 1 for plan in host.census(interpreter))
    assert_runs_like_the_host(interpreter, model)


@pytest.mark.thread_sanitizer
def test_the_thread_count_is_the_interpreters_unless_the_option_is_given(capfd):
    def threads_in_use(interpreter):
        host.run(interpreter, scenes.inputs()[:1])
        return int(re.findall(r"threads (\d+)", capfd.readouterr().err)[-1])

    model = scenes.classifier()
    assert threads_in_use(host.delegated(model, logging_severity="info")) == 1
    assert threads_in_use(host.delegated(model, logging_severity="info", threads=2, number_of_threads=3)) == 3
    interpreter = host.delegated(model, logging_severity="info", threads=2)
    assert threads_in_use(interpreter) == min(2, len(os.sched_getaffinity(0)))
    interpreter._interpreter.SetNumThreads(1)
    assert threads_in_use(interpreter) == 1


def test_the_delegate_may_be_destroyed_before_the_interpreter():
    model, x = scenes.classifier(), scenes.inputs()[0]
    interpreter = host.delegated(model, threads=2)
    host.run(interpreter, [x])
    view = interpreter.tensor(interpreter.get_output_details()[0]["index"])()  # keeps the C++ half alive
    del interpreter
    gc.collect()
    host.assert_agree([view.copy()], host.run(host.reference(model), [x]))
    del view


@pytest.mark.parametrize("delegate_first", [False, True])
def test_the_opaque_delegate_is_freed_with_the_last_of_its_users(tmp_path, delegate_first):
    """The trace file stays open for just as long as the delegate lives."""
    trace = tmp_path / "trace.json"
    interpreter = c_host.delegated(scenes.chain(1, 1), profile_file=trace)
    host.run(interpreter, scenes.inputs()[:1])
    steps = [interpreter.close, interpreter.delegate.destroy]
    for step in reversed(steps) if delegate_first else steps:
        assert trace in {link.resolve() for link in Path("/proc/self/fd").iterdir()}
        step()
    assert trace not in {link.resolve() for link in Path("/proc/self/fd").iterdir()}


@pytest.mark.thread_sanitizer
def test_one_delegate_serves_interpreters_on_several_threads():
    shared, model = host.delegate(), bytes(scenes.late_half_weights())

    def use(_):
        interpreter = Interpreter(model_content=model, experimental_delegates=[shared], num_threads=2)
        interpreter.allocate_tensors()
        assert host.partition_count(interpreter) == 2
        assert_runs_like_the_host(interpreter, model)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, range(24)))
