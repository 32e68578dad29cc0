PYTHON ?= python3
# Set BIN to the bin folder of an environment of your own, and nothing is installed.
BIN := .venv/bin
RUNNABLE := $(if $(filter .venv/bin,$(BIN)),.venv/runnable)
INSTALLED := $(if $(filter .venv/bin,$(BIN)),.venv/installed)
DEVICE := cuda

.PHONY: run check test gpu

run: $(RUNNABLE)
	$(BIN)/htl

check: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: check
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

gpu: $(INSTALLED)
	@$(BIN)/python -c "from htl.runtime.devices import choose_device; print(choose_device('$(DEVICE)'))"
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python experiments/speed.py --device $(DEVICE) --no-peers --folder outputs/gpu --only losses --json outputs/gpu/losses.json
	$(BIN)/python experiments/speed.py --device $(DEVICE) --no-peers --folder outputs/gpu --json outputs/gpu/speed.json

.venv/runnable: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable .
	touch $@

# With the test tools and every optional part.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[test]"
	touch .venv/runnable $@
