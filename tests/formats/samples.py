"""One small file in each format. Each holds a duration of 1.5 ms, given in whatever way the tool gives it."""

import json

from pipeline.results import METRICS, Launch, Result


def dllogger(*records):
    return "".join(
        f"DLLL {json.dumps({'timestamp': str(1700000000 + at), 'type': 'LOG', 'step': step, 'data': data})}\n"
        for at, (step, data) in enumerate(records)
    )


def google(*benchmarks):
    return json.dumps({"context": {"date": "2026-01-02T03:00:00+01:00"}, "benchmarks": benchmarks})


def history(tool, *benches):
    runs = [
        {"commit": {"id": f"c{night}"}, "date": 1700000000000 + night * 86400000, "tool": tool, "benches": [bench]}
        for night, bench in enumerate(benches)
    ]
    return "window.BENCHMARK_DATA = " + json.dumps({"lastUpdate": 0, "entries": {"Benchmark": runs}}, indent=2)


def serving_block(*entries):
    lines = [f"{label + ':':<40} {value:<10}" for label, value in entries]
    return "\n".join([f"{' Serving Benchmark Result ':=^50}", *lines, "=" * 50, ""])


def asv(results, **more):
    run = {"commit_hash": "c0ffee", "date": 1700000000000, "params": {}, "env_name": "py3.12"}
    return json.dumps(run | {"result_columns": ["result", "params", "version"], "results": results} | more)


def sample(format, ms=1.5):
    """The text, and the metric that holds the duration."""
    result = Result(
        case="bert", metrics={"step_time": METRICS["step_time"]}, launches=[Launch(metrics={"step_time": ms / 1000})]
    )
    pytest_run = {"machine_info": {}, "benchmarks": [{"name": "test_it", "stats": {"median": ms / 1000, "mean": 9}}]}
    return {
        "nightbench": (result.model_dump_json(indent=2), "step_time"),
        "pytest-benchmark": (json.dumps(pytest_run, indent=2), "time"),
        "google-benchmark": (google({"name": "BM_it", "real_time": ms * 1000, "time_unit": "us"}), "real_time"),
        "github-action-benchmark": (history("cargo", {"name": "it", "value": ms * 1e6, "unit": "ns/iter"}), "value"),
        "vllm": (json.dumps({"date": "20260102-030000", "median_ttft_ms": ms, "std_ttft_ms": 9}), "median_ttft"),
        "dllogger": (dllogger(([0, 1], {"loss": 2.0}), ([], {"latency": ms / 1000})), "latency"),
        "moe": (f"loading\nMiniCPM,mlp,vLLM,100,2,512,64,128,8,{ms * 100},eager\ndone\n", "step_time"),
        "sglang": (json.dumps({"backend": "sglang", "median_e2e_latency_ms": ms}), "median_e2e_latency"),
        "vllm-console": (serving_block(("Successful requests", 4), ("Median TTFT (ms)", ms)), "median_ttft"),
        "paddle": (f"step: 1, batch_cost: {ms / 1000} s, ips: {ms * 100} images/sec\n", "batch_cost"),
        "hf-trainer": (json.dumps({"eval_runtime": ms / 1000, "eval_samples_per_second": ms}), "eval_runtime"),
        "pytorch": (f"dev,name,batch_size,speedup,abs_latency\ncuda,bert,8,{ms},{ms}\n", "abs_latency"),
        "asv": (asv({"bench.time_it": [[ms / 1000], []]}), "time"),
        "csv": (f"time,case,metric,value,unit\n2026-01-02,bert,step_time,{ms},ms\n", "step_time"),
        "pattern": (f"warming up\nLatency: {ms} ms\n", "latency"),
    }[format]
