"""What the library asks of the system that loads it."""

import platform
import re
import shutil
import subprocess

import pytest

import host

SYSTEM = r"lib(c|m|dl|pthread)\.so|ld-linux"  # the last two of the four were apart from libc until glibc 2.34
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX is x86's")


def output_of(*words):
    return subprocess.check_output(words, text=True)


@pytest.mark.parametrize("path", [host.LIBRARY, host.LIBRARY.with_name("ablegate")], ids=lambda x: x.name)
def test_it_needs_only_the_c_library(path):
    needed = re.findall(r"NEEDED +(\S+)", output_of("objdump", "--private-headers", path))
    assert needed
    assert [name for name in needed if not re.match(SYSTEM, name)] == []
    imports = re.findall(r" U (\S+)", output_of("nm", "--dynamic", "--undefined-only", path))
    assert imports
    assert [name for name in imports if "@GLIBC_2" not in name] == []  # so nothing of TFLite or of Python


@on_x86
def test_only_the_kernels_of_a_wider_set_go_past_the_baseline():
    """Every instruction with a VEX or an EVEX prefix has a name that starts with v."""

    def uses_avx(*targets):
        objects = [x for name in targets for x in host.LIBRARY.parent.glob(f"CMakeFiles/{name}.dir/**/*.o")]
        return re.search(r":\tv\w+", output_of("objdump", "--disassemble", "--no-show-raw-insn", *objects))

    assert not uses_avx("core", "kernels_portable")
    assert uses_avx("kernels_avx2")


@on_x86
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_it_loads_on_the_first_x86_64_processor():
    preload = f"LD_PRELOAD={host.LIBRARY}"
    words = ["qemu-x86_64", "-cpu", "Opteron_G1", "-E", preload, shutil.which("cat"), "/proc/self/maps"]
    assert host.LIBRARY.name in output_of(*words)


def test_one_file_knows_that_the_system_is_linux():
    linux = r'"/proc|"/sys|<linux/|\b(syscall|madvise|getauxval|prctl|sched_[gs]etaffinity)\('
    sources = (host.ROOT / "src").rglob("*.[ch]")
    assert [path.name for path in sources if re.search(linux, path.read_text())] == ["linux.c"]
