"""The instruction sets that this processor has, from the plainest, by the kernel's own account."""

import ctypes
from pathlib import Path

_AVX512 = "avx2 fma avx512f avx512bw avx512dq avx512vl"
_NEEDS = {
    "portable": "",
    "avx2": "avx2 fma",
    "avxvnni": "avx2 fma avx_vnni",
    "avx512": _AVX512,
    "avx512vnni": _AVX512 + " avx512_vnni",
    "amx": _AVX512 + " avx512_vnni amx_tile amx_int8",
    "neon": "asimd",
    "dotprod": "asimddp",
    "i8mm": "asimddp i8mm",
}
_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
NATIVE = [isa for isa, flags in _NEEDS.items() if _FLAGS.issuperset(flags.split())]


def _system_saves_amx():
    arch_prctl, get_supported = 158, 0x1021
    features = ctypes.c_uint64()
    ctypes.CDLL(None).syscall(arch_prctl, get_supported, ctypes.byref(features))
    return bool(features.value >> 18 & 1)


if "amx" in NATIVE and not _system_saves_amx():
    NATIVE.remove("amx")

# For tests that expect Winograd's algorithm on floats, which AMX's direct one beats.
WITHOUT_AMX = [isa for isa in NATIVE if isa != "amx"][-1]
