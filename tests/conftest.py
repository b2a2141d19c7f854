import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Workers share the cores, and so do the kernels and trainers that they start.
if "PYTEST_XDIST_WORKER" in os.environ:
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")

# With torch and the rest loaded, a full collection takes a second, and by default they are frequent.
gc.set_threshold(100_000, 20, 100)

# A shell's background job ignores Ctrl-C, and would hand that on to every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["chromium"]

# These start first, so that no worker is left to finish one alone.
SLOW_FILES = ("training", "real_model", "notebooks", "release", "failure_modes", "photo_runs", "browser", "runner")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("model") or {"browser", "devtools", "outside_data"} & set(item.fixturenames):
            item.add_marker("slow")

    def place(item):
        return next((at for at, name in enumerate(SLOW_FILES) if name in item.path.stem), len(SLOW_FILES))

    items.sort(key=place)


@pytest.fixture(scope="session")
def outside_data():
    """The folder of real extracts and released files, which the repository may not hold."""
    folder = os.environ.get("MAPREASON_TEST_DATA")
    if not folder:
        pytest.skip("set MAPREASON_TEST_DATA to the folder of outside test data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def outside_any_notebook(monkeypatch):
    """A test that begins a notebook would leave its journal, with its settings, to the next."""
    monkeypatch.setattr("mapreason._io.journal._open", None)
