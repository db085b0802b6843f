"""An output that is the next run's input, as a language model's cache is."""

import ctypes
import mmap

import numpy as np
import pytest

import ablegate
import decoders
import host
from ablegate import _library
from builder import Model, Type
from small_models import difference

pytestmark = pytest.mark.address_sanitizer
api = _library.library()


def named(tensor, name):
    tensor.name = name
    return tensor


def accumulator(kind="float32"):
    """Signatures `add` and `subtract`, from a `total` and an `x` to a new `total` and `x` less the old."""
    model = Model("add")
    for graph, name in ((model, "ADD"), (model.subgraph("subtract"), "SUB")):
        total, x = (
            graph.input([3], kind, name="total", signature=(-1,)),
            graph.input([3], kind, name="x", signature=(-1,)),
        )
        graph.output(
            named(graph.op(name, [total, x], shape=[3]), "total"),
            named(graph.op("SUB", [x, total], shape=[3]), "gap"),
        )
    return bytes(model)


def test_an_output_is_the_next_input_until_a_reset():
    model = ablegate.Model(accumulator())
    model.carry("total")
    assert ([x.name for x in model.inputs], [x.name for x in model.outputs]) == (["x"], ["gap"])
    for _ in range(2):
        # The gap is computed after the new total, from the old one.
        assert [model.run([1, 2, 3])[0].tolist() for _ in range(3)] == [[1, 2, 3], [0, 0, 0], [-1, -2, -3]]
        assert model.state["total"].tolist() == [3, 6, 9]
        model.reset()


def test_a_run_may_set_the_state_once():
    model, start = ablegate.Model(accumulator()), np.array([10, 20, 30], "float32")
    model.carry(0, 0)
    model.run(x=[1, 1, 1], total=start)
    model.run(x=[1, 1, 1])
    assert (model.state["total"].tolist(), start.tolist()) == ([12, 22, 32], [10, 20, 30])


@pytest.mark.parametrize(("shares", "expected"), [(True, 3), (False, -2)])
def test_signatures_share_state_by_name(shares, expected):
    add = ablegate.Model(accumulator())
    add.resize("total", [5])
    add.carry("total")
    subtract = add.clone("subtract", share_variables=shares)
    add.run([5] * 5)
    del add
    subtract.run([2] * 5)
    assert subtract.state["total"].tolist() == [expected] * 5


@pytest.mark.parametrize("name", ["int8", "uint8"])
def test_quantised_state_starts_at_real_zero(name):
    model = ablegate.Model(accumulator(Type(name, 0.5, 100)), real_values=True)
    model.carry("total")
    for _ in range(2):
        assert model.run([1.0, 2.0, 3.0])[0].tolist() == [1, 2, 3]
        model.reset()


def test_two_states_may_swap():
    model = Model("swap")
    a, b = (model.input([2], name=name) for name in "ab")
    swap = ablegate.Model(bytes(model.output(b, a)))
    swap.carry("b", "a")
    swap.carry("a", "b")
    swap.run(a=[1, 2], b=[3, 4])
    assert {name: x.tolist() for name, x in swap.state.items()} == {"a": [3, 4], "b": [1, 2]}


@pytest.mark.parametrize("options", [{}, {"optimise": False}, {"backends": "CpuRef"}], ids=str)
@pytest.mark.parametrize("route", decoders.ROUTES)
def test_carrying_gives_the_bits_of_separate_buffers(route, options):
    apart = ablegate.Model(bytes(decoders.decoder(route)), "decode", **options)
    together, caches = (
        apart.clone(),
        {x.name: np.zeros(x.shape, x.dtype) for x in apart.inputs if "kv_" in x.name},
    )
    for name in caches:
        together.carry(name)
    for position in range(3):
        inputs = decoders.inputs(apart, [position + 7], position)
        *updated, logits = apart.run(**inputs, **caches)
        caches = dict(zip(caches, updated, strict=True))
        host.assert_agree(
            [*together.run(**inputs), *together.state.values()], [logits, *updated], tolerance=0
        )


@pytest.mark.not_address_sanitizer
@pytest.mark.parametrize("route", decoders.ROUTES)
def test_a_decode_step_writes_only_its_own_position(route):
    """A page near the start of each cache is made read-only, and a copy of it would crash."""
    model = ablegate.Model(bytes(decoders.decoder(route, (), contexts=[4096])))
    for tensor in model.inputs:
        if "kv_" in tensor.name:
            model.carry(tensor.name)
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    pages = [-(-x.data // mmap.PAGESIZE) * mmap.PAGESIZE for x in model._inputs if b"kv_" in x.name]
    assert [protect(page, mmap.PAGESIZE, mmap.PROT_READ) for page in pages] == [0] * 2 * decoders.LAYERS
    model.run(**decoders.inputs(model, [7], 4000))
    for page in pages:
        protect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)
    assert [np.count_nonzero(x) for x in model.state.values()] == [decoders.KEY_HEADS * decoders.DEPTH] * len(
        pages
    )


def test_what_cannot_be_carried_is_refused():
    model = Model("mixed")
    x, flags = model.input([2], name="x"), model.input([2], "bool", name="flags")
    longer = named(model.op("CONCATENATION", [x, x], shape=[4], axis=0), "longer")
    session = ablegate.Model(bytes(model.output(longer, flags)))
    with pytest.raises(TypeError, match="no input 'longer'"):
        session.carry("longer")
    with pytest.raises(ablegate.Error, match="'longer' and input 'flags' differ in type"):
        session.carry("longer", "flags")
    session.carry("longer", "x")
    with pytest.raises(ablegate.Error, match="'longer' is carried, and cannot be carried again"):
        session.carry("longer", "x")
    with pytest.raises(ablegate.Error, match="'x' is carried, and cannot be resized"):
        session.resize("x", [4])
    with pytest.raises(ablegate.Error, match=r"'longer' has shape \[4\], and cannot be carried to input 'x'"):
        session.run([True, False])


def test_sessions_that_share_must_agree_on_the_shape():
    first = ablegate.Model(accumulator())
    second = first.clone(share_variables=True)
    first.carry("total")
    second.resize("total", [4])
    with pytest.raises(ablegate.Error, match="'total' is already carried with another shape"):
        second.carry("total")


def test_state_counts_against_the_memory_limit():
    model = ablegate.Model(accumulator(), max_memory_mb=1)
    model.resize("total", [1 << 20])
    with pytest.raises(ablegate.Error, match="max-memory-mb"):
        model.carry("total")


def test_the_c_api_refuses_bad_indices_and_buffers():
    model = _library.open_model(bytes(difference()), {})
    session = _library.Handle(api.ablegate_session_create, api.ablegate_session_destroy, model, None)
    values = np.zeros(6, "float32")
    assert api.ablegate_carry(session, 0, 0)
    assert api.ablegate_input(session, 0).contents.data == api.ablegate_output(session, 0).contents.data
    for call, arguments, reason in (
        (api.ablegate_carry, (2, 1), "no output 2"),
        (api.ablegate_carry, (1, -1), "no input -1"),
        (api.ablegate_bind_output, (0, values.ctypes.data, 24), "cannot be bound"),
        (api.ablegate_bind_input, (0, values.ctypes.data, 20), "needs 24 bytes, but its buffer has 20"),
    ):
        assert not call(session, *arguments)
        assert reason in api.ablegate_last_error(session).decode()
