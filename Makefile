# The commands that a person types. docs/development.md explains them and their variables.

BUILD ?= build
CUDA ?= on
WERROR ?= off
UNITY ?= off
# This machine's GPUs, as in "86". Without one, cmake/toolchain.cmake's list applies.
CUDA_ARCHS ?= $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null \
                | grep -E '^[0-9.]+$$' | tr -d . | sort -u | paste -sd ';')
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 600

export BUILD JOBS MODEL

.PHONY: all configure run package test lint format fuzz sanitize soak package-test page-test interop gpu-test bench clean
.NOTPARALLEL:

all: configure
	cmake --build $(BUILD) -j $(JOBS) --target installable

configure:
	@scripts/setup build
	@cmake -G Ninja -B $(BUILD) --log-level=NOTICE -DSTRATA_CUDA=$(CUDA) -DSTRATA_WERROR=$(WERROR) \
	  -DCMAKE_UNITY_BUILD=$(UNITY) \
	  $(if $(CUDA_ARCHS),'-DCMAKE_CUDA_ARCHITECTURES=$(CUDA_ARCHS)',-UCMAKE_CUDA_ARCHITECTURES)

run: all
	@scripts/run $${MODEL:+"$$MODEL"}

package: CUDA_ARCHS =
package: all
	@scripts/setup package
	cd $(BUILD) && cpack

test: configure
	@scripts/setup test
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error
	STRATA_BUILD=$(BUILD) $(BUILD)/venv/bin/pytest

lint: configure
	@scripts/setup lint
	scripts/lint

format:
	@scripts/setup lint
	scripts/lint --format

fuzz:
	@scripts/setup build fuzz
	@cmake -G Ninja -B $(BUILD)/fuzz --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++ -DSTRATA_CUDA=off -DSTRATA_FUZZ=on
	cmake --build $(BUILD)/fuzz -j $(JOBS) --target fuzzers
	tests/fuzz/run $(FUZZ_SECONDS) $(FUZZ_TARGETS)

sanitize:
	@scripts/setup build test
	@cmake -G Ninja -B $(BUILD)/sanitize --log-level=WARNING -DSTRATA_CUDA=off -DSTRATA_SANITIZE=on
	cmake --build $(BUILD)/sanitize -j $(JOBS)
	scripts/sanitize

soak: configure
	cmake --build $(BUILD) -j $(JOBS) --target stratad write_test_model
	tests/soak/run $(SOAK_FLAGS)

package-test: configure
	@scripts/setup test package package-test
	cmake --build $(BUILD) -j $(JOBS) --target write_test_model
	STRATA_BUILD=$(BUILD) CUDA=$(CUDA) $(BUILD)/venv/bin/pytest tests/package

page-test: configure
	@scripts/setup test page-test
	cmake --build $(BUILD) -j $(JOBS) --target stratad write_test_model
	tests/page/run

interop: configure
	@scripts/setup test
	cmake --build $(BUILD) -j $(JOBS)
	tests/interop/run

gpu-test: configure
	@scripts/setup test
	cmake --build $(BUILD) -j $(JOBS) --target all test_gpu_ptx75 test_gpu_ptx86
	scripts/gpu-test

bench: configure
	@scripts/setup test
	cmake --build $(BUILD) -j $(JOBS)
	-scripts/install-peer
	scripts/benchmark

clean:
	cmake --build $(BUILD) --target clean
