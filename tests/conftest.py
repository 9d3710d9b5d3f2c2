import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real files and right answers."""
    folder = os.environ.get("NEUROPLEX_TEST_DATA")
    if not folder:
        pytest.skip("NEUROPLEX_TEST_DATA is not set")
    return Path(folder).resolve()
