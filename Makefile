PROFILE ?= quickstart
PYTHON ?= python3
# Passed on to `mapreason run`, pytest or JupyterLab, as in: make PROFILE=released ARGS="--set release=../m2sv"
ARGS ?=
BIN := .venv/bin
INSTALLED := .venv/.installed
TEST_WORKERS ?= 2

.PHONY: run install check check-gpu test lab bench publish

run: $(INSTALLED)
	$(BIN)/mapreason run "$(PROFILE)" $(ARGS)

install: $(INSTALLED)

# The quick tests leave out those that start kernels, browsers or models, or read outside data.
check: SELECTION := -m "not slow"
check test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist loadfile --no-loadscope-reorder $(SELECTION) $(ARGS)

# Generation and training on this machine's GPU, with random weights and no download.
check-gpu: $(INSTALLED)
	$(BIN)/python tools/check_gpu.py

lab: $(INSTALLED)
	$(BIN)/jupyter lab $(ARGS)

# These need a finished run and a further extract.
BY_HAND := benchmarks/locate.py benchmarks/lessons_elsewhere.py
bench: $(INSTALLED)
	@failed=; for script in $(filter-out $(BY_HAND),$(sort $(wildcard benchmarks/[a-z]*.py))); do \
	  echo "$$script"; $(BIN)/python "$$script" || failed="$$failed $$script"; \
	done; test -z "$$failed" || { echo "Failed:$$failed" >&2; exit 1; }

# Runs the keyless profiles, and stores their outputs in notebooks/ and figures/.
publish: $(INSTALLED)
	$(BIN)/python tools/publish.py $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	@sh tools/make-venv.sh "$(PYTHON)"
	@$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]" || \
	  { echo "The install did not finish. Run make again to go on; if it fails alike, remove .venv first." >&2; exit 1; }
	@# Where Python may not write bytecode, every start would compile the package again.
	@$(BIN)/python -m compileall -q src
	@touch $@
