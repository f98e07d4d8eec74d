"""Decides, one night at a time, which series got worse or better. Pure functions over arrays: no database, no clock.

What follows is the history detector. The files named paired*.py judge launches that took turns, and stand alone.

The model
---------
A series is one metric of one case on one kind of hardware. Its cost on night t is the log of its value, signed so that
more is worse. A small difference of costs is therefore a relative change, whatever the unit and the direction.

    y[t] = mu[t] + g(h[t]) + gamma * m[t] + a[t] + e[t]

    y      the cost
    mu     the level: constant, except for rare steps and slow drift, which are what we look for
    h      how much slower than usual the host's probe ran; g is what that costs this series
    m      the machine's everyday jitter, by the probe or else by its other cases; gamma is this series' slope on it
    a      noise that all launches of a night share, so that no rerun averages it out
    e      the error of the median of n launches, with variance s^2 / n, where s is the spread between launches

The residual r[t] is y[t] - mu, less the host's part. The reference is the level that the series is held to, and the
loss is the level less the reference. Real noise has spikes and second modes, so every estimate is robust, and the
thresholds are Gaussian only as a first approximation. The error rates in docs/detection.md are measured, not derived.

One night, in the order of `judge`
----------------------------------
    probe.py          h
    noise.py          the variances of a first and a second measurement, and how they are learned
    host.py           g: whether a slow host accounts for a loss
    machine.py        m and gamma
    thresholds.py     the thresholds for a suspect and for proof, and the detectable change
    confirmation.py   whether a second measurement proves a loss
    early.py          a t-test for a loss that began while the level was still being estimated
    steps.py          a Bayes factor for a step among the last nights
    drift.py          a test of the mean of many nights
    changes.py        which of those findings stands, with its size and onset
    levels.py         moves the level, and keeps account of loss and recovery

evidence.py holds the input, state.py what is kept between nights, and robust.py the estimators of location.
tonight.py gathers the first five steps into one record. constants.py has every constant, with its origin.

Shapes
------
S is the number of series that are judged together, and W the number of nights in the window. An array has shape (S,)
unless its description says otherwise. Windows have shape (W, S), with the newest night first.
"""

from pipeline.detect.constants import CONFIRM_LAUNCHES
from pipeline.detect.evidence import Evidence, summarize
from pipeline.detect.judge import Judgement, accept, judge
from pipeline.detect.replay import replay
from pipeline.detect.state import VERSION, SeriesState

__all__ = [
    "CONFIRM_LAUNCHES",
    "VERSION",
    "Evidence",
    "Judgement",
    "SeriesState",
    "accept",
    "judge",
    "replay",
    "summarize",
]
