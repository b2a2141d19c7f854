#!/bin/sh
# Leaves a working .venv, made by the Python that is named, or says what to do.
python=$1
recent='import sys; sys.exit(sys.version_info < (3, 11))'

fail() {
  printf '%s\n' "$@" "Or use conda: conda env create -f environment.yml" >&2
  exit 1
}

if [ -L .venv/bin/python ] || [ -e .venv/bin/python ]; then
  .venv/bin/python -c "$recent" 2>/dev/null ||
    fail "The Python that made .venv is gone, or is older than 3.11. Remove .venv, and run make again."
  .venv/bin/python -m pip --version >/dev/null 2>&1 && exit 0
  # An earlier attempt was interrupted.
  .venv/bin/python -m ensurepip --default-pip >/dev/null 2>&1 && .venv/bin/python -m pip --version >/dev/null 2>&1 && exit 0
  fail ".venv has no pip, and cannot get it. Remove .venv, and run make again."
fi
command -v "$python" >/dev/null ||
  fail "There is no $python. Install Python 3.11 or newer, or name one, as in: make PYTHON=python3.12"
"$python" -c "$recent" ||
  fail "mapreason needs Python 3.11 or newer, not $("$python" --version 2>&1). Name one, as in: make PYTHON=python3.12"
"$python" -c 'import ensurepip, venv' 2>/dev/null ||
  fail "$python lacks venv or ensurepip. On Debian and Ubuntu: sudo apt install python3-venv"
"$python" -m venv .venv || fail "$python could not make .venv, for the reason above."
