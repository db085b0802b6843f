"""The instruction sets that this processor has, from the plainest, by the kernel's own account."""

from pathlib import Path

_AVX512 = "avx2 fma avx512f avx512bw avx512dq avx512vl"
_NEEDS = {
    "portable": "",
    "avx2": "avx2 fma",
    "avxvnni": "avx2 fma avx_vnni",
    "avx512": _AVX512,
    "avx512vnni": _AVX512 + " avx512_vnni",
    "neon": "asimd",
    "dotprod": "asimddp",
    "i8mm": "asimddp i8mm",
}
_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
NATIVE = [isa for isa, flags in _NEEDS.items() if _FLAGS.issuperset(flags.split())]
