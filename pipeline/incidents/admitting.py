"""Which results stand for a night, and which series their readings go on in. The rules are pure functions."""

from collections import defaultdict

from pipeline.results import LOCAL, Purpose
from pipeline.states import CaseKey
from pipeline.store import Database, outcomes, points
from pipeline.store.outcomes import Arrived, Chosen
from pipeline.store.points import NewReading, OldSeries


def make_points(db: Database, runs: list[str]) -> None:
    """Turn the results of these runs that passed the gate into points, in place of any that the runs had."""
    by_case: dict[tuple[str, CaseKey], list[Arrived]] = defaultdict(list)
    for result in outcomes.arrived(db, runs):
        by_case[result.run, CaseKey(result.case_name, result.executor, result.variant)].append(result)
    outcomes.save_chosen(db, {place: chosen for place, results in by_case.items() if (chosen := choose(results))})

    with points.by_index(db):
        points.remove(db, runs)
        if points.has_news(db, runs):
            readings = points.without_series(db, runs)
            points.take_over(db, _continued(readings, points.series_of_cases(db, {one.case_name for one in readings})))
            points.start_series(db, runs)
        points.add(db, runs)


def choose(results: list[Arrived]) -> Chosen | None:
    """The latest attempt stands for a case, with the latest sound rerun of the same work that followed it."""
    oldest_first = sorted(results, key=lambda result: result.started_at)
    attempts = [result for result in oldest_first if result.purpose == Purpose.MEASURE]
    if not attempts:
        return None
    first = attempts[-1]
    reruns = [
        result
        for result in oldest_first
        if result.purpose == Purpose.CONFIRM
        and result.is_sound
        and result.started_at >= first.started_at
        and result.work == first.work
    ]
    return Chosen(first.id, reruns[-1].id if reruns else None)


def series_to_continue(reading: NewReading, alike: list[OldSeries]) -> OldSeries | None:
    """The series that a reading goes on in although its key differs. `alike` has its case, hardware, metric and unit.

    They come in order of their latest points, newest first.
    """
    # Parameters that differ only in writing out the function's defaults mean the same work.
    work = reading.defaults | reading.params
    for series in alike:
        is_same_place = (series.executor, series.tuned) == (reading.executor, reading.tuned)
        if is_same_place and reading.defaults | series.params == work:
            return series

    # History that was imported before the suite had its case knew neither its executor nor its parameters.
    if reading.tuned or reading.has_run_before:
        return None
    imported = {series.executor: series for series in alike if not series.params and not series.tuned}
    return imported.get(reading.executor) or imported.get(LOCAL)


def _continued(readings: list[NewReading], known: list[OldSeries]) -> dict[int, NewReading]:
    """The reading that takes over each series, by its id. Neither a series nor a new key is given out twice."""
    alike: dict[tuple[str, ...], list[OldSeries]] = defaultdict(list)
    for series in known:
        alike[series.case_name, series.hardware, series.metric, series.unit].append(series)
    taken = {}
    for reading in readings:
        free = alike[reading.case_name, reading.hardware, reading.metric, reading.unit]
        if continued := series_to_continue(reading, free):
            taken[continued.id] = reading
            free.remove(continued)
    return taken
