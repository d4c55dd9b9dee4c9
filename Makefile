PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TEN_ARMS := 0.1,0.05,0.05,0.05,0.02,0.02,0.02,0.01,0.01,0.01
ON_DEVICE := tests/numerics tests/inference/test_exact.py tests/inference/test_long_regression.py \
	--ignore tests/numerics/test_backends.py
OLD_PYTHON ?= python3.10
PEER_bayesianbandits := bayesianbandits==1.5.0
PEER_best-arm := best-arm==0.1.1
PEER_gbstats := gbstats==0.8.0
PEER_mabwiser := mabwiser==2.7.4
PEER_pymab := pymab==2.0.1
PEER_smpybandits := SMPyBandits==0.9.7 scipy==1.11.4 numpy==1.23.5
PYTHON_smpybandits := $(OLD_PYTHON)

.PHONY: demo test test-integration test-slow random-models lint bench bench-peers h100 accelerator studies docs notebooks reproduce

demo: $(VENV)/.with-package
	$(BIN)/jaxbandits simulate --means $(TEN_ARMS) --policy thompson --policy bayes-ucb \
		--horizon 10000 --runs 1000 --plot regret.png

test: $(VENV)/.with-test
	$(BIN)/pytest -n 2 --dist worksteal

test-integration: $(VENV)/.with-test
	$(BIN)/pytest -n 2 --dist worksteal -m "integration and not slow"

test-slow: $(VENV)/.with-test
	$(BIN)/pytest -n 2 --dist worksteal -m slow

random-models: $(VENV)/.with-package
	$(BIN)/python tests/grammar.py 66 46
	$(BIN)/python tests/forms.py 100 10

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A script that misses a target does not stop the others. UPWORTHY may name the folder of that data.
bench: $(VENV)/.with-bench $(addprefix $(VENV)/.peer-,best-arm pymab mabwiser gbstats smpybandits)
	@missed=; run() { printf '\n# %s\n' "$$1"; script=$$1; shift; $(BIN)/python benchmarks/$$script "$$@" || missed="$$missed $$script"; }; \
	for script in speed scale closed_forms engines memory startup; do run $$script.py; done; \
	run richer_models.py $(UPWORTHY); \
	run identify.py $(VENV)/best-arm/bin/python; \
	run policies.py $(VENV)/pymab/bin/python; \
	run experiments.py $(VENV)/mabwiser/bin/python; \
	run drifting.py $(VENV)/smpybandits/bin/python; \
	run analysis.py $(VENV)/gbstats/bin/python; \
	test -z "$$missed" || { echo "These scripts missed a target or failed:$$missed" >&2; exit 1; }

bench-peers: $(VENV)/.with-bench $(addprefix $(VENV)/.peer-,pymab smpybandits mabwiser bayesianbandits)
	$(BIN)/python benchmarks/peers.py $(VENV) docs/peers.png

# It needs no GPU. The CUDA compiler has an environment of its own, since the counts hold for one version of JAX.
h100: $(VENV)/.h100
	$(VENV)/h100/bin/python benchmarks/h100.py

# A Python whose JAX already sees a GPU is used as it is. Otherwise one is made, with CUDA if there is an NVIDIA driver.
accelerator:
	@if $(PYTHON) -c 'import jax, jaxbandits, xdist; jax.devices("gpu")' 2>/dev/null; then python=$(PYTHON); else \
		python=$(BIN)/python; $(MAKE) $(VENV)/.with-test $(if $(shell command -v nvidia-smi),$(VENV)/.with-cuda) || exit; \
	fi; \
	export PYTHONPATH="$(CURDIR)" XLA_PYTHON_CLIENT_PREALLOCATE=false; \
	timeout 130 $$python -m pytest -q -n auto --maxprocesses 8 $(ON_DEVICE); status=$$?; \
	$$python benchmarks/accelerator.py && exit $$status

studies: $(VENV)/.with-package
	$(BIN)/python benchmarks/right_model.py
	$(BIN)/python benchmarks/regret_growth.py

docs: $(VENV)/.with-docs
	$(BIN)/mkdocs build

# NumPyro's import warns in a notebook that has no widgets.
notebooks: $(VENV)/.with-notebooks
	PYTHONWARNINGS="ignore:IProgress not found" PATH="$(abspath $(BIN)):$$PATH" jupyter-execute --inplace notebooks/*.ipynb

reproduce: $(VENV)/.with-package
	$(BIN)/python benchmarks/reproduce.py docs/reproduced.md

$(VENV)/.with-package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.h100: pyproject.toml
	$(PYTHON) -m venv $(VENV)/h100
	$(VENV)/h100/bin/pip install --quiet -e ".[h100]" || { \
		echo "The CUDA packages could not be installed, so nothing was compiled for an H100. They need Linux." >&2; exit 1; }
	touch $@

# Each peer has an environment of its own, for its pinned dependencies.
$(VENV)/.peer-%: $(VENV)/.with-package
	$(or $(PYTHON_$*),$(PYTHON)) -m venv $(VENV)/$*
	$(VENV)/$*/bin/pip install --quiet $(PEER_$*)
	touch $@

$(VENV)/.with-%: $(VENV)/.with-package
	$(BIN)/pip install --quiet -e ".[$*]"
	touch $@
