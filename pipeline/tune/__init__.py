"""Search a space of knobs for the fastest setting, given a function from a configuration to a trial."""

from pipeline.tune.documents import Mode, Prediction, Trial, Tuning

__all__ = ["Mode", "Prediction", "Trial", "Tuning"]
