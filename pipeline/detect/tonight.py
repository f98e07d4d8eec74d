"""Tonight's residuals, together with all that they are held against."""

from dataclasses import dataclass

import numpy as np

from pipeline.detect import host, machine, noise, probe, thresholds
from pipeline.detect.evidence import Evidence
from pipeline.detect.host import HostEffect
from pipeline.detect.machine import MachineEffect
from pipeline.detect.noise import Noise
from pipeline.detect.probe import Probe
from pipeline.detect.state import SeriesState
from pipeline.detect.thresholds import Thresholds


@dataclass(frozen=True)
class Tonight:
    """What the tests of one night share."""

    level: np.ndarray  # mu before tonight; a new series starts at tonight's cost
    reference: np.ndarray  # in the value's unit
    raw_residual: np.ndarray  # y - mu
    residual: np.ndarray  # r: the same, less the host's part
    probe: Probe
    noise: Noise
    host: HostEffect
    machine: MachineEffect
    thresholds: Thresholds

    @property
    def benefit_of_doubt(self) -> np.ndarray:
        """What was put down to a slow host although no night has shown it. A proven loss is counted with this part."""
        return np.maximum(self.host.effect - self.host.shown, 0)


def assess(state: SeriesState, evidence: Evidence) -> Tonight:
    """Turn tonight's values into residuals, and estimate their noise and thresholds from last night's `state`."""
    sign = evidence.sign
    cost = sign * np.log(evidence.value).astype(np.float32)
    level = np.where(state.nights > 0, state.level, cost)
    raw_residual = cost - level
    reference = evidence.value * np.exp(-sign * (raw_residual + state.loss))
    min_effect = np.log1p(np.maximum(evidence.min_change, evidence.floor / reference)).astype(np.float32)

    reading = probe.read(state, evidence)
    expected_noise = noise.estimate(state, evidence, reading, min_effect)
    host_effect = host.explain(state, evidence, reading, raw_residual, expected_noise, min_effect)
    residual = raw_residual - host_effect.effect
    return Tonight(
        level=level,
        reference=reference,
        raw_residual=raw_residual,
        residual=residual,
        probe=reading,
        noise=expected_noise,
        host=host_effect,
        machine=machine.explain(state, evidence, reading, residual, expected_noise.total_sd),
        thresholds=thresholds.for_tonight(state, evidence, expected_noise, host_effect.sd, min_effect),
    )
