"""Tonight's residuals, together with all that they are held against."""

from dataclasses import dataclass

import numpy as np

from pipeline.detect import machine, noise, thresholds
from pipeline.detect.evidence import Evidence
from pipeline.detect.machine import MachineEffect
from pipeline.detect.noise import Noise
from pipeline.detect.state import SeriesState
from pipeline.detect.thresholds import Thresholds


@dataclass(frozen=True)
class Tonight:
    """What the tests of one night share."""

    level: np.ndarray  # mu before tonight; a new series starts at tonight's cost
    reference: np.ndarray  # in the value's unit
    residual: np.ndarray  # r
    noise: Noise
    machine: MachineEffect
    thresholds: Thresholds


def assess(state: SeriesState, evidence: Evidence) -> Tonight:
    """Turn tonight's values into residuals, and estimate their noise and thresholds from last night's `state`."""
    sign = evidence.sign
    cost = sign * np.log(evidence.value).astype(np.float32)
    level = np.where(state.nights > 0, state.level, cost)
    residual = cost - level
    reference = evidence.value * np.exp(-sign * (residual + state.loss))
    min_effect = np.log1p(np.maximum(evidence.min_change, evidence.floor / reference)).astype(np.float32)

    expected_noise = noise.estimate(state, evidence, min_effect)
    return Tonight(
        level=level,
        reference=reference,
        residual=residual,
        noise=expected_noise,
        machine=machine.effect(state, evidence, residual, expected_noise.total_sd, expected_noise.machine_slope),
        thresholds=thresholds.for_tonight(state, evidence, expected_noise, min_effect),
    )
