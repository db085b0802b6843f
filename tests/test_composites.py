"""A composite gives what its decomposition does, whether it is lowered by its name or inlined."""

from functools import partial

import numpy as np
import pytest

import ablegate
import host
import plans
from builder import Model
from composites import KNOWN, attention, rms_norm, transposed_attention
from programs import WIDTH, composite, dense, open_rows
from scenes import DECLINED, declined, weights

pytestmark = pytest.mark.address_sanitizer

VARIANTS = {
    "a sum for the mean": partial(rms_norm, by_sum=True),
    "a negative axis": partial(rms_norm, axis=-1),
    "a mask for each head": partial(attention, mask_heads=4),
    "keys for each head": partial(attention, key_heads=4),
    "keys for all heads": partial(attention, key_heads=1),
}
NEAR_MISSES = {
    "another name": partial(rms_norm, name="odml.rms_norm2"),
    "another axis": partial(rms_norm, axis=1),
    "another epsilon": partial(rms_norm, epsilon=2.0),
    "a factor": partial(rms_norm, last=lambda g, y: g.op("MUL", [y, 2.0])),
    "a second gain": partial(rms_norm, last=lambda g, y: g.op("MUL", [y, weights(WIDTH)])),
    "a square": partial(rms_norm, last=lambda g, y: g.op("SQUARE", [y])),
    "an activation": partial(rms_norm, last=lambda g, y: g.op("MUL", [y, 1.0], activation="RELU")),
    "another scale": partial(attention, scale=1.5),
    "another temperature": partial(attention, beta=2.0),
    "capped scores": partial(attention, cap=True),
    "unscaled queries": partial(transposed_attention, scale=0.25),
}


def is_lowered(model):
    """Checks its values too. Inlined nodes bear their own operators' names."""
    inputs = host.seeded_inputs(model)
    host.assert_agree(ablegate.Model(bytes(model)).run(*inputs), host.check(model, inputs))
    return all(step.startswith("odml.") for step in plans.steps(model, inputs, optimise=False))


@pytest.mark.parametrize("name", KNOWN | VARIANTS)
def test_a_known_composite_is_lowered(name):
    assert is_lowered((KNOWN | VARIANTS)[name]())


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_other_arithmetic_is_inlined(name):
    assert not is_lowered(NEAR_MISSES[name]())


def outer_and_inner(layer):
    model = Model()

    def outer(graph, x):
        return [*composite(model, graph, "acme.inner", layer, [x]), graph.op("NEG", [x])]

    return model.output(*composite(model, model, "acme.outer", outer, [open_rows(model)]))


def test_unknown_composites_nest_and_follow_a_resize():
    model = outer_and_inner(dense)
    for x in weights(1, WIDTH), weights(7, WIDTH):
        host.assert_agree(ablegate.Model(bytes(model)).run(x), host.check(model, [x]))


def test_a_refusal_names_the_composite():
    with pytest.raises(ablegate.Error, match=rf"composite acme\.outer.*composite acme\.inner.*{DECLINED}"):
        ablegate.Model(bytes(outer_and_inner(declined)))


def test_the_host_keeps_a_composite_with_a_declined_node():
    model = outer_and_inner(declined)
    interpreter, inputs = host.delegated(model), host.seeded_inputs(model)
    assert set(host.left_to_host(interpreter)) == {"STABLEHLO_COMPOSITE", DECLINED}
    host.assert_agree(host.run(interpreter, inputs), host.run(host.stock(model), inputs))


def test_a_shape_error_names_the_composite():
    model = ablegate.Model(bytes(outer_and_inner(lambda g, x: g.op("RESHAPE", [x, [WIDTH]]))))
    with pytest.raises(ablegate.Error, match=r"RESHAPE.*composite acme\.inner"):
        model.run(np.ones((2, WIDTH), "float32"))
