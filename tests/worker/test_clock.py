"""The clock against a pretend GPU that works through a queue, on a pretend time."""

import sys
from types import SimpleNamespace

import pytest

from pipeline.worker import clock
from pipeline.worker.contract import Workload


class Cuda:
    def __init__(self):
        self.host = self.device = self.waits = 0

    def work(self, host, device):
        self.host += host
        self.device = max(self.device, self.host) + device

    def synchronize(self, index):
        self.host, self.waits = max(self.host, self.device), self.waits + 1

    def Event(self, enable_timing):
        event = SimpleNamespace(elapsed_time=lambda later: 1000 * (later.at - event.at))
        event.record = lambda stream=None: setattr(event, "at", max(self.host, self.device))
        return event

    is_initialized = device_count = staticmethod(lambda: 1)
    current_device = current_stream = staticmethod(lambda: 0)


@pytest.fixture
def cuda(monkeypatch):
    cuda = Cuda()
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(clock, "perf_counter", lambda: cuda.host)
    return cuda


def test_host_and_device_overlap_as_they_would_untimed(cuda):
    block = clock.Clock(Workload(lambda: cuda.work(host=3, device=5))).run(10)
    assert block.samples == pytest.approx([8] + [5] * 9)
    assert cuda.waits <= 3


def test_what_happens_between_steps_is_off_the_clock(cuda):
    workload = Workload(lambda: cuda.work(host=1, device=2), between=lambda: cuda.work(host=100, device=100))
    assert clock.Clock(workload).run(3).samples == [3, 3, 3]
