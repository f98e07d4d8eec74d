"""The life of a tuned variant: ordered by an incident, promoted by a win, and retired when it stops winning."""

import hashlib
from datetime import timedelta
from typing import Any

from pipeline.errors import InputError
from pipeline.formatting import percent
from pipeline.incidents import lifecycle
from pipeline.incidents.suspects import Investigation
from pipeline.results import same_outputs
from pipeline.store import VERDICTS, Database, Row, connect, results, runs, tunings
from pipeline.suite import Case, Suite
from pipeline.tune import Tuning, earlier_trials
from pipeline.tune.session import TuneRequest, tunable

LEAST_BUDGET = 120  # seconds; cases that would get less wait for a later night
CLEAR_LEAD = 0.05  # a tuned variant that leads its default by less tonight has to win an A/B
_REPLACED = "a later tuning beat it"


def order(suite: Suite, run: str) -> list[str]:
    """The ids of the tunings that this night's incidents call for. Those of one executor share its budget."""
    cases = {(case.name, case.executor.name): case for case in suite.cases if case.auto_tune and tunable(case)}
    ordered = []
    with connect() as db:
        wishes = [(cases[key], wish) for wish in tunings.wanted(db, run) if (key := _key(wish)) in cases]
        wishes.sort(key=lambda pair: -pair[0].priority)
        for executor in suite.executors.values():
            here = [wish for case, wish in wishes if case.executor.name == executor.name]
            here = here[: max(1, int(executor.tuning_budget // LEAST_BUDGET))]
            for wish in here:
                ordered.append(
                    f"incident-{wish['incident']}-{hashlib.sha256(repr(_key(wish)).encode()).hexdigest()[:8]}"
                )
                tunings.order(db, ordered[-1], run, wish, executor.tuning_budget / len(here))
    return ordered


def ordered_request(suite: Suite, tuning: str) -> TuneRequest:
    """The request for one of `order`'s ids."""
    with connect() as db:
        if (row := tunings.find(db, tuning)) is None or row["run"] is None:
            raise InputError(f"no night has ordered a tuning {tuning!r}")
        good = results.fetch(db, [row["good_result"]]).get(row["good_result"])
    case = suite.case(row["case_name"], row["executor"])
    deadline = row["run_started_at"] + timedelta(seconds=case.executor.window)
    return request(suite, case, id=tuning, budget=row["budget"], deadline=deadline, good=good)


def request(suite: Suite, case: Case, **overrides: Any) -> TuneRequest:
    """A request that starts from the case's present winner and from its earlier trials."""
    with connect() as db:
        earlier = tunings.finished(db, case_name=case.name, executor=case.executor.name)
        winner = current(tunings.winners(db), case)
    history = earlier_trials((Tuning.model_validate(row["document"]) for row in earlier), case.params)
    return TuneRequest(**{"case": case, "current": winner["tuned"] if winner else {}, "history": history} | overrides)


def record(tuning: Tuning) -> None:
    """Keep a tuning. Its winner, if it has one, runs from the next night on."""
    with connect() as db, db.lock(VERDICTS), db.transaction():
        row = tunings.save(db, tuning.id, tuning.case, tuning.executor, tuning)
        if tuning.promoted and not row["promoted_at"]:
            if before := tunings.winners(db).get(_key(row)):
                tunings.retire(db, before["id"], _REPLACED)
            tunings.promote(db, tuning.id)
        if row["incident"]:
            lifecycle.describe(db, row["incident"])


def roll_back(case: Case) -> str:
    """Retire the present winner in favour of the one that it replaced, if any. Returns what happened."""
    with connect() as db, db.lock(VERDICTS), db.transaction():
        if (winner := tunings.winners(db).get((case.name, case.executor.name))) is None:
            raise InputError(f"{case.name} has no tuned setting to roll back")
        tunings.retire(db, winner["id"], "rolled back")
        replaced = tunings.finished(db, case_name=case.name, executor=case.executor.name, retired_why=_REPLACED)
        if winner["incident"]:
            lifecycle.describe(db, winner["incident"])
        if not replaced:
            return f"{case.name} has no tuned variant now."
        tunings.promote(db, replaced[-1]["id"])
        return f"{case.name} is tuned to {replaced[-1]['document']['tuned']} again."


def current(winners: dict[tuple[str, str], Row], case: Case) -> Row | None:
    winner = winners.get((case.name, case.executor.name))
    return winner if winner and case.tune is not False and _is_for(winner["params"], case) else None


def in_doubt(db: Database, run: str) -> list[Row]:
    """The outcomes of tuned variants that did not clearly beat their defaults."""
    return [
        tuned
        for default, tuned in _pairs(db, run)
        if default["metrics"] and tuned["metrics"] and _lead(default["metrics"], tuned["metrics"]) < CLEAR_LEAD
    ]


def review(db: Database, run: str, findings: list[Investigation]) -> None:
    """Retire the winners that tonight showed to be winners no more."""
    winners = tunings.winners(db)
    contests = {(f.suspect.result.case, f.suspect.result.executor): f.contest for f in findings if f.contest}
    for default, tuned in _pairs(db, run):
        winner, contest = winners.get(_key(tuned)), contests.get(_key(tuned))
        if winner is None or winner["tuned"] != tuned["tuned"] or not default["metrics"]:
            continue
        if (default["params"], default["hardware"]) != (winner["params"], winner["hardware"]):
            tunings.retire(db, winner["id"], "it was tuned for other parameters or hardware")
        elif tuned["state"] in ("failed", "invalid", "unsupported") and not tuned["metrics"]:
            tunings.retire(db, winner["id"], f"it no longer runs, while the default does: {tuned['reason']}")
        elif _parted(tunings.fingerprints(db, winner)):
            tunings.retire(db, winner["id"], "its outputs no longer match the default's")
        elif contest and contest.ratio and (contest.verdict in ("same", "slower") or contest.ratio >= 1):
            tunings.retire(db, winner["id"], f"it no longer beats the default (step time {percent(contest.ratio - 1)})")


def _pairs(db: Database, run: str) -> list[tuple[Row, Row]]:
    outcomes = runs.outcomes(db, run, only_tuned_cases=True)
    defaults = {_key(row): row for row in outcomes if row["variant"] == "default"}
    return [(defaults[_key(row)], row) for row in outcomes if row["variant"] == "tuned" and _key(row) in defaults]


def _parted(nights: list[Row]) -> bool:
    """Nights run with dropout on, so a sound winner may never agree with its default. One that once did, must."""
    agreed = [same_outputs(row["default"], row["tuned"], row["tolerance"]) for row in nights]
    return any(agreed) and not agreed[-1]


def _lead(default: dict[str, float], tuned: dict[str, float]) -> float:
    return tuned["throughput"] / default["throughput"] - 1 if "throughput" in default.keys() & tuned.keys() else 0


def _is_for(tuned_for: dict, case: Case) -> bool:
    return all(case.params.get(name) == value for name, value in tuned_for.items())


def _key(row: Row) -> tuple[str, str]:
    return row["case_name"], row["executor"]
