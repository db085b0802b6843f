"""A decoder's attention over its cache: which keys it reads, and how threads share them."""

import json

import numpy as np
import pytest

import host
from plans import rewritten
from spelling import Value, start

pytestmark = pytest.mark.address_sanitizer

KEYS, DEPTH = 300, 40
# Which axes of a [heads, keys, depth] cache come first, for the keys and for the values.
LAYOUTS = {"transposed values": ((0, 1, 2), (0, 2, 1)), "positions first": ((1, 0, 2), (1, 0, 2))}


def decoder(layout, heads, group, queries, cap=None, selects=False):
    net, q = start(heads, group, queries, DEPTH)

    def cache(order):
        stored = net.input([(heads, KEYS, DEPTH)[d] for d in order])
        return Value(net, stored).transpose(*np.argsort(order).tolist()).reshape(heads, 1, KEYS, DEPTH)

    k, v = map(cache, LAYOUTS[layout])
    scores = Value(net, net.matmul(q, k.transpose(0, 1, 3, 2).tensor)) * 0.4
    scores = (scores / cap).apply("TANH") * cap if cap else scores
    mask = net.input((queries, KEYS), "bool" if selects else "float32")
    if selects:
        masked = net.op("SELECT_V2", [mask, scores.tensor, -1e4], q.type, shape=scores.tensor.shape)
    else:
        masked = (scores + mask).tensor
    shares = net.unary("SOFTMAX", masked, beta=1.0)
    return net.output(net.matmul(shares, v.tensor))


def window(queries, position, size):
    age = position + np.arange(queries)[:, None] - np.arange(KEYS)
    return (age >= 0) & (age < size)


def run(net, inputs, tmp_path, **options):
    """The result, and the kernels that gave it."""
    trace = tmp_path / "trace.json"
    (result,) = host.run(host.delegated(bytes(net), profile_file=trace, **options), inputs)
    events = json.loads(trace.read_text())["traceEvents"]
    return result, [event["args"]["kernel"] for event in events if event["ph"] == "X"]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("group", "queries", "cap", "selects"),
    [(3, 1, None, False), (3, 1, None, True), (8, 1, 3.0, False), (3, 40, 3.0, False), (3, 40, None, True)],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_keys_outside_the_window_are_not_read(layout, group, queries, cap, selects, threads, tmp_path):
    net = decoder(layout, 3, group, queries, cap, selects)
    for position, size in (0, KEYS), (130, KEYS), (250, 70):
        q, k, v, _ = host.seeded_inputs(net)
        seen = window(queries, position, size)
        mask = seen if selects else np.where(seen, 0, -1e38).astype(np.float32)
        expected = host.run(host.delegated(bytes(net), backends="CpuRef", optimise=False), [q, k, v, mask])
        for cache, order in zip((k, v), LAYOUTS[layout], strict=True):
            cache.transpose(np.argsort(order))[:, ~seen.any(0)] = np.nan
        result, kernels = run(net, [q, k, v, mask], tmp_path, threads=threads)
        host.assert_agree([result], expected)
        assert kernels[selects:] == ["attention by parts" if threads > queries else "attention"]


@pytest.mark.parametrize("fill", [-np.inf, -1e38, -1e4])
@pytest.mark.parametrize("seen", [[], [0, -1], [0, 1, 2]], ids=["none", "ends", "first"])
def test_threads_share_keys_of_which_a_part_sees_none(seen, fill):
    net = decoder("transposed values", 1, 16, 1)
    inputs = host.seeded_inputs(net)
    inputs[3][:] = fill if seen else -1e38
    inputs[3][:, seen] = 0
    assert rewritten(net, inputs) == ["ATTENTION"]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_selected_value_outweighs_scores_below_it(layout, queries, threads, tmp_path):
    """Only the last of ten heads has such scores."""
    net = decoder(layout, 10, 2, queries, selects=True)
    q, k, v, _ = host.seeded_inputs(net)
    q[-1], k.transpose(np.argsort(LAYOUTS[layout][0]))[-1] = 40, -40
    inputs = [q, k, v, window(queries, 100, KEYS)]
    result, _ = run(net, inputs, tmp_path, threads=threads)
    host.assert_agree([result], host.run(host.reference(bytes(net)), inputs))
