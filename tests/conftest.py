import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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
