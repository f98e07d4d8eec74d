"""The traps of each format."""

import json

import pandas as pd
import pytest

from pipeline.errors import InputError
from tests.formats.samples import dllogger, google, history


def values(readings):
    return {row.metric: (pytest.approx(row.value), row.unit, row.better) for row in readings.table.itertuples()}


def entry(name, time, aggregate=""):
    kind = {"run_type": "aggregate", "aggregate_name": aggregate} if aggregate else {"run_type": "iteration"}
    return {"name": f"{name}_{aggregate}".rstrip("_"), "run_name": name, "real_time": time, "time_unit": "ms", **kind}


def test_google_aggregates_count_only_without_their_repetitions(read):
    complexity = {"name": "a_BigO", "run_name": "fit", "run_type": "aggregate", "aggregate_name": "BigO"}
    old_style = [{"name": "c", "real_time": 7e6}, {"name": "c_mean", "real_time": 7e6}, {"name": "c_RMS"}]
    repeated = [entry("a", 1), entry("a", 3), entry("a", 2, "mean"), entry("a", 0.1, "stddev")]
    table = read(google(*repeated, entry("b", 9, "mean"), entry("b", 5, "median"), complexity, *old_style)).table
    assert table[["case", "value"]].values.tolist() == [["a", 0.001], ["a", 0.003], ["b", 0.005], ["c", 0.007]]
    assert set(table["time"]) == {pd.Timestamp("2026-01-02T02:00Z")}


def test_a_google_error_row_is_rejected_with_its_message(read):
    readings = read(google(entry("a", 1), entry("b", 0) | {"error_occurred": True, "error_message": "no device"}))
    assert list(readings.table["case"]) == ["a"]
    assert readings.rejected[["case", "reason"]].values.tolist() == [["b", "no device"]]


def test_benchmarks_become_metrics_of_a_given_case(read):
    assert list(read(google(entry("a", 1)), case="kernels").table["metric"]) == ["a/real_time"]


SERVE = {"date": "20260102-030405", "model_id": "/models/llama", "num_prompts": 8, "completed": 8}
SERVE |= {"request_rate": "inf", "output_throughput": 900.0, "mean_ttft_ms": 20.0, "std_ttft_ms": 3.0}


def test_vllm_lines_at_two_loads_are_two_cases(read):
    table = read(f"{json.dumps(SERVE)}\n{json.dumps(SERVE | {'request_rate': 4.0})}\n").table
    assert set(table["case"]) == {"llama", "llama[request_rate=4]"}
    assert set(table["time"]) == {pd.Timestamp("2026-01-02T03:04:05Z")}
    assert values(read(json.dumps(SERVE | {"mean_tpot_ms": 0.0}))) == {
        "output_throughput": (900, "tokens/s", "higher"),
        "mean_ttft": (0.02, "s", "lower"),
    }


@pytest.mark.parametrize("failure", [{"completed": 6}, {"failed": 2}, {"errors": ["", "reset", "reset"]}])
def test_failed_requests_void_the_whole_vllm_run(read, failure):
    readings = read(json.dumps(SERVE | failure))
    assert readings.table.empty
    assert set(readings.rejected["reason"]) == {"2 of its requests failed"}


@pytest.mark.parametrize(
    ("name", "hints", "time", "dated"),
    [
        ("latency.json", {}, "2026-06-01T00:00Z", False),
        ("latency-2026-03-04.json", {}, "2026-03-04T00:00Z", True),
        ("20260304-050607/latency.json", {}, "2026-03-04T05:06:07Z", True),
        ("latency_20260304.json", {"time": "2025-01-01T01:00+01:00"}, "2025-01-01T00:00Z", True),
    ],
)
def test_a_file_with_no_name_or_date_takes_them_from_its_path(read, name, hints, time, dated):
    readings = read('{"avg_latency": 2.5}', name, **hints)
    assert readings.table[["case", "time"]].values.tolist() == [["latency", pd.Timestamp(time)]]
    assert readings.dated == dated


def test_dllogger_percentiles_are_metrics_and_parameters_are_not(read):
    log = dllogger(
        ("PARAMETER", {"time_limit": 5}),
        (0, {"latency": 9.0}),
        ("avg", {"latency": 0.07, "samples/s": 130.0}),
        ("99%", {"latency": 0.09}),
    )
    readings = read(log)
    assert values(readings) == {
        "latency": (0.07, "s", "lower"),
        "latency_p99": (0.09, "s", "lower"),
        "samples/s": (130, "samples/s", "higher"),
    }
    assert readings.table["time"].nunique() == 1


def test_dllogger_with_no_summary_gives_the_median_after_warm_up(read):
    steps = [([1, step], {"frames/s": speed, "loss": 3.0, "note": "a -> b"}) for step, speed in enumerate([1, 80, 90])]
    assert values(read(dllogger(*steps))) == {"frames/s": (85, "frames/s", "higher"), "loss": (3, "", None)}


def test_dllogger_metadata_gives_the_unit(read):
    declared = 'DLLL {"type": "METADATA", "metric": "latency", "metadata": {"unit": "ms"}}\n'
    assert values(read(declared + dllogger(([], {"latency": 12})))) == {"latency": (0.012, "s", "lower")}


def test_dllogger_console_form(read):
    log = (
        "DLL 2026-01-02 03:00:00.1 - PARAMETER seed : 1 \nsome other line\n"
        "DLL 2026-01-02 03:00:01.1 - Training Epoch: 0 Training Iteration: 1  average_loss : 11.2 \n"
        "DLL 2026-01-02 03:00:09.1 -  e2e_train_time : 8.5 s train_speed : 128.25 sequences/s final_loss : 2.5 \n"
    )
    assert values(read(log)) == {
        "e2e_train_time": (8.5, "s", "lower"),
        "train_speed": (128.25, "sequences/s", "higher"),
        "final_loss": (2.5, "", None),
    }


def test_the_moe_line_holds_the_total_over_all_iterations(read):
    readings = read("INFO ready, 2 ranks\nMiniCPM,layer,torch,50,2,512,64,128,8,100.0,flash_attention_2\n")
    assert values(readings) == {"step_time": (0.002, "s", "lower"), "throughput": (512_000, "items/s", "higher")}


def test_a_history_keeps_its_commits_and_its_tools_direction(read):
    table = read(history("customBiggerIsBetter", *[{"name": "free", "value": 2, "unit": "Megabytes"}] * 2)).table
    assert table[["value", "unit", "better", "revision"]].values.tolist() == [
        [2e6, "B", "higher", "c0"],
        [2e6, "B", "higher", "c1"],
    ]


def test_nanoseconds_then_microseconds_are_one_series_11_percent_apart(read):
    nights = [{"name": "fib", "value": 990, "unit": "ns/iter"}, {"name": "fib", "value": 1.1, "unit": "µs/iter"}]
    first, second = read(history("cargo", *nights)).table["value"]
    assert second / first == pytest.approx(1.111, abs=0.001)


def test_a_pattern_keeps_each_metrics_direction_and_may_read_the_unit(read):
    pattern = r"Latency: (?P<latency>\S+) (?P<latency_unit>\w+), QPS: (?P<qps>\S+)"
    assert values(read("\x1b[32mLatency: 12.5 ms, QPS: 80\x1b[0m\n", pattern=pattern, higher_is_better=True)) == {
        "latency": (0.0125, "s", "lower"),
        "qps": (80, "queries/s", "higher"),
    }


def test_an_unknown_unit_is_refused_until_its_direction_is_given(read):
    text = '[{"name": "quality", "value": 7, "unit": "points"}]'
    with pytest.raises(InputError, match=r"'points'.*--higher-is-better"):
        read(text)
    assert values(read(text, higher_is_better=True)) == {"value": (7, "points", "higher")}
    assert values(read(text, units={"value": "points:shown"})) == {"value": (7, "points", None)}


@pytest.mark.parametrize(
    ("text", "hints", "message"),
    [
        ("Latency: 3 ms, QPS: 80\nLatency: 3 ms, QPS: 80\n", {}, "--pattern"),
        ("x", {"pattern": r"(\d+)"}, "must name its numbers"),
        ("x", {"pattern": r"(?P<qps>\d+)"}, "no line matches"),
        ("x", {"format": "dlloger"}, "did you mean 'dllogger'"),
        ('{"avg_latency": 2}', {"units": {"avg_latancy": "ms"}}, "did you mean 'avg_latency'"),
        ('{"avg_latency": 2}\n{"avg_lat', {}, "line 2"),
        ('{"avg_latency": 2}'.encode("utf-16"), {}, "UTF-8"),
        (dllogger(([], {"latency": 1})) + 'DLLL {"time', {}, "line 2 is cut short"),
    ],
)
def test_a_refusal_names_the_cause(read, text, hints, message):
    with pytest.raises(InputError, match=message):
        read(text, **hints)
