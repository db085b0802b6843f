"""Operators that select, group or reorder elements by their values or by ids."""

import itertools

import numpy as np

from .case import C, Given, X, data_dependent, exactly, one, variants
from .indexing import below

TYPES = "float32 plain_int8 plain_uint8 int32 int64"


def unique(sketch, operand, positions):
    sketch.op("UNIQUE", [operand.add_to(sketch)], [sketch.kind, positions], idx_out_type=positions)
    sketch.exact()
    sketch.may_leave = not operand.constant


def _by_value():
    sparse = [[[0, 3, 0], [1, 0, 0]], [[0, 0, 0], [2, 0, 1]]]
    yield from variants(exactly, f"{TYPES} uint32 bool", "WHERE", Given(sparse, constant=True), to="int64")
    yield from variants(data_dependent, "float32 bool", "WHERE", Given(sparse), to="int64")
    yield from variants(data_dependent, "float32", "WHERE", Given([0.0, -0.0, np.nan, 0.5]), to="int64")
    yield from variants(data_dependent, "bool", "WHERE", X(5, 4, 3, 7), to="int64")
    yield from variants(data_dependent, "bool", "WHERE", Given([False] * 3), to="int64")
    yield from variants(unique, f"{TYPES} plain_int16", Given([3, 1, 3, 0, 7, 1, 1], constant=True), "int32")
    yield from variants(unique, "int32 int64", X(900, span=(-300, 300)), "int64")
    yield from variants(unique, "float32", Given([0.0, 2.5, -0.0, -2.5, 2.5]), "int32")


def _segments():
    ids = [0, 0, 1, 2, 2, 2]
    for shape in ((6, 19), (6,), (6, 2, 3)):
        yield from variants(one, "float32 int32", "SEGMENT_SUM", X(*shape), ids)
    yield from variants(data_dependent, "int32", "SEGMENT_SUM", X(6, 5), Given(ids, "int32"))
    for kind in ("SUM", "PROD", "MAX", "MIN"):
        name = "UNSORTED_SEGMENT_" + kind
        # A negative id drops its slice, and the last segment is empty.
        yield from variants(one, "float32 int32", name, X(9, 19), X(9, span=(-1, 2), kind="int32"), 4)
        yield from variants(one, "float32", name, X(3, 4), below(3, 3, 4), [3])


def suppress(sketch, name, boxes, most, overlap, least_score, *sigma):
    """Half of the boxes have their corners exchanged. The order of ties is not defined, so there are none."""
    corners = sketch.rng.uniform(0, 1, (boxes, 2))
    places = np.hstack([corners, corners + sketch.rng.uniform(0.1, 0.6, (boxes, 2))])
    places[::2] = places[::2, [2, 3, 0, 1]]
    scores = sketch.operand(sketch.rng.permutation(boxes) / max(boxes, 1))
    limit = most.add_to(sketch) if isinstance(most, Given) else most
    operands = [sketch.operand(places), scores, limit, overlap, sketch.operand(least_score), *sigma]
    sketch.op(name, operands, ["int32", *["float32"] * len(sigma), "int32"])
    sketch.may_leave = isinstance(most, Given)


def _suppressions():
    for arguments in (
        (200, 20, 0.3, 0.1),
        (30, 50, 0.5, 0.4),
        (30, 0, 0.5, 0.0),
        (9, 4, 0.0, 0.0),
        (9, 4, 0.5, 2.0),
    ):
        yield from variants(suppress, "float32", "NON_MAX_SUPPRESSION_V4", *arguments)
        for sigma in (0.0, 0.5):
            yield from variants(suppress, "float32", "NON_MAX_SUPPRESSION_V5", *arguments, sigma)
    yield from variants(suppress, "float32", "NON_MAX_SUPPRESSION_V5", 200, 150, 0.9, 0.2, 0.1)
    yield from variants(suppress, "float32", "NON_MAX_SUPPRESSION_V4", 50, Given(7, "int32"), 0.3, 0.1)


def _placements():
    name, forms = "REVERSE_SEQUENCE", "float32 plain_uint8 plain_int16 int32 int64"
    yield from variants(
        exactly, forms, name, X(4, 5, 3), Given([5, 0, 3, 1], "int32"), seq_dim=1, batch_dim=0
    )
    for time, batch in ((0, 2), (3, 1), (1, 2)):
        lengths = Given([3, 2, 1], "int64")
        yield from variants(exactly, "float32", name, X(3, 3, 3, 3), lengths, seq_dim=time, batch_dim=batch)
    name = "SPARSE_TO_DENSE"
    yield from variants(exactly, TYPES, name, Given([[0, 3], [2, 1]], "int32"), [3, 5], X(2), C())
    yield from variants(exactly, "float32", name, Given([1, 4, 8], "int64"), [9], X(), X())
    yield from variants(exactly, "float32", name, Given(3, "int32"), [5], X(), X())
    for shape in ((2, 4, 4), (3, 5), (2, 2, 5, 3)):
        diagonal = X(*shape[:-2], min(shape[-2:]))
        yield from variants(exactly, "float32 plain_int8 int64", "MATRIX_SET_DIAG", X(*shape), diagonal)


def cases():
    return itertools.chain(_by_value(), _segments(), _suppressions(), _placements())
