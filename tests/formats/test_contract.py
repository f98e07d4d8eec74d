"""What every reader must do."""

import contextlib
import gzip
import json
import math
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import formats
from pipeline.errors import InputError
from pipeline.formats import FORMATS, source
from tests.formats.samples import sample

every_format = pytest.mark.parametrize("format", FORMATS)


def hints_for(format):
    return {"pattern": r"Latency: (?P<latency_ms>\S+) ms"} if format == "pattern" else {}


@every_format
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n"])
def test_is_recognised_and_gives_seconds_however_it_was_saved(read, format, saved):
    text, metric = sample(format)
    readings = read(saved(text), **hints_for(format))
    row = readings.table.set_index("metric").loc[metric]
    assert readings.format == format
    assert (row.value, row.unit, row.better, row.hardware) == (pytest.approx(0.0015), "s", "lower", "unknown")
    assert row.case and str(row.time.tz) == "UTC"
    assert len(readings.results) == (format == "nightbench")


@every_format
@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf])
def test_zero_and_nan_are_never_a_measurement(read, format, value):
    text, metric = sample(format, value)
    readings = read(text, **hints_for(format))
    assert readings.table.empty
    assert metric in set(readings.rejected["metric"])


@every_format
def test_case_and_hardware_can_be_given(read, format):
    table = read(sample(format)[0], case="mine", hardware="H200", **hints_for(format)).table
    assert set(zip(table["case"], table["hardware"], strict=True)) == {("mine", "H200")}


@every_format
def test_another_format_is_refused_by_name(read, format):
    other = sample("moe" if format != "moe" else "vllm")[0]
    with pytest.raises(InputError, match=r"results\.txt"):
        read(other, format=format, **hints_for(format))


@every_format
@settings(max_examples=25)
@given(data=st.data())
def test_a_damaged_file_is_read_soundly_or_refused(read, format, data):
    text = sample(format)[0].encode()
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.binary(max_size=3) | st.sampled_from([b"null", b"[]", b'"', b",", b"\n", b"1e999", b"\0"]))
    with contextlib.suppress(InputError):
        table = read(text[:start] + patch + text[start + data.draw(st.integers(0, 9)) :], **hints_for(format)).table
        assert table["value"].between(0, math.inf, inclusive="neither").all() and table["time"].notna().all()


def leaves(document, path=()):
    yield path
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            yield from leaves(document[key], (*path, key))


JSON_FORMATS = [
    "pytest-benchmark",
    "google-benchmark",
    "github-action-benchmark",
    "vllm",
    "sglang",
    "hf-trainer",
    "asv",
]


@pytest.mark.parametrize("format", JSON_FORMATS)
@settings(max_examples=30)
@given(data=st.data(), odd=st.sampled_from([None, True, "x", "\ud800", 10**400, [], [1], {}, {"a": 1}]))
def test_json_with_a_value_of_any_kind_never_crashes(read, format, data, odd):
    holder = document = json.loads(sample(format)[0].removeprefix("window.BENCHMARK_DATA ="))
    *parents, last = data.draw(st.sampled_from(list(leaves(document))[1:]))
    for key in parents:
        holder = holder[key]
    holder[last] = odd
    with contextlib.suppress(InputError):
        assert (read(json.dumps(document)).table["value"] > 0).all()


def test_a_file_past_the_limit_is_refused_also_when_packed(tmp_path, monkeypatch):
    text = sample("csv")[0].encode()
    (tmp_path / "small.csv.gz").write_bytes(gzip.compress(text))
    (tmp_path / "large.csv.gz").write_bytes(gzip.compress(text * 100))
    (tmp_path / "large.csv").write_bytes(text * 100)
    monkeypatch.setattr(source, "MOST_BYTES", 1000)
    assert list(formats.read(tmp_path / "small.csv.gz").table["value"]) == [0.0015]
    for name in ("large.csv", "large.csv.gz"):
        with pytest.raises(InputError, match="at most"):
            formats.read(tmp_path / name)


def test_importing_the_package_leaves_pandas_alone():
    subprocess.run(
        [sys.executable, "-c", "import sys, pipeline.formats; sys.exit('pandas' in sys.modules)"], check=True
    )
