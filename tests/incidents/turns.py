"""Nights with a made-up GPU stage that obeys each job's baselines. The paired test and all that follows are real."""

import math
from dataclasses import dataclass, field

from pipeline.detect import CONFIRM_LAUNCHES
from pipeline.detect.paired import PairedTest, Question, loss_threshold
from pipeline.detect.paired_estimate import learn_noise
from pipeline.explain import Culprit, Explanation
from pipeline.incidents.verdicts import verdicts
from pipeline.measure.baselines import measured_alone
from pipeline.measure.evidence import outputs_change
from pipeline.results import (
    METRICS,
    SPEED,
    Hardware,
    Launch,
    Metric,
    Pair,
    PairedChange,
    Pairing,
    PairNoise,
    Result,
    Software,
    Unpaired,
)
from pipeline.results.software import CaseDefinition
from pipeline.stages import loading, notifying, planning, validation
from pipeline.stages.documents import Investigation, NightOptions
from tests.nights import Nights

STEP = 0.1
MEANINGS = METRICS | {"accuracy": Metric(unit="points", better="higher")}


@dataclass
class Commit:
    cost: float | dict = 1  # its step time over the usual, perhaps by case
    metrics: dict = field(default_factory=dict)
    outputs: list | str = field(default_factory=lambda: [1.5])  # or "random"
    items: float = 1
    result: dict = field(default_factory=dict)  # further fields of its results


class PairedNights(Nights):
    def __init__(self, folder):
        super().__init__(folder)
        self.commits = {}
        self.evicted = set()  # the commits that cannot be restored
        self.refusing = {}  # the commits that run only with these parameters
        self.culprits = {}  # by case; otherwise it is tonight's commit. None: the search finds none
        self.machine = self.host = 1  # how much slower every step runs, and the host's own loop
        self.hardware = "GPU"
        self.pair_noise, self.most_pairs = 0.002, 40
        self.pair_bias = 0  # of every pair, as a freak layout gives
        self.commit()

    def commit(self, cost=1, **changes):
        self.head = f"c{len(self.commits)}"
        self.commits[self.head] = Commit(cost, **changes)
        return self.head

    def night(self, trial=False, reruns=True):
        plan = planning.plan(self.suite, self.suite.cases, options=NightOptions(trial=trial))
        cases = self.suite.placed()
        self.jobs = plan.jobs
        self.results = [self._measure(plan.run, cases[job.key.placement], job) for job in plan.jobs]
        loading.load(self.results)
        self.suspects = validation.find_suspects(self.suite, plan.run)
        validation.conclude(self.suite, plan.run, [self._investigate(plan.run, one, reruns) for one in self.suspects])
        notifying.notify(self.suite, plan.run)
        return verdicts(plan.run)

    def after(self, cost=1, **changes):
        """The night after a new commit."""
        self.commit(cost, **changes)
        return self.night()

    def _investigate(self, run, suspect, reruns):
        rerun = explanation = None
        if suspect.references and reruns:
            self.reruns += 1
            rerun = self._side(run, suspect.case, self.head, CONFIRM_LAUNCHES).but(purpose="confirm")
        commit = self.culprits.get(suspect.case.name, self.head)
        if suspect.unexplained and commit is None:
            explanation = Explanation(conclusion="software", reason="the budget is spent")
        elif suspect.unexplained:
            culprit = Culprit(kind="package", name="app", before="", after=commit, checked=True)
            explanation = Explanation(
                conclusion="software", reason="", culprit=culprit, what_changed=f"{commit} landed"
            )
        return Investigation(suspect=suspect, rerun=rerun, explanation=explanation)

    def _values(self, case, name):
        commit = self.commits[name]
        cost = commit.cost.get(case.name, 1) if isinstance(commit.cost, dict) else commit.cost
        step = STEP * cost * self.machine * case.params.get("batch", 1)
        return {"step_time": step, SPEED: commit.items / step, "host_loop": 0.01 * self.host} | commit.metrics

    def _side(self, run, case, name, launches=4):
        commit, values = self.commits[name], self._values(case, name)

        def launch():
            noise = math.exp(self.random.gauss(0, 0.003))
            readings = values | {"step_time": values["step_time"] * noise, SPEED: values[SPEED] / noise}
            outputs = [self.random.random()] if commit.outputs == "random" else commit.outputs
            return Launch(metrics=readings, outputs=outputs)

        definition = CaseDefinition(workload=case.workload, params=case.params, items=commit.items)
        return Result(
            run=run,
            case=case.name,
            executor=case.executor.name,
            workload=case.workload,
            params=case.params,
            hardware=Hardware(model=self.hardware),
            software=Software(packages={"app": name, "lib": name}, definition=definition),
            metrics={metric: MEANINGS[metric] for metric in values},
            launches=[launch() for _ in range(launches)],
            steps_in_a_row=1000,
            **commit.result,
        )

    def _measure(self, run, case, job):
        tonight = self._side(run, case, self.head)
        baseline = next((one for one in job.baselines if one.hardware == self.hardware), None)
        if baseline is None:
            return tonight.but(alone=measured_alone(Unpaired.NO_BASELINE))
        old = baseline.software.packages["app"]
        if baseline.settled == tonight.software:
            return tonight.but(alone=measured_alone(Unpaired.SETTLED))
        if old == self.head:
            return tonight.but(alone=measured_alone(Unpaired.IS_BASELINE))
        if old in self.evicted:
            return tonight.but(alone=measured_alone(Unpaired.CANNOT_RESTORE, "its packages are gone"))

        candidate = None
        if self.refusing.get(old, case.params) != case.params:
            case = case.but(params=baseline.params)
            candidate = self._side(run, case, self.head)
        before, after = self._values(case, old), self._values(case, self.head)
        changes = {}
        for metric in before.keys() & after.keys() - {"step_time", "host_loop"}:
            loss = math.log(after[metric] / before[metric]) * (-1 if MEANINGS[metric].better == "higher" else 1)
            changes[metric] = self._take_turns(case, metric, loss, baseline, tonight.software)
        other = self._side(run, case, old)
        outputs = outputs_change(other, candidate or tonight)
        return tonight.but(pairing=Pairing(baseline=other, changes=changes, outputs=outputs, candidate=candidate))

    def _take_turns(self, case, metric, loss, baseline, software):
        question = Question(case.min_change_of(metric), baseline.known_losses.get(metric))
        is_follow_up = bool(baseline.earlier) and baseline.earlier.software == software
        earlier = baseline.earlier.pairs.get(metric, []) if is_follow_up else []
        test = PairedTest(question, baseline.noise.get(metric, PairNoise()), earlier)
        while not test.is_finished and len(test.tonight) < self.most_pairs:
            noise = self.pair_noise * (-1) ** len(test.tonight)  # It cancels, so that no test hangs on a draw.
            test.add(Pair(log_ratio=loss + baseline.carried.get(metric, 0) + self.pair_bias + noise))
        return PairedChange(
            answer=test.answer,
            estimate=test.change,
            pairs=earlier + test.tonight,
            noise=learn_noise(test.noise, test.tonight),
            threshold=loss_threshold(test.change, question),
            is_suspicious=test.is_suspicious,
            is_resolved=test.is_resolved,
            is_follow_up=is_follow_up,
        )
