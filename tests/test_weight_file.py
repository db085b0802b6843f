"""The file of packed weights: a warm start maps it, and no fault in it changes a result."""

import struct
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import ablegate
import host
from layers import Network
from models import MODELS
from processes import python
from small_models import save

pytestmark = pytest.mark.address_sanitizer

HEADER = struct.Struct("<16sQ24sQQ")  # magic, size, kernels, count, checksum
ENTRY = struct.Struct("<QQQQ")  # key, offset, size, checksum


@cache
def small(seed=0):
    net = Network(seed)
    x = net.conv(net.conv(net.input((1, 12, 12, 32)), 32, 3), 48)
    return bytes(net.output(net.dense(net.mean(x, [1, 2]), 10)))


def run(model, path=None, *, saves=False, **options):
    if path:
        options |= {"cached_network_filepath": path, "save_cached_network": saves}
    interpreter = host.delegated(model, **options)
    assert host.left_to_host(interpreter) == []
    return host.run(interpreter, host.seeded_inputs(interpreter))


def assert_same(model, path, **options):
    host.assert_agree(run(model, path, **options), run(model), tolerance=0)


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "weights.bin"
    run(small(), path, saves=True)
    return path


@pytest.mark.parametrize("name", ["mobilenet_f16w", "mobilenet_i8", "transformer_dyn", "lstm_f32"])
def test_a_warm_start_finds_every_weight_and_gives_the_same_bits(name, tmp_path, capfd):
    model, path = bytes(MODELS[name]()), tmp_path / "weights.bin"
    assert_same(model, path, saves=True)
    written = path.stat()
    assert_same(model, path)
    assert_same(model, path, saves=True)
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (written.st_ino, written.st_mtime_ns)
    assert "ablegate" not in capfd.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


def test_the_format_is_as_documented(saved):
    content = saved.read_bytes()
    magic, size, kernels, count, _ = HEADER.unpack_from(content)
    assert (magic, size) == (b"ablegate cpu 1\n\0", len(content))
    assert kernels.rstrip(b"\0").isalnum()
    entries = [ENTRY.unpack_from(content, HEADER.size + i * ENTRY.size) for i in range(count)]
    assert count >= 3 and entries == sorted(entries)
    assert all(offset % 64 == 0 and offset + length + 256 <= size for _, offset, length, _ in entries)


def test_it_is_mapped_read_only_and_serves_the_engine_too(saved, capfd):
    model = ablegate.Model(small(), cached_network_filepath=saved)
    inputs = host.seeded_inputs(host.reference(small()))
    host.assert_agree(model.run(*inputs), run(small()), tolerance=0)
    mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    assert [words[1] for words in mappings if words[-1] == str(saved)] == ["r--s"]
    assert "ablegate" not in capfd.readouterr().err


def flip(at):
    def spoil(content):
        content[at] ^= 1
        return content

    return spoil


FAULTS = {
    "empty": (lambda content: b"", "not in ablegate's format"),
    "text": (lambda content: b"not a cache\n" * 50, "not in ablegate's format"),
    "cut in the header": (lambda content: content[:20], "truncated"),
    "cut in the entries": (lambda content: content[:100], "truncated"),
    "one byte short": (lambda content: content[:-1], "truncated"),
    "a later version": (lambda content: content.replace(b"cpu 1", b"cpu 2", 1), "later version"),
    "count": (flip(55), "damaged"),
    "an entry": (flip(HEADER.size + 9), "damaged"),
    "a weight": (flip(-2000), "damaged"),
    "the last zeros": (flip(-1), "damaged"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_spoilt_file_is_ignored_and_then_mended(fault, saved, capfd):
    spoil, cause = FAULTS[fault]
    whole = saved.read_bytes()
    saved.write_bytes(spoil(bytearray(whole)))
    assert_same(small(), saved)
    (warning,) = (line for line in capfd.readouterr().err.splitlines() if "ablegate" in line)
    assert "warning: ignored" in warning and str(saved) in warning and cause in warning
    assert_same(small(), saved, saves=True)
    assert saved.read_bytes() == whole


def test_another_model_under_the_same_name(tmp_path, capfd):
    model, path = tmp_path / "model.tflite", tmp_path / "weights.bin"
    model.write_bytes(small(0))
    run(model, path, saves=True)
    model.write_bytes(small(1))
    assert_same(model, path)
    assert "stale, or for another model" in capfd.readouterr().err


def test_another_instruction_set(tmp_path, capfd):
    run(small(), tmp_path / "weights.bin", saves=True, isa="portable")
    assert_same(small(), tmp_path / "weights.bin")
    assert "for another processor or instruction set: portable, not" in capfd.readouterr().err


def test_a_missing_file_is_no_fault_if_it_is_to_be_saved(tmp_path, capfd):
    assert_same(small(), tmp_path / "absent.bin")
    assert "No such file" in capfd.readouterr().err
    assert_same(small(), tmp_path / "no folder" / "weights.bin", saves=True)
    warnings = capfd.readouterr().err
    assert "cannot write" in warnings and "ignored" not in warnings


def test_a_model_or_a_folder_is_never_replaced(tmp_path, capfd):
    model = tmp_path / "model.tflite"
    model.write_bytes(small())
    for path, cause in ((model, "it is a model"), (tmp_path, "it is not a regular file")):
        assert_same(small(), path, saves=True)
        assert f"cannot write '{path}': {cause}" in capfd.readouterr().err
    assert model.read_bytes() == small()


def test_a_link_stays_a_link(saved):
    link, before = saved.with_name("link.bin"), saved.read_bytes()
    link.symlink_to(saved)
    run(small(1), link, saves=True)
    assert link.is_symlink() and saved.read_bytes() != before


def test_replacing_the_file_does_not_disturb_its_readers(saved):
    reader = host.delegated(small(), cached_network_filepath=saved)
    run(small(1), saved, saves=True)
    host.assert_agree(host.run(reader, host.seeded_inputs(reader)), run(small()), tolerance=0)


def test_writers_that_race_leave_one_whole_file(tmp_path):
    wholes, path = [], tmp_path / "weights.bin"
    for seed in range(2):
        run(small(seed), path, saves=True)
        wholes.append(path.read_bytes())

    def write(turn):
        model = ablegate.Model(small(turn % 2), cached_network_filepath=path, save_cached_network=True)
        model.run(np.ones((1, 12, 12, 32), "float32"))
        return path.read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert all(content in wholes for content in pool.map(write, range(24)))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.not_address_sanitizer
def test_no_room_for_the_file_loses_nothing(saved):
    script = """
import os, resource, signal, sys, numpy as np, ablegate
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
os.dup2(1, 2)
model = ablegate.Model(sys.argv[1], cached_network_filepath=sys.argv[2], save_cached_network=True)
print(model.run(np.ones((1, 12, 12, 32), "float32"))[0].shape)
"""
    before, other = saved.read_bytes(), save(small(1), saved.parent)
    printed = python(script, other, saved)
    assert "File too large" in printed and "(1, 1, 1, 10)" in printed
    assert saved.read_bytes() == before
    assert set(saved.parent.iterdir()) == {saved, other}
