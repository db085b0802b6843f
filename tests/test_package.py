"""ablegate.Model and ablegate.load_delegate."""

import copy
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import ablegate
import host
from builder import Model, Type
from cases import CASES
from processes import run_python
from small_models import classifier, difference, echo, save


def test_load_delegate_serves_the_installed_host():
    model = classifier()
    delegate = ablegate.load_delegate(backends=["CpuAcc", "CpuRef"], threads=2, enable_fast_math=False)
    interpreter = Interpreter(model_content=bytes(model), experimental_delegates=[delegate])
    assert host.left_to_host(interpreter) == []
    inputs = host.seeded_inputs(model)
    host.assert_agree(host.run(interpreter, inputs), host.run(host.reference(model), inputs))
    assert ablegate.library_path() == str(host.LIBRARY)


def test_a_bad_option_is_named():
    with pytest.raises(ValueError, match="no-such-key"):
        ablegate.load_delegate(no_such_key=1)
    with pytest.raises(ablegate.Error, match="no-such-key"):
        ablegate.Model(bytes(classifier()), no_such_key=1)


def test_describes_inputs_and_outputs():
    model = ablegate.Model(bytes(classifier()))
    assert model.inputs == [ablegate.Tensor("image", np.dtype("float32"), (1, 8, 8, 4), (0,), 0, 0)]
    assert [(x.name, x.shape) for x in model.outputs] == [("scores", (1, 5))]
    quantised = ablegate.Model(bytes(echo([2], Type("int8", 0.5, -3)))).inputs[0]
    assert (quantised.dtype, quantised.scale, quantised.zero_point) == (np.int8, 0.5, -3)


def test_takes_inputs_in_order_or_by_name():
    model = ablegate.Model(bytes(difference()))
    a, b = host.seeded_inputs(difference())
    for outputs in (model.run(a, b), model.run(b=b, a=a), model.run(a, b=b)):
        host.assert_agree(outputs, [a - b, -b], tolerance=0)
    for inputs, named in (([a], {}), ([a, b, a], {}), ([a, b], {"a": a}), ([a], {"c": b})):
        with pytest.raises(TypeError, match=r"\['a', 'b'\]"):
            model.run(*inputs, **named)


def test_converts_order_and_width_but_not_kind():
    values = np.arange(6.0).reshape(2, 3)
    unaligned = np.frombuffer(b"\0" + values.astype("f4").tobytes(), "f4", offset=1).reshape(2, 3)
    floats, integers = (ablegate.Model(bytes(echo([2, 3], kind))) for kind in ("float32", "uint8"))
    for given in (values, np.asfortranarray(values, "f4"), values.astype(">f4"), unaligned, values.tolist()):
        np.testing.assert_array_equal(floats.run(given)[0], values)
    np.testing.assert_array_equal(integers.run(values.astype(int))[0], values)
    with pytest.raises(TypeError, match="'x' is float32, not uint8"):
        floats.run(values.astype("uint8"))
    with pytest.raises(ValueError, match="'x' is uint8, which cannot hold"):
        integers.run(values.astype(int) - 1)


def test_dynamic_axes_follow_the_input_and_others_need_a_resize():
    built = classifier()
    model, reference = ablegate.Model(bytes(built)), host.reference(built)
    rng = np.random.default_rng(0)
    for batch in (1, 8, 1):
        image = host.random_array(rng, (batch, 8, 8, 4), "float32")
        host.assert_agree(model.run(image), host.run(reference, [image]))
    wide = host.random_array(rng, (1, 8, 16, 4), "float32")
    with pytest.raises(ValueError, match=r"has shape \(1, 8, 8, 4\), not \(1, 8, 16, 4\)"):
        model.run(wide)
    model.resize("image", wide.shape)
    host.assert_agree(model.run(wide), host.run(reference, [wide]))


def test_is_usable_after_a_shape_that_cannot_run():
    built = classifier()
    model, (image,) = ablegate.Model(bytes(built)), host.seeded_inputs(built)
    expected = model.run(image)
    model.resize(0, (1, 8, 8, 3))
    with pytest.raises(ablegate.Error, match="CONV_2D"):
        model.run(image[..., :3])
    model.resize(0, image.shape)
    host.assert_agree(model.run(image), expected, tolerance=0)


def test_outputs_may_be_inputs_constants_or_repeated():
    built = Model()
    x = built.input([3])
    negated = built.op("NEG", [x])
    built.output(x, negated, built.constant([7, 8]), negated)
    values = np.float32([1, 2, 3])
    outputs = ablegate.Model(bytes(built)).run(values)
    host.assert_agree(outputs, [values, -values, np.int32([7, 8]), -values], tolerance=0)


def test_signatures_run_by_name():
    built = Model("negate")
    built.output(built.op("NEG", [built.input([2])]))
    other = built.subgraph("square")
    other.output(other.op("SQUARE", [other.input([2])]))
    model = ablegate.Model(bytes(built))
    assert model.signatures == ["negate", "square"]
    assert model.run(input0=[2, 3])[0].tolist() == [-2, -3]
    assert model.clone("square").run([2, 3])[0].tolist() == [4, 9]
    with pytest.raises(ablegate.Error, match="no signature 'cube'; it has negate, square"):
        ablegate.Model(bytes(built), "cube")


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_state_carries_over_and_resets(dtype):
    case = next(x for x in CASES if "LSTM" in x.name and x.inputs[0].dtype == dtype)
    model = ablegate.Model(case.content)
    first, second = model.run(*case.inputs), model.run(*case.inputs)
    assert not np.array_equal(first[0], second[0])
    case.check(second, 1)
    host.assert_agree(model.clone().run(*case.inputs), first, tolerance=0)
    model.reset()
    host.assert_agree(model.run(*case.inputs), first, tolerance=0)


@pytest.mark.parametrize("duplicate", [ablegate.Model.clone, copy.copy])
@pytest.mark.thread_sanitizer
def test_threads_get_their_own_answers(duplicate):
    built = classifier()
    original = ablegate.Model(bytes(built), threads=2)
    models = [duplicate(original) for _ in range(4)]
    inputs = [host.seeded_inputs(built, seed) for seed in range(4)]
    expected = [ablegate.Model(bytes(built)).run(*each) for each in inputs]
    del original
    gc.collect()

    def work(model, given, wanted):
        for _ in range(200):
            host.assert_agree(model.run(*given), wanted)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, models, inputs, expected))


def test_releases_the_gil():
    model = ablegate.Model(bytes(classifier()))
    image, started = np.zeros((1, 8, 8, 4), "float32"), threading.Lock()
    model.run(image)
    started.acquire()
    woken = []
    bystander = threading.Thread(target=lambda: woken.append(started.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that this thread gives way only of its own accord
    try:
        bystander.start()
        started.release()
        assert any(model.run(image) and woken for _ in range(200_000))
    finally:
        sys.setswitchinterval(interval)
        bystander.join()


def test_needs_no_host(tmp_path):
    script = """
import sys
sys.modules.update(ai_edge_litert=None, tflite_runtime=None, tensorflow=None)
import ablegate
print(ablegate.Model(sys.argv[1]).run([1, 2])[0])
ablegate.load_delegate()
"""
    done = run_python("-c", script, save(echo([2]), tmp_path), status=1)
    assert done.stdout == "[1. 2.]\n"
    assert "pip install ai-edge-litert" in done.stderr


def test_real_values_are_quantised_and_dequantised():
    kind, model = Type("int8", 0.5, -3), Model()
    x = model.input([4], kind)
    content = bytes(
        model.output(model.op("ADD", [x, x]), model.op("ARG_MAX", [x, 0], "int32", output_type="int32"))
    )
    real = ablegate.Model(content, real_values=True)
    for given in np.array([1.1, -2.4, 900, 0]), np.array([-1, -8, 127, -3], "int8"):
        host.assert_agree(
            real.clone().run(given), [np.array([2, -5, 65, 0], "float32"), np.array(2, "int32")]
        )
    with pytest.raises(ValueError, match="cannot hold NaN"):
        real.run(np.full(4, np.nan))
    with pytest.raises(TypeError, match="is int8, not float64"):
        ablegate.Model(content).run(np.zeros(4))


def test_a_resize_is_advised_only_if_it_would_work():
    model = Model()
    model = ablegate.Model(bytes(model.output(model.op("ADD", [model.input([1, 3]), [1.0, 2.0, 3.0]]))))
    with pytest.raises(ValueError, match=r"not \(2, 3\); see Model.resize"):
        model.run(np.zeros((2, 3)))
    with pytest.raises(ValueError, match=r"not \(1, 4\), and the model fixes that"):
        model.run(np.zeros((1, 4)))
    assert model.run(np.zeros((1, 3)))[0].tolist() == [[1, 2, 3]]
