PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SAMPLE := sample_models/overflow_transformer
# CUDA and cuDNN come from pip where there is a driver to use them.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
EXTRAS := dev,data,cluster$(if $(DRIVER_CUDA),$(shell [ $(DRIVER_CUDA) = 12 ] && echo ,cuda12 || echo ,cuda))
INSTALLED := $(VENV)/.installed-$(EXTRAS)
STUB := $(VENV)/cuda_stub
# The stub libraries stand in for CUDA under onnxruntime-gpu, and are built with gcc on x86-64 Linux.
CAN_STUB := $(shell [ "$$(uname -sm)" = "Linux x86_64" ] && command -v gcc)

VULKAN := $(VENV)/vulkan/loader/libvulkan.so.1
ON_LINUX := $(filter Linux,$(shell uname -s))
PROVIDERS := $(if $(CAN_STUB),stub) $(if $(ON_LINUX),vulkan)

OPTIMUM := $(VENV)/optimum
WEB := $(VENV)/transformers.js

SEEDS ?= 300
# The tests start many Python processes. Without cached bytecode, each would compile all its imports anew. And they run
# side by side, so OpenBLAS's threads would only spin on cores that are busy.
FOR_TESTS := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1
PYTEST := $(FOR_TESTS) $(BIN)/python -m pytest -n logical --maxprocesses 8
# A file stays on one worker, since its tests share servers and models.
BY_FILE := --dist loadfile
END_TO_END := browser or hub

.PHONY: run test e2e sweeps lint install browser stub vulkan consumers kernels releases floors

run: install
	$(BIN)/halfwise ui $(SAMPLE)/model.onnx --inputs $(SAMPLE)/inputs.npz $(ARGS)

test: install browser $(PROVIDERS)
	$(PYTEST) $(BY_FILE) -m 'not ($(END_TO_END))' $(ARGS)

e2e: install browser $(PROVIDERS)
	$(PYTEST) $(BY_FILE) -m '$(END_TO_END)' $(ARGS)

# The sweeps that `make test` samples: all of ONNX's operator tests, and SEEDS cases of each random sweep.
sweeps: install $(PROVIDERS)
	HALFWISE_SEEDS=$(SEEDS) $(PYTEST) -m sweep $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every dependency at its lowest allowed version, on the tests that use them from end to end.
floors: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/floors
	$(BIN)/uv pip install --quiet --python $(VENV)/floors --resolution lowest-direct --editable '.[data,cluster]' 'pytest>=8' 'playwright>=1.60' 'py-rattler>=0.30'
	$(FOR_TESTS) $(VENV)/floors/bin/python -m pytest -m floors $(ARGS)

install: $(INSTALLED)

stub: $(STUB)/complete

$(STUB)/complete: $(INSTALLED) tests/cuda_stub/build.sh tests/cuda_stub/stub.c
	tests/cuda_stub/build.sh $(BIN)/python $(STUB)
	touch $@

vulkan: $(VULKAN)

$(VULKAN): | $(INSTALLED)
	$(BIN)/python -m tests.software_vulkan

# The libraries that load an exported folder. optimum needs torch and an older transformers, so it has its own venv.
consumers: $(OPTIMUM)/complete $(WEB)/complete

$(OPTIMUM)/complete: | $(INSTALLED)
	$(PYTHON) -m venv --clear --without-pip $(OPTIMUM)
	$(BIN)/python -m pip --python $(OPTIMUM)/bin/python install --quiet --no-compile torch==2.13.0 'optimum-onnx[onnxruntime]==0.1.0' transformers==4.57.6
	touch $@

$(WEB)/complete: | $(INSTALLED)
	npm install --loglevel=error --prefix $(WEB) --no-save --no-package-lock --ignore-scripts @huggingface/transformers@4
	touch $@

kernels: stub vulkan browser
	LD_LIBRARY_PATH=$(STUB) $(BIN)/python -m tools.cuda_kernels > $(STUB)/kernels.json
	mv $(STUB)/kernels.json core/targets/cuda_kernels.json
	$(BIN)/python -m tools.webgpu_kernels > $(STUB)/kernels.json
	mv $(STUB)/kernels.json core/targets/webgpu_kernels.json
	npm install --loglevel=error --prefix $(VENV)/web --no-save --no-package-lock --ignore-scripts onnxruntime-web@latest
	$(BIN)/python -m tools.browser_kernels $(VENV)/web/node_modules/onnxruntime-web > $(STUB)/kernels.json
	mv $(STUB)/kernels.json core/targets/browser_kernels.json

releases: install
	$(BIN)/python -m tools.runtime_releases > $(VENV)/releases.json
	mv $(VENV)/releases.json core/targets/releases.json

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Halfwise needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$(EXTRAS)]'
	touch $@

# The Chromium on PATH; else Debian's, for root; else Playwright's own.
browser: install
	@command -v chromium-headless-shell >/dev/null || command -v chromium >/dev/null || command -v chromium-browser >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && grep -qs '^ID=debian' /etc/os-release \
			&& apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y chromium-headless-shell >/dev/null; } \
		|| $(BIN)/playwright install --with-deps chromium
