import itertools
import os
import threading

import psutil
import pynvml
import pytest

from pipeline.faults import Fault
from pipeline.gpus import discovery, telemetry
from pipeline.gpus.discovery import gpu_count, visible
from pipeline.gpus.leases import lease
from pipeline.launchers.side import Side
from pipeline.measure import Job, compare, measure, measure_all
from pipeline.suite import Executor
from pipeline.time_limit import TimeLimit


def take(case, seconds=0.2):
    return lease(case, TimeLimit().within(seconds), threading.Event())


def test_telemetry_is_recorded_and_a_failing_profiler_loses_nothing(case, cards):
    cards.throttle = 0x4
    result = measure(case(), run="n", launches=1)
    assert (result.state, result.profile, result.hardware.model) == ("ok", None, "NVIDIA H200")
    assert (result.telemetry.power_w, result.telemetry.throttled) == (300, ["power cap"])


def test_every_sample_throttled_is_invalid(case, cards):
    cards.throttle = 0x40
    result = measure(case(), run="n")
    assert result.state == "invalid" and "throttled (overheating)" in result.reason
    assert compare(Side(case()), Side(case()), budget=60).verdict == "undecided"


def test_a_busy_neighbour_is_waited_for_then_contaminates(case, cards):
    cards.pids, cards.utilization = lambda: [os.getppid()], lambda: 90
    result = measure(case(), run="n")
    assert result.state == "contaminated" and f"pid {os.getppid()}" in result.reason


def test_a_launch_that_met_a_neighbour_is_done_again(case, cards, tmp_path):
    cards.utilization = itertools.chain([0, 90], itertools.repeat(0)).__next__
    result = measure(case("def make():\n    open('n', 'a').write('+')\n    return int"), run="n", launches=1)
    assert (result.state, len(result.launches), (tmp_path / "n").read_text()) == ("ok", 1, "++")


def test_a_neighbour_that_comes_and_goes_within_a_launch_is_seen(case, cards, tmp_path):
    def pids():
        pid = int((tmp_path / "pid").read_text()) if (tmp_path / "pid").exists() else None
        return [pid, os.getppid()] if pid and psutil.pid_exists(pid) else []

    cards.pids = pids
    text = "import os, pathlib\ndef make():\n    pathlib.Path('pid').write_text(str(os.getpid()))\n    return int"
    assert measure(case(text), run="n").state == "contaminated"


def test_a_neighbour_that_comes_after_the_first_step_is_seen(cards):
    watch = telemetry.Watch(discovery.visible())
    for on_the_card in ([os.getpid()], [os.getpid(), os.getppid()]):
        cards.pids = on_the_card.copy
        watch.poll()
    assert watch.intruders == {os.getppid()}


def test_two_jobs_never_share_a_card_or_its_cores(case, cards):
    with take(case()) as one, take(case()) as two:
        assert one.cards != two.cards
        assert not set(one.cores) & set(two.cores) or len(os.sched_getaffinity(0)) == 1
        with pytest.raises(Fault, match="timed out"), take(case()):
            pass


def test_exclusive_has_the_whole_host(case, cards):
    with take(case(exclusive=True)) as whole:
        assert len(whole.cards) == 1 and set(whole.cores) == os.sched_getaffinity(0)
        with pytest.raises(Fault), take(case()):
            pass


def test_visible_devices_and_the_executor_bound_the_cards(case, cards, monkeypatch):
    assert measure(case(gpus=2, executor=Executor(gpus=1)), run="n").state == "unsupported"
    for names, count in {"": 0, "-1": 0, "1,0": 2, "GPU-1": 1, "1,7,0": 1}.items():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", names)
        assert gpu_count() == count
    with take(case()) as held:
        assert held.variables["CUDA_VISIBLE_DEVICES"] == "1"


def test_a_missing_card_is_never_a_silent_cpu_run(case):
    result = measure(case(executor=Executor(gpus=1)), run="n")
    assert result.state == "failed" and "shows none" in result.reason
    assert measure(case(gpus=2), run="n").state == "unsupported"


def test_a_night_spreads_over_the_cards(case, cards):
    text = """
        import os, pathlib, time
        def make():
            pathlib.Path("card" + os.environ["CUDA_VISIBLE_DEVICES"]).touch()
            while len(list(pathlib.Path().glob("card?"))) < 2:
                time.sleep(0.01)
            return int
    """
    jobs = [Job(case(text, name=name, timeout=30, interval=0.99)) for name in "ab"]
    assert [result.state for result in measure_all(jobs, run="n")] == ["ok", "ok"]


def test_sides_that_do_not_fit_together_go_launch_by_launch(case, cards):
    cards.free = 0
    found = compare(Side(case(), {"ms": 2}), Side(case(), {"ms": 20}), budget=60)
    assert found.verdict == "slower" and "launch by launch" in found.reason


def test_a_broken_driver_is_never_a_silent_cpu_run(case, monkeypatch):
    def mismatch():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    monkeypatch.setattr(pynvml, "nvmlInit", mismatch)
    result = measure(case(), run="n")
    assert (gpu_count(), result.state) == (0, "failed") and "out of order" in result.reason


@pytest.mark.parametrize(("mig", "given"), [([0, 1], "all"), ([], "MIG-1abc"), ([], "0:1")])
def test_a_mig_slice_is_never_filed_as_the_whole_card(case, cards, monkeypatch, mig, given):
    cards.mig = mig
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", given)
    result = measure(case(), run="n", launches=1)
    assert result.state == "unsupported" and "MIG" in result.reason
    with take(case(gpus=0)) as held:
        assert held.cards == []


def test_a_whole_card_beside_a_partitioned_one_is_used(cards):
    cards.mig = [0]
    assert [card.uuid for card in visible()] == ["GPU-1abc"]


def forbid(monkeypatch, *forbidden):
    def handle(index):
        if index in forbidden:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return index

    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)


def test_a_card_that_is_not_ours_to_open_is_passed_over_as_cuda_does(case, cards, monkeypatch):
    forbid(monkeypatch, 0)
    with take(case()) as held:
        [card] = held.cards
        assert (card.uuid, card.power_w(), held.variables["CUDA_VISIBLE_DEVICES"]) == ("GPU-1abc", 300, "0")


def test_no_permission_for_any_card_is_never_a_silent_cpu_run(case, cards, monkeypatch):
    forbid(monkeypatch, 0, 1)
    result = measure(case(), run="n")
    assert result.state == "failed" and "no permission" in result.reason


@pytest.mark.parametrize(
    ("name", "peak"),
    [("NVIDIA RTX A1000", None), ("NVIDIA A100-SXM4-80GB", 312e12), ("NVIDIA GH200 480GB", 989e12)],
)
def test_a_peak_goes_by_the_whole_model_name(cards, monkeypatch, name, peak):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", lambda card: name)
    assert visible()[0].peak_flops("bf16") == peak
