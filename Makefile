PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TEN_ARMS := 0.1,0.05,0.05,0.05,0.02,0.02,0.02,0.01,0.01,0.01

.PHONY: demo test test-slow lint bench studies

demo: $(VENV)/.with-package
	$(BIN)/jaxbandits simulate --means $(TEN_ARMS) --policy thompson --policy bayes-ucb \
		--horizon 10000 --runs 1000 --plot regret.png

test: $(VENV)/.with-test
	$(BIN)/pytest -n 2

test-slow: $(VENV)/.with-test
	$(BIN)/pytest -n 2 -m slow

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.with-bench $(VENV)/.with-best-arm
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/engines.py
	$(BIN)/python benchmarks/identify.py $(VENV)/best-arm/bin/python

studies: $(VENV)/.with-package
	$(BIN)/python benchmarks/right_model.py

$(VENV)/.with-package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e .
	touch $@

# This peer pins an old SciPy, so it has an environment of its own.
$(VENV)/.with-best-arm: $(VENV)/.with-package
	$(PYTHON) -m venv $(VENV)/best-arm
	$(VENV)/best-arm/bin/pip install --quiet best-arm==0.1.1
	touch $@

$(VENV)/.with-%: $(VENV)/.with-package
	$(BIN)/pip install --quiet -e ".[$*]"
	touch $@
