"""Plans are kept for shapes that come again, and a shape may depend on values."""

import numpy as np
import pytest

import ablegate
import host
from ablegate import _library
from builder import Model
from program_models import first_rows
from programs import WIDTH, dense, open_rows
from scenes import weights

pytestmark = pytest.mark.address_sanitizer
api = _library.library()


def layers(count):
    model = Model()
    x = open_rows(model)
    for _ in range(count):
        x = dense(model, x)
    return bytes(model.output(x))


def planner(way, content, capfd, **options):
    """A function that runs the model at these numbers of rows, and returns how many plans that took."""
    stock = host.stock(content)
    if way == "alone":
        run = ablegate.Model(content, logging_severity="info", **options).run
    else:
        interpreter = host.delegated(content, logging_severity="info", **options)
        assert host.left_to_host(interpreter) == []

        def run(x):
            return host.run(interpreter, [x])

    def plans_for(counts):
        capfd.readouterr()
        for x in (weights(count, WIDTH) for count in counts):
            host.assert_agree(run(x), host.run(stock, [x]))
        return capfd.readouterr().err.count("planned")

    return plans_for


@pytest.mark.parametrize("way", ["alone", "delegated"])
def test_sizes_that_come_again_are_not_planned_again(way, capfd):
    plans_for, counts = planner(way, layers(2), capfd), [*range(2, 30), 900]
    assert plans_for(counts) == len(counts)
    assert plans_for(counts + counts[::-1]) == 0


@pytest.mark.parametrize("way", ["alone", "delegated"])
def test_kept_plans_stay_within_the_limit_on_memory(way, capfd):
    """A sixteenth of the limit holds fewer than four of these plans, and so four are kept."""
    plans_for = planner(way, layers(20), capfd, max_memory_mb=1)
    assert plans_for([2, 3, 4, 5] * 3) == 4
    plans_for(range(6, 100))
    assert plans_for(range(6, 100)) >= 90


def test_a_shape_may_depend_on_an_inputs_values():
    model, x = first_rows(), weights(5, WIDTH)
    alone, stock, delegated = ablegate.Model(bytes(model)), host.optimised(model), host.delegated(model)
    assert host.left_to_host(delegated) == ["SLICE"]
    for count in (2, 5, 1, 2):
        inputs = [x, np.array(count, "int32")]
        expected = host.run(stock, inputs)
        host.assert_agree(alone.run(*inputs), expected)
        host.assert_agree(host.run(delegated, inputs), expected)
        assert alone.outputs[0].shape == (count, WIDTH)
    with pytest.raises(ablegate.Error, match="SLICE"):
        alone.run(x, 6)
    host.assert_agree(alone.run(x, 0), [np.zeros((0, WIDTH), "float32"), np.zeros(WIDTH, "float32")])


def test_an_output_that_the_run_sizes_needs_no_buffer_or_one_that_is_large_enough():
    model = _library.open_model(bytes(first_rows()), {})
    session = _library.Handle(api.ablegate_session_create, api.ablegate_session_destroy, model, None)
    output = api.ablegate_output(session, 0).contents
    x, count, buffer = weights(5, WIDTH), np.array(4, "int32"), np.zeros((3, WIDTH), "float32")
    for index, array in enumerate((x, count)):
        assert api.ablegate_bind_input(session, index, array.ctypes.data, array.nbytes)
    assert api.ablegate_plan(session) and output.is_sized_by_run
    assert api.ablegate_run(session) and output.shape[:2] == [4, WIDTH] and output.data
    assert api.ablegate_bind_output(session, 0, buffer.ctypes.data, buffer.nbytes)
    assert not api.ablegate_run(session)
    assert b"needs 128 bytes, but its buffer has 96" in api.ablegate_last_error(session)
    count[...] = 2
    assert api.ablegate_run(session) and output.bytes == 64
    assert buffer.any(axis=1).tolist() == [True, True, False]
