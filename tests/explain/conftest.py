import json

import pytest

from pipeline.formats.traces import read_trace


@pytest.fixture
def profile(tmp_path):
    """Reads a made-up trace as a profile."""

    def read(trace):
        (tmp_path / "trace.json").write_text(json.dumps(trace))
        return read_trace(tmp_path / "trace.json")

    return read
