import codecs
import gzip
import json

import pytest

from pipeline.errors import InputError
from pipeline.explain import diff_profiles
from pipeline.formats import trace_events
from pipeline.formats.traces import read_trace

# Each is (operator, kernel, microseconds on the host, microseconds on the device, phase).
MATMUL = ("aten::mm", "gemm_tf32", 20, 4000, "")
SOFTMAX = ("aten::softmax", "softmax_kernel", 20, 1000, "")
ADAM = ("aten::_fused_adam_", "fused_adam", 20, 500, "Optimizer.step#Adam.step")


def span(cat, name, ts, dur, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur, "args": args}


def torch_trace(work, steps=2, card="NVIDIA H200", graph=False, wait=True):
    events, host, device, launch = [], 0, 0, 0
    for step in range(steps):
        began = host
        for operator, kernel, host_us, device_us, phase in work:
            if not graph or host == began:
                launch += 1
                events.append(span("cuda_runtime", "cudaLaunch", host + 1, 2, correlation=launch))
                if not graph:
                    events.append(span("cpu_op", "aten::outer", host, host_us))
                    events.append(span("cpu_op", operator, host + 0.5, host_us - 1))
                if phase and not graph:
                    events.append(span("user_annotation", phase, host, host_us))
                host += host_us
            device = max(device, host)
            category = "gpu_memcpy" if kernel.startswith("Memcpy") else "kernel"
            events.append(span(category, kernel, device, device_us, tid=7, correlation=launch, device=0))
            device += device_us
        host = max(host, device) if wait else host
        events.append(span("user_annotation", f"ProfilerStep#{step}", began, host - began))
    return {"deviceProperties": [{"id": 0, "name": card}], "traceEvents": events}


@pytest.fixture
def diff(profile):
    return lambda a, b, **how: diff_profiles(profile(torch_trace(a)), profile(torch_trace(b, **how)))


def test_a_trace_is_reduced_to_one_step(profile):
    found = profile(torch_trace([MATMUL, SOFTMAX, ADAM], steps=3))
    assert (found.hardware, found.steps, found.busy_ms, found.step_ms) == ("NVIDIA H200", 3, 5.5, 5.52)
    assert [(row.name, row.operator, row.phase, row.calls, row.ms) for row in found.rows[:3]] == [
        ("gemm_tf32", "aten::mm", "", 1, 4),
        ("softmax_kernel", "aten::softmax", "", 1, 1),
        ("fused_adam", "aten::_fused_adam_", "Optimizer.step#Adam.step", 1, 0.5),
    ]
    assert sum(row.ms for row in found.rows) == pytest.approx(found.step_ms)


def test_graph_replays_that_the_host_does_not_wait_for_count_in_full(profile):
    found = profile(torch_trace([MATMUL, SOFTMAX], steps=4, graph=True, wait=False))
    assert (found.steps, found.busy_ms) == (4, 5)
    assert found.step_ms == pytest.approx(5, abs=0.01)


def test_work_from_before_the_first_step_and_an_empty_last_step_are_left_out(profile):
    trace = torch_trace([MATMUL])
    trace["traceEvents"] += [
        span("kernel", "from_warm_up", 1, 10, tid=7, correlation=99),
        span("user_annotation", "ProfilerStep#2", 8040, 5),
    ]
    found = profile(trace)
    assert (found.steps, found.busy_ms) == (2, 4)


def test_a_paddle_trace_gives_operators_by_their_own_time(profile):
    events = [
        span("ProfileStep", "ProfileStep#1[1.000 ms]", 0, 1000, tid="1(Python)"),
        span("Forward", "Linear[800.000 us]", 50, 800, tid="1(Python)"),
        span("Operator", "linear dygraph[700.000 us]", 100, 700, tid="1(C++)"),
        span("Operator", "matmul dygraph[600.000 us]", 100, 600, tid="1(C++)"),
        span("OperatorInner", "matmul infer_meta[5.000 us]", 101, 5, tid="1(C++)"),
        {},
    ]
    found = profile({"traceEvents": events})
    rows = {row.name: (row.phase, row.ms) for row in found.rows if row.kind == "operator"}
    assert rows == {"matmul": ("Forward", 0.6), "linear": ("Forward", 0.1)}
    assert (found.step_ms, found.busy_ms) == (1, 0)

    events += [
        span("CudaRuntime", "cudaLaunchKernel[4.000 us]", 200, 4, tid="1(C++)", **{"correlation id": 5}),
        span("Kernel", "sgemm[300.000 us]", 210, 300, tid=0, **{"correlation id": 5}),
    ]
    assert [(row.name, row.operator) for row in profile(events).rows if row.kind == "kernel"] == [("sgemm", "matmul")]


def test_a_renamed_kernel_is_not_news(diff):
    assert not diff([MATMUL, SOFTMAX], [("aten::mm", "gemm_v2", 20, 4010, ""), SOFTMAX]).changed


def test_becoming_a_cuda_graph_changes_no_kernel(diff):
    assert not diff([MATMUL, SOFTMAX], [MATMUL, SOFTMAX], graph=True).changed


def test_the_number_of_steps_does_not_matter(diff):
    assert not diff([MATMUL, SOFTMAX], [MATMUL, SOFTMAX], steps=5).changed


def test_causes_of_every_kind_are_ranked(diff):
    copy = ("aten::copy_", "Memcpy HtoD (Pageable -> Device)", 20, 2000, "")
    collective = ("c10d::allreduce_", "ncclDevKernel_AllReduce", 20, 1500, "")
    found = diff([MATMUL, SOFTMAX], [("aten::mm", "gemm_fp32", 20, 9000, ""), copy, collective])
    assert [(cause.kind, cause.change, cause.delta_ms) for cause in found.causes] == [
        ("kernel", "slower", 5),
        ("copy", "appeared", 2),
        ("communication", "appeared", 1.5),
        ("kernel", "vanished", -1),
    ]
    assert (found.causes[0].kernel_before, found.causes[0].kernel_after) == ("gemm_tf32", "gemm_fp32")
    assert found.summary == "aten::mm takes 5 ms more a step, in other kernels than before"


def test_many_small_launches_show_as_idling_in_their_phase(diff):
    found = diff([MATMUL, ADAM], [MATMUL] + [("aten::add_", "add", 50, 2.5, ADAM[-1])] * 200)
    assert (found.causes[0].kind, found.causes[0].phase) == ("idle", ADAM[-1])
    assert "200 launches in place of 1" in found.summary


def test_a_little_more_in_every_kernel_adds_up(diff):
    before, after = ([(f"op{n}", f"kernel{n}", 5, us, "") for n in range(100)] for us in (100, 106))
    assert [cause.name for cause in diff(before, after).causes] == ["all other kernels"]


def test_different_hardware_is_said(diff):
    assert "NVIDIA H200 and NVIDIA A100" in diff([MATMUL], [MATMUL], card="NVIDIA A100").warnings[0]


@pytest.mark.parametrize("save", [gzip.compress, lambda data: codecs.BOM_UTF8 + data])
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, profile, save):
    (tmp_path / "saved").write_bytes(save(json.dumps(torch_trace([MATMUL])).encode()))
    assert read_trace(tmp_path / "saved") == profile(torch_trace([MATMUL]))


@pytest.mark.parametrize("name", [b'{"k": 1}(1): run', b"lib\\mod.py(3): run", b"f.py(0): \xa8", b"f.py(0): \x02\n"])
def test_the_name_of_a_python_frame_need_not_be_escaped(tmp_path, profile, name):
    trace = torch_trace([MATMUL])
    trace["traceEvents"].insert(1, span("python_function", "FRAME", 1, 2))
    (tmp_path / "saved").write_bytes(json.dumps(trace).encode().replace(b"FRAME", name))
    assert read_trace(tmp_path / "saved") == profile(torch_trace([MATMUL]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a whole Chrome trace"),
        (b'{"traceEvents": [{"ph": "X"', "not a whole Chrome trace"),
        (b'{"results": 1}', "traceEvents"),
        (b'{"traceEvents": []}', "no kernels or operators"),
        (gzip.compress(b"[]" * 99, mtime=0)[:-9], "ended before"),
        (gzip.compress(b" " * 2000, mtime=0), "at most"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(trace_events, "MOST_BYTES", 1000)
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_trace(tmp_path / "bad")


def test_the_command(tmp_path, nightbench):
    (tmp_path / "a.json").write_text(json.dumps(torch_trace([MATMUL])))
    (tmp_path / "b.json").write_text(json.dumps(torch_trace([MATMUL, ("[red]op", "k", 20, 1000, "")])))
    reply = nightbench("diff", "a.json", "b.json", "--json")
    assert (reply.status, reply.json["changed"]) == (0, True)
    assert {"name": "[red]op", "kind": "kernel", "delta_ms": 1}.items() <= reply.json["causes"][0].items()
    assert "[red]op takes 1 ms more a step" in nightbench("diff", "a.json", "b.json").out
    assert nightbench("diff", "a.json", "gone.json").status == 2
