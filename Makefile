PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow lint docs bench gallery

demo: $(VENV)/has-sklearn
	$(BIN)/python examples/digits.py

test: $(VENV)/has-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/has-dev
	$(PYTEST) -m slow

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual and the reference, in build/docs. Any warning fails the build.
docs: $(VENV)/has-docs
	rm -rf build/docs docs/reference
	$(BIN)/python -m sphinx --quiet --fail-on-warning docs build/docs

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks

# Redraws the manual's pictures. With DATA=folder, also those that need public data.
NEED_DATA := examples/draw_digit.py examples/mnist.py examples/table_regressor.py
gallery: export MPLBACKEND = Agg
gallery: $(VENV)/has-dev
	cd docs/images && for example in $(abspath $(filter-out $(NEED_DATA),$(wildcard examples/*.py))); \
		do $(BIN)/python $$example || exit; done
ifdef DATA
	cd docs/images && $(BIN)/python ../../examples/draw_digit.py $(abspath $(DATA))/mnist.npz
	cd docs/images && $(BIN)/python ../../examples/table_regressor.py $(abspath $(DATA))/tables/california.csv*
endif

$(VENV)/has-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
