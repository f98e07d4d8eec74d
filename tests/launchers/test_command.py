"""Command cases, through the real supervision."""

from pathlib import Path

import psutil
import pytest

from pipeline.launchers.side import Side
from pipeline.measure import compare, measure
from pipeline.suite import load_suite
from pipeline.tune.session import TuneRequest, tune

LINE = r"""pattern = 'Latency: (?P<latency_ms>\S+) ms, QPS: (?P<qps>[^,\s]+)(, failed: (?P<failed>\d+))?'"""
SERVE = '{"num_prompts": 8, "completed": %d, "output_throughput": 900, "mean_ttft_ms": 20}'
SERVER = """
import http.server, os, sys
open("server.pid", "w").write(str(os.getpid()))

class Handler(http.server.BaseHTTPRequestHandler):
    asked = 0
    def do_GET(self):
        Handler.asked += self.path == "/health"
        self.send_response(200 if Handler.asked > 2 else 503)
        self.end_headers()
        self.wfile.write(b"Latency: 5 ms, QPS: 200")
        if self.path == "/crash":
            os._exit(9)

http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
CLIENT = """
import http.client, sys, time
connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
connection.request("GET", sys.argv[2])
print(connection.getresponse().read().decode())
while sys.argv[2] == "/crash":
    time.sleep(1)
"""


@pytest.fixture
def case(tmp_path):
    def make(script, settings="", arguments=""):
        (tmp_path / "run.sh").write_text(script)
        (tmp_path / "nightbench.toml").write_text(f'[cases.it]\ncommand = ["sh", "run.sh", {arguments}]\n{settings}')
        return load_suite(tmp_path / "nightbench.toml").cases[0]

    return make


@pytest.fixture
def served(case, tmp_path):
    def make(path="/", server=SERVER, settings=""):
        (tmp_path / "server.py").write_text(server)
        (tmp_path / "client.py").write_text(CLIENT)
        service = f'[cases.it.service]\ncommand = ["python", "server.py", "{{port}}"]\nready = "/health"\n{settings}'
        return case(f'exec python client.py "$1" {path}', f"{LINE}\n{service}", '"{port}"')

    return make


def once(case):
    return measure(case, run="tonight", launches=1)


def is_gone(pid_file):
    return not psutil.pid_exists(int(pid_file.read_text()))


def test_each_metric_keeps_its_direction_and_the_rate_gives_the_speed(case):
    result = measure(case("echo loading; echo 'Latency: 12.5 ms, QPS: 80'", f"{LINE}\nitems = 4"), run="tonight")
    assert (result.state, len(result.launches)) == ("ok", 3)
    assert {name: (result.value(name), metric.unit, metric.better) for name, metric in result.metrics.items()} == {
        "latency": (0.0125, "s", "lower"),
        "qps": (80, "queries/s", "higher"),
        "throughput": (80, "items/s", None),
        "step_time": (0.05, "s", None),
        "step_time_mean": (0.05, "s", None),
        "host_loop": (result.value("host_loop"), "s", None),
    }
    assert "loading" in Path(result.artifacts["log"]).read_text()


def test_with_no_format_the_wall_clock_times_it(case):
    result = once(case("sleep 0.2"))
    assert result.value("step_time") >= 0.15
    assert (result.metrics["step_time"].better, result.metrics["throughput"].better) == ("lower", "higher")


@pytest.mark.parametrize(
    ("script", "settings", "reason"),
    [
        ("echo 'Latency: 0 ms, QPS: 80'", LINE, "latency: the value is 0"),
        ("echo 'Latency: 1 ms, QPS: 80'; echo 'Latency: 1 ms, QPS: nan'", LINE, "qps: the value is nan"),
        ("echo 'Latency: 1 ms, QPS: 80, failed: 3'", LINE, "requests failed"),
        (f"echo '{SERVE % 5}'", 'format = "vllm"', "3 of its requests failed"),
        ("echo hello", LINE, "no line matches"),
        ("true", LINE, "empty"),
        ("echo 7", r"pattern = '(?P<score>\d+)'", "'score' has no unit"),
        ("echo 7", "pattern = '(?P<score>7)'\nunits = { score = 'shown' }", "no time or rate"),
    ],
)
def test_exiting_0_with_zeros_nan_or_failed_requests_is_invalid(case, script, settings, reason):
    result = once(case(script, settings))
    assert (result.state, result.launches) == ("invalid", [])
    assert reason in result.reason


def test_a_failing_command_is_not_read(case):
    result = once(case("echo 'Latency: 1 ms, QPS: 80'; echo 'CUDA out of memory' >&2; exit 1", LINE))
    assert (result.state, result.failure, result.launches) == ("failed", "out_of_memory", [])


def test_an_old_output_file_is_neither_read_nor_lost(case, tmp_path):
    (tmp_path / "out.json").write_text(SERVE % 8)
    result = once(case("true", 'output = "out.json"'))
    assert (result.state, result.reason) == ("invalid", "the command did not write out.json")
    assert (tmp_path / "out.json").read_text() == SERVE % 8


def test_of_a_file_that_is_appended_to_only_the_new_rows_count(case, tmp_path):
    (tmp_path / "out.csv").write_text("date,latency_ms\n2026-01-01,100\n2026-01-02,100\n")
    assert once(case("echo 2026-01-03,7 >> out.csv", 'output = "out.csv"')).value("latency") == 0.007


def test_the_benchmarks_of_a_suite_all_count_towards_its_speed(case):
    benches = '[{"name": "a", "value": 1, "unit": "s"}, {"name": "b", "value": 4, "unit": "s"}]'
    result = once(case(f"echo '{benches}' > $1", 'output = "{scratch}/r.json"', '"{scratch}/r.json"'))
    assert [result.value(name) for name in ("a/value", "b/value", "step_time")] == pytest.approx([1, 4, 2])


def test_a_parameter_stays_one_argument_and_other_braces_stay(case, tmp_path):
    settings = 'params = { text = "a b; touch owned", on = true }\nenv = { SWITCH = "{on}" }'
    once(case('printf "%s|" "$@" $SWITCH > seen', settings, """"{text}", '{"k": 1}', "${text}" """))
    assert (tmp_path / "seen").read_text() == 'a b; touch owned|{"k": 1}|${text}|true|'


def test_a_parameter_that_reaches_no_argument_is_refused(case):
    result = once(case("true", "params = { batch_size = 1 }", '"{batchsize}"'))
    assert result.state == "failed"
    assert "batch_size has no effect" in result.reason


def test_at_the_time_limit_the_stop_signal_comes_first_and_nothing_is_left(case, tmp_path):
    """As `docker run` needs it, which passes the signal on to its container."""
    script = "trap 'sleep 0.2; touch stopped; exit' TERM; sleep 600 & echo $! > child.pid; wait"
    result = once(case(script, 'timeout = "4s"'))
    assert result.failure == "timed_out"
    assert (tmp_path / "stopped").exists() and is_gone(tmp_path / "child.pid")


def test_a_token_stays_out_of_the_result_and_the_log(case, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    result = once(case('echo "Latency: $HF_TOKEN ms, QPS: 1"', LINE))
    assert result.state == "invalid"
    assert "hf_0123" not in result.model_dump_json() + Path(result.artifacts["log"]).read_text()


def test_a_service_is_waited_for_and_stopped(served, tmp_path):
    result = once(served())
    assert (result.state, result.value("qps")) == ("ok", 200)
    assert result.value("setup_time") > 0
    assert Path(result.artifacts["log"]).read_text().count("503") == 2
    assert is_gone(tmp_path / "server.pid")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"server": SERVER.replace("> 2", "< 0"), "settings": 'timeout = "3s"'}, "was not ready"),
        ({"server": SERVER.replace("class H", "sys.exit('no such model')\nclass H")}, "ready: exited with status 1"),
        ({"path": "/crash"}, "ended while it was measured"),
    ],
)
def test_a_broken_service_fails_the_case(served, tmp_path, changes, reason):
    result = once(served(**changes))
    assert result.state == "failed"
    assert reason in result.reason
    assert is_gone(tmp_path / "server.pid")


def test_last_nights_script_takes_turns_with_todays(case, tmp_path):
    script = '. "$(dirname "$0")/unit"; echo run >> runs; echo "Latency: 1 $UNIT, QPS: %d"'
    (tmp_path / "unit").write_text("UNIT=ms")
    good = once(case(script % 100, LINE))
    today = case(script % 80, LINE)
    found = compare(Side(today, software=good.software), Side(today), budget=120)
    assert (found.verdict, found.ratio) == ("slower", pytest.approx(1.25))
    assert len((tmp_path / "runs").read_text().split()) == 1 + len(found.b.launches)  # A wrote in its checkout
    assert (tmp_path / "run.sh").read_text() == script % 80


def test_tuning_goes_through_placeholders_and_never_crowns_a_broken_run(case):
    script = 'echo "Latency: $(($1 % 8)) ms, QPS: $(($1 * 100))"'  # 8 workers are fastest, with a latency of zero
    settings = f"{LINE}\nparams = {{ workers = 1 }}\ntune = {{ workers = [1, 2, 4, 8] }}"
    tuning = tune(TuneRequest(case=case(script, settings, '"{workers}"'), budget=120))
    assert (tuning.promoted, tuning.best, tuning.verified) == (True, {"workers": 4}, False)


def test_a_command_that_prints_without_end_is_stopped_at_the_limit(case, monkeypatch):
    monkeypatch.setattr("pipeline.processes.spool.MOST_BYTES", 2**20)
    result = once(case("while :; do head -c 500000 /dev/zero; sleep 0.01; done", LINE))
    assert result.state == "invalid" and "printed more than 1 MiB" in result.reason


def test_a_reference_reaches_a_commands_argument_and_is_not_stored(case, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIN", "sesame-plain")
    result = once(case('echo "$1" | tee seen', 'params = { data = "${PLAIN}" }', '"{data}"'))
    assert (tmp_path / "seen").read_text() == "sesame-plain\n"
    assert "sesame" not in result.model_dump_json() + Path(result.artifacts["log"]).read_text()


def test_each_configuration_of_a_sweep_is_a_metric_and_all_count_towards_the_speed(case):
    script = "echo level,latency_ms; echo 1,1; echo 8,4"
    result = once(case(script, 'format = "csv"\nsettings = "level"'))
    metrics = ["[level=1]/latency", "[level=8]/latency", "step_time"]
    assert [result.value(name) for name in metrics] == pytest.approx([0.001, 0.004, 0.002])
