"""Keeps each case's standing in the store, and tells a night's jobs what they are held to."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pipeline.detect.paired import FOLLOW_UP_NIGHTS
from pipeline.incidents import succession
from pipeline.incidents.review import Review
from pipeline.incidents.standing import advance
from pipeline.masking import mask_params
from pipeline.results import SPEED, Baseline, EarlierPairs, Pair, Params, Software
from pipeline.states import CaseKey, Placement
from pipeline.store import Database, baselines, checkpoints
from pipeline.store.baselines import EarlierResult, Ran, Speed, StoredStanding
from pipeline.store.standing import HeldTo, Lineage, Standing, StoredNight
from pipeline.suite import Case


class Held(NamedTuple):
    """What one job is held to."""

    baselines: list[Baseline]  # for the GPU stage
    held_to: dict[str, HeldTo]  # for the store, by hardware


class Reviewer:
    """Takes stored nights through `advance`, and keeps the standings that they lead to."""

    def __init__(self, db: Database, everything: bool) -> None:
        """With `everything` it takes all nights from the start, and else some runs onto the stored standings."""
        self._db, self._everything = db, everything
        self._stored = {} if everything else {one.lineage: one.standing for one in baselines.standings(db)}
        self.standings: dict[Lineage, Standing] = {}

    def reviews(self, runs: list[str], cases: list[str] | None = None) -> Iterator[tuple[StoredNight, Review]]:
        """Yield each night, of all or some cases, with what it came to. These runs count although unfinished."""
        with self._db.transaction():
            for stored in baselines.nights(self._db, runs, self._everything, cases):
                before = self.standings.get(stored.lineage) or self._stored.get(stored.lineage)
                after, review = advance(before, stored.night)
                if after and after != before:  # most unchanged nights leave it as it was
                    self.standings[stored.lineage] = after
                yield stored, review


def review_again(db: Database, cases: list[str]) -> None:
    """Work out these cases' standings anew, after a person has decided something about one of their nights."""
    reviewer = Reviewer(db, everything=True)
    for _ in reviewer.reviews([], cases):
        pass
    baselines.save_standings(db, reviewer.standings)
    checkpoints.drop(db)


def for_jobs(
    db: Database, jobs: Mapping[CaseKey, tuple[Case, Params]], predecessors: Mapping[Placement, Placement]
) -> dict[CaseKey, Held]:
    """Find the baselines of these jobs, each given as its case and its tuned setting."""
    stored = baselines.standings(db)
    with_standing = {one.lineage for one in stored}
    by_placement: dict[Placement, list[StoredStanding]] = defaultdict(list)
    for one in [*stored, *map(_first_standing, baselines.earlier_results(db))]:
        by_placement[one.lineage.key.placement].append(one)

    held_to: dict[CaseKey, dict[str, HeldTo]] = defaultdict(dict)
    standings: dict[CaseKey, dict[str, Standing]] = defaultdict(dict)
    for key, (_, tuned) in jobs.items():
        for placement in [key.placement, *succession.ancestors(key.placement, predecessors)]:
            for lineage, its_tuned, standing in by_placement[placement]:
                if its_tuned != tuned or lineage.hardware in standings[key]:
                    continue
                is_own = placement == key.placement and lineage in with_standing
                inherited = None if is_own else _to_inherit(standing)
                standings[key][lineage.hardware] = inherited or standing
                held_to[key][lineage.hardware] = HeldTo(
                    result=standing.baseline.result, software=standing.baseline.software, inherited=inherited
                )

    every = [standing for by_hardware in standings.values() for standing in by_hardware.values()]
    ran = baselines.what_ran(db, [version.result for one in every for version in (one.baseline, one.latest)])
    pairs = baselines.pairs_of(db, [one.pending.result for one in every if one.pending])
    speeds = baselines.speeds(db, [one.latest.result for one in every if one.is_settled])
    return {
        key: Held(
            [_baseline(hardware, standing, case, ran, pairs, speeds) for hardware, standing in standings[key].items()],
            held_to[key],
        )
        for key, (case, _) in jobs.items()
    }


def _first_standing(earlier: EarlierResult) -> StoredStanding:
    """Where nights knew nothing of baselines, it is the last of them, or else the last before the open incident."""
    version = earlier.last_good or earlier.latest
    return StoredStanding(earlier.lineage, earlier.tuned, Standing(baseline=version, judged=version))


def _to_inherit(standing: Standing) -> Standing:
    """A new case keeps the baseline and its losses, but nothing that would spare it its first turns."""
    return standing.but(is_settled=False, pending=None, pending_nights=0)


def _baseline(
    hardware: str,
    standing: Standing,
    case: Case,
    ran: Mapping[str, Ran],
    pairs: Mapping[str, dict[str, list[Pair]]],
    speeds: Mapping[str, Speed],
) -> Baseline:
    baseline, latest = ran[standing.baseline.result], ran[standing.latest.result].software
    held = Baseline(
        hardware=hardware,
        software=baseline.software,
        params=baseline.params,
        noise={} if standing.is_noise_outdated else standing.noise,
        carried=standing.baseline.log_ratios,
        long_launches=standing.long_launches,
    )
    if not _has_params_of(latest, case):  # then nothing that was measured holds for tonight
        return held
    # A question that stays open for so long starts over, or each night would carry ever more pairs.
    starts_over = standing.pending_nights % (FOLLOW_UP_NIGHTS + 1) == 0
    earlier_pairs = {} if starts_over else pairs.get(standing.latest.result, {})
    speed = speeds.get(standing.latest.result) if standing.is_settled else None
    return held.but(
        usual_step=speed and _usual_step(speed, standing.latest.log_ratios),
        settled=latest if standing.is_settled else None,
        known_losses={metric: loss.proven for metric, loss in standing.losses.items()},
        earlier=EarlierPairs(software=latest, pairs=earlier_pairs) if standing.pending else None,
    )


def _usual_step(speed: Speed, costs: Mapping[str, float]) -> float:
    """Return the mean step that history expects: its reference, plus what the software is known to cost."""
    if not (speed.metric and speed.value and speed.reference):
        return speed.mean_step
    to_reference = speed.value / speed.reference if speed.metric == SPEED else speed.reference / speed.value
    return speed.mean_step * to_reference * math.exp(costs.get(speed.metric, 0))


def _has_params_of(software: Software, case: Case) -> bool:
    return software.definition is None or software.definition.params == mask_params(case.params)
