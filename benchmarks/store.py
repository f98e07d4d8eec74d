"""Times one night's load and validation, as the store grows tenfold.

    python benchmarks/store.py    # 10,000 series, after 20 and after 200 nights, or see --nights

The latest nights go through the real stages. The ones before are copies of the first, made in SQL.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from pipeline.results import METRICS, Hardware, Launch, Result, Software
from pipeline.stages import loading, planning, validation
from pipeline.stages.documents import Investigation
from pipeline.store import connect
from pipeline.suite import load_suite

chance = random.Random(1)


def make_suite(folder, cases):
    (folder / "suite.toml").write_text(f'[cases.c]\nworkload = "b.py:f"\nmatrix = {{ n = {list(range(cases))} }}')
    return load_suite(folder / "suite.toml")


def measured(run, case, metrics, factor=1.0, samples=0, outputs=(), **fields):
    def launch():
        step = 0.1 * factor * chance.lognormvariate(0, 0.004)
        values = {"throughput": 1 / step, "step_time": step, "device_time": step, "peak_memory": 1e9}
        wanted = {name: values[name] for name in metrics}
        return Launch(metrics=wanted, samples=[round(step, 4)] * samples, outputs=outputs)

    return Result(
        run=run,
        case=case,
        hardware=Hardware(model="GPU"),
        software=Software(packages={f"package{n}": str(factor) for n in range(100)}),
        metrics={name: METRICS[name] for name in metrics},
        launches=[launch() for _ in range(4)],
        **fields,
    )


def night(suite, metrics, slowed=(), samples=0, outputs=()):
    """The seconds that its load and validation take."""
    plan = planning.plan(suite, suite.cases)

    def result(case, **fields):
        return measured(plan.run, case, metrics, 1.3 if case in slowed else 1, samples, outputs, **fields)

    results = [result(job.case) for job in plan.jobs]
    start = time.perf_counter()
    loading.load(results)
    suspects = validation.find_suspects(suite, plan.run)
    findings = [Investigation(suspect=one, rerun=result(one.case.name, purpose="confirm")) for one in suspects]
    validation.conclude(suite, plan.run, findings)
    return time.perf_counter() - start, plan.run


def add_past(db, template, first, last):
    """Copies of one run, `first` to `last` days before it."""
    earlier = "- day * interval '1 day'"
    db.execute("SET session_replication_role = replica")  # the copies are as sound as their template
    for day in range(last, first - 1, -50):
        days = f"generate_series({day}, {max(day - 49, first)}, -1) day"
        db.execute(
            f"""
            INSERT INTO run (id, kind, started_at, finished_at)
            SELECT 'past-' || day, kind, started_at {earlier}, finished_at FROM {days}, run WHERE id = %(run)s;
            INSERT INTO result (id, run, case_name, executor, variant, params, tuned, hardware, purpose, started_at,
                                gpu_seconds, state, reason, software, outputs, tolerance, document, checked,
                                commit, dirty, steps_in_a_row, observation)
            SELECT day || id, 'past-' || day, case_name, executor, variant, params, tuned, hardware, purpose,
                   started_at {earlier}, 30, state, reason, software, outputs, tolerance, '{{}}', checked,
                   commit, dirty, steps_in_a_row, observation
            FROM {days}, result WHERE run = %(run)s;
            INSERT INTO reading
            SELECT day || result, metric, unit, better, floor, value, spread, lowest, highest, launches
            FROM {days}, reading WHERE result IN (SELECT id FROM result WHERE run = %(run)s);
            INSERT INTO outcome (run, case_name, executor, variant, result, state, reason, fault,
                                 owner, tags, evidence, loss, ratio, ratio_low, ratio_high)
            SELECT 'past-' || day, case_name, executor, variant, day || result, 'pass', '', false,
                   owner, tags, evidence, loss, ratio, ratio_low, ratio_high
            FROM {days}, outcome WHERE run = %(run)s;
            INSERT INTO point (series, time, run, result, value, spread, launches)
            SELECT series, time {earlier}, 'past-' || day, day || result, value * (1 + random() / 200), spread, launches
            FROM {days}, point WHERE run = %(run)s;
            INSERT INTO judgement SELECT series, time {earlier}, statistic, bound, reference, low, high, change,
                                         detectable, onset, event, 'pass', paired, ratio, ratio_low, ratio_high
            FROM {days}, judgement JOIN point USING (series, time) WHERE run = %(run)s
            """,
            run=template,
        )
    db.execute("VACUUM ANALYZE")
    db.execute("CHECKPOINT")


def use_store(home):
    """For the stages and `connect`. Each store's server stays up until this process ends."""
    os.environ["NIGHTBENCH_HOME"] = str(home)


def time_nights(folder, fewer):
    """The two stores take turns, so that both meet the same machine. Each case's fifth series is its fingerprint."""
    suite, metrics = make_suite(folder, 2000), ["throughput", "step_time", "device_time", "peak_memory"]
    start = time.perf_counter()
    import pipeline.validate  # noqa: F401

    print(f"importing Great Expectations: {time.perf_counter() - start:.1f} s")
    seconds = {fewer: [], 10 * fewer: []}
    for past in seconds:
        use_store(folder / str(past))
        with connect() as db:
            add_past(db, night(suite, metrics, outputs=[0.5])[1], 1, past)
    for past in [*seconds, *reversed(seconds)] * 4:
        use_store(folder / str(past))
        seconds[past].append(night(suite, metrics, outputs=[0.5])[0])
    for past, taken in seconds.items():
        spread = f"{min(taken):.2f} to {max(taken):.2f}"
        print(f"load and validate 10,000 series after {past} nights: {statistics.median(taken):.2f} s ({spread})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nights", type=int, default=20, help="in the smaller store")
    options = parser.parse_args()
    os.environ.pop("NIGHTBENCH_DATABASE_URL", None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        time_nights(Path(scratch), options.nights)
