"""Resource variables: who keeps them, how long they last and what shape they have."""

import numpy as np
import pytest

import ablegate
import host
import scenes
from builder import Model, Type
from program_models import remembering, trainable
from programs import WIDTH, assign, handle, initialise, read, repeat
from scenes import VARIABLE_OPERATORS, weights

pytestmark = pytest.mark.address_sanitizer
ONES = np.ones(WIDTH, "float32")


def first(outputs):
    return outputs[0][0]


def assert_follows_the_host(model, runs):
    """Without XNNPACK, which writes past the end of a variable that grows."""
    theirs, delegated, alone = host.optimised(model), host.delegated(model), ablegate.Model(bytes(model))
    assert host.left_to_host(delegated) == []
    for inputs in runs:
        expected = host.run(theirs, inputs)
        host.assert_agree(host.run(delegated, inputs), expected)
        host.assert_agree(alone.run(*inputs), expected)


def test_a_variable_carries_over_until_a_reset():
    model = ablegate.Model(bytes(trainable()))
    assert [first(model.run(ONES)) for _ in range(3)] == [2, 3, 4]
    model.reset()
    assert first(model.run(ONES)) == 2


def test_clones_share_variables_only_if_asked():
    train = ablegate.Model(bytes(trainable()))
    sharing, apart = train.clone("infer", share_variables=True), train.clone("infer")
    train.run(ONES)
    assert [first(x.run(ONES)) for x in (sharing, apart)] == [2, 1]
    sharing.reset()
    assert first(train.run(3 * ONES)) == 4
    del train
    assert first(sharing.run(ONES)) == 4


def test_the_delegate_shares_variables_between_signatures_but_not_interpreters():
    delegate = host.delegate()
    resolver = host.OpResolverType.AUTO
    one, other = (host._open(trainable(), resolver, experimental_delegates=[delegate]) for _ in range(2))
    assert host.left_to_host(one) == host.left_to_host(other) == []
    for _ in range(2):
        one.get_signature_runner("train")(x=ONES)
    assert [x.get_signature_runner("infer")(x=ONES)["output0"][0] for x in (one, other)] == [3, 1]


@pytest.mark.parametrize("limit", ["max_delegated_nodes", "max_delegated_partitions"])
def test_variables_stay_with_the_host_under_a_limit(limit):
    model = scenes.accumulator()
    stock, delegated = host.stock(model), host.delegated(model, **{limit: 99})
    assert set(host.left_to_host(delegated)) == VARIABLE_OPERATORS
    for x in scenes.inputs():
        host.assert_agree(host.run(delegated, [x]), host.run(stock, [x]))


def test_variables_stay_with_the_host_if_it_must_run_one_user():
    model = Model()
    initialise(model, model, total=ONES, wide=np.ones(2, "float64"))
    variable = handle(model, "total")
    total = model.op("ADD", [read(model, variable, [WIDTH]), model.input([WIDTH])])
    assign(model, variable, total)
    delegated = host.delegated(model.output(total))
    assert set(host.left_to_host(delegated)) == VARIABLE_OPERATORS
    assert [first(host.run(delegated, [ONES])) for _ in range(2)] == [2, 3]


@pytest.mark.parametrize("declared", [(), (2, WIDTH)], ids=["as it is stored", "as it is declared"])
def test_the_shape_that_is_read_after_a_resize(declared):
    runs = [[weights(count, WIDTH)] for count in (2, 5, 300, 3, 2, 2)]
    assert_follows_the_host(remembering(declared), runs)


def test_reading_more_than_a_variable_holds_is_an_error():
    model = ablegate.Model(bytes(remembering((2, WIDTH))))
    model.run(weights(1, WIDTH))
    with pytest.raises(ablegate.Error, match=r"READ_VARIABLE.*reads \[2,8\] of a variable of \[1,8\]"):
        model.run(weights(1, WIDTH))
    model.reset()
    host.assert_agree(model.run(weights(1, WIDTH)), [-weights(2, WIDTH)])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "read before anything has assigned it"),
        ({"v": np.ones(WIDTH, "int32")}, "int32 is read as float32"),
    ],
)
def test_a_bad_read_is_an_error(values, message):
    model = Model()
    initialise(model, model, other=ONES, **values)
    model.output(model.op("ADD", [read(model, handle(model, "v"), [WIDTH]), model.input([WIDTH])]))
    with pytest.raises(ablegate.Error, match=message):
        ablegate.Model(bytes(model)).run(ONES)


def test_a_value_that_was_read_outlasts_an_assignment():
    """The two variables swap their values, in a loop too."""

    def swap(graph, x):
        a, b = handle(graph, "a"), handle(graph, "b")
        old_a, old_b = read(graph, a, [WIDTH]), read(graph, b, [WIDTH])
        assign(graph, a, graph.op("ADD", [old_b, x]))
        assign(graph, b, old_a)
        return graph.op("SUB", [old_a, old_b])

    model = Model()
    initialise(model, model, a=ONES, b=weights(WIDTH))
    x = model.input([WIDTH])
    before = swap(model, x)
    model.output(before, *repeat(model, model, 3, lambda g, _, x: [swap(g, x)], [x]), swap(model, before))
    assert_follows_the_host(model, [host.seeded_inputs(model, seed) for seed in range(4)])


def test_a_streaming_window_of_bytes():
    """As in a wake-word model: the variable drops its oldest frame and gains the input."""
    kind, model = Type("int8", 0.1, -3), Model()
    initialise(model, model, window=model.constant(np.full((1, 4, 40), -3), kind))
    variable = handle(model, "window")
    frames = [read(model, variable, [1, 4, 40], kind), model.input([1, 1, 40], kind)]
    joined = model.op("CONCATENATION", frames, axis=1)
    assign(model, variable, model.op("SLICE", [joined, [0, 1, 0], [1, 4, 40]]))
    model.output(model.op("REDUCE_MAX", [joined, [1]]))
    assert_follows_the_host(model, [host.seeded_inputs(model, seed) for seed in range(9)])
