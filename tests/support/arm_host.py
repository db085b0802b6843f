"""An AArch64 Python with LiteRT's own wheel, under QEMU. `make packages` installs it."""

import shutil
from pathlib import Path

import pytest

from c_host import HOSTS

FOLDER = HOSTS / "aarch64"
needed = pytest.mark.skipif(
    not ((FOLDER / "installed").exists() and shutil.which("qemu-aarch64")),
    reason="the Arm host needs micromamba, gcc-aarch64-linux-gnu and qemu-user",
)


def qemu(core="cortex-a76", root=Path("/usr/aarch64-linux-gnu")):
    return ["qemu-aarch64", "-L", root, "-cpu", core]


def python(*folders, core="cortex-a76"):
    """The words that start it, with these folders on its path too."""
    path = ":".join(map(str, (FOLDER / "site", *folders)))
    variables = ["-E", f"PYTHONPATH={path}", "-E", "OPENBLAS_NUM_THREADS=1", "-U", "OPENBLAS_CORETYPE"]
    return [*qemu(core), *variables, "-U", "ABLEGATE_LIBRARY", FOLDER / "python" / "bin" / "python3.11"]
