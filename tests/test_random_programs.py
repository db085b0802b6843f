"""Random models with branches, loops, state and open dimensions, resized beside the stock interpreter."""

import pytest
from ai_edge_litert.interpreter import OpResolverType

import ablegate
import host
from programs import random_program, resized_inputs

pytestmark = pytest.mark.address_sanitizer
SEEDS = range(60)


def assert_runs_like_the_stock_interpreter(run, content, seed):
    stock = host._open(content, OpResolverType.AUTO)
    for x in resized_inputs(seed):
        host.assert_agree(run(x), host.run(stock, [x]), tolerance=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_alone(seed):
    content = bytes(random_program(seed))
    assert_runs_like_the_stock_interpreter(ablegate.Model(content).run, content, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_in_one_partition(seed):
    content = bytes(random_program(seed))
    interpreter = host.delegated(content, xnnpack=True)
    assert [step.name for step in host.census(interpreter)[0]] == ["ablegate"]
    assert host.left_to_host(interpreter) == []
    assert_runs_like_the_stock_interpreter(lambda x: host.run(interpreter, [x]), content, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_control_flow_left_to_the_host(seed):
    content = bytes(random_program(seed, hosted=True))
    interpreter = host.delegated(content, xnnpack=True)
    assert set(host.left_to_host(interpreter)) <= {"FAKE_QUANT", "IF", "WHILE"}
    assert_runs_like_the_stock_interpreter(lambda x: host.run(interpreter, [x]), content, seed)
