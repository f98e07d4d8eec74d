"""What one night can prove by itself, with launches, a second measurement and the state of the machine."""

from dataclasses import dataclass

import numpy as np

from pipeline.detect.evidence import Evidence
from pipeline.detect.memory import Memory

CONFIRM_LAUNCHES = 10
FALSE_ALARMS = 1 / 200  # a night, for the whole suite
SMALLEST_SUITE = 100  # series; a smaller suite gets fewer false alarms, not a lower bar
UNSEEN_NOISE = 0.015  # assumed between nights until they show their own: the launches of one night understate it
BLATANT = 0.2  # a loss that needs no long history, if it stands clear of the noise measured so far
SUSPECT_SHARE = 0.55  # of the bar: a first reading this bad is measured again
HORIZON = 60  # nights, of the running means
FEWEST_PEERS = 5  # cases that it takes to speak for a machine


@dataclass(frozen=True)
class Tonight:
    """All in costs."""

    machine: np.ndarray  # how much slower than usual the machine is
    excess: np.ndarray  # the residual, less what the machine accounts for
    scatter: np.ndarray  # the s.d. of the residuals, machine included
    doubt: np.ndarray  # an s.d. added because tonight's launches disagree more than usual
    errors: np.ndarray  # how many standard errors hold the suite's rate of false alarms
    gate: np.ndarray  # a first measurement beyond this is a suspect
    bar: np.ndarray  # a second measurement beyond this would be proof, on a usual night
    proof: np.ndarray  # and beyond this it is, tonight
    detectable: np.ndarray


def assess(memory: Memory, evidence: Evidence, residual: np.ndarray, least: np.ndarray) -> Tonight:
    """`memory` is that of last night."""
    nights = np.clip(memory.nights, 1, HORIZON)
    spread_square = _spread_square(evidence)
    usual_spread = np.where(memory.launches > 0, memory.spread_square, spread_square)
    launches = np.where(memory.launches > 0, memory.launches, evidence.launches.astype(np.float32))
    launch_error = usual_spread / launches
    unseen = np.where((evidence.spread == 0) & (usual_spread == 0), 0.04, np.float32(1)) * UNSEEN_NOISE**2
    unseen = (unseen + 2 * launch_error) / nights
    scatter = np.sqrt(memory.residual_square + unseen)

    machine, share = _machine(memory, evidence, residual / scatter, scatter, usual_spread)
    explained = share * (2 * memory.machine_product - share * memory.machine_square)
    first = np.maximum(memory.residual_square - explained, memory.residual_square / 4)
    # More launches shrink their own error only, not what the whole night shares.
    second = first - np.clip(launch_error * (1 - launches / CONFIRM_LAUNCHES), 0, first / 2)
    doubt = np.sqrt(np.maximum(spread_square - 3 * usual_spread, 0)) / 2

    errors = _errors(np.maximum(memory.suite, max(len(residual), SMALLEST_SUITE)))
    cautious = errors * (1 + (errors**2 + 1) / (4 * (nights + 6)))  # Student's quantile: the noise is an estimate
    measured = np.maximum(second, launch_error / nights)

    beyond_mode = memory.slow_mode + 2 * np.minimum(memory.noise, np.sqrt(second))

    def bar_with(extra: np.ndarray | float) -> np.ndarray:
        sure = cautious * np.sqrt(second + unseen + extra)
        sure = np.minimum(sure, np.maximum(BLATANT, errors * np.sqrt(measured + extra)))
        return np.maximum(np.maximum(least, sure), beyond_mode)

    bar, first_error = bar_with(0), np.sqrt(first + unseen)
    gate = np.maximum(SUSPECT_SHARE * bar, 0.75 * least)
    return Tonight(
        machine=machine,
        excess=residual - share * machine,
        scatter=scatter,
        doubt=doubt,
        errors=errors,
        gate=gate,
        bar=bar,
        proof=bar_with(doubt**2),
        detectable=np.maximum(bar + 2 * np.sqrt(second + unseen), gate + 2.3 * first_error),
    )


def corroborated(memory: Memory, evidence: Evidence, tonight: Tonight, least: np.ndarray) -> np.ndarray:
    """Whether a witness that host noise cannot sway saw a loss too: an A/B with the last good software, or the device."""
    control, error = np.log(evidence.control), np.log(evidence.control_high / evidence.control_low) / 4
    software = control > np.maximum(least, tonight.errors * error)
    device = (memory.device != 0) & (np.log(evidence.device_time) - memory.device > np.maximum(least, tonight.gate))
    # Once regressed, both would only repeat the loss that is known.
    return (software | device) & (memory.loss == 0)


def learn(memory: Memory, evidence: Evidence, tonight: Tonight, moved: np.ndarray) -> None:
    """Add tonight to the running means. A night on which the level moved says nothing about noise."""
    weight = ~moved * (memory.nights > 1) / np.clip(memory.nights - 1, 1, HORIZON)
    residual = np.clip(memory.window[0], -3.5 * tonight.scatter, 3.5 * tonight.scatter)
    memory.residual_square += weight * (residual**2 - memory.residual_square)
    memory.machine_square += weight * (tonight.machine**2 - memory.machine_square)
    memory.machine_product += weight * (tonight.machine * residual - memory.machine_product)

    first = memory.launches == 0
    weight = np.where(first, 1, 1 / np.minimum(memory.nights, HORIZON / 4)) * (evidence.launches > 1)
    spread_square = np.minimum(_spread_square(evidence), np.where(first, np.inf, 9 * memory.spread_square + 1e-4))
    memory.spread_square += weight * (spread_square - memory.spread_square)
    memory.launches += weight * (first | ~evidence.confirmed) * (evidence.launches - memory.launches)
    for usual, seen in ((memory.host, evidence.host_loop), (memory.device, evidence.device_time)):
        known = np.flatnonzero(seen > 0)
        weight = np.where(moved[known] | (usual[known] == 0), 1, 1 / np.minimum(memory.nights[known], 6))
        usual[known] += weight * (np.log(seen[known]) - usual[known])
    memory.suite = np.where(evidence.confirmed, np.maximum(memory.suite, len(moved)), len(moved))


def _spread_square(evidence: Evidence) -> np.ndarray:
    return np.fmax(evidence.spread.astype(np.float32), 0) ** 2


def _errors(series: np.ndarray) -> np.ndarray:
    """The Gaussian quantile of a small chance, to within 0.02."""
    twice = 2 * np.log(series / FALSE_ALARMS)
    return np.sqrt(twice - np.log(2 * np.pi * twice))


def _machine(
    memory: Memory, evidence: Evidence, surprise: np.ndarray, scatter: np.ndarray, usual_spread: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How much slower the machine is, by its host loop or else by the other cases, and how much of that a series feels."""
    machine, expected = np.zeros_like(scatter), np.zeros_like(scatter)
    if (live := evidence.live).any():
        timed = (evidence.host_loop > 0) & (memory.host != 0)
        host = np.log(np.where(timed, evidence.host_loop, 1)) - memory.host
        machine[live] = np.where(
            timed, host, scatter * _peers(evidence, np.clip(surprise, -3, 3) * (memory.nights > 0))
        )[live]
        # Until nights tell: work whose launches agree closely does not wait on the host.
        expected[timed] = np.clip(np.sqrt(usual_spread[timed]) / 0.02 - 0.5, 0, 1)
    nights = np.clip(memory.nights, 1, HORIZON)
    reach = 3 * np.sqrt(memory.machine_square + (0.1 / nights) ** 2)
    share = (nights * memory.machine_product + 1e-3 * expected) / (nights * memory.machine_square + 1e-3)
    return np.clip(machine, -reach, reach), np.clip(share, 0, 1.5)


def _peers(evidence: Evidence, surprise: np.ndarray) -> np.ndarray:
    """The mean surprise of the other cases on the same machine, or zero where they are too few."""
    alone = -1 - np.arange(len(surprise))
    group = np.unique(evidence.group, return_inverse=True)[1]
    named = np.where(evidence.case < 0, alone, evidence.case) * (group.max() + 1) + group
    _, member, case = np.unique(named, return_index=True, return_inverse=True)
    own = np.bincount(case, surprise) / np.bincount(case)
    others = np.bincount(group[member])[group] - 1
    return (np.bincount(group[member], own)[group] - own[case]) / np.maximum(others, 1) * (others >= FEWEST_PEERS)
