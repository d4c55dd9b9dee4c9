PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TEN_ARMS := 0.1,0.05,0.05,0.05,0.02,0.02,0.02,0.01,0.01,0.01
VERSION_best-arm := 0.1.1
VERSION_mabwiser := 2.7.4
VERSION_pymab := 2.0.1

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

bench: $(VENV)/.with-bench $(VENV)/.peer-best-arm $(VENV)/.peer-pymab $(VENV)/.peer-mabwiser
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/engines.py
	$(BIN)/python benchmarks/identify.py $(VENV)/best-arm/bin/python
	$(BIN)/python benchmarks/policies.py $(VENV)/pymab/bin/python
	$(BIN)/python benchmarks/experiments.py $(VENV)/mabwiser/bin/python

studies: $(VENV)/.with-package
	$(BIN)/python benchmarks/right_model.py
	$(BIN)/python benchmarks/regret_growth.py

$(VENV)/.with-package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e .
	touch $@

# Each peer has an environment of its own, for its pinned dependencies.
$(VENV)/.peer-%: $(VENV)/.with-package
	$(PYTHON) -m venv $(VENV)/$*
	$(VENV)/$*/bin/pip install --quiet $*==$(VERSION_$*)
	touch $@

$(VENV)/.with-%: $(VENV)/.with-package
	$(BIN)/pip install --quiet -e ".[$*]"
	touch $@
