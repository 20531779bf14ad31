PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PINNED := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bundle exports pins reproduce-published device-speed

demo: .venv/.installed
	$(BIN)/wavesearch demo

test: lint
	$(BIN)/pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bundle: .venv/.installed
	$(BIN)/wavesearch bundle frontier --only helsinki --only monaco --only maze-

# The packaged runs' ONNX files. Run it after changing those runs, or a network's model or planner.
exports: .venv/.installed
	$(BIN)/python data/export_networks.py

# These install nothing: without .venv they run on the python3 of the machine, such as a GPU image's.
DEVICE ?= cpu
DEVICE_PYTHON = $(or $(wildcard $(BIN)/python),python3)
reproduce-published:
	$(DEVICE_PYTHON) diagnostics/reproduce_published.py --device $(DEVICE) $(ARGS)
device-speed:
	$(DEVICE_PYTHON) diagnostics/device_speed.py --device $(DEVICE) --out docs/records/speed-$(DEVICE).json \
	  $(addprefix --recipe ,frontier dense latent published) \
	  $(addprefix --run ,frontier dense latent published-256) $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c "" 2>/dev/null || { \
	  echo "wavesearch needs $(PYTHON), which does not run here. Install it (from python.org, or"; \
	  echo "with: uv python install $$(cat .python-version)), or name it: make PYTHON=/path/to/python"; \
	  exit 2; }
	$(PYTHON) -m venv .venv

# TORCH=cpu installs PyTorch's small CPU-only build, in place of the several GB with CUDA on Linux.
.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv; the first time takes a few minutes."
ifeq ($(TORCH),cpu)
	$(BIN)/pip install --quiet --no-deps --index-url https://download.pytorch.org/whl/cpu \
	  "$$(grep '^torch==' constraints.txt)"
endif
	$(PINNED) --editable .
	@touch $@

.venv/.installed-dev: .venv/.installed
	$(PINNED) --editable ".[baselines,web]" --group dev
	@touch $@

# Moves every pin to its latest release.
pins: .venv/.installed-dev
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --upgrade --quiet \
	  --no-annotate --custom-compile-command "make pins" --output-file constraints.txt

include diagnostics/figures.mk diagnostics/latent.mk diagnostics/baselines.mk diagnostics/walkers.mk
