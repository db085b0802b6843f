# A front for CMake that also sets up Python.
#   make                        build/libablegate.so
#   make run [MODEL=path]       time a model with and without ablegate
#   make bench MODELS=folder    time a folder of models
#   make test [TESTS='-k CONV'] the C tests, then the Python ones
#   make lint                   formatters, mypy and clang-tidy; needs Clang
#   make aarch64                cross-build for 64-bit Arm into build-aarch64
#   make musl                   build against musl into build-musl, and run the C tests; needs musl-gcc
#   make wheels                 an sdist and wheels for x86-64 and AArch64, in dist
#   make sanitize               sanitizers, failed allocations and a short fuzz; needs Clang and GCC
#   make fuzz [TARGET=model] [FUZZ_SECONDS=600]

BUILD ?= build
PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
MODEL ?= $(BUILD)/example.tflite
TARGET ?= model
FUZZ_SECONDS ?= 600

BIN := .venv/bin
PIP := $(BIN)/pip --quiet --disable-pip-version-check
CMAKE := $(or $(shell command -v cmake),$(BIN)/cmake)
HOSTS := $(patsubst tests/hosts/%.txt,.venv-hosts/%/installed,$(wildcard tests/hosts/*.txt))
C_FILES = $(shell git ls-files '*.c' '*.h' '*.cl')
# The builds for other processors that this machine has the tools for. The tests name any that are missing.
PORTS := $(if $(shell command -v aarch64-linux-gnu-gcc),aarch64) \
         $(if $(and $(wildcard /usr/include/simde),$(filter x86_64,$(shell uname -m))),emulated)
ARM_HOST := .venv-hosts/aarch64/installed
HOSTS += $(if $(and $(filter aarch64,$(PORTS)),$(shell command -v micromamba)),$(ARM_HOST))
export ABLEGATE_LIBRARY := $(abspath $(BUILD))/libablegate.so
export PYTHONPATH := $(CURDIR)/python

.PHONY: all aarch64 musl emulated run bench packages test lint sanitize fuzz seeds clean
all: $(BUILD)/CMakeCache.txt
	$(CMAKE) --build $(BUILD) --parallel $(JOBS) -- $(if $(wildcard $(BUILD)/build.ninja),,--no-print-directory)

aarch64: | $(CMAKE)
	$(MAKE) --no-print-directory BUILD=$(BUILD)-aarch64 CMAKE_FLAGS=-DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake

musl: | $(CMAKE)
	CC=musl-gcc $(MAKE) --no-print-directory BUILD=$(BUILD)-musl
	cd $(BUILD)-musl && $(abspath $(dir $(CMAKE)))/ctest --output-on-failure --parallel $(JOBS)

# AVX-512, VNNI and AMX over SIMDe, for the tests.
emulated: all
	$(CMAKE) -B $(BUILD) -DABLEGATE_SIMDE=ON >/dev/null
	$(MAKE) --no-print-directory all

run: all .venv/installed $(MODEL)
	$(BIN)/python -m ablegate --no-openvino $(MODEL)

bench: all .venv/installed
	$(if $(MODELS),,$(error Name a folder of .tflite files: make bench MODELS=folder))
	$(PIP) install openvino==2026.5.1
	$(BIN)/python -m ablegate $(MODELS)

packages: .venv/installed $(HOSTS)

test: all $(PORTS) packages
	cd $(BUILD) && $(abspath $(dir $(CMAKE)))/ctest --output-on-failure --parallel $(JOBS)
	$(BIN)/pytest --numprocesses $(JOBS) $(TESTS)

# clang-tidy cannot read GCC's flags, so it is given a folder that is configured for Clang.
lint: .venv/installed | $(CMAKE)
	CC=clang $(CMAKE) -S . -B build-clang $(CMAKE_FLAGS) >/dev/null
	clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy --strict python tools
	run-clang-tidy -quiet -p build-clang -j $(JOBS) >build-clang/tidy.log 2>&1 || { cat build-clang/tidy.log; false; }

SEEDS := build-address/seeds
FUZZ = -seed=1 -entropic=0 -max_len=32768 -timeout=60 -close_fd_mask=2 -artifact_prefix=build-address/
sanitize fuzz: export UBSAN_OPTIONS := halt_on_error=1:print_stacktrace=1

# Python itself is not instrumented, so it is started with the sanitizer's runtime, which then reports past
# pytest's capture. Python leaks by design; `faults` looks for the library's leaks.
pytest_under = LD_PRELOAD=$1 ABLEGATE_LIBRARY=$(CURDIR)/$2/libablegate.so $(BIN)/pytest --capture=sys
ASAN = $$(clang -print-file-name=libclang_rt.asan-$$(uname -m).so)
pytest_under_asan = ASAN_OPTIONS=detect_leaks=0:malloc_context_size=4 $(call pytest_under,$(ASAN),build-address)
# Clang 14's own copy crashes when it is preloaded.
TSAN = $$(gcc -print-file-name=libtsan.so)

# Traced comparisons include addresses, which would make the mutations differ from run to run.
sanitize: sanitized-address sanitized-thread seeds .venv-hosts/c/installed
	build-address/faults .venv-hosts/c/*/lib/libtensorflowlite_c.so $(SEEDS)/model/*
	for seeds in $(SEEDS)/*; do \
	    build-address/fuzz_$${seeds##*/} $(FUZZ) -verbosity=0 -use_cmp=0 -runs=15000 $$(mktemp -d -p build-address) $$seeds || exit; \
	done
	$(pytest_under_asan) -m 'address_sanitizer and not not_address_sanitizer'
	TSAN_OPTIONS=die_after_fork=0 build-thread/test_pool
	build-thread/races $(SEEDS)/model/whole-* $(SEEDS)/model/graph-*
	TSAN_OPTIONS=halt_on_error=1:ignore_noninstrumented_modules=1 $(call pytest_under,$(TSAN),build-thread) -m thread_sanitizer

fuzz: sanitized-address seeds
	mkdir -p build-address/corpus/$(TARGET)
	build-address/fuzz_$(TARGET) $(FUZZ) -seed=0 -max_total_time=$(FUZZ_SECONDS) build-address/corpus/$(TARGET) $(SEEDS)/$(TARGET)

sanitized-%: | $(CMAKE)
	CC=clang $(CMAKE) -S . -B build-$* -DABLEGATE_SANITIZE=$*
	$(CMAKE) --build build-$* --parallel $(JOBS) --target sanitizer_tests

seeds: .venv/installed
	rm -rf $(SEEDS) && PYTHONPATH=tests $(BIN)/python tests/support/seeds.py $(SEEDS)

clean:
	rm -rf $(BUILD)

$(BUILD)/CMakeCache.txt: | $(CMAKE)
	$(CMAKE) -S . -B $(BUILD) $(CMAKE_FLAGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(BIN)/cmake: | $(BIN)/pip
	$(PIP) install cmake==4.5.1

.venv/installed: requirements.txt | $(BIN)/pip
	$(PIP) install -r requirements.txt
	touch $@

# Other releases of the host, each in a folder of its own.
.venv-hosts/%/installed: tests/hosts/%.txt | $(BIN)/pip
	rm -rf $(@D) && mkdir -p $(@D)
	$(PIP) install --no-deps --only-binary :all: --target $(@D) -r $<
	touch $@

# The pinned release for AArch64, and a Python to run it in under QEMU. Compiling its modules there would be slow.
$(ARM_HOST): requirements.txt | $(BIN)/pip
	rm -rf $(@D) && mkdir -p $(@D)
	micromamba create --quiet --yes --prefix $(abspath $(@D))/python --platform linux-aarch64 \
	    --channel conda-forge python=3.11
	$(PIP) install --only-binary :all: --python-version 3.11 --target $(@D)/site --constraint $< \
	    $(patsubst %,--platform manylinux_2_%_aarch64,17 27 28) ai-edge-litert
	-$(BIN)/python -m compileall -qq -x '/(test|site-packages|lib2to3|idlelib)/' $(@D)/python/lib/python3.11
	touch $@

# MediaPipe's trained hand tracker. The file is the same in every wheel, so any platform's will do.
$(BUILD)/example.tflite: | all .venv/installed
	$(PIP) install --no-deps --only-binary :all: --platform manylinux2014_x86_64 --python-version 3.11 \
	    --target $(BUILD)/wheel mediapipe==0.10.14 \
	    && cp $(BUILD)/wheel/mediapipe/modules/hand_landmark/hand_landmark_lite.tflite $@ \
	    || { echo "Using an untrained MobileNet instead."; $(BIN)/python tests/support/models.py mobilenet_f32 $@; }
	rm -rf $(BUILD)/wheel

include cmake/wheels.mk
