"""Synthetic months for `nightbench demo`. Only the results are made up: the gate, detector and incidents are real."""

import itertools
import math
import random
from datetime import timedelta

from pipeline.explain import Culprit, Explanation, diff_profiles, software_changes
from pipeline.history import revising
from pipeline.incidents import lifecycle, variants
from pipeline.results import METRICS, Hardware, Launch, Params, Profile, ProfileRow, Result, Software, now
from pipeline.states import CaseKey, IncidentState
from pipeline.store import Database, connect, incidents, outcomes, results, schema, tunings
from pipeline.store.outcomes import FollowUp
from pipeline.tune import Trial, Tuning

NIGHTS = 90
UPGRADE, GOOD_NEWS = 79, 48  # the nights on which torch and transformers moved
SEEN_OPEN, ACCEPTED, TUNED = 26, 42, UPGRADE + 3  # the nights before which the incidents are looked at
WINNER: Params = {"precision": "bf16", "attention": "sdpa", "cuda_graph": True}

# Step time in seconds, items a step, and each lasting change as (night, factor).
CASES = {
    "bert-base.train[eager]": (0.034, 1, [(UPGRADE, 1.22)]),
    "bert-base.train[compiled]": (0.028, 1, [(UPGRADE, 1.14)]),
    "bert-large.pretrain": (0.61, 256, [(22, 1.09), (28, 1 / 1.09)]),
    "ernie-nano.train[cinn]": (0.0061, 1, []),
    "gpt2-medium.generate": (0.26, 4, [(GOOD_NEWS, 0.82)]),
    "gpt2-xl.generate[vllm]": (0.41, 4, [(86, 1.07)]),
    "minicpm.moe[fused]": (0.0047, 4096, [(36, 1.06)]),
    "minicpm.moe[loop]": (0.0058, 4096, []),
}
_HARDWARE = Hardware(model="Synthetic GPU")


def fill() -> None:
    """Empty the store and fill it anew, so that the last night is today's."""
    with connect() as db:
        schema.empty(db)
        schema.migrate(db)
        start, chance = now() - timedelta(days=NIGHTS - 1, hours=5), random.Random(7)
        nights = [
            [result.but(started_at=start + timedelta(days=night)) for result in _night(night, chance)]
            for night in range(NIGHTS)
        ]
        # In stretches, so that incidents open, recover and are accepted in their turn.
        for first, last in itertools.pairwise([0, SEEN_OPEN, ACCEPTED, TUNED, NIGHTS]):
            results.load(db, itertools.chain(*nights[first:last]))
            if first <= UPGRADE < last:
                _explain(db, nights[UPGRADE - 1][0], nights[UPGRADE][0])
            revising.take_in(db, [night[0].run for night in nights[first:last]])
            for incident in incidents.listed(db, [IncidentState.OPEN]):
                if last == ACCEPTED:
                    lifecycle.accept(incident.id, "demo", "the new router is more accurate")
                if last == TUNED:
                    _tune(db, incident.id, nights[last - 1][0], chance)


def _night(night: int, chance: random.Random) -> list[Result]:
    """One night's results: each case, the tuned variant once there is one, and a rerun of whatever has just moved."""
    packages = {
        "torch": "2.11.0" if night < UPGRADE else "2.12.0",
        "transformers": "5.16.0" if night < GOOD_NEWS else "5.17.0",
        "numpy": "2.4.0" if night < UPGRADE else "2.4.1",
    }
    common = Result(case="", run=f"demo-{night + 1:02}", hardware=_HARDWARE, software=Software(packages=packages))
    made = []
    for name, (step, items, changes) in CASES.items():
        factor = math.prod(by for at, by in changes if at <= night)
        made.append(_measured(common.but(case=name), step * factor, items, chance))
    if night >= TUNED:
        made.append(_measured(common.but(case=made[0].case, tuned=WINNER), 0.027, 1, chance))
    for result, (step, items, changes) in zip(made[:], CASES.values(), strict=False):
        if any(at == night for at, _ in changes):
            made.append(_measured(result.but(purpose="confirm"), result.value("step_time") or step, items, chance))
    return [result.but(id=f"{result.run}-{place}") for place, result in enumerate(made)]


def _measured(result: Result, step: float, items: int, chance: random.Random) -> Result:
    tonight, launches = step * chance.lognormvariate(0, 0.005), []
    for _ in range(4):
        level = tonight * chance.lognormvariate(0, 0.006)
        metrics = {"throughput": items / level, "step_time": level, "peak_memory": 2.4e9, "step_time_p99": level * 1.06}
        samples = [float(f"{level * chance.lognormvariate(0, 0.02):.3g}") for _ in range(30)]
        launches.append(Launch(metrics=metrics, samples=samples))
    return result.but(launches=launches, metrics={name: METRICS[name] for name in metrics}, gpu_seconds=40)


def _explain(db: Database, good: Result, bad: Result) -> None:
    def profile(*times: float) -> Profile:
        names = ["aten::scaled_dot_product_attention", "aten::softmax", "aten::bmm", "aten::addmm", "aten::layer_norm"]
        rows = [
            ProfileRow(kind="kernel", name=f"{name[6:]}_kernel", operator=name, calls=12, ms=ms)
            for name, ms in zip(names, times, strict=True)
            if ms
        ]
        return Profile(steps=5, step_ms=sum(times), busy_ms=sum(times), rows=rows)

    kernels = diff_profiles(profile(4.1, 0, 0, 26.6, 3.3), profile(0, 3.9, 7.7, 26.6, 3.3))
    explanation = Explanation(
        conclusion="software",
        reason="The last good environment is still fast, and bisection over the two upgraded packages names torch.",
        changes=software_changes(good.software, bad.software),
        culprit=Culprit(kind="package", name="torch", before="2.11.0", after="2.12.0", checked=True),
        kernels=kernels,
        what_changed="torch went from 2.11.0 to 2.12.0",
        where_time_went=kernels.summary,
    )
    key = CaseKey(bad.case, bad.executor, bad.variant)
    outcomes.save_follow_ups(db, bad.run, {key: FollowUp(explanation=explanation)})


def _tune(db: Database, incident: int, result: Result, chance: random.Random) -> None:
    trials = []
    for precision, attention, graph in itertools.product(["fp32", "fp16", "bf16"], ["eager", "sdpa"], [False, True]):
        params: Params = {"precision": precision, "attention": attention, "cuda_graph": graph}
        gains = [0.86 if precision != "fp32" else 1, 0.95 if attention == "sdpa" else 1, 0.82 if graph else 1]
        step = 0.027 if params == WINNER else 0.0415 * math.prod(gains) * chance.uniform(1, 1.06)
        memory = 2.4e9 * gains[0] * gains[1] * (1.25 if graph else 1) * chance.uniform(0.97, 1.03)
        trials.append(
            Trial(params=params, state="pruned" if step > 0.036 else "ok", step_time=step, peak_memory=memory)
        )
    tunings.order(db, "demo", result.run, incident, (result.case, result.executor), budget=600)
    found = {"trials": trials, "best": WINNER, "tuned": WINNER, "promoted": True, "verified": True, "gain": 0.54}
    reason = "bf16 with fused attention in a CUDA graph beats the default by 54%."
    variants.record(Tuning(id="demo", case=result.case, recovery="recovered", gpu_seconds=212, reason=reason, **found))
