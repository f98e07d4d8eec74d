import os
import textwrap
from types import SimpleNamespace

import pynvml
import pytest

from pipeline.gpus import telemetry
from pipeline.measure.bench import Bench
from pipeline.suite import Case

SLEEPY = """
import time

def make(ms=1, batch=4):
    def step():
        time.sleep(ms / 1000)
        return 1.5
    return step
"""


@pytest.fixture
def case(tmp_path, monkeypatch):
    """Write a workload and make a case of it. Its launches are short, and it has no GPU unless `cards` adds some."""
    monkeypatch.setattr(Bench, "shortest", 0.03)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 0)

    def make(text=SLEEPY, name="bench", **settings):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        return Case(name=name, workload=f"{name}.py:make", root=tmp_path, **settings)

    return make


@pytest.fixture
def library(tmp_path, monkeypatch):
    """An installed package that notes each time it is imported."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    def install(text):
        (folder / "heavy.py").write_text(f"open('imports', 'a').write('+')\n{text}")
        return tmp_path / "imports"

    return install


@pytest.fixture
def cards(case, tmp_path, monkeypatch):
    """NVML on a host with two cards, whose readings a test may change."""
    host = SimpleNamespace(throttle=0, utilization=lambda: 0, pids=lambda: [], free=80 * 2**30, mig=[])
    answers = {
        "Count": lambda: 2,
        "HandleByIndex": lambda index: index,
        "UUID": lambda card: f"GPU-{card}abc",
        "Name": lambda card: "NVIDIA H200",
        "MigMode": lambda card: [int(card in host.mig)] * 2,
        "ClockInfo": lambda card, which: 1980,
        "Temperature": lambda card, sensor: 40,
        "PowerUsage": lambda card: 300_000,
        "TotalEnergyConsumption": lambda card: 0,
        "CurrentClocksEventReasons": lambda card: host.throttle,
        "UtilizationRates": lambda card: SimpleNamespace(gpu=host.utilization()),
        "ComputeRunningProcesses": lambda card: [SimpleNamespace(pid=pid) for pid in host.pids()],
        "MemoryInfo": lambda card: SimpleNamespace(used=0, free=host.free),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "580.1")
    monkeypatch.setattr(pynvml, "nvmlSystemGetCudaDriverVersion", lambda: 13000)
    monkeypatch.setattr(telemetry, "SETTLING", 0)
    monkeypatch.setattr("pipeline.measure.bench.RETRY_AFTER", 0)
    monkeypatch.setenv("NIGHTBENCH_LEASES", str(tmp_path / "leases"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("NVIDIA_VISIBLE_DEVICES", raising=False)
    return host
