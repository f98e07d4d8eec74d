"""The search alone, on functions that stand in for a GPU."""

import itertools
import math
import statistics
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.results import Launch, Metric, Result
from pipeline.suite import Case
from pipeline.tune import Trial, Tuning, steps
from pipeline.tune.forecast import cross_validated_error, forecast
from pipeline.tune.knobs import space_of
from pipeline.tune.outcome import recovery
from pipeline.tune.search import Search
from pipeline.tune.space import Space
from pipeline.workloads.catalog import BUILTINS, Knob

KNOBS = [Knob("half", (False, True)), Knob("graph", (False, True)), Knob("batch", (1, 2, 4, 8, 16))]
KNOBS += [Knob("colour", ("red", "green", "blue")), Knob("fused", (False, True))]


def seconds(p):
    """Half precision alone loses, and in a graph it wins."""
    precision = (0.6 if p["graph"] else 1.15) if p["half"] else 1
    return precision * (0.3 if p["graph"] else 1) * (1 + 1 / p["batch"]) * (0.9 if p["fused"] else 1)


def timed(params, time, **more):
    return Trial(params=params, step_time=time, throughput=1 / time, **{"setup_time": 2, "gpu_seconds": 3} | more)


def searched(knobs, trial_of, **options):
    space = Space(knobs)
    search = Search(space, options.pop("starts", [space.params((0,) * len(knobs))]), **options)
    list(search.run(lambda params, to_beat, seconds: trial_of(params)))
    return search


def every(knobs):
    return [dict(zip([k.name for k in knobs], v, strict=True)) for v in itertools.product(*(k.values for k in knobs))]


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_knobs_that_only_win_together_in_an_eighth_of_the_space(seed):
    search = searched(KNOBS, lambda p: timed(p, seconds(p)), max_trials=15, seed=seed)
    assert search.leader.step_time == min(map(seconds, every(KNOBS)))


def test_it_stops_before_its_patience_once_nothing_is_likely_to_gain():
    search = searched(KNOBS, lambda p: timed(p, seconds(p)), patience=20)
    assert search.leader.step_time == min(map(seconds, every(KNOBS))) and "likely to gain" in search.ended


def test_earlier_trials_find_the_way_round_a_knob_that_regressed():
    earlier = searched(KNOBS, lambda p: timed(p, seconds(p)), max_trials=25)
    best = earlier.leader.params

    def now(p):
        return timed(p, seconds(p) * (1.8 if p["fused"] else 1))

    search = searched(KNOBS, now, starts=[best], history=earlier.trials, max_trials=7)
    assert search.leader.step_time == seconds(best | {"fused": False})
    assert all(trial == now(trial.params) for trial in search.trials)


def test_a_million_settings_are_searched_without_listing_them():
    knobs, asked = [Knob(f"k{k}", tuple(range(10))) for k in range(6)], []
    space = Space(knobs, lambda params: asked.append(params) is None)
    search = Search(space, [dict.fromkeys((knob.name for knob in knobs), 4)], max_trials=25)
    list(search.run(lambda p, *_: timed(p, math.exp(sum((-1) ** k * v for k, v in enumerate(p.values())) / 20))))
    assert search.leader.step_time < math.exp(-24 / 20) and len(asked) < 20_000


def test_nothing_hungrier_than_a_setting_that_ran_out_of_memory_is_tried():
    def trial_of(p):
        return Trial(params=p, state="out_of_memory") if p["batch"] > 8 else timed(p, 1 / p["batch"])

    knobs = [Knob("batch", (1, 2, 4, 8, 16, 32, 64), hungrier=True)]
    search = searched(knobs, trial_of, starts=[{"batch": 16}])
    assert max(trial.params["batch"] for trial in search.trials) == 16 and search.leader.params == {"batch": 8}


def test_a_value_that_always_crashes_is_soon_left_alone():
    def trial_of(p):
        return Trial(params=p, state="crashed") if p["colour"] == "green" else timed(p, seconds(p))

    search = searched(KNOBS, trial_of, max_trials=24)
    assert sum(trial.state == "crashed" for trial in search.trials) <= 5


def test_a_compile_is_paid_after_the_cheap_knobs_are_known_and_never_beyond_the_budget():
    knobs = [*KNOBS, Knob("compile", (False, True), compiles=(True,))]

    def compiles(budget):
        spent = []

        def trial_of(p):
            spent.append(50 if p["compile"] else 3)
            return timed(p, seconds(p) * (0.7 if p["compile"] else 1), setup_time=spent[-1] - 1)

        trials = searched(knobs, trial_of, left=lambda: budget - sum(spent), patience=10).trials
        return [trial.params for trial in trials if trial.params["compile"]]

    assert compiles(1000)[0].items() >= {"half": True, "graph": True}.items()
    assert compiles(60) == []


@pytest.mark.parametrize("cheap", ["setup", "step", "compile"])
def test_one_very_cheap_value_does_not_price_the_others_out(cheap):
    knobs = [Knob("way", ("usual", "cheap", "best"), compiles=("cheap", "best") * (cheap == "compile"))]
    costs = {"usual": (2, 1), "best": (2, 0.5), "cheap": (2, 1e-4) if cheap == "step" else (2e-3, 1)}

    def trial_of(p):
        setup, step = costs[p["way"]]
        return timed(p, step, setup_time=setup, state="wrong_output" if p["way"] == "cheap" else "ok")

    for seed in range(20):
        search = searched(knobs, trial_of, starts=[{"way": "usual"}, {"way": "cheap"}], left=lambda: 120, seed=seed)
        assert search.leader.params == {"way": "best"}, search.ended


def test_trials_run_side_by_side_within_one_budget():
    together, allowed = threading.Barrier(3, timeout=60), []

    def attempt(params, to_beat, seconds_allowed):
        allowed.append(seconds_allowed)
        together.wait()
        return timed(params, seconds(params))

    search = Search(Space(KNOBS), [], left=lambda: 90, max_trials=3)
    assert len({str(trial.params) for trial in search.run(attempt, workers=3)}) == 3
    assert sum(allowed) == pytest.approx(90)


VALUES = st.lists(st.none() | st.booleans() | st.integers(-3, 3) | st.text(max_size=1), min_size=1, max_size=4)
STATES = st.sampled_from(["ok", "ok", "pruned", "out_of_memory", "timed_out", "crashed", "wrong_output"])


@settings(max_examples=25)
@given(st.lists(VALUES, min_size=1, max_size=3), st.integers(1, 8), st.sampled_from([None, 5]), st.data())
def test_whatever_trials_say_it_keeps_to_its_limits_and_never_repeats(values, most, memory, data):
    knobs = [Knob(f"k{k}", tuple(each)) for k, each in enumerate(values)]

    def trial_of(params):
        if (state := data.draw(STATES)) in ("ok", "pruned", "wrong_output"):
            time, size = data.draw(st.floats(1e-7, 1e3)), data.draw(st.floats(0, 1e11))
            return timed(params, time, state=state, peak_memory=size, setup_time=data.draw(st.floats(0, 500)))
        return Trial(params=params, state=state)

    search = searched(knobs, trial_of, max_trials=most, patience=4, memory=memory)
    points = [search.space.point(trial.params) for trial in search.trials]
    assert None not in points and len(set(points)) == len(points) <= most and search.ended
    fine = [trial.throughput for trial in search.trials if trial.state == "ok"]
    assert (search.leader and search.leader.throughput) == max(fine, default=None)
    assert fine or len(points) <= 4


@given(st.lists(st.floats(1e-6, 100), min_size=1, max_size=30), st.floats(0, 100))
def test_a_trial_that_took_one_step_as_fast_as_the_leader_is_never_dropped(samples, startup):
    assert not steps.lost(samples, min(samples), startup)


def test_a_loser_is_dropped_once_it_is_warm():
    assert [steps.lost([9, 3, 1, 1][:taken], 0.5, 2) for taken in (1, 2, 3, 4)] == [False, False, False, True]


def test_a_stall_in_every_tenth_step_counts():
    assert steps.typical(([1] * 9 + [11]) * 4) == 2


def test_the_cost_model_ranks_settings_that_it_has_not_seen_and_states_its_error():
    space, settings = Space(KNOBS), every(KNOBS)
    trials = [timed(p, seconds(p), peak_memory=p["batch"]) for p in settings[::7] + settings[3::11]]
    first, *_ = predictions = forecast(space, trials, memory=5)
    assert first.params.items() >= {"half": True, "graph": True, "batch": 4}.items()
    assert first.low < seconds(first.params) < first.high
    assert statistics.median(abs(p.step_time / seconds(p.params) - 1) for p in predictions) < 0.1
    assert cross_validated_error(space, trials) < 0.1
    noise = [timed(p, 1 + index * 7 % 11) for index, p in enumerate(settings[::7])]
    assert cross_validated_error(space, noise) > 0.25 and cross_validated_error(space, trials[:4]) is None


def built_in(name, gpus, checkable=True):
    case = Case(name="case", workload=name, root=Path())
    space = space_of(case, gpus, BUILTINS[name].defaults({}), checkable)
    return [params for params in every(space.knobs) if space.allows(space.point(params))]


def test_precision_is_left_alone_where_there_is_nothing_to_check():
    assert len({params["precision"] for params in built_in("torch.train_step", 1)}) > 1
    assert {params["precision"] for params in built_in("torch.train_step", 1, checkable=False)} == {"fp32"}


def test_a_setting_that_would_run_as_another_is_skipped():
    assert {params["static_cache"] for params in built_in("torch.generate", 1) if params["compile"]} == {True}


@pytest.mark.parametrize(
    ("default", "winner", "expected"),
    [(1, 1, "recovered"), (1, 0.7, "partly_recovered"), (1, 0.5, "always_faster"), (2, 1, "unknown")],
)
def test_earlier_trials_tell_what_was_won_back_unless_they_came_after_the_loss(default, winner, expected):
    good = Result(case="c", metrics={"step_time": Metric(unit="s")}, launches=[Launch(metrics={"step_time": 1})])
    tuning = Tuning(case="c", default={"k": 0}, best={"k": 1}, promoted=True, gain=1, default_step_time=2)
    assert recovery(tuning, good, None, [timed({"k": 0}, default), timed({"k": 1}, winner)]) == expected
    assert recovery(tuning, good, None, []) == "unknown"
