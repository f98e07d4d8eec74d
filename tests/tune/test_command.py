"""`nightbench tune`, as people run it."""

import json

import pytest
import yaml

from pipeline.launchers.side import PreparedSide
from pipeline.suite import load_suite
from pipeline.tune.session import TuneRequest, tune
from tests.workloads.launcher import fork_on_a_cpu

SUITE = """
[cases.mine]
workload = "bench.py:train"
params = { workers = 1 }
tune = { workers = [1, 2, 3, 4, 16] }

[cases.fixed]
workload = "bench.py:train"

[cases.paddle]
workload = "paddle.pretrain"
params = { size = "tiny", data_parallel = 2, batch_size = 16, micro_batch = 1, recompute = true, sharding = 1 }
tune = { recompute = [false, true], micro_batch = [1, 8], sharding = [0, 1] }
"""


@pytest.fixture(autouse=True)
def suite(tmp_path):
    (tmp_path / "nightbench.toml").write_text(SUITE)
    (tmp_path / "bench.py").write_text("import time\ndef train(workers): return lambda: time.sleep(0.04 / workers)")


def test_the_best_setting_is_written_and_the_cost_model_learns_from_the_folder(nightbench, tmp_path):
    assert nightbench("tune", "mine", "--out", "out", "--mode", "costmodel").status == 3
    reply = nightbench("tune", "mine", "--out", "out")
    assert reply.status == 0 and "workers=16 won" in reply.out and "5 trials" in reply.out
    predicted = nightbench("tune", "mine", "--out", "out", "--mode", "costmodel", "--json").json
    assert predicted["best"] == {"workers": 16} and predicted["cv_error"] > 0
    assert not predicted["promoted"] and predicted["gpu_seconds"] == 0
    best = json.loads((tmp_path / "out/best.json").read_text())
    assert best == yaml.safe_load((tmp_path / "out/best.yaml").read_text()) == {"workers": 16}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["fixed"], "nothing to tune"),
        (["mine", "--budget", "soon"], "not a duration"),
        (["mine", "--out", "bench.py"], "--out"),
    ],
)
def test_wrong_usage_is_named(nightbench, arguments, said):
    reply = nightbench("tune", *arguments)
    assert reply.status == 2 and said in reply.err


@pytest.mark.long
@pytest.mark.timeout(1800)  # it may install Paddle
def test_paddle_pretraining_is_tuned_over_recompute_gradient_merge_and_sharding_on_two_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr(PreparedSide, "how_to_start", fork_on_a_cpu)
    case = load_suite(tmp_path / "nightbench.toml").case("paddle")
    tuning = tune(TuneRequest(id="seeded", case=case, max_trials=3, budget=1200)).model_dump()
    assert tuning["default"] == {"recompute": True, "micro_batch": 1, "sharding": 1}
    assert len(tuning["trials"]) == 3 and {trial["state"] for trial in tuning["trials"]} <= {"ok", "pruned"}
    assert all(len({trial["params"][knob] for trial in tuning["trials"]}) == 2 for knob in tuning["default"])
    assert tuning["promoted"] and tuning["verified"], tuning["reason"]
