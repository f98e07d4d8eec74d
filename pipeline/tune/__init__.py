"""Search a case's knobs for the fastest setting that does the same work.

The stage, which needs a GPU:
    session      one tuning from start to finish. Begin reading here.
    request      what is asked for
    survey       what a trace of the default shows, for a function that declares no knobs
    unaided      the runtime knobs that such a function is offered
    leads        the settings that an incident points at, which go first
    budget       the GPUs held, and the GPU time left
    trials       one trial: its `launching`, its `timing`, and the check of its `outputs`
    precompile   several compiles side by side
    playoff      on a noisy case, a `race` of the few fastest trials, which take turns
    promotion    the fresh A/Bs that the leader must win
    outcome      how much of a loss the winner won back
    adoption     the lines and variables that a real job needs in order to adopt it
    journal      the progress on disk
    folder       the files of `--out`

The mathematics, which needs none:
    knobs, space        the settings that may be tried
    gaussian_process    a model of one quantity over those settings
    model               four of them: time, memory, start-up and faults
    search              what to try next, and when to stop
    steps               when one trial has shown enough
    forecast            the ranking of `--mode costmodel`
    constants           the priors and thresholds of all these, with their origin

Only the documents are exported here, so that reading one needs no numpy.
"""

from pipeline.tune.documents import Mode, Prediction, Recovery, Trial, TrialState, Tuning, earlier_trials

__all__ = ["Mode", "Prediction", "Recovery", "Trial", "TrialState", "Tuning", "earlier_trials"]
