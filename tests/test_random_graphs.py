"""Whole graphs on every optimised path, against CpuRef running the same graph with no rewrites."""

import itertools

import pytest

import host
from instruction_sets import NATIVE
from models import MODELS
from random_graphs import random_graph

SETTINGS = [{"isa": isa, "threads": threads} for isa, threads in itertools.product(NATIVE, (1, 2, 3))]
SETTINGS += [{"backends": "CpuRef"}]


def outputs(content, inputs, **options):
    interpreter = host.delegated(content, **options)
    assert host.left_to_host(interpreter) == []
    first = host.run(interpreter, inputs)
    interpreter.reset_all_variables()
    host.assert_agree(host.run(interpreter, inputs), first, tolerance=0)
    return first


def check_every_setting(model, inputs, form):
    """Integer outputs must be the same bits. Float graphs are also held to the host."""
    content = bytes(model)
    plain = outputs(content, inputs, backends="CpuRef", optimise=False)
    if form in ("f32", "f16w"):
        host.assert_agree(plain, host.run(host.optimised(content), inputs))
    tolerance = host.DYNAMIC_RANGE_TOLERANCE if form == "dyn" else host.FLOAT_TOLERANCE
    for options in SETTINGS:
        print(options)  # shown on failure
        host.assert_agree(outputs(content, inputs, **options), plain, tolerance=tolerance)


COUNTS = {"f32": 60, "i8": 40, "u8": 25, "i16": 20, "dyn": 15, "f16w": 5}


@pytest.mark.parametrize(("form", "seed"), [(form, seed) for form, n in COUNTS.items() for seed in range(n)])
def test_random_graph(form, seed):
    check_every_setting(*random_graph(seed, form), form)


@pytest.mark.parametrize("seed", range(100, 120))
@pytest.mark.parametrize("form", ["i8", "u8"])
def test_random_graph_at_the_extremes(form, seed):
    check_every_setting(*random_graph(seed, form, extreme=True), form)


@pytest.mark.parametrize("name", MODELS)
def test_whole_model(name):
    model = MODELS[name]()
    check_every_setting(model, host.seeded_inputs(model), name.split("_")[1])
