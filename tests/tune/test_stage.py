"""The whole stage, on workloads that sleep."""

import textwrap
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pynvml
import pytest

from pipeline.launchers.forked import ForkedLaunch
from pipeline.measure import Bench, measure, open_bench
from pipeline.results import METRICS, Launch, Result, Software, now
from pipeline.suite import Case
from pipeline.tune import Trial, knobs, playoff, promotion
from pipeline.tune.journal import Journal, interrupted
from pipeline.tune.outcome import target_of
from pipeline.tune.precompile import Precompiler
from pipeline.tune.race import how_many_fit, race
from pipeline.tune.session import TuneRequest, tunable, tune
from pipeline.workloads.catalog import Knob

WORKLOAD = """
import os, random, time

def make(way="slow", batch=1):
    steps = 0
    def step():
        nonlocal steps
        steps += 1
        began = time.monotonic()
        time.sleep({"slow": 0.016, "slower": 0.05, "fast": 0.004}.get(way, 0.0005))
        BODY
        return 1.5
    return step
"""


@pytest.fixture(autouse=True)
def short_launches_and_no_gpu(monkeypatch):
    monkeypatch.setattr(Bench, "shortest", 0.025)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def case(tmp_path):
    def make(*ways, body="pass", **settings):
        lines = textwrap.indent(textwrap.dedent(body), " " * 8).strip()
        (tmp_path / "bench.py").write_text(WORKLOAD.replace("BODY", lines))
        settings = {"tune": {"way": list(ways)}} | settings
        return Case(name="mine", workload="bench.py:make", root=tmp_path, **settings)

    return make


@pytest.fixture
def two_cards(tmp_path, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    answers = {
        "Count": lambda: 2,
        "HandleByIndex": lambda index: index,
        "UUID": lambda card: f"GPU-{card}",
        "Name": lambda card: "NVIDIA H200",
        "MemoryInfo": lambda card: SimpleNamespace(used=0, free=80 * 2**30),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)
    monkeypatch.setenv("NIGHTBENCH_LEASES", str(tmp_path / "leases"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def tuned(case, **more):
    return tune(TuneRequest(case=case, **more))


def states(tuning):
    return {trial.params["way"]: trial.state for trial in tuning.trials}


def test_the_winner_is_verified_and_promoted(case):
    tuning = tuned(case("slower", "fast"))
    assert (tuning.tuned, tuning.default) == ({"way": "fast"}, {"way": "slow"})
    assert tuning.promoted and tuning.verified and tuning.recovery is None
    assert tuning.gain > 0.5 and tuning.best_step_time < tuning.default_step_time
    assert tuning.gpu_seconds > sum(trial.gpu_seconds for trial in tuning.trials)


def test_when_nothing_wins_it_says_so(case):
    tuning = tuned(case("slower"))
    assert states(tuning) == {"slow": "ok", "slower": "pruned"}
    assert (tuning.promoted, tuning.tuned, tuning.best) == (False, {}, {"way": "slow"})
    assert tuning.reason.startswith("Nothing won")


def test_trials_that_run_out_of_memory_late_hang_or_crash_are_recorded_and_the_search_goes_on(case):
    body = """
        if way == "hungry" and steps > 3: raise MemoryError("CUDA out of memory")
        if way == "hangs" and steps > 3: time.sleep(1000)
        if way == "crashes": print("last words", flush=True); os._exit(7)
    """
    tuning = tuned(case("hungry", "hangs", "crashes", "fast", body=body, timeout=3), budget=120)
    lost = {"hungry": "out_of_memory", "hangs": "timed_out", "crashes": "crashed"}
    assert states(tuning) == {"slow": "ok", "fast": "ok"} | lost
    assert tuning.tuned == {"way": "fast"} and tuning.gpu_seconds < 120
    assert [trial.params["way"] for trial in tuning.trials if trial.hung] == ["hangs"]
    [crashed] = [trial for trial in tuning.trials if trial.state == "crashed"]
    assert "last words" in Path(crashed.log).read_text()


def test_a_hang_ends_with_the_budget_however_long_the_time_limit(case):
    tuning = tuned(case("hangs", body='if way == "hangs": time.sleep(1000)', timeout="1h"), budget=5)
    assert states(tuning)["hangs"] == "timed_out" and not tuning.promoted


def test_a_present_setting_that_the_budget_cut_short_is_not_given_up(case):
    tuning = tuned(case("late", body='if way == "late": time.sleep(1000)'), current={"way": "late"}, budget=5)
    assert tuning.trials[0].cut_short and tuning.best == {"way": "late"}


@pytest.mark.parametrize("wrong", ["1.6", "float('nan')"])
def test_the_fastest_trial_is_refused_if_its_numbers_are_wrong(case, wrong):
    tuning = tuned(case("cheat", "fast", body=f'if way == "cheat": return {wrong}'))
    assert states(tuning)["cheat"] == "wrong_output"
    assert tuning.tuned == {"way": "fast"} and tuning.verified


def test_a_workload_that_is_random_by_nature_wins_unverified(case):
    tuning = tuned(case("fast", body="return random.SystemRandom().random()"))
    assert tuning.promoted and not tuning.verified and "unverified" in tuning.reason


def test_a_knob_that_changes_the_items_is_refused_without_outputs(case):
    tuning = tuned(case(body="return None", tune={"batch": [1, 8]}, items="batch"))
    assert tuning.trials[1].state == "wrong_output" and "changes the work" in tuning.trials[1].reason
    assert not tuning.promoted


def test_more_items_with_the_same_outputs_win_by_throughput(case):
    tuning = tuned(case(body="time.sleep(0.003 * batch)", tune={"batch": [1, 8]}, items="batch"))
    assert tuning.tuned == {"batch": 8} and tuning.gain > 2


def test_a_trial_is_not_timed_on_the_batches_that_its_loader_had_ready(case):
    mine = case(tune={"depth": [60]})
    loader = """
        import queue, threading, time

        def make(depth=60):
            batches = queue.Queue(depth)
            for _ in range(depth):
                batches.put(1)
            def load():
                while True:
                    time.sleep(0.008)
                    batches.put(1)
            threading.Thread(target=load, daemon=True).start()
            return lambda: time.sleep(0.002) or batches.get()
    """
    (mine.root / "bench.py").write_text(textwrap.dedent(loader))
    [trial] = tuned(mine).trials
    assert trial.steps >= 180 and trial.step_time > 0.005


def test_a_leader_that_was_only_lucky_loses_the_fresh_comparison(case):
    body = """
        if way == "lucky" and steps == 1: open("starts", "a").write(".")
        if way == "lucky" and os.path.getsize("starts") > 2: time.sleep(0.04)
    """
    tuning = tuned(case("lucky", body=body))
    assert states(tuning)["lucky"] == "ok"
    assert not tuning.promoted and "fresh A/B" in tuning.reason


def test_one_lucky_launch_of_the_default_does_not_hide_a_gain(case):
    # The default, "fickle", has its trial first and ties with "steady". Its later launches take three times as long.
    body = """
        if way == "steady": open("tried", "a").close()
        time.sleep(0.06 if way == "fickle" and os.path.exists("tried") else 0.02)
    """
    tuning = tuned(case("steady", body=body, params={"way": "fickle"}, min_change=0.3))
    assert tuning.tuned == {"way": "steady"}


# The steps of "lucky" scatter widely, and it is faster in its first launch than it ever is again.
LUCKY_AND_NOISY = """
    if steps == 1 and way == "lucky": open("starts", "a").write(".")
    if way == "lucky": time.sleep((0.004 if os.path.getsize("starts") == 1 else 0.012) + 0.002 * (steps % 2))
    if way in ("sound", "cheat"): time.sleep(0.0053)
    if way == "cheat": return 9
"""


@pytest.mark.parametrize(("other", "winner"), [("sound", "sound"), ("cheat", "lucky")])
def test_close_trials_of_a_noisy_case_take_turns_before_the_comparison(case, monkeypatch, other, winner):
    monkeypatch.setattr(playoff, "SCATTERS_TO_CONTEND", 100)  # However loaded the host is, they count as close.
    monkeypatch.setattr(playoff, "WIDEST_GAP", 1.5)
    tuning = tuned(case("lucky", other, body='if way == "slow": time.sleep(0.03)' + textwrap.dedent(LUCKY_AND_NOISY)))
    assert tuning.tuned == {"way": winner}


@pytest.mark.parametrize(("later_step", "promoted"), [(0, True), (0.03, False)])
def test_a_gain_must_last_through_a_long_launch(case, monkeypatch, later_step, promoted):
    monkeypatch.setenv("NIGHTBENCH_LONG_LAUNCH", "2s")
    body = f'if way == "fast" and steps > 60: time.sleep({later_step})'
    assert tuned(case("fast", body=body), budget=15).promoted == promoted


def test_an_ab_of_long_launches_has_time_for_as_many_pairs_as_one_of_short_launches(case, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_LONG_LAUNCH", "0.5s")
    monkeypatch.setattr(promotion, "is_lasting", lambda *_: False)
    compare = mock.Mock(wraps=promotion.compare)
    monkeypatch.setattr(promotion, "compare", compare)
    assert tuned(case("fast"), budget=600).promoted
    short, long = (call.kwargs["budget"] for call in compare.call_args_list)
    assert long - short == pytest.approx(0.5 * promotion.MOST_PAIRS)


def test_a_setting_that_needs_the_card_to_itself_is_never_timed_in_a_race(case, monkeypatch, caplog):
    caplog.set_level("INFO", "pipeline")
    monkeypatch.setenv("NIGHTBENCH_LONG_LAUNCH", "1s")
    monkeypatch.setattr(playoff, "SCATTERS_TO_CONTEND", 1e6)
    monkeypatch.setattr(playoff, "WIDEST_GAP", 100)
    has_a_graph = property(lambda running: running.params["way"] == "fast")
    monkeypatch.setattr(ForkedLaunch, "needs_card_to_itself", has_a_graph)
    mine = case("fast")
    assert tuned(mine).tuned == {"way": "fast"}
    assert "take turns" not in caplog.text and "gain lasts" not in caplog.text
    with open_bench(mine) as bench:
        plain, with_graph = race(bench, [{}, {"way": "fast"}], 0, bench.limit)
    assert plain and not with_graph


def test_a_race_takes_no_more_settings_than_it_can_keep_fork_servers_for(case):
    trials = [Trial(params={"way": way}) for way in "abcdef"]
    with open_bench(case("fast")) as bench:
        assert how_many_fit(bench, trials) == 6
    with open_bench(case("fast", params={"way": "slow"}, env={"WAY": "{way}"})) as bench:
        assert how_many_fit(bench, trials) == 4


def test_the_present_setting_goes_first_and_must_be_beaten(case):
    tuning = tuned(case("fast", "slower"), current={"way": "fast"})
    assert tuning.trials[0].params == tuning.best == {"way": "fast"}
    assert not tuning.promoted and "present tuned setting" in tuning.reason


def test_a_present_setting_whose_numbers_went_wrong_is_not_handed_out(case):
    tuning = tuned(case("fast", body='if way == "fast": return 9'), current={"way": "fast"})
    assert states(tuning)["fast"] == "wrong_output" and tuning.best == {"way": "slow"}


def test_a_winner_keeps_to_the_limits(case):
    body = 'if way == "big" and steps == 1: make.kept = b"x" * 2**27'
    tuning = tuned(case("big", "fast", body=body, tune_limits={"peak_memory": 2**27}))
    assert [trial.over_limit for trial in tuning.trials if trial.params["way"] == "big"] == ["peak_memory"]
    assert tuning.tuned == {"way": "fast"}


def test_a_limit_on_an_unknown_metric_is_not_ignored(case):
    tuning = tuned(case("fast", tune_limits={"peak_memry": 1}))
    assert not tuning.trials and "peak_memory" in tuning.reason


def test_a_broken_default_or_a_passed_deadline_is_a_reason_and_no_exception(case):
    assert "ZeroDivisionError" in tuned(case("fast", body="1 / 0")).reason
    assert "out of time" in tuned(case("fast"), deadline=now() - timedelta(seconds=1)).reason
    assert not tunable(case(tune=False))


def killed_after_two_trials(request, monkeypatch):
    write = Journal.write

    def write_and_die(self, tuning):
        write(self, tuning)
        if len(tuning.trials) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "write", write_and_die)
        tune(request)
    return Journal(request).read()


def test_a_killed_tuning_resumes_and_an_ended_one_is_measured_afresh(case, monkeypatch):
    request = TuneRequest(id="manual-1", case=case("slower", "fast"))
    before = killed_after_two_trials(request, monkeypatch)
    assert interrupted(request, "manual-") == request.id
    tuning = tune(request)
    assert tuning.trials[:2] == before.trials and len(tuning.trials) == 3
    assert tuning.promoted and tuning.gpu_seconds > before.gpu_seconds
    assert interrupted(request, "manual-") is None
    again = tune(request.but(max_trials=1))
    assert again.started_at > tuning.started_at and not again.promoted
    assert len(again.trials) == 1 and again.trials[0] not in tuning.trials


def test_a_tuning_that_found_the_window_closed_runs_when_it_is_ordered_again(case):
    request = TuneRequest(id="incident-1", case=case("fast"), max_trials=1)
    assert not tune(request.but(deadline=now())).trials
    assert tune(request).trials


def test_trials_of_other_software_are_not_resumed(case, monkeypatch):
    request = TuneRequest(case=case("fast"))
    killed_after_two_trials(request, monkeypatch)
    case("fast", body='if way == "fast": return 2.5')
    assert states(tune(request))["fast"] == "wrong_output"


@pytest.mark.parametrize(
    ("way", "fault", "expected"),
    [("also_slow", 'if way == "slow": time.sleep(0.03)', "recovered"), ("fast", "time.sleep(0.016)", "always_faster")],
)
def test_a_recovered_loss_is_told_from_a_setting_that_was_always_faster(case, way, fault, expected):
    usual = 'if way == "also_slow": time.sleep(0.0155)\n'
    good = measure(case(way, body=usual), run="good", launches=1)
    tuning = tuned(case(way, body=usual + fault), good=good)
    assert (tuning.tuned, tuning.recovery) == ({"way": way}, expected)


def incident(case, *attention, body):
    """A request to win back what `body` costs, whose kernel diff points at the knob `attention`."""
    knobs = {"attention": list(attention), "batch": [1, 2]}

    def with_attention(body):
        mine = case(body=body, tune=knobs)
        file = mine.root / "bench.py"
        file.write_text(file.read_text().replace("batch=1", 'batch=1, attention="plain"'))
        return mine

    good = measure(with_attention("pass"), run="good", launches=1)
    good = good.but(software=Software())  # This saves the A/B on the good night's software.
    return TuneRequest(case=with_attention(body), good=good, changed_operations=["fused attention"])


def test_a_lead_goes_first_and_the_search_ends_once_the_loss_is_won_back(case):
    request = incident(case, "fused", body='if attention == "plain": time.sleep(0.03)')
    tuning = tune(request.but(case=request.case.but(min_change=0.5)))
    assert [trial.params for trial in tuning.trials] == [{"attention": "fused", "batch": 1}]
    assert tuning.tuned == {"attention": "fused"}


@pytest.mark.parametrize(
    ("bad", "throughput", "scatter", "reached"),
    [
        (50, 99, 0, True),
        (50, 95, 0, False),
        (50, 95, 0.05, True),
        (50, 90, 1, False),
        (95, 95, 0.05, False),
        (None, 95, 0.05, False),
    ],
)
def test_a_noisy_trial_may_fall_short_only_if_it_wins_back_most_of_the_loss(case, bad, throughput, scatter, reached):
    good = Result(case="mine", metrics={"throughput": METRICS["throughput"]})
    good = good.but(launches=[Launch(metrics={"throughput": 100})])
    target = target_of(TuneRequest(case=case("fast"), good=good, bad_throughput=bad))
    assert target.is_reached_by(Trial(params={}, throughput=throughput, scatter=scatter)) is reached


def test_the_search_goes_on_if_a_lead_only_seemed_to_win_the_loss_back(case):
    request = incident(case, "fused", body="pass")
    tuning = tune(request.but(case=request.case.but(min_change=0.5)))
    assert not tuning.promoted and len(tuning.trials) == 4


def test_free_gpus_run_trials_side_by_side_and_never_two_on_one(case, two_cards):
    body = 'open("steps", "a").write(f"{os.environ[\'CUDA_VISIBLE_DEVICES\']} {os.getpid()} {began}\\n")'
    mine = case(*"abcde", body=f"time.sleep(0.04 * (way != 'slow')); {body}")
    assert len(tuned(mine).trials) == 6
    spans = {}
    for card, pid, moment in map(str.split, (mine.root / "steps").read_text().splitlines()):
        spans.setdefault(card, {}).setdefault(pid, []).append(float(moment))
    assert spans.keys() == {"0", "1"}
    for launches in spans.values():
        moments = [moment for steps in launches.values() for moment in steps]
        assert moments == sorted(moments)


def test_compiles_are_paid_side_by_side_and_their_outputs_still_checked(case, two_cards, monkeypatch, caplog):
    caplog.set_level("INFO", "pipeline")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(Precompiler, "room", lambda self: 2)
    compiled = Knob("way", ("slow", "cheat", "fast"), compiles=("cheat", "fast"))
    monkeypatch.setattr(knobs, "knobs_of", lambda case, gpus: [compiled])
    tuning = tuned(case("fast", body='if way == "cheat": return 9'))
    assert "compiling 2 settings at once" in caplog.text
    assert states(tuning)["cheat"] == "wrong_output" and tuning.tuned == {"way": "fast"}


def test_a_command_is_tuned_through_its_placeholders(case, tmp_path):
    command = Case(name="nap", command=["sleep", "{s}"], params={"s": 0.4}, tune={"s": [0.02]}, root=tmp_path)
    tuning = tuned(command)
    assert tuning.tuned == {"s": 0.02} and not tuning.verified


def test_a_compile_that_finds_no_room_left_is_paid_in_its_trial(case, two_cards, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(Precompiler, "room", lambda self: 0)
    monkeypatch.setattr(knobs, "knobs_of", lambda case, gpus: [Knob("way", ("slow", "slower"), compiles=("slower",))])
    assert states(tuned(case("slower"))) == {"slow": "ok", "slower": "pruned"}


@pytest.mark.parametrize(
    ("in_race", "proven", "lasts"),
    [(0.16, 0.15, True), (0.10, 0.15, True), (0.05, 0.15, False), (0.01, 0.01, False), (-0.2, 0.5, False)],
)
def test_a_gain_lasts_if_a_race_bears_out_what_was_proven(in_race, proven, lasts):
    assert promotion.is_lasting(in_race, proven, min_change=0.02) is lasts
