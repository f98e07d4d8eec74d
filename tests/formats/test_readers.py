"""The traps of each format."""

import json

import pandas as pd
import pytest

from pipeline.errors import InputError
from tests.formats.samples import asv, dllogger, google, history, serving_block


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
    with pytest.raises(InputError, match=r"'points'.*points:higher"):
        read(text)
    assert values(read(text, higher_is_better=True)) == {"value": (7, "points", "higher")}
    assert values(read(text, units={"value": "points:shown"})) == {"value": (7, "points", None)}


@pytest.mark.parametrize(
    ("text", "hints", "message"),
    [
        ("Latency: 3 ms, QPS: 80\nLatency: 3 ms, QPS: 80\n", {}, "--pattern"),
        ("starting, please wait\nstep 1, loss 3.2, time 5 ms\nstep 2, loss 3.1, time 5 ms\n", {}, "--pattern"),
        ('{"results": [],\n"name": "x", "value": 3}', {}, "not recognised"),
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


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        ({"output_lens": [9, 0, 9, 0, 9, 9, 9, 9]}, "2 of 8 requests gave no tokens"),
        ({"total_output_tokens": 0}, "8 requests gave only 0 tokens"),
    ],
)
def test_requests_with_no_answer_void_the_run(read, answers, reason):
    readings = read(json.dumps(SERVE | answers))
    assert readings.table.empty
    assert set(zip(readings.rejected["reason"], readings.rejected["spoils"], strict=True)) == {(reason, True)}


def test_vllm_history_stays_one_case_through_upgrades_and_varying_answers(read):
    nights = [
        {"total_output_tokens": 1720, "best_of": 1, "vllm_version": "0.6"},
        {"total_output_tokens": 1747, "burstiness": 1.0, "label": None, "vllm_version": "0.7"},
        {"total_output_tokens": 1696, "tokenizer_id": SERVE["model_id"], "max_concurrent_requests": 7},
    ]
    runs = [SERVE | night | {"date": f"2026010{day}-030405"} for day, night in enumerate(nights, 1)]
    assert set(read("\n".join(map(json.dumps, runs))).table["case"]) == {"llama"}


def test_sglang_runs_are_named_after_their_file_and_shape(read):
    run = {"dataset_name": "random", "request_rate": 4, "random_output_len": 8, "mean_e2e_latency_ms": 2400}
    lines = [json.dumps(run | {"random_input_len": length, "server_info": {"api_key": "hush"}}) for length in (16, 64)]
    readings = read("\n".join(lines), "sweep.jsonl")
    assert readings.table[["case", "metric", "value"]].values.tolist() == [
        ["sweep[input_len=16]", "mean_e2e_latency", 2.4],
        ["sweep[input_len=64]", "mean_e2e_latency", 2.4],
    ]
    assert "hush" not in repr(readings.identities)


def test_the_console_block_gives_what_the_json_gives(read):
    arguments = "Namespace(model='/models/llama', num_prompts=8, request_rate=inf, max_concurrency=None)\n"
    block = serving_block(
        ("Successful requests", 8),
        ("Output token throughput (tok/s)", "900.00"),
        ("Peak output token throughput (tok/s)", "1500.00"),
        ("Mean TTFT (ms)", "20.00"),
    )
    printed, saved = read(arguments + "100%|##| 8/8\n" + block), read(json.dumps(SERVE))
    assert values(printed) == {"output_throughput": (900, "tokens/s", "higher"), "mean_ttft": (0.02, "s", "lower")}
    assert set(printed.table["case"]) == set(saved.table["case"])
    assert set(read(arguments.replace("=8", "=9") + block).rejected["reason"]) == {"1 of its requests failed"}


def test_paddle_gives_the_median_after_warm_up_and_keeps_evaluation_apart(read):
    def line(phase, step, ips):
        return (
            f"[2026/01/02 03:00:0{step}] ppcls INFO: [{phase}][Epoch 1/9][Iter: {step}/50]lr: 0.1, loss: 7.0, "
            f"batch_cost: {64 / ips}s, reader_cost: 0.1, ips: {ips} images/sec, eta: 4:57:50\n"
        )

    readings = read(line("Train", 0, 2) + line("Train", 1, 128) + line("Eval", 0, 640) + line("Train", 2, 128))
    assert values(readings) == {
        "ips": (128, "images/s", "higher"),
        "batch_cost": (0.5, "s", "lower"),
        "eval_ips": (640, "images/s", "higher"),
        "eval_batch_cost": (0.1, "s", "lower"),
    }
    assert readings.table["time"].max() == pd.Timestamp("2026-01-02T03:00:02Z")
    assert read(line("Train", 0, 2).replace("7.0", "nan")).table.empty


TRAINED = {"train_runtime": 3725.5, "train_samples_per_second": 6.25, "train_loss": 3.5, "epoch": 1.0}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(TRAINED),
        json.dumps({"log_history": [{"loss": 4.0, "step": 10}, TRAINED], "max_steps": 20}),
        f"{{'loss': 4.0, 'epoch': 0.5}}\n{TRAINED}\n100%|##| 20/20\n",
        f"{TRAINED}\n***** train metrics *****\n  train_loss = 3.5\n  train_runtime = 1:02:05.50\n"
        "  train_samples_per_second =   6.25\n",
    ],
)
def test_the_trainer_gives_the_same_in_each_form(read, text):
    readings = read(text)
    assert len(readings.table) == 3
    assert values(readings) == {
        "train_samples_per_second": (6.25, "samples/s", "higher"),
        "train_runtime": (3725.5, "s", "lower"),
        "train_loss": (3.5, "", None),
    }


def test_pytorch_gives_the_same_as_a_table_and_as_records(read):
    results = {
        "speedup": 2.0,
        "abs_latency": 58.0,
        "compilation_latency": 38.0,
        "dynamo_peak_mem": 1.5,
        "graph_breaks": 3,
    }
    table = f"dev,name,batch_size,{','.join(results)}\ncuda,bert,8,{','.join(map(str, results.values()))}\n"
    record = {"benchmark": {"name": "TorchInductor", "mode": "training"}, "model": {"name": "bert"}}
    lines = [json.dumps(record | {"metric": {"name": name, "benchmark_values": [v]}}) for name, v in results.items()]
    for text in (table, "\n".join(lines), f"[{','.join(lines)}]"):
        assert values(read(text)) == {
            "abs_latency": (0.058, "s", "lower"),
            "speedup": (2, "x", "higher"),
            "compilation_latency": (38, "s", "lower"),
            "dynamo_peak_mem": (1.5e9, "B", "lower"),
        }
    failed = read(table + "cuda,moco,0,eager_fail_to_run,0,0,0,0\n").rejected
    assert set(zip(failed["case"], failed["reason"], strict=True)) == {("moco", "it ended with eager_fail_to_run")}


def test_asv_names_each_combination_and_tells_failed_from_skipped(read):
    results = {"b.Sort.time_it": [[1, 2, None, float("nan")], [["8", "9"], ["'a'", "'b'"]]], "b.peakmem_it": [[64]]}
    readings = read(asv(results, params={"machine": "box", "cpu": "EPYC"}))
    assert readings.table[["case", "hardware", "value", "unit"]].values.tolist() == [
        ["b.Sort.time_it(8, 'a')", "EPYC", 1, "s"],
        ["b.Sort.time_it(8, 'b')", "EPYC", 2, "s"],
        ["b.peakmem_it", "EPYC", 64, "B"],
    ]
    assert readings.rejected[["reason", "spoils"]].values.tolist() == [["it failed", True], ["it was skipped", False]]
    version_1 = {"commit_hash": "c", "date": 1700000000000, "params": {}, "results": {"b.time_it": 0.5}}
    assert values(read(json.dumps(version_1))) == {"time": (0.5, "s", "lower")}


def test_dllogger_takes_the_line_that_says_summary(read):
    log = (
        "DLL 2026-01-02 03:00:01.1 - Epoch: 0 Iteration: 1  loss : 0.5 None ips : 90 images/s\n"
        "DLL 2026-01-02 03:00:09.1 - Summary: loss : 2.5 None ips : 70 images/s\n"
    )
    assert values(read(log)) == {"loss": (2.5, "", None), "ips": (70, "images/s", "higher")}


def test_a_patterns_setting_holds_for_the_lines_below_it(read):
    log = "engine: fast\ntook 2 ms\ntook 2 ms\nengine: safe\ntook 5 ms\n"
    readings = read(log, pattern=r"engine: (?P<engine>\w+)|took (?P<step_ms>\d+)", case="mine", one_case=True)
    assert values(readings) == {
        "[engine=fast]/step": (0.002, "s", "lower"),
        "[engine=safe]/step": (0.005, "s", "lower"),
    }
    assert readings.many_benchmarks


def test_a_shown_group_that_looks_like_a_sweep_is_asked_about(read):
    log = "2 took 1\n8 took 4\n"
    hints = {"pattern": r"(?P<tiles>\d+) took (?P<step_ms>\d+)", "units": {"tiles": "shown"}}
    with pytest.raises(InputError, match="--setting tiles"):
        read(log, **hints)
    assert read(log, settings=("tiles",), **hints).table["case"].nunique() == 2
