"""What the host's probe says tonight: h of the model. The probe is a fixed Python loop, timed beside the steps."""

from dataclasses import dataclass

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect.evidence import Evidence
from pipeline.detect.state import SeriesState


@dataclass(frozen=True)
class Probe:
    """Everything but `jitter` is zero or false where there is no host loop tonight, or no earlier one."""

    is_known: np.ndarray
    slowness: np.ndarray  # h: the log of tonight's host loop over the usual one
    jitter: np.ndarray  # the s.d. of h on ordinary nights
    is_unusual: np.ndarray  # h is beyond that jitter, as in a slow spell
    jumped: np.ndarray  # it is unusual, and far from last night's too


def read(state: SeriesState, evidence: Evidence) -> Probe:
    """Compare tonight's host loop with those that last night's `state` remembers."""
    is_known = (evidence.host_loop > 0) & (state.host_nights > 0)
    jitter = np.maximum(np.sqrt(state.host_variance), c.LEAST_HOST_JITTER)
    if not is_known.any():
        return Probe(is_known, np.zeros_like(jitter), jitter, is_unusual=is_known, jumped=is_known)
    log_time = np.log(np.where(is_known, evidence.host_loop, 1))
    slowness = np.where(is_known, log_time - state.usual_host, 0).astype(np.float32)
    slowness = np.clip(slowness, -c.WILDEST_HOST, c.WILDEST_HOST)
    is_unusual = np.abs(slowness) > c.UNUSUAL_HOST_SDS * jitter
    jumped = is_unusual & (np.abs(log_time - state.last_host) > c.UNUSUAL_HOST_SDS * np.sqrt(2) * jitter)
    return Probe(is_known, slowness, jitter, is_unusual, jumped)


def learn(state: SeriesState, evidence: Evidence, probe: Probe, host_effect: np.ndarray, is_plain: np.ndarray) -> None:
    """Add tonight's host loop to `state`. `is_plain` marks the nights with no change, nor doubt of one."""
    has_loop = evidence.host_loop > 0
    if not has_loop.any():
        return
    # The jitter comes from successive differences, so that a slow spell counts only at its two ends.
    log_time = np.log(np.where(has_loop, evidence.host_loop, 1))
    half_square = np.minimum((log_time - state.last_host) ** 2 / 2, (c.JITTER_CLIP_SDS * probe.jitter) ** 2)
    weight = probe.is_known / np.minimum(state.nights + c.PRIOR_JITTER_NIGHTS, c.HORIZON)
    state.host_variance += weight * (half_square - state.host_variance)
    state.last_host = np.where(has_loop, log_time, state.last_host)

    _move_usual_host(state, probe, host_effect, counts=probe.is_known & is_plain)
    is_first = has_loop & ~probe.is_known
    state.host_nights[is_first] = 1
    state.usual_host[is_first] = log_time[is_first]
    state.host_variance[is_first] = c.PRIOR_HOST_JITTER**2


def _move_usual_host(state: SeriesState, probe: Probe, host_effect: np.ndarray, counts: np.ndarray) -> None:
    """Move the usual host loop, and with it the level, which is the cost on the usual host.

    Like a level, it is the mean of its first ordinary nights, and is then held. A slow host never becomes the usual
    one. A host that stays fast does, since the series may have begun in a slow spell.
    """
    is_fast = probe.is_unusual & (probe.slowness < 0)
    state.fast_host_nights = np.where(counts, (state.fast_host_nights + 1) * is_fast, state.fast_host_nights)
    is_young = state.host_nights < c.SETTLING_NIGHTS
    stays_fast = state.fast_host_nights >= np.where(is_young, c.EARLY_FAST_HOST_NIGHTS, c.FAST_HOST_NIGHTS)
    is_settling = counts & ~probe.is_unusual & is_young
    state.host_nights += is_settling

    # The nights of a spell teach the host's share, and not the level. A level that was still being estimated when the
    # spell began goes back to the age that its ordinary nights give it.
    nights_in_spells = state.level_age - state.host_nights
    resumes = is_settling & (nights_in_spells >= c.PROOF_NIGHTS) & (state.level_age <= c.WINDOW)
    state.level_age[resumes] = state.host_nights[resumes]

    # On the faster host, the level rests on those few nights, so it is estimated again.
    for age in (state.host_nights, state.level_age):
        age[stays_fast] = np.minimum(age, state.fast_host_nights)[stays_fast]
    state.fast_host_nights[stays_fast] = 0

    weight = np.where(stays_fast, 1, is_settling / np.maximum(state.host_nights, 1))
    state.usual_host += weight * probe.slowness
    # A level that was settled before there was any probe is already the cost on the mean host.
    state.level += weight * host_effect * (state.level_age <= c.SETTLED_AGE)
