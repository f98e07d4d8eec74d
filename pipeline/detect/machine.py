"""How much of a night's residual is the machine's doing: m and beta of the model.

Each series learns its own beta, by a ridge regression through the origin of its residuals on m.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect.evidence import Evidence
from pipeline.detect.state import SeriesState


@dataclass(frozen=True)
class MachineEffect:
    """The machine's part in tonight's residuals."""

    slowness: np.ndarray  # m
    excess: np.ndarray  # the residual, less what the machine accounts for
    spell: np.ndarray  # what the host's last days, against its last months, account for


def effect(
    state: SeriesState, evidence: Evidence, residual: np.ndarray, total_sd: np.ndarray, beta: np.ndarray
) -> MachineEffect:
    """Split tonight's residuals into the machine's part and the excess."""
    slowness = _slowness(state, evidence, residual, total_sd)
    most_hidden = fast_machine_share(state) * np.abs(residual)
    return MachineEffect(
        slowness=slowness,
        excess=residual - np.maximum(beta * slowness, -most_hidden),
        spell=beta * (state.usual_host - state.long_run_host + slowness / 2),
    )


def slope(state: SeriesState, nights: np.ndarray, spread: np.ndarray | float) -> np.ndarray:
    """Estimate beta = (sum of m * r + w * prior) / (sum of m^2 + w), where w is the prior's weight.

    Work whose launches agree does not wait on the host. So the prior rises from 0 to 1 as `spread` goes from a half to
    one and a half times HOST_BOUND_SPREAD.
    """
    has_probe = state.usual_host != 0
    prior = np.clip(spread / c.HOST_BOUND_SPREAD - 0.5, 0, 1) * has_probe
    products = nights * state.machine_covariance + c.SLOPE_PRIOR_WEIGHT * prior
    squares = nights * state.machine_variance + c.SLOPE_PRIOR_WEIGHT
    return np.clip(products / squares, 0, c.STEEPEST_SLOPE)


def fast_machine_share(state: SeriesState) -> np.ndarray:
    """Return the share by which a fast machine may enlarge a residual: it can hide a loss, but is no proof of one."""
    return np.clip(state.nights / c.FAST_MACHINE_NIGHTS, c.LEAST_FAST_MACHINE_SHARE, 1)


def learn_probes(state: SeriesState, evidence: Evidence, moved: np.ndarray) -> None:
    """Add tonight's host loop and device time to their running means, which start anew where the level `moved`."""
    for usual, tonight, horizon in (
        (state.usual_host, evidence.host_loop, c.RECENT_PROBE_NIGHTS),
        (state.long_run_host, evidence.host_loop, c.HORIZON),
        (state.usual_device, evidence.device_time, c.RECENT_PROBE_NIGHTS),
    ):
        known = np.flatnonzero(tonight > 0)
        starts_anew = moved[known] | (usual[known] == 0)
        weight = np.where(starts_anew, 1, 1 / np.minimum(state.level_age[known], horizon))
        usual[known] += weight * (np.log(tonight[known]) - usual[known])


def _slowness(state: SeriesState, evidence: Evidence, residual: np.ndarray, total_sd: np.ndarray) -> np.ndarray:
    """Return m: by the host loop where there is one, and else by the other cases on the machine."""
    live = evidence.live
    if not live.any():
        return np.zeros_like(total_sd)
    has_probe = (evidence.host_loop > 0) & (state.usual_host != 0)
    by_probe = np.log(np.where(has_probe, evidence.host_loop, 1)) - state.usual_host
    z_score = np.clip(residual / total_sd, -c.PEER_CLIP_SDS, c.PEER_CLIP_SDS)
    peer_z_score = np.clip(_mean_of_peers(evidence, z_score), -c.MOST_PEER_EXCUSE_SDS, c.MOST_PEER_EXCUSE_SDS)
    return (np.where(has_probe, by_probe, total_sd * peer_z_score) * live).astype(np.float32)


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
