"""Search a space of knobs for the fastest setting, given a function from a configuration to a trial.

`documents` is what a tuning leaves behind, `space` the settings, `steps` when a trial may stop, `surface` and
`model` what trials say about other settings, `search` what to try next, and `forecast` the same with no GPU.
"""

from pipeline.tune.documents import Mode, Prediction, Trial, Tuning

__all__ = ["Mode", "Prediction", "Trial", "Tuning"]
