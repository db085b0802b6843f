"""Each weight is packed once, the model's pages are given back, and a tight limit gives a leaner plan."""

import json

import numpy as np
import pytest

import ablegate
import host
from builder import Model, Type
from instruction_sets import WITHOUT_AMX
from layers import Network
from plans import steps
from processes import python
from small_models import save

SIDE, LAYERS = 768, 4
WEIGHT_BYTES = LAYERS * SIDE * SIDE * 4

# Prints the bytes that each line of the body adds to a field of the process's status.
GROWTH = """
import json, sys, numpy as np, ablegate, host
def read():
    return int(open("/proc/self/status").read().partition(sys.argv[2] + ":")[2].split()[0]) * 1024
path, added = sys.argv[1], []
host.delegate()
for line in sys.argv[3:]:
    before = read()
    exec(line)
    added.append(read() - before)
print(json.dumps(added))
"""


def growth(path, field, *lines):
    return json.loads(python(GROWTH, path, field, *lines))


def two_signatures(transposed):
    """The same layers for 8 rows and for 1. Weights behind a TRANSPOSE are derived before they are packed."""
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((LAYERS, SIDE, SIDE), "float32") / SIDE**0.5
    model = Model("many")
    for graph, rows in ((model, 8), (model.subgraph("one"), 1)):
        x = graph.input((rows, SIDE), name="x")
        for values in weights:
            w = graph.constant(values)
            if transposed:
                w = graph.op("TRANSPOSE", [w, [1, 0]], shape=w.shape)
            x = graph.op("FULLY_CONNECTED", [x, w, None], shape=x.shape)
        graph.output(x)
    return model


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "derived"])
def shared(request, tmp_path_factory):
    return save(two_signatures(request.param), tmp_path_factory.mktemp("weights"))


def test_signatures_sessions_and_shapes_share_weights(shared):
    first, *others = growth(
        shared,
        "RssAnon",
        f"m = ablegate.Model(path, 'many'); m.run(np.ones((8, {SIDE}), 'f'))",
        f"one = m.clone('one'); one.run(np.ones((1, {SIDE}), 'f'))",
        f"twin = m.clone(); twin.run(np.ones((8, {SIDE}), 'f'))",
        f"m.resize(0, (3, {SIDE})); m.run(np.ones((3, {SIDE}), 'f'))",
    )
    assert first > WEIGHT_BYTES * 0.9
    assert max(others) < WEIGHT_BYTES * 0.1


def test_a_delegates_signatures_share_weights(shared):
    total, second = growth(
        shared,
        "RssAnon",
        f"i = host.delegated(path); i.get_signature_runner('many')(x=np.ones((8, {SIDE}), 'f'))",
        f"i.get_signature_runner('one')(x=np.ones((1, {SIDE}), 'f'))",
    )
    (alone,) = growth(shared, "RssAnon", f"m = ablegate.Model(path); m.run(np.ones((8, {SIDE}), 'f'))")
    assert total + second < alone + WEIGHT_BYTES * 0.5
    interpreter = host.delegated(shared)
    assert host.left_to_host(interpreter) == []
    x = host.random_array(np.random.default_rng(1), (1, SIDE), "float32")
    ours, theirs = (i.get_signature_runner("one")(x=x) for i in (interpreter, host.stock(shared)))
    host.assert_agree(list(ours.values()), list(theirs.values()))


def test_the_file_and_its_packed_weights_are_never_both_resident(tmp_path):
    model = two_signatures(False)
    del model.graphs[1]
    (peak,) = growth(
        save(model, tmp_path), "VmHWM", f"m = ablegate.Model(path); m.run(np.ones((8, {SIDE}), 'f'))"
    )
    assert peak < WEIGHT_BYTES * 1.7


def test_equal_bytes_with_other_scales_are_other_weights():
    model, levels = Model(), np.random.default_rng(0).integers(-127, 128, (32, 32)).astype("int8")
    x = model.input((4, 32))
    for scale in (0.01, 0.02):
        stored = model.constant(levels, Type("int8", scale))
        weights = model.op("DEQUANTIZE", [stored], "float32", shape=stored.shape)
        model.output(model.op("FULLY_CONNECTED", [x, weights, None], shape=x.shape))
    first, second = host.check(model)
    np.testing.assert_allclose(second, 2 * first, rtol=1e-6)


def test_a_tight_limit_gives_a_leaner_plan(capfd):
    net = Network(0)
    net.output(net.conv(net.input((1, 24, 24, 256)), 256, 3))  # Winograd's weights take 9 MB, the plain 2.4
    assert steps(net, logging_severity="info") == ["CONV_2D"]
    assert "leaner" not in capfd.readouterr().err
    assert steps(net, logging_severity="info", max_memory_mb=5, isa=WITHOUT_AMX) == ["CONV_2D"]
    assert "memory is short, so the plan uses leaner algorithms" in capfd.readouterr().err
    with pytest.raises(ablegate.Error, match="max-memory-mb"):
        ablegate.Model(bytes(net), max_memory_mb=2).run(*host.seeded_inputs(net))
