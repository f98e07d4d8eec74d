"""CSV as people save it."""

import csv
import io
from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.errors import InputError
from pipeline.formats import NeedsOption
from pipeline.formats.units import unit_in_name, unit_of

HEADER = "time,case,metric,value,unit\n"
CLEAN = HEADER + "2026-01-02,bert,step_time,1234.5,ms\n2026-01-13,bert,step_time,12.25,ms\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def dated(first, second):
    return CLEAN.replace("2026-01-02", first).replace("2026-01-13", second)


SAVED = {
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "old line ends": CLEAN.replace("\n", "\r"),
    "header case": CLEAN.replace(HEADER, HEADER.upper()),
    "title": "Nightly results,,,,\nDate,2026-02-01\n\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "blank rows": CLEAN.replace("ms\n", "ms\n\n  \n,,,,\n"),
    "trailing separators": CLEAN.replace("ms\n", "ms,\n"),
    "totals": CLEAN + "Total,,,1246.75,\n",
    "two files joined": CLEAN.replace("2026-01-13", HEADER + "2026-01-13"),
    "a name in capitals": CLEAN.replace("bert", "BERT", 1),
    "day first": dated("02/01/2026", "13/01/2026"),
    "month first": dated("1/2/26", "1/13/26"),
    "dots": dated("02.01.2026", "13.01.2026"),
    "month names": dated("2 Jan 2026", '"January 13, 2026"'),
    "offsets": dated("2026.01.02 1:00:00 +0100", "2026-01-12T19:00-05:00"),
    "serial days": dated("46024", "46035"),
    "epoch": dated("1767312000", "1768262400000"),
    "compact": dated("20260102", "20260113"),
    "wide": "date,commit,case,step_time (ms)\n2026-01-02,,bert,1234.5\n2026-01-13,,bert,12.25\n",
    "wide in capitals": "DATE,CASE,STEP_TIME (MS)\n2026-01-02,bert,1234.5\n2026-01-13,bert,12.25\n",
    "units row": "date,case,step_time\n,,(ms)\n2026-01-02,bert,1234.5\n2026-01-13,bert,12.25\n",
    "units twice": "date,case,step_time_ms\n,,ms\n2026-01-02,bert,1234.5\n2026-01-13,bert,12.25\n",
    "units in cells": "date,case,step_time\n2026-01-02,bert,1.2345 s\n2026-01-13,bert,12.25ms\n",
    "markdown": "|date|case|step_time (ms)|\n|---|---|--:|\n|2026-01-02|bert|1234.5±3|\n|2026-01-13|bert|12.25 ± 1|\n",
    "hour apart": "date,time,case,step_time_ms\n2026-01-02,00:00,bert,1234.5\n2026-01-13,00:00,bert,12.25\n",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_gives_the_same_as_a_clean_file(read, text):
    assert read(text).table.values.tolist() == [
        [pd.Timestamp(day, tz="UTC"), "bert", "unknown", "step_time", value, "s", "lower", ""]
        for day, value in [("2026-01-02", 1.2345), ("2026-01-13", 0.01225)]
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (dated("01/02/2026", "03/02/2026"), "'01/02/2026' is ambiguous"),
        (dated("13/02/2026", "02/13/2026"), "ambiguous"),
        (dated("Jan 2", "Jan 13"), "line 2: 'Jan 2' is not a time"),
        (dated("2026-01-02", ""), "line 3 has no time"),
        (dated("1", "2"), "line 2: '1' is not a time"),
        (dated("2026-01-02 02:00 PST", "2026-01-13"), "line 2: .* is not a time"),
        (HEADER + '2026-01-02,bert,step_time,"1,234",ms\n', "line 2: '1,234' may hold a decimal or a thousands"),
        (GERMAN.replace("12,25", "12.25"), "line 3: '12.25' has a decimal point"),
        (CLEAN.replace("12.25", "12,25"), "line 3 has more fields"),
        (CLEAN.replace("12.25", "about 12"), "line 3: 'about 12' is not a number"),
        (CLEAN.replace("13,bert", "13,"), "line 3 has no case"),
        (CLEAN.replace("25,ms", "25,MB"), "cannot be one series"),
        (CLEAN.replace("unit", "Value"), "'value' stands twice"),
        ("time,commit,metric1\n2026-01-02,abc,5\n", "'metric1' has no unit.*--unit"),
        (CLEAN.replace("bert", "bért").encode("latin-1"), "UTF-8"),
        (HEADER, "no rows"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_latency_beside_throughput_keeps_each_direction(read):
    text = "time;latency_ms;tokens/s;hits\n2026-01-02;2,5;154.023;80\n"
    table = read(text, units={"hits": "%"}, higher_is_better=True).table
    assert table[["metric", "value", "unit", "better"]].values.tolist() == [
        ["latency", 0.0025, "s", "lower"],
        ["tokens/s", 154023, "tokens/s", "higher"],
        ["hits", 80, "%", "higher"],
    ]


def test_a_unit_for_all_metrics_leaves_a_throughput_a_rate(read):
    table = read("time,Step_Time,Throughput\n2026-01-02,20,50\n", unit="ms").table
    assert table[["value", "better"]].values.tolist() == [[0.02, "lower"], [50, "higher"]]


def test_branches_and_parameters_are_cases_but_repetitions_are_not(read):
    rows = ["main,1,0", "main,1,1", "main,8,0", "topic,1,0"]
    text = "time,case,branch,batch_size,launch,latency_ms\n" + "".join(f"2026-01-02,bert,{row},5\n" for row in rows)
    assert read(text).table["case"].value_counts().to_dict() == {
        "bert[batch_size=1]": 2,
        "bert[batch_size=8]": 1,
        "bert[branch=topic,batch_size=1]": 1,
    }


def test_a_failed_row_is_no_measurement(read):
    readings = read("time,status,latency_ms\n2026-01-02,ok,5\n2026-01-03,FAILED,1\n2026-01-04,ok,#DIV/0!\n")
    assert list(readings.table["value"]) == [0.005]
    assert list(readings.rejected["reason"]) == ["its state is FAILED", "the value is nan"]


@pytest.mark.parametrize(
    ("spelling", "unit", "scale", "better"),
    [
        ("Milliseconds", "s", 1e-3, "lower"),
        ("µs/op", "s", 1e-6, "lower"),
        ("s/it", "s", 1, "lower"),
        ("it/s", "iterations/s", 1, "higher"),
        ("requests per minute", "requests/s", 1 / 60, "higher"),
        ("GiB/s", "B/s", 2**30, "higher"),
        ("Mbps", "B/s", 125_000, "higher"),
        ("GFLOPS", "TFLOP/s", 1e-3, "higher"),
        ("MB", "B", 1e6, "lower"),
        ("allocs/op", "allocs/op", 1, "lower"),
        ("m", "m", 1, ""),
    ],
)
def test_units(spelling, unit, scale, better):
    assert unit_of(spelling)[:3] == (unit, pytest.approx(scale), better)


@pytest.mark.parametrize("name", ["latency_min", "loss", "layers", "model (large)"])
def test_a_name_that_only_looks_like_a_unit(name):
    assert unit_in_name(name) == (name, "")


RATES = "img_s tokens_per_hour tokens_per_gpu_sec Tokens-per-second TokensPerSec tflops tflops_s tok/s/gpu gb_s_mean"
TIMES = "load_s ms_per_token time_per_step_s latency_ms_p99 eval/latency_ms first_token_s time/ms step_time_p99"
UNCLEAR = "prefill_t_s it_s widgets_s bandwidth_gb tokens_per_gb free_memory_mb cost_per_hour latency_at_10_qps"


@pytest.mark.parametrize("name", RATES.split() + TIMES.split())
def test_a_name_gives_its_direction(read, name):
    [better] = read(f"date,{name}\n2026-01-02,5.5\n").table["better"]
    assert better == ("higher" if name in RATES.split() else "lower")


@pytest.mark.parametrize("name", UNCLEAR.split())
def test_a_name_that_reads_both_ways_is_asked_about(read, name):
    with pytest.raises(NeedsOption) as refusal:
        read(f"date,{name}\n2026-01-02,5.5\n")
    assert refusal.value.options == [("unit", f"{name}=UNIT")]


def test_a_rate_is_brought_to_seconds(read):
    assert read("date,tokens_per_hour\n2026-01-02,7200\n").table[["value", "unit"]].values.tolist() == [[2, "tokens/s"]]


names = st.text(st.sampled_from("abé村 ,;\"|='"), max_size=6).map(lambda text: f"n{' '.join(text.split())}n")
times = st.datetimes(datetime(2001, 1, 1), datetime(2099, 1, 1), timezones=st.just(UTC))  # noqa: DTZ001


@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(times, names, st.floats(1e-12, 1e12)), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_wrote_is_read_exactly(read, rows, separator, quoting):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, quoting=quoting).writerows([("time", "case", "value"), *rows])
    table = read(file.getvalue(), unit="s").table
    assert sorted(table[["time", "case", "value"]].itertuples(index=False, name=None)) == sorted(rows)
