"""What one night can prove by itself, with launches, a second measurement and the state of the machine."""

from dataclasses import dataclass

import numpy as np

from pipeline.detect import machine
from pipeline.detect.evidence import Evidence
from pipeline.detect.memory import WINDOW, SeriesState

CONFIRM_LAUNCHES = 10
FALSE_ALARMS = 1 / 200  # a night, for the whole suite
SMALLEST_SUITE = 100  # series; a smaller suite gets fewer false alarms, not a lower bar
UNSEEN_NOISE = 0.015  # assumed between nights until they show their own: the launches of one night understate it
BLATANT = 0.2  # a loss that needs no long history, if it stands clear of the noise measured so far
HORIZON = 60  # nights, of the running means


@dataclass(frozen=True)
class Tonight:
    """All in costs, but for `errors`."""

    residual: np.ndarray  # against the level
    slowness: np.ndarray  # of the machine
    excess: np.ndarray  # the residual, less what the machine accounts for
    spell: np.ndarray  # what the host's last days, against its last months, account for
    least: np.ndarray  # the smallest change that anybody cares about
    scatter: np.ndarray  # the s.d. of the residuals, machine included
    noise: np.ndarray  # the s.d. by which a run of nights is judged
    errors: np.ndarray  # how many standard errors hold the suite's rate of false alarms
    gate: np.ndarray  # a first measurement beyond this is a suspect
    bar: np.ndarray  # a second measurement beyond this would be proof on a usual night
    proof: np.ndarray  # the same for tonight, whose launches may disagree more than usual
    detectable: np.ndarray


def assess(memory: SeriesState, evidence: Evidence, residual: np.ndarray, least: np.ndarray) -> Tonight:
    """`memory` is that of last night."""
    nights = np.clip(memory.nights, 1, HORIZON)
    spread_square, launches = _spread_square(evidence), evidence.launches.astype(np.float32)
    usual_spread = np.where(memory.launches > 0, memory.spread_square, spread_square)
    usual_launches = np.where(memory.launches > 0, memory.launches, launches)

    # Variances: of what the past cannot have shown yet, and then of a first and a second measurement.
    launch_error = usual_spread / usual_launches
    exact = (evidence.spread == 0) & (usual_spread == 0)  # counted rather than timed, as memory is
    unseen = ((UNSEEN_NOISE / np.where(exact, 5, np.float32(1))) ** 2 + 2 * launch_error) / nights
    scatter = np.sqrt(memory.residual_square + unseen)
    share = machine.share(memory, nights, np.sqrt(np.maximum(usual_spread, spread_square)))
    explained = share * (2 * memory.machine_product - share * memory.machine_square)
    first = np.maximum(memory.residual_square - explained, memory.residual_square / 4)
    # More launches shrink their own error only, not what the whole night shares.
    second = first - np.clip(launch_error * (1 - usual_launches / CONFIRM_LAUNCHES), 0, first / 2)
    # Launches that disagree more than usual show a disturbed night, whose median is probably off too.
    disturbed = np.maximum(spread_square - 3 * usual_spread, 0) / 4
    doubt = np.maximum(disturbed, spread_square / launches - second - unseen / 2)

    errors = _gaussian_errors(np.maximum(np.maximum(memory.suite, evidence.suite_size), SMALLEST_SUITE))
    cautious = errors * (1 + (errors**2 + 1) / (4 * (nights + 6)))  # Student's quantile: the noise is an estimate
    floor = np.maximum(least, memory.slow_mode + 2 * np.minimum(memory.noise, np.sqrt(second)))
    floor = np.maximum(floor, 2 * np.sqrt(usual_spread))  # launches in two modes can move a median that far

    def bar_with(extra: np.ndarray | float) -> np.ndarray:
        blatant = np.maximum(BLATANT, errors * np.sqrt(np.maximum(second, launch_error / nights) + extra))
        return np.maximum(floor, np.minimum(blatant, cautious * np.sqrt(second + unseen + extra)))

    bar, slowness = bar_with(0), machine.slowness(memory, evidence, residual, scatter)
    gate = np.maximum(np.clip(2.6 * np.sqrt(first), 0.55 * bar, 0.75 * bar), 0.75 * least)
    noise = np.maximum(memory.noise + UNSEEN_NOISE / (nights + 1), np.sqrt(disturbed + launch_error / np.sqrt(nights)))
    hidden = np.clip(nights / 30, 1 / 3, 1)  # a fast host can hide a part of a loss, but is no proof of one
    needed = (
        gate + 2.4 * np.sqrt(first + unseen),
        bar + 2.6 * np.sqrt(second + unseen),
        bar / (1 + hidden) + 2.4 * scatter,
    )
    return Tonight(
        residual=residual,
        slowness=slowness,
        excess=residual - np.maximum(share * slowness, -hidden * np.abs(residual)),
        spell=share * (memory.host - memory.old_host + slowness / 2),
        least=least,
        scatter=scatter,
        noise=np.maximum(noise, least / 5),
        errors=cautious,
        gate=gate,
        bar=bar,
        proof=np.maximum(bar_with(doubt), 4 * np.sqrt(disturbed)),
        detectable=np.maximum.reduce(needed),  # each hurdle is then cleared about 99 times in 100
    )


def confirm(
    memory: SeriesState, evidence: Evidence, tonight: Tonight, first: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the second measurement proves a loss, and where it leaves a large one unproven. `first` is a residual."""
    twice = evidence.confirmed & (np.fmin(first, tonight.residual) > np.minimum(tonight.gate / 2, tonight.least))
    if not twice.any():
        return twice, twice
    # Two witnesses that host noise cannot sway. Once regressed, they would only repeat the loss that is known.
    control, error = np.log(evidence.control), np.log(evidence.control_high / evidence.control_low) / 4
    software = control > np.maximum(tonight.least, tonight.errors * error)
    device = (memory.device != 0) & (np.log(evidence.device_time) - memory.device > tonight.gate + tonight.least)
    witnessed = (software | device) & (memory.loss == 0) & (tonight.residual > tonight.least)
    proven = twice & ((tonight.excess > tonight.proof) | witnessed)
    large = (tonight.excess > np.maximum(BLATANT / 2, tonight.bar)) | (
        tonight.residual > np.maximum(BLATANT, tonight.errors * tonight.scatter)
    )
    return proven, twice & ~proven & large & (np.fmin(first, tonight.residual) > tonight.bar)


def learn(memory: SeriesState, evidence: Evidence, tonight: Tonight, moved: np.ndarray) -> None:
    """Add tonight to the running means. A night on which the level moved says nothing about noise."""
    weight = ~moved * (memory.nights > 1) / np.clip(memory.nights - 1, 1, HORIZON)
    shrink = 1 / np.maximum(1, np.abs(tonight.residual) / (3.5 * tonight.scatter))
    residual, slowness = tonight.residual * shrink, tonight.slowness * shrink
    memory.residual_square += weight * (residual**2 - memory.residual_square)
    memory.machine_square += weight * (slowness**2 - memory.machine_square)
    memory.machine_product += weight * (slowness * residual - memory.machine_product)
    if (series := np.flatnonzero(moved)).size:
        # Its earlier nights were taken for noise. The window, which has the step taken out, knows better.
        shown = (memory.window[:, series] ** 2).sum(axis=0) / (np.minimum(memory.nights[series], WINDOW) - 1)
        for moment in (memory.machine_square, memory.machine_product, memory.residual_square):
            moment[series] *= np.minimum(1, 1.5 * shown / (memory.residual_square[series] + 1e-12))

    first = memory.launches == 0
    weight = np.where(first, 1, 1 / np.minimum(memory.nights, HORIZON / 4)) * (evidence.launches > 1)
    spread_square = np.minimum(_spread_square(evidence), np.where(first, np.inf, 9 * memory.spread_square + 1e-4))
    memory.spread_square += weight * (spread_square - memory.spread_square)
    memory.launches += weight * (first | ~evidence.confirmed) * (evidence.launches - memory.launches)
    for usual, seen, span in (
        (memory.host, evidence.host_loop, 6),
        (memory.old_host, evidence.host_loop, HORIZON),
        (memory.device, evidence.device_time, 6),
    ):
        known = np.flatnonzero(seen > 0)
        weight = np.where(moved[known] | (usual[known] == 0), 1, 1 / np.minimum(memory.age[known], span))
        usual[known] += weight * (np.log(seen[known]) - usual[known])
    memory.suite[:] = evidence.suite_size


def _spread_square(evidence: Evidence) -> np.ndarray:
    return np.fmax(evidence.spread.astype(np.float32), 0) ** 2


def _gaussian_errors(series: np.ndarray) -> np.ndarray:
    """The quantile beyond which this many series give `FALSE_ALARMS`, by the asymptotic form of the tail."""
    twice = 2 * np.log(series / FALSE_ALARMS)
    return np.sqrt(twice - np.log(2 * np.pi * twice))
