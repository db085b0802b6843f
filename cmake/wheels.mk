# `make wheels`: an sdist and, built from it, a manylinux wheel for each processor. It needs an x86-64 machine
# with micromamba and the packages that .ci/run installs.
WHEELS := build-wheels

.PHONY: wheels sdist check-wheels
wheels: wheel-x86_64 wheel-aarch64
	$(MAKE) --no-print-directory check-wheels

check-wheels: $(WHEELS)/installed .venv/installed $(ARM_HOST)
	$(WHEELS)/bin/twine check --strict dist/*
	for build in $(WHEELS)/*/build; do $(BIN)/python tools/inner_loops.py $$build || exit; done
	$(BIN)/pytest tests/check_wheels.py

sdist: $(WHEELS)/installed
	rm -rf dist && $(WHEELS)/bin/pyproject-build --sdist

wheel-%: sdist
	rm -rf $(WHEELS)/$*
	WHEEL_PROCESSOR=$* WHEEL_SYSROOT=$(abspath $(WHEELS))/glibc/$*-conda-linux-gnu/sysroot \
	    CMAKE_ARGS=-DCMAKE_TOOLCHAIN_FILE=$(CURDIR)/cmake/manylinux.cmake CFLAGS= LDFLAGS= \
	    _PYTHON_HOST_PLATFORM=linux-$* SKBUILD_BUILD_DIR=$(abspath $(WHEELS))/$*/build \
	    $(WHEELS)/bin/pip wheel --quiet --no-deps --no-cache-dir --wheel-dir $(WHEELS)/$* dist/*.tar.gz
	PATH=$(abspath $(WHEELS))/bin:$$PATH auditwheel repair --plat auto --wheel-dir dist $(WHEELS)/$*/*.whl

# glibc 2.28 is the first sysroot with the fast expf and logf of 2.27. auditwheel tags a wheel by the symbols
# that it uses, and the check refuses one that needs a later glibc than LiteRT's 2.27.
$(WHEELS)/installed: cmake/wheels.mk
	rm -rf $(WHEELS) && $(PYTHON) -m venv $(WHEELS)
	$(WHEELS)/bin/pip --quiet install auditwheel==6.8.2 build==1.6.1 patchelf==0.19.3.0 twine==7.0.0
	micromamba create --quiet --yes --prefix $(abspath $(WHEELS))/glibc --channel conda-forge \
	    sysroot_linux-64=2.28 sysroot_linux-aarch64=2.28
	touch $@
