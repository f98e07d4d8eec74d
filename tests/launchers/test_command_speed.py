"""Commands that print every step or use `logging`, and services that stay up for several runs."""

import math
import sys

import pytest

from pipeline.launchers.command_output import log_ratio_of_shared_benchmarks
from pipeline.launchers.side import Side
from pipeline.measure import compare, measure
from pipeline.results import MEAN_STEP, Launch, Metric, Result
from pipeline.suite import Case

SERVER = """
import http.server, sys
open("starts", "a").write("+")

class Handler(http.server.BaseHTTPRequestHandler):
    seen = set()
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"took 1" if self.path in self.seen else b"took " + sys.argv[2].encode())
        self.seen.add(self.path)
    def do_POST(self):
        if self.path == "/reset":
            self.seen.clear()
        self.send_response(404 if self.path == "/missing" else 200)
        self.end_headers()

http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
CLIENT = """
import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
connection.request("GET", sys.argv[2])
print(connection.getresponse().read().decode())
"""


@pytest.fixture
def command(tmp_path):
    def make(code, *arguments, pattern=r"took (?P<latency_ms>\S+)", **settings):
        argv = [sys.executable, "-c", code, *arguments]
        return Case(name="c", root=tmp_path, gpus=0, command=argv, pattern=pattern, **settings)

    return make


@pytest.fixture
def served(command):
    def make(path="/prompt", **service):
        server = {"command": [sys.executable, "-c", SERVER, "{port}", "{ms}"], "runs": 3, **service}
        return command(CLIENT, "{port}", path, service=server, params={"ms": 10})

    return make


def test_stalls_among_printed_steps_count_in_the_speed_and_the_stored_median_stays(command):
    code = "print('took 900')\nfor step in range(1, 101): print('took', {stall} if step % 10 == 0 else 2)"
    mine = command(code, params={"stall": 100})
    result = measure(mine, run="n", launches=1)
    figures = [result.value("latency"), result.mean_step, 1 / result.value("throughput")]
    assert figures == pytest.approx([0.002, 0.0118, 0.0118])
    assert (result.steps_in_a_row, result.metrics[MEAN_STEP].better) == (101, "lower")
    assert compare(Side(mine, {"stall": 2}), Side(mine), budget=60).ratio == pytest.approx(5.9)


def test_printed_rates_are_averaged_as_times(command):
    mine = command("for rate in [100] + [100, 100, 100, 10] * 5: print(rate)", pattern=r"(?P<qps>\d+)")
    assert measure(mine, run="n", launches=1).mean_step == pytest.approx(0.0325)


def test_a_command_may_print_through_logging(command):
    result = measure(command("import logging; print('hello'); logging.warning('took 5 ms')"), run="n", launches=1)
    assert result.value("latency") == 0.005


@pytest.mark.parametrize(("room", "reason"), [(2**26, "some of its requests failed"), (2**19, "set `output`")])
def test_the_start_of_a_long_standard_error_is_never_overlooked(command, monkeypatch, room, reason):
    monkeypatch.setattr("pipeline.launchers.command.MOST_ERROR_BYTES", room)
    code = "import sys, time; time.sleep(0.5); print('failed 3', '.' * 2**20, 'took 5', file=sys.stderr)"
    result = measure(command(code, pattern=r"failed (?P<failed>\d+)|took (?P<latency_ms>\d+)"), run="n", launches=1)
    assert (result.state, reason in result.reason) == ("invalid", True), result.reason


@pytest.mark.parametrize("guard", [{"reset": "/reset"}, {"path": "/prompt{run}"}])
def test_one_server_serves_several_runs_and_none_meets_its_cache(served, tmp_path, guard):
    result = measure(served(**guard), run="n")
    assert result.readings("latency") == [0.01] * 3 and len(result.readings("setup_time")) == 1
    assert (tmp_path / "starts").read_text() == "+"


@pytest.mark.parametrize(
    ("reset", "state", "cause"), [("/forgets-nothing", "invalid", "warm cache"), ("/missing", "failed", "answered 404")]
)
def test_a_reset_that_does_not_work_is_noticed(served, reset, state, cause):
    result = measure(served(reset=reset), run="n")
    assert result.state == state and cause in result.reason


def test_a_server_that_stays_up_needs_a_guard(served):
    with pytest.raises(ValueError, match="from its cache"):
        served()


def test_a_loss_must_show_on_several_servers(served):
    mine = served(reset="/reset", runs=2)
    found = compare(Side(mine), Side(mine, {"ms": 12}), budget=120)
    assert (found.verdict, len(found.b.launches), len(found.b.readings("setup_time"))) == ("slower", 6, 3)


def test_a_benchmark_that_only_one_side_has_is_no_change_of_speed():
    def result(**seconds):
        values = {f"{name}/real_time": value for name, value in seconds.items()}
        metrics = dict.fromkeys(values, Metric(unit="s", better="lower"))
        return Result(case="suite", metrics=metrics, launches=[Launch(metrics=values)])

    old = result(x=1, y=2)
    assert log_ratio_of_shared_benchmarks(old, result(x=1, y=2, slow=900), 1) == 0
    assert log_ratio_of_shared_benchmarks(old, result(x=2, y=4, fast=0.001), 1) == pytest.approx(math.log(2))
    assert log_ratio_of_shared_benchmarks(old, result(x=2, y=4), 1) is None
