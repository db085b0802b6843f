"""The files in dist/, installed outside the checkout. `make wheels` runs this, and `make test` does not."""

import re
import sys
import venv

import numpy as np

import arm_host
import host
from small_models import classifier, save
from test_install import call

DIST, SYSROOTS = host.ROOT / "dist", host.ROOT / "build-wheels" / "glibc"
EVERY_WAY = """
import ablegate, numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.interpreter import Interpreter

image = np.full((1, 8, 8, 4), 0.5, "float32")
options = {"threads": 2, "disable_tflite_runtime_fallback": True}
print(ablegate.library_path())
print(*ablegate.Model("model.tflite").run(image)[0].ravel())

interpreter = Interpreter("model.tflite", experimental_delegates=[ablegate.load_delegate(**options)])
print(*interpreter.get_signature_runner()(image=image)["scores"].ravel())

model = CompiledModel.from_file("model.tflite", environment=ablegate.environment(**options))
inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
inputs[0].write(image)
model.run_by_index(0, inputs, outputs)
print(*outputs[0].read(5, np.float32))
"""


def wheel(processor):
    (path,) = DIST.glob(f"ablegate-*-py3-none-manylinux*_{processor}.whl")
    assert min(map(int, re.findall(r"manylinux_2_(\d+)", path.name))) <= 27  # as LiteRT's own wheels
    return path


def assert_runs_every_way(python, folder):
    model = save(classifier(), folder)
    library, *rows = call(*python, "-c", EVERY_WAY, cwd=folder).splitlines()
    assert library.startswith(str(folder))
    (expected,) = host.run(host.reference(model), [np.full((1, 8, 8, 4), 0.5, "float32")])
    host.assert_agree([np.float32([row.split()]) for row in rows], [expected] * 3)


def assert_command_runs_on_old_glibc(processor, core, command, folder):
    """The sysroot's own loader and C library."""
    root = SYSROOTS / f"{processor}-conda-linux-gnu" / "sysroot"
    (loader,) = (root / "lib64").glob("ld-2.*.so")
    words = [f"qemu-{processor}", "-cpu", core, loader, "--library-path", root / "lib64", command]
    assert "float32 [1,5]" in call(*words, "run", "--threads", 2, folder / "model.tflite")


def test_x86_64(tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    programs = tmp_path / "env" / "bin"
    call(programs / "pip", "install", f"{wheel('x86_64')}[litert]")
    assert_runs_every_way([programs / "python"], tmp_path)
    assert "outputs agree" in call(programs / "python", "-m", "ablegate", "model.tflite", cwd=tmp_path)
    assert_command_runs_on_old_glibc("x86_64", "Haswell", programs / "ablegate", tmp_path)


def test_aarch64(tmp_path):
    site = tmp_path / "site"
    flags = ["--no-deps", "--platform", "manylinux_2_27_aarch64", "--target", site]
    call(sys.executable, "-m", "pip", "install", *flags, wheel("aarch64"))
    assert_runs_every_way(arm_host.python(tmp_path, "cortex-a76"), tmp_path)
    assert_command_runs_on_old_glibc("aarch64", "cortex-a53", site / "bin" / "ablegate", tmp_path)
