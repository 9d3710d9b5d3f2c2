import json

import pytest

from neuroplex.io.annotations import read_annotations


@pytest.fixture
def read(tmp_path):
    """Save bytes, text or a JSON document under a name, and read it."""

    def save_and_read(content, name="drawn.json"):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_annotations(tmp_path / name)

    return save_and_read
