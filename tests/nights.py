"""Nights of made-up results, through the real store, gate, detector and incidents."""

import math
import random

from pipeline.detect import CONFIRM_LAUNCHES
from pipeline.incidents.verdicts import verdicts
from pipeline.results import METRICS, Hardware, Launch, Result, Software
from pipeline.stages import loading, notifying, planning, validation
from pipeline.stages.documents import Investigation, NightOptions
from pipeline.suite import load_suite


class Nights:
    def __init__(self, folder):
        self.path = folder / "nightbench.toml"
        self.random = random.Random(1)
        self.reruns = 0
        self.write("a")

    def write(self, *cases, top="", each=""):
        tables = "".join(f'[cases.{name}]\nworkload = "bench.py:train"\n{each}\n' for name in cases)
        self.path.write_text(f"{top}\n{tables}")
        self.suite = load_suite(self.path)

    def result(self, run, case, step, launches=4, outputs=(1.5,), extra=None, noise=0.003, **fields):
        night = math.exp(self.random.gauss(0, noise))
        times = [step * night * math.exp(self.random.gauss(0, noise)) for _ in range(launches)]
        readings = [{"step_time": t, "throughput": 1 / t if t else 0} | (extra or {}) for t in times]
        return Result(
            **{"hardware": Hardware(model="GPU"), "software": Software(packages={"torch": "1"})} | fields,
            run=run,
            case=case,
            metrics={name: METRICS[name] for name in readings[0]},
            launches=[Launch(metrics=metrics, outputs=list(outputs)) for metrics in readings],
        )

    def run(
        self,
        step=0.1,
        again=None,
        trial=False,
        contest=None,
        explanation=None,
        rerun_with=(),
        tuned_with=(),
        only=None,
        **fields,
    ):
        """`step` is every case's step time, or a table of them, where "a+" is the tuned variant and None is silence."""
        plan = planning.plan(self.suite, self.suite.select(only), options=NightOptions(trial=trial))

        def measure(case, tuned, steps, **more):
            time = steps.get(case + "+" * bool(tuned), 0.1) if isinstance(steps, dict) else steps
            more |= dict(tuned_with if tuned else ())
            return None if time is None else self.result(plan.run, case, time, tuned=tuned, **fields | more)

        def confirm(suspect):
            if not suspect.references and not suspect.contest:  # only its cause is wanted
                return Investigation(suspect=suspect, explanation=explanation)
            self.reruns += bool(suspect.references)
            steps = step if again is None else again
            more = {"launches": CONFIRM_LAUNCHES, "purpose": "confirm"} | dict(rerun_with)
            rerun = measure(suspect.case.name, suspect.result.tuned, steps, **more)
            return Investigation(suspect=suspect, rerun=rerun, contest=contest if suspect.contest else None)

        loading.load(filter(None, (measure(job.case, job.tuned, step) for job in plan.jobs)))
        suspects = validation.find_suspects(self.suite, plan.run)
        validation.conclude(self.suite, plan.run, [confirm(suspect) for suspect in suspects])
        notifying.notify(self.suite, plan.run)
        return verdicts(plan.run)

    def steady(self, nights=4, **fields):
        return [self.run(**fields) for _ in range(nights)][-1]


def states(night):
    return {case.case + "+" * bool(case.tuned): case.state for case in night.cases}


def told(db):
    """The titles of the messages that would go out."""
    return [title.removeprefix("nightbench: ") for title in db.column("SELECT title FROM message ORDER BY created_at")]
