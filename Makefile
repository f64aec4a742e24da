PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SAMPLE := sample_models/overflow_transformer
# CUDA and cuDNN come from pip where there is a driver to use them.
EXTRAS := dev$(shell nvidia-smi >/dev/null 2>&1 && echo ,cuda)
INSTALLED := $(VENV)/.installed-$(EXTRAS)

.PHONY: run test lint install browser

run: install
	$(BIN)/halfwise ui $(SAMPLE)/model.onnx --inputs $(SAMPLE)/inputs.npz $(ARGS)

test: install browser
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Halfwise needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@

# The Chromium on PATH; else Debian's, for root; else Playwright's own.
browser: install
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && grep -qs '^ID=debian' /etc/os-release \
			&& apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y chromium >/dev/null; } \
		|| $(BIN)/playwright install --with-deps chromium
