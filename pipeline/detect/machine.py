"""How much of a night's residual is the machine's doing. Each series learns how strongly it feels the machine."""

import numpy as np

from pipeline.detect.evidence import Evidence
from pipeline.detect.memory import SeriesState

FEWEST_PEERS = 5  # the other cases that it takes to speak for a machine


def slowness(memory: SeriesState, evidence: Evidence, residual: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """How much slower than usual the machine is: by the host loop, or else by the other cases."""
    if not evidence.live.any():
        return np.zeros_like(scatter)
    timed = (evidence.host_loop > 0) & (memory.host != 0)
    host = np.log(np.where(timed, evidence.host_loop, 1)) - memory.host
    # Peers excuse little, because a framework that slows every case looks just like a bad night.
    peers = scatter * np.clip(_peers(evidence, np.clip(residual / scatter, -3, 3)), -1, 1)
    return (np.where(timed, host, peers) * evidence.live).astype(np.float32)


def share(memory: SeriesState, nights: np.ndarray, spread: np.ndarray | float) -> np.ndarray:
    """The slope of residuals on slowness. Until nights tell: work whose launches agree does not wait on the host."""
    expected, trust = np.clip(spread / 0.01 - 0.5, 0, 1) * (memory.host != 0), 1e-3
    slope = (nights * memory.machine_product + trust * expected) / (nights * memory.machine_square + trust)
    return np.clip(slope, 0, 3)


def _peers(evidence: Evidence, surprise: np.ndarray) -> np.ndarray:
    """The mean surprise of the other cases on the same machine, or zero where they are too few."""
    alone = -1 - np.arange(len(surprise))
    group = np.unique(evidence.group, return_inverse=True)[1]
    named = np.where(evidence.case < 0, alone, evidence.case) * (group.max() + 1) + group
    _, member, case = np.unique(named, return_index=True, return_inverse=True)
    own = np.bincount(case, surprise) / np.bincount(case)
    others = np.bincount(group[member])[group] - 1
    return (np.bincount(group[member], own)[group] - own[case]) / np.maximum(others, 1) * (others >= FEWEST_PEERS)
