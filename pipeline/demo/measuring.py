"""Results in place of a GPU's. The readings are made up, and the real paired test judges them."""

import math
import random
from dataclasses import dataclass

from pipeline.demo import story
from pipeline.demo.story import DemoCase
from pipeline.detect.paired import PairedTest, Question, loss_threshold
from pipeline.results import (
    METRICS,
    MIN_CHANGE,
    SPEED,
    Answer,
    Estimate,
    Failure,
    Hardware,
    Launch,
    OutputsChange,
    Pair,
    PairedChange,
    PairNoise,
    Result,
    Software,
    State,
)
from pipeline.results.result import MeasuredAlone, Pairing, Unpaired

# Standard deviations of log times.
_NIGHT_NOISE, _LAUNCH_NOISE, _STEP_NOISE, _PAIR_NOISE = 0.004, 0.005, 0.02, 0.005
_LAUNCHES, _STEPS, _PAIRS_A_ROUND = 4, 20, 3
_HOST_LOOP = 0.0011  # seconds
_THROTTLED = 1.3  # the step of a card that has no fan, over its usual one


@dataclass
class _Baseline:
    software: Software
    cost: float
    last_judged: Software
    last_cost: float
    known_loss: Estimate | None = None


class Bench:
    """It remembers each case's baseline on each card, as a night's plan would tell it."""

    def __init__(self) -> None:
        self.chance = random.Random(7)
        self._baselines: dict[tuple[str, str, str, str], _Baseline] = {}

    def measure(self, case: DemoCase, night: int, blank: Result) -> Result:
        """Fill in a result that names its run, case, executor and tuned setting."""
        hardware = story.hardware(blank.executor, night)
        blank = blank.but(
            hardware=Hardware(model=hardware),
            software=story.software(night),
            params={"batch_size": case.batch_size(night)},
        )
        if night >= case.fails_from:
            return blank.but(state=State.FAILED, failure=Failure.CRASHED, reason="`/data/images` does not exist")

        cost = case.cost(night, hardware) / (1 + story.WINNER_GAIN if blank.tuned else 1)
        result = self.readings(case, night, blank, cost)
        key = (case.name, blank.executor, hardware, blank.variant)
        baseline = self._baselines.get(key)
        if baseline is None:
            self._baselines[key] = _Baseline(result.software, cost, result.software, cost)
            return result.but(alone=MeasuredAlone(why=Unpaired.NO_BASELINE, sentence="it has no baseline yet"))
        if baseline.last_judged == result.software:
            return result.but(alone=MeasuredAlone(why=Unpaired.SETTLED, sentence="its software has not changed"))

        change = self.take_turns(cost / baseline.cost, baseline.known_loss)
        other_side = self.readings(case, night, blank.but(software=baseline.software), baseline.cost)
        baseline.last_judged, baseline.last_cost = result.software, cost
        if change.answer is not Answer.STILL_SLOWER:
            baseline.known_loss = change.estimate if change.answer is Answer.SLOWER else None
        if change.answer is Answer.FASTER:
            baseline.software, baseline.cost = result.software, cost
        return result.but(
            pairing=Pairing(baseline=other_side, changes={SPEED: change}, outputs=OutputsChange.UNCHECKED)
        )

    def accept_losses(self) -> None:
        for baseline in self._baselines.values():
            if baseline.known_loss:
                baseline.software, baseline.cost, baseline.known_loss = baseline.last_judged, baseline.last_cost, None

    def take_turns(self, true_ratio: float, known_loss: Estimate | None = None) -> PairedChange:
        test = PairedTest(Question(MIN_CHANGE, known_loss), PairNoise(sd=_PAIR_NOISE, degrees=20))
        while not test.is_finished or (test.answer is Answer.CLEARED and not test.is_resolved):
            log_ratio = self.chance.gauss(math.log(true_ratio), _PAIR_NOISE)
            test.add(Pair(log_ratio=log_ratio, interpreters=str(len(test.tonight) // _PAIRS_A_ROUND)))
        assert test.change
        return PairedChange(
            answer=test.answer,
            estimate=test.change,
            pairs=test.tonight,
            noise=test.noise,
            threshold=loss_threshold(test.change, test.question),
            is_resolved=test.is_resolved,
        )

    def readings(self, case: DemoCase, night: int, blank: Result, cost: float) -> Result:
        """Give a result the launches of software that has this cost, on that night's machine."""
        items = case.batch_size(night)
        quiet_step = case.step * story.STEP_OVER_H100[blank.hardware.model] * cost * items / case.items
        if (night, blank.executor) == (story.FAN_FAILED, story.CLUSTER):
            quiet_step *= _THROTTLED
        has_slow_host = night in story.SLOW_HOST and blank.executor == story.WORKSTATION
        host = story.HOST_SLOWDOWN if has_slow_host else 1
        tonight = quiet_step * (host if case.is_host_bound else 1) * self._noise(_NIGHT_NOISE)

        launches = []
        for _ in range(_LAUNCHES):
            step = tonight * self._noise(_LAUNCH_NOISE)
            metrics = {
                "throughput": items / step,
                "step_time": step,
                "peak_memory": 2.4e9 * items / case.items,
                "host_loop": _HOST_LOOP * host * self._noise(_LAUNCH_NOISE),
            }
            if case.is_host_bound:
                metrics["device_time"] = quiet_step / 2 * self._noise(_LAUNCH_NOISE)
            samples = [float(f"{step * self._noise(_STEP_NOISE):.3g}") for _ in range(_STEPS)]
            launches.append(Launch(metrics=metrics, samples=samples))
        return blank.but(
            launches=launches,
            metrics={name: METRICS[name] for name in launches[0].metrics},
            bound="host" if case.is_host_bound else "device",
            gpu_seconds=40,
        )

    def _noise(self, deviation: float) -> float:
        return self.chance.lognormvariate(0, deviation)
