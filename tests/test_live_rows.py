"""Padding is skipped where the graph and the mask allow it, and never changes a result."""

import re

import numpy as np
import pytest

import host
from encoders import (
    LENGTH,
    MASKINGS,
    POOLINGS,
    WIDTH,
    WORDS,
    attend,
    banded,
    both_ways,
    cast,
    cut,
    encoder,
    select,
    subtracted,
    total,
)
from quantiser import quantise

pytestmark = pytest.mark.address_sanitizer


def ones(*counts, length=LENGTH):
    return (np.arange(length) < np.array(counts)[:, None]).astype(np.int32)


def words(mask):
    return np.random.default_rng(int(abs(mask).sum())).integers(0, WORDS, mask.shape, np.int32)


@pytest.fixture
def lengths(capfd):
    """Runs the masks in turn, checks each against the judge, and gives the lengths that were planned."""

    def run(net, masks, *, first=words, judge=host.reference, **options):
        ours, theirs = host.delegated(net, logging_severity="info", **options), judge(net)
        assert host.left_to_host(ours) == []
        for mask in masks:
            inputs = [first(mask), mask]
            host.assert_agree(host.run(ours, inputs), host.run(theirs, inputs)[: len(net.outputs)])
        return [int(n) for n in re.findall(r"planned for (\d+) of", capfd.readouterr().err)]

    return run


def whole(net):
    """The same steps with nothing skipped, as one more output needs every position.

    The host's softmax does not define NaN, and it rounds dynamic range and sums with -10000 otherwise."""
    net.output([op for op in net.operators if op.name == "GELU"][-1].outputs[0])
    interpreter = host.delegated(net)
    net.outputs.pop()
    return interpreter


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("masking", MASKINGS)
def test_each_kind_of_export_skips_its_padding(lengths, masking, pooling):
    net = encoder(MASKINGS[masking], POOLINGS[pooling])
    # Under a causal mask the first position sees only itself.
    wanted = [16] if (masking, pooling) == ("causal", "first") else [16, 24, 40]
    assert lengths(net, [ones(n) for n in (11, 1, 17, 33, 48, 16, 41, 8)]) == wanted


@pytest.mark.parametrize("style", [None, "one projection", "flat", "matmul", "rotary"])
@pytest.mark.parametrize("pooling", ["mean", "first"])
@pytest.mark.parametrize("options", [{}, {"threads": 2}, {"backends": "CpuRef"}], ids=str)
def test_a_batch_is_as_long_as_its_longest(lengths, style, pooling, options):
    net = encoder(pooling=POOLINGS[pooling], batch=3, style=style)
    assert lengths(net, [ones(3, 17, 9), ones(2, 2, 8), ones(48, 1, 1)], **options) == [24, 16]


@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_positions_are_told_from_as_many_channels(lengths, pooling):
    assert lengths(encoder(pooling=POOLINGS[pooling], width=LENGTH, batch=2), [ones(5, 12)]) == [16]


@pytest.mark.parametrize("pooling", ["mean", "first"])
@pytest.mark.parametrize("masking", MASKINGS)
def test_any_mask_gives_the_same_result(lengths, masking, pooling):
    rng = np.random.default_rng(2)
    masks = [
        ones(48, 48),
        ones(7, 7),
        ones(0, 0),
        ones(0, 5),
        1 - ones(40, 30),
        ones(20, 9) - ones(3, 4),
        2 * ones(9, 3),
    ]
    masks += [
        rng.integers(low, 3, (2, LENGTH), np.int32) * ones(n, n // 2)
        for n in range(1, 48, 3)
        for low in (0, -1)
    ]
    assert lengths(encoder(MASKINGS[masking], POOLINGS[pooling], batch=2), masks, judge=whole)


def test_what_live_positions_see_is_live(lengths):
    """Each looks three further, so the first position reaches to the end of the sentence."""
    assert lengths(encoder(banded, POOLINGS["first"]), [ones(20), ones(40) - ones(14) + ones(10)]) == [24, 16]


def test_few_plans_serve_every_length(lengths):
    counts = np.random.default_rng(3).permutation(np.tile(np.arange(1, 161), 2))
    planned = lengths(encoder(length=160), [ones(n, length=160) for n in counts], judge=whole)
    assert sorted(planned) == [16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128]


def test_dynamic_range_skips_its_padding(lengths):
    net = encoder()
    quantise(net, "dyn", [words(ones(48)), ones(48)])
    assert lengths(net, [ones(11), ones(30)], judge=whole) == [16, 32]


def across(name):
    def between(net, x):
        if name == "dense":
            return net.transpose(net.dense(net.transpose(x, 0, 2, 1), LENGTH), 0, 2, 1)
        if name == "mean":
            return net.binary("SUB", x, net.mean(x, [1]))
        if name == "reverse":
            return net.op("REVERSE_V2", [x, [1]], shape=x.shape)
        if name == "roll":
            return net.concatenate([cut(net, x, 1, 9, LENGTH - 9), cut(net, x, 1, 0, 9)], 1)
        if name == "scramble":
            return net.reshape(net.transpose(x, 0, 2, 1), *x.shape)
        if name == "unmasked":
            return attend(net, x, lambda _, scores: scores, None)
        net.output(x)
        return x

    return {"between": between}


UNPROVED = {
    **{name: across(name) for name in ["dense", "mean", "reverse", "roll", "scramble", "unmasked", "output"]},
    "every position": {"pooling": lambda net, x, m: net.binary("MUL", x, cast(net, m, "float32"))},
    "plain mean": {"pooling": lambda net, x, _: net.mean(x, [1])},
    "last position": {"pooling": lambda net, x, _: cut(net, x, 1, LENGTH - 1, 1)},
    "other weights": {
        "pooling": lambda net, x, m: total(
            net, net.binary("MUL", x, net.binary("ADD", cast(net, m, "float32"), 0.1))
        )
    },
    "not zero": {"pooling": lambda net, x, m: total(net, select(net, cast(net, m, "bool"), x, 1.0))},
    "maximum": {
        "pooling": lambda net, x, m: net.op(
            "REDUCE_MAX",
            [net.binary("MUL", net.binary("SUB", x, 50.0), cast(net, m, "float32")), [1]],
            shape=(1, WIDTH),
        )
    },
    "weak mask": {"masking": subtracted(-3.0)},
    "masked queries": {"masking": lambda net, m: subtracted(-1e9)(net, net.transpose(m, 0, 1, 3, 2))},
    "padding turns to NaN": {"masking": both_ways(-np.inf)},
}


@pytest.mark.parametrize("case", UNPROVED)
def test_the_unproved_runs_whole(lengths, case):
    assert lengths(encoder(**UNPROVED[case]), [ones(11)], judge=whole) == []


@pytest.mark.parametrize(
    ("masking", "wanted"), [("bert", []), ("keras", []), ("pytorch", [16]), ("selected", [16])]
)
def test_only_fast_math_trusts_a_mask_that_a_score_could_reach(lengths, masking, wanted):
    assert lengths(encoder(MASKINGS[masking]), [ones(11)], enable_fast_math=False) == wanted


@pytest.mark.parametrize(
    ("masking", "filler", "wanted"),
    [
        ("bert", 0, [16]),
        ("bert", 1e5, []),
        ("pytorch", 1e5, [16]),
        ("pytorch", np.inf, []),
        ("pytorch", np.nan, []),
    ],
)
def test_wild_padding_is_computed(lengths, masking, filler, wanted):
    def embeddings(mask):
        values = np.random.default_rng(4).standard_normal((1, LENGTH, WIDTH), np.float32)
        values[:, 30] *= filler
        return values

    net = encoder(MASKINGS[masking], looks_up=False)
    assert lengths(net, [ones(11)], first=embeddings, judge=whole) == wanted


def test_a_bad_word_in_the_padding_still_fails():
    interpreter, mask = host.delegated(encoder()), ones(5)
    with pytest.raises(RuntimeError, match="GATHER"):
        host.run(interpreter, [np.where(mask, 1, WORDS).astype(np.int32), mask])


def test_a_profile_shows_the_plan_that_ran(capfd):
    interpreter, mask = host.delegated(encoder(), enable_internal_profiling=True), ones(11)
    host.run(interpreter, [words(mask), mask])
    del interpreter
    assert "float32[1,16,40]" in capfd.readouterr().err
