"""How much of a night's residual is the machine's everyday jitter: m and gamma of the model.

Work can feel the host's jitter more strongly than `host.py` allows for: from launch to launch, eager BERT on an H200
moved 2.3 times as far as the probe. Where there is no probe, the machine's other cases, its peers, stand in for it.
Each series learns its own gamma, by a ridge regression of its residuals on m through the origin. This can excuse a
night, but not a lasting loss.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect.evidence import Evidence
from pipeline.detect.probe import Probe
from pipeline.detect.state import SeriesState


@dataclass(frozen=True)
class MachineEffect:
    """The part of tonight's residuals that is the machine's jitter."""

    slowness: np.ndarray  # m
    effect: np.ndarray  # gamma * m
    excess: np.ndarray  # the residual, less what the machine accounts for


def explain(
    state: SeriesState, evidence: Evidence, probe: Probe, residual: np.ndarray, total_sd: np.ndarray
) -> MachineEffect:
    """Split tonight's residuals into the machine's part and the excess."""
    by_probe = probe.slowness * ~probe.is_unusual  # In a slow spell, nothing says what the jitter is.
    slowness = by_probe + _slowness_by_peers(evidence, residual, total_sd)
    effect = slope(state) * slowness
    most_hidden = fast_night_share(state) * np.abs(residual)
    return MachineEffect(slowness, effect, excess=residual - np.maximum(effect, -most_hidden))


def slope(state: SeriesState) -> np.ndarray:
    """Estimate gamma = sum of m * r / (sum of m^2 + the ridge penalty)."""
    nights = np.minimum(state.nights, c.HORIZON)
    gamma = nights * state.machine_covariance / (nights * state.machine_variance + c.RIDGE_PENALTY)
    return np.clip(gamma, 0, c.STEEPEST_SLOPE)


def fast_night_share(state: SeriesState) -> np.ndarray:
    """Return the share by which a fast machine may enlarge a residual: it can hide a loss, but is no proof of one."""
    return np.clip(state.nights / c.FAST_MACHINE_NIGHTS, c.LEAST_FAST_MACHINE_SHARE, 1)


def _slowness_by_peers(evidence: Evidence, residual: np.ndarray, total_sd: np.ndarray) -> np.ndarray:
    """Return m for the series with launches but no host loop, and zero for the others."""
    needs_peers = evidence.has_launches & ~(evidence.host_loop > 0)
    if not needs_peers.any():
        return np.zeros_like(total_sd)
    z_score = np.clip(residual / total_sd, -c.PEER_CLIP_SDS, c.PEER_CLIP_SDS)
    peer_z_score = np.clip(_mean_of_peers(evidence, z_score), -c.MOST_PEER_EXCUSE_SDS, c.MOST_PEER_EXCUSE_SDS)
    return (total_sd * peer_z_score * needs_peers).astype(np.float32)


def _mean_of_peers(evidence: Evidence, z_score: np.ndarray) -> np.ndarray:
    """Return the leave-one-out mean over the other cases on the same machine, or zero where they are too few.

    A case counts once, with the mean of its metrics.
    """
    machine = np.unique(evidence.group, return_inverse=True)[1]
    case_of_its_own = -1 - np.arange(len(z_score))
    case_on_machine = np.where(evidence.case < 0, case_of_its_own, evidence.case) * (machine.max() + 1) + machine
    _, first_series, case = np.unique(case_on_machine, return_index=True, return_inverse=True)

    case_mean = np.bincount(case, z_score) / np.bincount(case)  # one entry for each case
    machine_of_case = machine[first_series]
    peers = np.bincount(machine_of_case)[machine] - 1
    sum_of_peers = np.bincount(machine_of_case, case_mean)[machine] - case_mean[case]
    return sum_of_peers / np.maximum(peers, 1) * (peers >= c.FEWEST_PEERS)
