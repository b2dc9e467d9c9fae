# `make book` and `make test` each start from a fresh clone. ARGS goes to `searcheval run`.
PYTHON ?= python3
BIN := .venv/bin
ARGS ?=
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder
# The model that the notebooks are tested on.
TEST_MODEL ?= control

.PHONY: book check test install quarto sync format lint notebooks

book: install quarto
	$(BIN)/searcheval run $(ARGS)

test: install
	$(MAKE) -j2 quarto lint notebooks
	$(PYTEST)

# For use while editing. Offline, so that a test that needs a download cannot slip in.
check: sync
	$(MAKE) lint
	HF_HUB_OFFLINE=1 $(PYTEST) -q -m "not slow"

install: .venv/.installed

.venv/.installed: pyproject.toml tools/install.py
	$(PYTHON) tools/install.py
	touch $@

quarto: install
	$(BIN)/searcheval install-quarto

# After editing a notebook or its twin: bring the two into step, and export the package.
sync: install
	$(BIN)/python tools/twins.py

format: sync
	$(BIN)/ruff check --select I --fix nbs tests tools
	$(BIN)/ruff format
	$(BIN)/python tools/twins.py

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/exported.py

# An empty store, so that nothing passes on the strength of an earlier run.
notebooks: install
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	SEARCHEVAL_MODEL=$(TEST_MODEL) SEARCHEVAL_PROFILE=smoke SEARCHEVAL_STORE=$$scratch/store SEARCHEVAL_RUNS=$$scratch/runs \
	OMP_NUM_THREADS=1 TQDM_DISABLE=1 $(BIN)/nbdev_test --n-workers 2
