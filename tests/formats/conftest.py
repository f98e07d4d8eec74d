from datetime import UTC, datetime

import pytest

from pipeline.formats import Hints, Source, parse


@pytest.fixture(scope="session")
def read():
    def read_text(text, name="results.txt", **hints):
        data = text if isinstance(text, bytes) else text.encode()
        return parse(Source(name, data, datetime(2026, 6, 1, tzinfo=UTC)), Hints(**hints))

    return read_text
