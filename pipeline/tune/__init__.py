"""Search a space of knobs for the fastest setting, given a function from a configuration to a trial.

`knobs` and `space` hold the settings, `surface` and `model` what trials say about them, `search` what to try next,
and `steps` when a trial may stop. `forecast` ranks settings with no GPU, `outcome` judges a winner, and `journal`
keeps the progress. Only the documents are exported here, so that reading one needs no numpy.
"""

from pipeline.tune.documents import Mode, Prediction, Trial, Tuning, earlier_trials

__all__ = ["Mode", "Prediction", "Trial", "Tuning", "earlier_trials"]
