"""Each way of installing ablegate, used from outside the checkout."""

import os
import shutil
import sys
import venv

import numpy as np
import pytest

import host
from processes import finish
from small_models import classifier, save

EXAMPLE = host.ROOT / "examples" / "standalone.c"
BUILD = host.LIBRARY.parent


def call(*words, cwd=None, **variables):
    inherited = {
        key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "ABLEGATE_LIBRARY")
    }
    return finish(*words, cwd=cwd, env=inherited | variables).stdout


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"{tool} is not installed")


@pytest.fixture
def model(tmp_path):
    return save(classifier(), tmp_path)


@pytest.fixture(scope="module")
def best():
    return host.run(host.reference(classifier()), [np.full((1, 8, 8, 4), 0.5, "float32")])[0].argmax()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", BUILD, "--prefix", folder, "--strip")
    return folder


@needs("pkg-config")
def test_the_example_builds_through_pkg_config(prefix, model, best, tmp_path):
    (description,) = prefix.rglob("ablegate.pc")
    flags = call("pkg-config", "--cflags", "--libs", description).split()
    call("cc", "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", EXAMPLE, *flags, cwd=tmp_path)
    assert (
        call(tmp_path / "a.out", model, LD_LIBRARY_PATH=str(description.parents[1]))
        == f"best index: {best}\n"
    )


@pytest.mark.parametrize("target", ["ablegate", "ablegate_static"])
def test_the_example_builds_through_cmake(prefix, model, best, tmp_path, target):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(example C)
        find_package(ablegate 0.1 REQUIRED)
        add_executable(example "{EXAMPLE}")
        target_link_libraries(example ablegate::{target})
    """)
    call("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    call("cmake", "--build", "build", cwd=tmp_path)
    assert call(tmp_path / "build" / "example", model) == f"best index: {best}\n"


@needs("dpkg-shlibdeps")
def test_the_debian_package_holds_a_working_command(model, tmp_path):
    call("cpack", "--config", BUILD / "CPackConfig.cmake", cwd=tmp_path)
    (package,) = tmp_path.glob("ablegate_*.deb")
    assert call("dpkg-deb", "--field", package, "Depends").startswith("libc6")
    call("dpkg-deb", "--extract", package, tmp_path / "root")
    assert "float32 [1,5]" in call(tmp_path / "root/usr/bin/ablegate", "run", model)
    assert {"ablegate.h", "libablegate.so.0", "libablegate.a"} <= {
        x.name for x in (tmp_path / "root").rglob("*")
    }


def test_pip_builds_one_wheel_that_installs_and_runs(model, best, tmp_path):
    """From a git URL if it can, which also shows that every file that the build needs is committed."""
    source = f"git+{host.ROOT.as_uri()}" if (host.ROOT / ".git").exists() else host.ROOT
    # The clone's build has the same relative paths as the checkout's, so that a ccache serves it.
    words = ["wheel", "--no-deps", "--config-settings", "build-dir=build", "--wheel-dir", tmp_path, source]
    call(sys.executable, "-m", "pip", *words, TMPDIR=str(tmp_path), CCACHE_BASEDIR=str(tmp_path))
    (wheel,) = tmp_path.glob("ablegate-*-py3-none-linux_*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    programs = tmp_path / "env" / "bin"
    call(programs / "pip", "install", wheel)
    script = f"""
import ablegate, importlib.resources, numpy, sys
assert ablegate.library_path().startswith(sys.prefix)
assert (importlib.resources.files("ablegate") / "py.typed").is_file()
print(ablegate.Model("{model}").run(numpy.full((1, 8, 8, 4), 0.5))[0].argmax())
"""
    assert call(programs / "python", "-c", script, cwd=tmp_path) == f"{best}\n"
    assert "float32 [1,5]" in call(programs / "ablegate", "run", model)
    assert "--threads" in call(programs / "python", "-m", "ablegate", "--help", cwd=tmp_path)
