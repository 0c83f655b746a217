# Needs Python 3.11 or later. uv is installed into .uv, and the project into .venv.
PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin

.PHONY: install demo demo-results reference run test test-production lint wheel-check bench bench-console bench-inputs bench-replicas bench-scale soak

install: .venv/.installed

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv==0.14.0

.venv/.installed: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --locked --all-extras --python .uv/bin/python
	touch $@

demo: install
	$(BIN)/medledger demo

demo-results: install
	PATH="$(abspath $(BIN)):$$PATH" bash examples/evaluation/demo-results.sh

reference: install
	$(BIN)/python -m tests.support.reference

run: install
	$(BIN)/medledger serve $(ARGS)

test: install
	$(BIN)/pytest -n 2 --ignore tests/production $(ARGS)

test-production: install
	$(BIN)/pytest -n 2 --dist worksteal tests/production $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: install
	UV=$(abspath $(UV)) bash .ci/wheel-check

bench-console: install
	$(BIN)/python -m benchmarks.console $(ARGS)

bench: install
	$(BIN)/python -m benchmarks.run $(ARGS)

bench-inputs: install
	$(BIN)/python -m benchmarks.inputs $(ARGS)

bench-replicas: install
	$(BIN)/python -m benchmarks.replicas $(ARGS)

bench-scale: install
	$(BIN)/python -m benchmarks.scale $(ARGS)

soak: install
	$(BIN)/python -m benchmarks.soak $(ARGS)
