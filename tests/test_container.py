"""The model inside a .litertlm file."""

import contextlib
import struct

import pytest

import ablegate
import host
from containers import METADATA, PREFILL_DECODE, TFLITE, container, header
from processes import finish
from small_models import classifier, difference

pytestmark = pytest.mark.address_sanitizer
EMBEDDER = TFLITE, "tf_lite_embedder", difference()
WHOLE = container((METADATA, "", b"settings"), EMBEDDER, (TFLITE, PREFILL_DECODE, classifier()))


def assert_classifies(source):
    inputs = host.seeded_inputs(classifier())
    expected = ablegate.Model(bytes(classifier())).run(*inputs)
    host.assert_agree(ablegate.Model(source).run(*inputs), expected, tolerance=0)


@pytest.mark.parametrize("model_type", [PREFILL_DECODE, PREFILL_DECODE.upper(), ""])
def test_the_model_is_the_one_for_prefill_and_decode(model_type):
    assert_classifies(container(EMBEDDER, (TFLITE, model_type, classifier())))


def test_the_sections_are_listed_and_outlive_the_model():
    first, embedder, _ = ablegate.Model(bytes(WHOLE))._sections()
    assert (first.kind, first.model_type, bytes(first)) == (METADATA, "", b"settings")
    assert ablegate.Model(embedder).signatures == ["subtract"]
    assert ablegate.Model(bytes(classifier()))._sections() == []


def test_the_model_may_lie_past_4_gb(tmp_path):
    content, begin = bytes(classifier()), 5 << 30
    with open(path := tmp_path / "sparse.litertlm", "wb") as file:
        file.write(header([(TFLITE, PREFILL_DECODE, begin, begin + len(content))]))
        file.seek(begin)
        file.write(content)
    assert_classifies(path)
    path.unlink()


@pytest.mark.not_address_sanitizer
def test_the_command_opens_it(tmp_path):
    (path := tmp_path / "model.litertlm").write_bytes(WHOLE)
    assert "scores" in finish(host.LIBRARY.with_name("ablegate"), "run", path).stdout


DAMAGED = {
    "cut short: it needs 32 bytes, and has 20": WHOLE[:20],
    "cut short: it needs .* bytes, and has 100$": WHOLE[:100],
    f"cut short: it needs {len(WHOLE)} bytes": WHOLE[:-1],
    "has version 2, not 1": WHOLE[:8] + struct.pack("<I", 2) + WHOLE[12:],
    "outside its header": WHOLE[:24] + struct.pack("<Q", 40) + WHOLE[32:],
    "ends before it begins": header([(TFLITE, "", 16, 8)]),
    "not aligned": header([(TFLITE, "", 9, 20)]),
    "no model for prefill and decode": container(EMBEDDER),
    "in the .litertlm file: not a .tflite model": container((TFLITE, "", WHOLE)),
}


@pytest.mark.parametrize("reason", DAMAGED)
def test_damage_is_named(reason):
    with pytest.raises(ablegate.Error, match=reason):
        ablegate.Model(DAMAGED[reason])


def test_any_changed_byte_of_the_header_gives_an_error_or_sections_inside_the_file():
    content, opened = container((TFLITE, PREFILL_DECODE, difference())), 0
    for at in range(struct.unpack_from("<Q", content, 24)[0]):
        for byte in (b"\x01", b"\xff"):
            with contextlib.suppress(ablegate.Error):
                for section in ablegate.Model(content[:at] + byte + content[at + 1 :])._sections():
                    opened += 1
                    assert bytes(section)[64:] in content
    assert opened
