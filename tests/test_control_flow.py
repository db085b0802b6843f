"""Branches and loops: when their errors come, how they are stopped, and their limits."""

import ctypes
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import ablegate
import c_host
import host
import plans
from ablegate import _library
from builder import Model
from processes import python
from program_models import counting_down, doubling, nested, scan, three_cases
from programs import WIDTH, branch, dense, is_positive, loop, open_rows, pad_rows, repeat, row_count
from scenes import DECLINED, declined, weights

pytestmark = pytest.mark.address_sanitizer
api = _library.library()
ROW = np.ones((1, WIDTH), "float32")
WAYS = ["alone", "inlined", "hosted"]


def rows(count, mean=1):
    return np.random.default_rng(count).normal(mean, 0.5, (count, WIDTH)).astype("float32")


def hand_back(way, graph, x):
    """A node that ablegate declines leaves its callers to the host too."""
    return declined(graph, x) if way == "hosted" else x


def runner(way, model, caller):
    if way == "alone":
        alone = ablegate.Model(bytes(model))
        return lambda inputs: alone.run(*inputs)
    interpreter = host.delegated(model, xnnpack=True)
    assert set(host.left_to_host(interpreter)) == ({caller, DECLINED} if way == "hosted" else set())
    return lambda inputs: host.run(interpreter, inputs)


@pytest.mark.parametrize("way", WAYS)
def test_the_output_of_a_branch_follows_a_resize(way):
    model = Model()
    x = open_rows(model)
    parts = lambda g, x: pad_rows(g, hand_back(way, g, x)), lambda g, x: g.op("NEG", [x])
    model.output(dense(model, *branch(model, model, is_positive(model, x), *parts, [x])))
    run, stock = runner(way, model, "IF"), host.stock(model)
    for count, mean in (4, 1), (4, -1), (5, 1), (3001, 1), (3001, -1), (8, 1), (1, 1):
        host.assert_agree(run([rows(count, mean)]), host.run(stock, [rows(count, mean)]))


@pytest.mark.parametrize("caller", ["IF", "WHILE"])
@pytest.mark.parametrize("way", WAYS)
def test_a_shape_error_waits_until_its_code_runs(way, caller):
    """The code runs if there are more than three rows, and needs five."""

    def needs_five(graph, x):
        five = graph.op("ADD", [graph.op("MUL", [row_count(graph, x), 0]), 5])
        first = graph.op("SLICE", [x, [0, 0], graph.op("PACK", [five, WIDTH], values_count=2)])
        return graph.op("ADD", [hand_back(way, graph, x), graph.op("MEAN", [first, [0]])])

    def condition(graph, i, x):
        return graph.op("LESS", [i, graph.op("SUB", [row_count(graph, x), 3])], "bool")

    model = Model()
    x = open_rows(model)
    if caller == "IF":
        y = branch(model, model, condition(model, 0, x), needs_five, dense, [x])[0]
    else:
        y = loop(model, model, condition, lambda g, i, x: [g.op("ADD", [i, 1]), needs_five(g, x)], [0, x])[1]
    model.output(y)
    run = runner(way, model, caller)
    for count in (2, 6, 4, 3, 5):
        if count == 4:
            with pytest.raises(RuntimeError, match="SLICE"):
                run([rows(count)])
        else:
            host.assert_agree(run([rows(count)]), host.run(host.stock(model), [rows(count)]))


@pytest.mark.parametrize("index", [0, 1, 2, 3, -1])
def test_case_takes_its_last_branch_for_an_index_out_of_range(index):
    model, inputs = three_cases(), [np.array(index, "int32"), rows(2)]
    (y,) = host.check(model, inputs, host=host.optimised)
    assert np.array_equal(y, inputs[1] ** 2) == (index not in (0, 1))
    host.assert_agree(ablegate.Model(bytes(model)).run(*inputs), [y])


def test_a_condition_must_be_one_value():
    model = Model()
    x = open_rows(model)
    positive = model.op("GREATER", [model.op("SUM", [x, [1]]), 0.0], "bool")
    model.output(*branch(model, model, positive, dense, dense, [x]))
    with pytest.raises(ablegate.Error, match=r"IF.*its condition has shape \[2\]"):
        ablegate.Model(bytes(model)).run(rows(2))


# ---- Stopping a loop


def stopped(run, cancel):
    """What `run` returns on another thread. It cancels repeatedly, as the run may not have started."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run)
        while not wait([future], 0.01).done:
            cancel()
        return future.result()


@pytest.mark.thread_sanitizer
def test_cancel_stops_an_endless_loop_and_the_model_runs_again():
    model = ablegate.Model(bytes(counting_down()))

    def run():
        with pytest.raises(ablegate.Error, match="the run was cancelled"):
            model.run(-1, ROW)
        return api.ablegate_last_error_code()

    assert stopped(run, model.cancel) == 5  # ABLEGATE_CANCELLED
    model.cancel()  # no run is under way
    host.assert_agree(model.run(3, ROW), host.run(host.stock(counting_down()), [np.array(3, "int32"), ROW]))


def test_an_unbounded_loop_is_left_to_the_host_which_can_cancel_it():
    c_host.library()
    interpreter = c_host.Interpreter(counting_down(), c_host.StableDelegate(), cancellable=True)
    interpreter.allocate_tensors()
    assert host.left_to_host(interpreter) == ["WHILE"]

    def run():
        with pytest.raises(RuntimeError, match="Invoke failed"):
            host.run(interpreter, [np.array(-1, "int32"), ROW])

    stopped(run, lambda: c_host.call("InterpreterCancel", interpreter.handle, result=ctypes.c_int))
    inputs = [np.array(3, "int32"), ROW]
    host.assert_agree(host.run(interpreter, inputs), host.run(host.stock(counting_down()), inputs))


@pytest.mark.parametrize(
    ("start", "step", "comparison", "limit", "is_taken"),
    [
        (0, 1, "LESS", 2**20, True),
        (0, 1, "LESS", 2**20 + 1, False),
        (5, -2, "GREATER_EQUAL", 0, True),
        (5, 1, "GREATER", 0, False),
        (0, 0, "LESS", 3, False),
        (0, 1, "NOT_EQUAL", 3, False),
        (-(2**30), 1, "LESS", 3, False),
    ],
)
def test_the_delegate_takes_a_loop_that_a_counter_bounds(start, step, comparison, limit, is_taken, capfd):
    """A second condition ends them all early."""

    def condition(graph, i, x):
        small = graph.op("LESS", [graph.op("SUM", [x, [0, 1]]), 100.0], "bool")
        return graph.op("LOGICAL_AND", [small, graph.op(comparison, [i, limit], "bool")])

    def body(graph, i, x):
        return [graph.op("ADD", [i, step]), graph.op("ADD", [x, x])]

    model = Model()
    model.output(*loop(model, model, condition, body, [start, model.input([1, WIDTH])]))
    host.check(model, [ROW], left=[] if is_taken else ["WHILE"], logging_severity="info")
    assert ("no counter bounds its trips" in capfd.readouterr().err) != is_taken


# ---- Limits


@pytest.mark.parametrize("through", [0, 1], ids=["directly", "through another"])
def test_recursion_is_refused(through):
    model = nested(3)
    inner = model.graphs[1 + through].operators[-1]
    inner.options["then_subgraph_index"] = model.graphs[1]
    with pytest.raises(ablegate.Error, match="subgraph 1 calls itself"):
        ablegate.Model(bytes(model))


@pytest.mark.parametrize("kind", ["IF", "WHILE"])
def test_subgraphs_nest_sixteen_deep(kind):
    expected = host.check(nested(16, kind), [ROW])
    host.assert_agree(ablegate.Model(bytes(nested(16, kind))).run(ROW), expected)
    with pytest.raises(ablegate.Error, match="nested more than 16 deep"):
        ablegate.Model(bytes(nested(17, kind)))
    host.assert_agree(host.check(nested(17, kind), [ROW], left=[kind]), expected)


def test_calls_that_multiply_are_refused():
    """Each of fifteen subgraphs calls the next four times."""
    model = Model()
    graphs = [model, *(model.subgraph() for _ in range(15))]
    for graph, callee in zip(graphs, [*graphs[1:], None], strict=True):
        test, x = graph.input([], "bool"), graph.input([1])
        for _ in range(2 if callee else 0):
            x = graph.op(
                "IF", [test, test, x], "float32", then_subgraph_index=callee, else_subgraph_index=callee
            )
        graph.output(x)
    with pytest.raises(ablegate.Error, match=r"more than \d+ nodes"):
        ablegate.Model(bytes(model))


def test_a_tensor_that_outgrows_the_limit_is_an_error_and_the_model_runs_again():
    model = ablegate.Model(bytes(doubling()), max_memory_mb=4)
    with pytest.raises(ablegate.Error, match=r"more than 4 MB.*max-memory-mb"):
        model.run(25, ROW)
    assert api.ablegate_last_error_code() == 4  # ABLEGATE_OUT_OF_MEMORY
    host.assert_agree(model.run(3, ROW), [np.tile(ROW, (8, 1))])


def test_the_delegate_names_the_limit_that_a_loop_outgrows():
    model = Model()
    parts = lambda g, _, x: [g.op("CONCATENATION", [x, x], axis=0)], [model.input([1, WIDTH])]
    interpreter = host.delegated(model.output(*repeat(model, model, 25, *parts)), max_memory_mb=4)
    assert host.left_to_host(interpreter) == []
    with pytest.raises(RuntimeError, match="max-memory-mb"):
        host.run(interpreter, [ROW])


def constant_chain():
    model = Model()
    constant = model.constant(weights(WIDTH))
    for _ in range(5000):
        constant = model.op("NEG", [constant], shape=[WIDTH])
    return model.output(model.op("ADD", [model.input([1, WIDTH]), constant]))


@pytest.mark.not_address_sanitizer  # it inflates the frames
@pytest.mark.parametrize("build", ["constant_chain()", "nested(16)", "nested(16, 'WHILE')", "scan()"])
@pytest.mark.parametrize("way", ["alone", "delegated"])
def test_a_stack_of_32_kb_is_enough(build, way):
    script = f"""
import threading
from test_control_flow import *
model = {build}
content, inputs = bytes(model), [np.abs(x) for x in host.seeded_inputs(model)]
def alone():
    return ablegate.Model(content).run(*inputs)
def delegated():
    interpreter = host.delegated(content)
    assert host.left_to_host(interpreter) == []
    return host.run(interpreter, inputs)
expected = host.run(host.optimised(content), inputs)
{way}()  # Python imports what it needs on the main thread
threading.stack_size(32 << 10)
host.assert_agree(ThreadPoolExecutor(1).submit({way}).result(), expected)
print("agrees")
"""
    assert python(script) == "agrees\n"


# ---- The passes that see into a loop


def plans_made(model, capfd, **options):
    inputs = host.seeded_inputs(model)
    outputs = ablegate.Model(bytes(model), logging_severity="info", **options).run(*inputs)
    host.assert_agree(outputs, host.check(model, inputs))
    return capfd.readouterr().err.count("planned")


def test_a_loop_updates_its_array_without_a_plan_for_each_trip(capfd):
    assert plans_made(scan(3), capfd) == plans_made(scan(20), capfd) < 20
    assert plans_made(scan(20), capfd, optimise=False) > 20


def test_a_join_that_is_no_update_of_one_row_is_left_as_it_is(capfd):
    assert plans_made(scan(20, skip=2), capfd) > 20


@pytest.mark.parametrize(("trips", "in_branch", "times"), [(4, False, 1), (0, False, 0), (4, True, 4)])
def test_invariant_work_is_done_once_and_only_if_it_would_have_been(trips, in_branch, times):
    def body(graph, _, state, x):
        if in_branch:
            parts = lambda g, x: g.op("EXP", [x]), lambda g, x: x
            (term,) = branch(model, graph, is_positive(graph, x), *parts, [x])
        else:
            term = graph.op("EXP", [x])
        return [graph.op("SIN", [graph.op("ADD", [state, term])]), x]

    model = Model()
    x = model.input([1, WIDTH])
    model.output(repeat(model, model, trips, body, [x, x])[0])
    host.check(model, [ROW])
    steps = plans.rewritten(model, [ROW])
    assert (steps.count("EXP"), steps.count("SIN")) == (times, trips)
