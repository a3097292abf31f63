# Needs only make and Python 3.11 to 3.13. To choose the interpreter: make PYTHON=python3.12
SUPPORTED = import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c '$(SUPPORTED)' 2>/dev/null && echo $$python && break; done)
BIN = .venv/bin
# Tests often wait for servers, so three at a time suit two cores.
PYTEST = $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-quick test-long lint bench install pins

demo: install
	$(BIN)/nwfed demo

test: .venv/.development
	$(PYTEST)

test-quick: .venv/.development
	$(PYTEST) -m "not slow and not long"

test-long: .venv/.development
	$(PYTEST) -m long

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.development
	$(BIN)/python -m benchmarks

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "nwfed needs Python 3.11, 3.12 or 3.13" >&2; exit 2; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q nwfed flows vfl fl_metrics idm infra
	touch $@

.venv/.development: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Needs uv. Its lock file holds download addresses, so only the versions are kept.
pins:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header \
		--no-annotate --output-file constraints.txt pyproject.toml
