"""An AArch64 Python with LiteRT's own wheel, under QEMU. `make packages` installs it."""

import shutil

import pytest

from c_host import HOSTS

FOLDER = HOSTS / "aarch64"
needed = pytest.mark.skipif(
    not ((FOLDER / "installed").exists() and shutil.which("qemu-aarch64")),
    reason="the Arm host needs micromamba, gcc-aarch64-linux-gnu and qemu-user",
)
# Each core's part number, and what it has beyond ARMv8.0.
CORES = {"cortex-a53": (0xD03, ""), "cortex-a76": (0xD0B, "atomics fphp asimdhp asimdrdm asimddp")}


def _write_root(root, core):
    """QEMU looks here first for any file. LiteRT crashes on the real /proc/cpuinfo, an x86's."""
    part, features = CORES[core]
    fields = {"processor": 0, "Features": f"fp asimd {features}".strip(), "CPU implementer": "0x41"}
    fields |= {"CPU architecture": 8, "CPU variant": "0x0", "CPU part": hex(part), "CPU revision": 0}
    (root / "proc").mkdir(parents=True)
    (root / "proc/cpuinfo").write_text("".join(f"{key}\t: {value}\n" for key, value in fields.items()))
    (root / "sys/devices/system/cpu").mkdir(parents=True)
    for name in ("possible", "present", "online"):
        (root / "sys/devices/system/cpu" / name).write_text("0\n")
    (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")


def python(scratch, core):
    """The words that start it. Packages in scratch/site are on its path too."""
    _write_root(scratch / "root", core)
    variables = ["-E", f"PYTHONPATH={FOLDER / 'site'}:{scratch / 'site'}", "-E", "OPENBLAS_NUM_THREADS=1"]
    variables += ["-U", "OPENBLAS_CORETYPE", "-U", "ABLEGATE_LIBRARY"]
    return [
        "qemu-aarch64",
        "-L",
        scratch / "root",
        "-cpu",
        core,
        *variables,
        FOLDER / "python/bin/python3.11",
    ]
