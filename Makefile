PROFILE ?= quickstart
PYTHON ?= python3
# Passed on to `mapreason run`, as in: make PROFILE=released ARGS="--set release=../m2sv"
ARGS ?=
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run install test lab bench publish

run: $(INSTALLED)
	$(BIN)/mapreason run "$(PROFILE)" $(ARGS)

install: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

lab: $(INSTALLED)
	$(BIN)/jupyter lab $(ARGS)

bench: $(INSTALLED)
	for script in benchmarks/[a-z]*.py; do echo "$$script"; $(BIN)/python "$$script" || exit 1; done

# Runs the keyless profiles, and stores their outputs in notebooks/ and figures/.
publish: $(INSTALLED)
	$(BIN)/python tools/publish.py $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mapreason needs Python 3.11 or newer; name one, as in: make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
