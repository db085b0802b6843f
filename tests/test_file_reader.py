"""Models read from .tflite bytes by ablegate itself."""

import contextlib
import copy
import io
import os
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import ablegate
import host
from builder import Model, Type
from cases import CASES
from small_models import classifier, partly_declined, save


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_gives_the_same_bits_as_the_delegate(case):
    interpreter = host.delegated(case.content)
    if host.left_to_host(interpreter):
        try:
            ablegate.Model(case.content)
        except ablegate.Error as refusal:
            assert "as a delegate" in str(refusal)
            return
        # The delegate leaves it only because its shape depends on values, and so it is the host that ran.
        with pytest.raises(RuntimeError, match="depends on the values"):
            host.delegated(case.content, disable_tflite_runtime_fallback=True)
        host.assert_agree(ablegate.Model(case.content).run(*case.inputs), host.run(interpreter, case.inputs))
        return
    model = ablegate.Model(case.content)
    for _ in range(2):
        host.assert_agree(model.run(*case.inputs), host.run(interpreter, case.inputs), tolerance=0)


def unpack(model):
    return schema.ModelT.InitFromPackedBuf(bytes(model))


def pack(tree):
    builder = flatbuffers.Builder()
    builder.Finish(tree.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def with_data_after_the_flatbuffer(model, start):
    tree, tail = unpack(model), b""
    for buffer in tree.buffers[1:]:
        buffer.offset, buffer.size = start + len(tail), len(buffer.data)
        tail, buffer.data = tail + bytes(buffer.data), None
    for operator in tree.subgraphs[0].operators:
        if (options := operator.customOptions) is not None:
            operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = (
                start + len(tail),
                len(options),
            )
            tail, operator.customOptions = tail + bytes(options), None
    return pack(tree).ljust(start, b"\0") + tail


def test_a_constant_may_be_larger_than_4_gb(tmp_path):
    """The file is sparse, and only the rows that are looked up are read."""
    rows, last = 1 << 20, np.arange(1280, dtype="float32")
    model = Model()
    tree = unpack(model.output(model.op("GATHER", [last[None], model.input([2], "int32")])))
    (table,) = (x for x in tree.subgraphs[0].tensors if x.buffer)
    table.shape, buffer = [rows, last.size], tree.buffers[table.buffer]
    buffer.data, buffer.offset, buffer.size = None, 4096, rows * last.nbytes
    with open(path := tmp_path / "sparse.tflite", "wb") as file:
        file.write(pack(tree))
        file.seek(buffer.offset + buffer.size - last.nbytes)
        file.write(last.tobytes())
    np.testing.assert_array_equal(ablegate.Model(path).run([5, rows - 1])[0], [0 * last, last])
    path.unlink()


@pytest.mark.parametrize("start", [4096, 4099])
def test_weights_may_follow_the_flatbuffer(tmp_path, start):
    model = classifier()
    inputs, content = host.seeded_inputs(model), with_data_after_the_flatbuffer(model, start)
    outputs = ablegate.Model(save(content, tmp_path)).run(*inputs)
    host.assert_agree(outputs, host.run(host.reference(model), inputs))
    with pytest.raises(ablegate.Error, match="cut short"):
        ablegate.Model(content[:-1])


def test_custom_options_may_follow_the_flatbuffer():
    case = next(case for case in CASES if case.model.operators[-1].custom and "3D" in case.name)
    case.check(ablegate.Model(with_data_after_the_flatbuffer(case.content, 4096)).run(*case.inputs))


def test_old_files_have_only_the_narrow_operator_code():
    model = classifier()
    tree, inputs = unpack(model), host.seeded_inputs(model)
    for code in tree.operatorCodes:
        code.builtinCode = 0
    host.assert_agree(ablegate.Model(pack(tree)).run(*inputs), host.run(host.reference(model), inputs))


def zipped(content, prefix=b""):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("model.tflite", content)
    return prefix + stream.getvalue()


def test_an_archive_of_metadata_may_follow_the_model():
    assert ablegate.Model(zipped(b"labels", prefix=bytes(classifier()))).inputs[0].name == "image"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\x08\x08\x12\x07pytorch\x1a\x032.1", "ONNX"),
        (zipped(b"model"), "zip archive"),
        (zipped(b"model", prefix=b"\0\0"), "MediaPipe task bundle"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
        (b"anything else", "lacks the identifier"),
        (b"\xff\xff\0\0TFL3", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_says_what_a_file_is_instead(tmp_path, content, message):
    with pytest.raises(ablegate.Error, match=f"model.tflite: .*{message}"):
        ablegate.Model(save(content, tmp_path))


def test_says_what_a_path_is_instead(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in ((".", "a folder"), ("absent", "No such file"), ("pipe", "not a regular file")):
        with pytest.raises(ablegate.Error, match=message):
            ablegate.Model(tmp_path / name)


def test_names_an_operator_that_it_lacks_and_points_to_the_delegate():
    with pytest.raises(
        ablegate.Error, match=r"1 of the model's 2 nodes: node 1, MATRIX_DIAG .* as a delegate"
    ):
        ablegate.Model(bytes(partly_declined()))


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        ("model", "version", 2, "schema version 2"),
        ("model", "subgraphs", [], "no subgraph 0"),
        ("signature", "subgraphIndex", 7, "no subgraph 7"),
        ("graph", "inputs", [-1], "tensor -1"),
        ("graph", "outputs", [99], "tensor 99"),
        ("graph", "inputs", [], "tensor 0 is read"),
        ("operator", "opcodeIndex", 99, "operator code 99"),
        ("operator", "inputs", [0, 1, 99], "tensor 99"),
        ("operator", "outputs", [-2], "tensor -2"),
        ("operator", "outputs", [-1], "CONV_2D"),
        ("operator", "outputs", [0], "CONV_2D"),
        ("weights", "buffer", 99, "buffer 99"),
        ("weights", "shape", [4, 3, -3, 4], "dimension of -3"),
        ("weights", "shape", [400, 3, 3, 4], "CONV_2D"),
        ("weights", "shape", [1] * 9, "rank 9"),
        ("weights", "quantization", schema.QuantizationParametersT(scale=[1, 1]), "2 scales and 0 zero"),
        ("weights", "sparsity", schema.SparsityParametersT(), "0 levels"),
        ("input", "shape", [2**31 - 1] * 4, "too large"),
    ],
)
def test_refuses_a_model_that_contradicts_itself(part, field, value, message):
    tree = unpack(classifier())
    graph = tree.subgraphs[0]
    parts = {
        "model": tree,
        "signature": tree.signatureDefs[0],
        "graph": graph,
        "operator": graph.operators[0],
    }
    setattr((parts | {"input": graph.tensors[0], "weights": graph.tensors[1]})[part], field, value)
    with pytest.raises(ablegate.Error, match=message):
        ablegate.Model(pack(tree))


def test_refuses_nodes_out_of_order():
    model = copy.copy(classifier())
    model.operators, model.graphs = model.operators[::-1], [model]
    with pytest.raises(ablegate.Error):
        ablegate.Model(bytes(model))


def test_a_model_cut_short_anywhere_is_refused():
    content = bytes(classifier())
    for length in range(8, len(content) - 8, 7):
        with pytest.raises(ablegate.Error, match="cut short"):
            ablegate.Model(content[:length])


def test_a_changed_byte_gives_a_result_or_an_error():
    model = classifier()
    content, inputs = with_data_after_the_flatbuffer(model, 2048), host.seeded_inputs(model)
    ran = 0
    for position in range(len(content[:2048].rstrip(b"\0"))):
        for flip in (1, 0x80):
            changed = np.frombuffer(content, np.uint8).copy()
            changed[position] ^= flip
            with contextlib.suppress(ablegate.Error, TypeError, ValueError):
                ablegate.Model(changed.tobytes()).run(*inputs)
                ran += 1
    assert 0 < ran < 2 * position


@pytest.mark.parametrize(
    ("union", "table"), [("builtinOptions", "MulOptions"), ("builtinOptions2", "StablehloIotaOptions")]
)
def test_another_operators_options_are_refused(union, table):
    model = Model()
    tree = unpack(model.output(model.op("SOFTMAX", [model.input((1, 4))], beta=1.0)))
    operator = tree.subgraphs[0].operators[0]
    operator.builtinOptionsType, operator.builtinOptions = 0, None
    setattr(operator, union, getattr(schema, table + "T")())
    setattr(operator, union + "Type", getattr(getattr(schema, "B" + union[1:]), table))
    with pytest.raises(ablegate.Error, match="options table is that of another operator"):
        ablegate.Model(pack(tree))


def test_a_quant_spec_is_refused():
    model = Model()
    weights = model.constant(np.ones((4, 32)), Type("int8", [0.1, 0.2, 0.3, 0.4]))
    spec = list(flexbuffers.Dumps({"spec": "cint2_fp32_int4_e8m0_drq", "act_dilation": 1.0}))
    model.output(model.op("FULLY_CONNECTED", [model.input((1, 32)), weights, None], quant_spec=spec))
    with pytest.raises(ablegate.Error, match="it has a quant_spec"):
        ablegate.Model(bytes(model))
