"""Every constant of the history detector, with its origin.

Each comment begins with one of five origins:

    Policy       a choice of what to promise or to spend
    Derived      follows from the formula that the comment names
    Measured     comes from a recording on a GPU
    Convention   a usual value in statistics
    Trial        has no derivation. It was set while the detector was run on planted regressions and on simulated nights
                 (docs/detection.md, Figures). It works there, and is not known to be the best value.

A name that ends in _SDS is a number of standard deviations. Sizes are costs, so 0.015 is about 1.5%.
After changing a value, raise `state.VERSION` and run the benchmarks named detection_*.py.
"""

# What is promised, and what is kept.

CONFIRM_LAUNCHES = 10  # Policy: the launches of a suspect's second measurement.
FALSE_ALARMS_A_NIGHT = 1 / 200  # Policy: for the whole suite.
SMALLEST_SUITE = 100  # Policy: in series. A smaller suite gets fewer false alarms, not a lower threshold.
LEARNING_NIGHTS = 3  # Policy: a series is called `learning` for this long.
DOUBTFUL_LEARNING_NIGHTS = 6  # Policy: or for this long, while a loss in those nights is plausible but not proven.
WINDOW = 48  # Trial: the nights of residuals that are kept. It must exceed the longest of DRIFT_SPANS.
HORIZON = 60  # Trial: the running means forget at a rate of 1 / HORIZON a night.
FEWEST_LAUNCHES_TO_WINSORIZE = 5  # Derived: the fewest that leave three launches between the two extremes.

# The noise (noise.py).

PRIOR_NIGHT_SD = 0.015  # Trial: assumed between nights until they show their own. One night's launches understate it.
VARIANCE_BOUND_CONFIDENCE = 0.999  # Derived: thresholds under this bound stay near Student's exact quantile, or above.
LEAST_NIGHT_SD = 0.0005  # Trial: half that of the steadiest case seen on an H200. Equal readings may be only rounded.
COUNTED_PRIOR_DIVISOR = 5  # Trial: a counted metric, such as memory, is assumed to be this many times steadier.
PRIOR_LAUNCH_ERRORS = 2  # Derived: a new series compares one night with one other, and each has its launch error.
LEAST_UNEXPLAINED_SHARE = 1 / 4  # Trial: the machine never explains away more than the rest of the variance.
MOST_LAUNCH_SHARE = 1 / 2  # Trial: more launches never remove more than this share of the variance.
DISTURBED_VARIANCE_RATIO = 3  # Trial: launches that vary this many times more than usual show a disturbed night.
DISTURBANCE_SHARE = 1 / 4  # Trial: this share of their surplus variance is taken to reach the median.
PRIOR_SHARE_FOR_LAUNCHES = 1 / 2  # Trial: the share of the prior variance that already allows for tonight's launches.
MIN_EFFECT_SDS = 5  # Trial: a run of nights is judged by an s.d. of at least the smallest effect over this.
RESIDUAL_CLIP_SDS = 3.5  # Convention: the usual cut-off for an outlier. Residuals are clipped there to be learned.
VARIANCE_CAP_AFTER_MOVE = 1.5  # Trial: after a step, the variance is at most this multiple of the window's.
LAUNCH_HORIZON = 15  # Trial: in nights, for the running means of the launches' number and variance.
VARIANCE_CLIP = 9  # Convention: 3 s.d., squared. A night's launch or device variance is clipped at this multiple,
VARIANCE_ALLOWANCE = 1e-4  # Trial: plus 1%, squared, so that a variance of zero can still grow.
DIFFERENCE_CLIP_MEDIANS = 3  # Trial: differences between successive nights are clipped at this multiple of the median.
CLIPPED_DIFFERENCE_SDS = 1.1  # Derived: the mean of those clipped differences, for Gaussian noise.
NOISE_REFRESH_NIGHTS = 8  # Policy: for speed, an old series estimates its robust s.d. and modes only this often.
MODE_RECURRENCES = 3  # Trial: a residual that is reached this often in the window is a mode of the noise.
MODE_DELAY_NIGHTS = 6  # Trial: the newest nights cannot make a mode, or a step would pass for one by its third night.

# The host's probe (probe.py).

UNUSUAL_HOST_SDS = 3  # Convention.
WILDEST_HOST = 5  # Policy: a ratio of 150. Logs are clipped here, so that their exponentials stay finite.
PRIOR_HOST_JITTER = 0.03  # Measured: on an H200, its s.d. was 1.7% between launches, and 4.7% over three nights.
PRIOR_JITTER_NIGHTS = 2  # Trial: the weight of that prior.
LEAST_HOST_JITTER = 0.01  # Trial.
JITTER_CLIP_SDS = 2  # Trial: low, since the two ends of each slow spell would otherwise inflate the jitter.
FAST_HOST_NIGHTS = 5  # Policy: as for a gain. A host that is unusually fast for this long becomes the usual one.
EARLY_FAST_HOST_NIGHTS = 2  # Trial: the same, while the usual host is still being estimated.

# A slow host (host.py).

PRIOR_SHARE = 0.5  # Measured: eager BERT on an H200 was 53% slower when its probe was 109% slower.
PRIOR_SHARE_SD = 0.35  # Derived: such that every share from 0 to 1 is within 3 s.d. of every other.
LEAST_PRIOR_SHARE_SD = 0.05  # Trial: for work that shows no sign of waiting on the host.
HOST_BOUND_SPREAD = 0.01  # Trial: on an H200, launches of device-bound work spread by 0.4%, and host-bound by 4 to 7%.
KEEPS_PACE_SLOPE = 0.5  # Derived: half way between work that ignores the host and work that is all on it.
SHARE_SHOWN_SDS = 3  # Convention: a share this far above zero shows that the work waits on the host.
SHARE_CHANGE = 0.25  # Trial: the relative s.d. of the share in a new spell. Only one real spell has been recorded.
LEAST_SHARE_CHANGE = 0.03  # Trial: the same s.d., for a share near zero.
NIGHTLY_SHARE_CHANGE = 0.01  # Trial: the s.d. of the share's random walk from one night to the next.
HOST_MISFIT = 0.09  # Trial: the relative s.d. of the host's part within a spell. Three recorded nights showed 0.07.
HOST_LEEWAY_SDS = 3  # Convention: how far the host's part may lie from its prediction.
PLAINLY_SLOW_HOST = 0.2  # Policy: a host that is this much slower is named, however much it jitters.
USUAL_DEVICE_NIGHTS = 6  # Trial: the usual device time is a running mean over this many nights.
DEVICE_RISE_SDS = 4  # Trial: high, since a rise that is only noise would take away a slow host's excuse.

# The machine's everyday jitter (machine.py).

FEWEST_PEERS = 5  # Trial: the other cases that it takes to speak for a machine.
PEER_CLIP_SDS = 3  # Convention: each peer's residual is clipped here.
MOST_PEER_EXCUSE_SDS = 1  # Trial: small, because a framework that slows every case looks just like a bad night.
RIDGE_PENALTY = 1e-3  # Trial: as much as one night on which the machine is 3% off and the series is not.
STEEPEST_SLOPE = 3  # Trial: the most that gamma can be.
FAST_MACHINE_NIGHTS = 30  # Trial: the allowance for a fast machine is full after this many nights,
LEAST_FAST_MACHINE_SHARE = 1 / 3  # Trial: and starts at this share of the residual.

# The thresholds for one night (thresholds.py, confirmation.py).

PRIOR_DEGREES_OF_FREEDOM = 6  # Trial: what the prior variance is worth in Student's quantile.
BLATANT_LOSS = 0.2  # Policy: a loss that needs no long history, if it stands clear of the noise measured so far.
MODE_MARGIN_SDS = 2  # Trial: a change must clear a known mode by this much.
LAUNCH_MODE_SPREADS = 2  # Derived: two equally likely modes of launches are two s.d. apart, and a median can jump that.
SUSPECT_SDS = 2.6  # Convention: one ordinary night in 200 lies above it, and is measured again.
SUSPECT_SHARE_OF_CONFIRM = (0.55, 0.75)  # Trial: the suspect threshold stays within these shares of that for proof.
NEAR_MIN_EFFECT = 0.75  # Trial: an estimate of this share of the smallest effect may still be that effect.
DISTURBANCE_SDS = 4  # Trial: on a disturbed night, proof must clear the disturbance by this much.
FIRST_POWER_SDS = 2.4  # Trial: near the Gaussian 99% point (2.33), so that all hurdles together are cleared 95 times
SECOND_POWER_SDS = 2.6  # in 100 although the tails are heavier.
INTERVAL_WIDTH_SDS = 4  # Derived: a 95% interval is about four standard errors wide.

# Steps (steps.py).

STEP_NIGHTS = 5  # Policy: a step is looked for among this many nights.
PROOF_NIGHTS = 3  # Policy: the fewest nights that prove a change without a rerun. Spikes come in pairs.
MOST_LOG_ODDS_A_NIGHT = 1.8  # Trial: such that two nights cannot reach LOSS_LOG_ODDS, and three can.
LOSS_LOG_ODDS = 4  # Trial: three clear nights, or more doubtful ones.
GAIN_LOG_ODDS = 7.5  # Trial: five clear nights, since a reference raised in error makes every later night a regression.
SMALLEST_STEP_SDS = 1.5  # Trial: less is left to the test for drift.
SCREEN_CLIP_SDS = 3  # Trial: for speed, the odds are computed only where the recent residuals, each clipped here,
SCREEN_SUM_SDS = 7  # add up to more than this.
STEP_SIZE_GRID_SDS = (-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2)  # Trial: the sizes tried, around the first guess.
LEVEL_GRID_SDS = (-1.2, 0, 1.2)  # Derived: three equally likely points with a variance near 1.
LEVEL_WANDER_SDS = 0.3  # Trial: real levels are never quite still.
KERNEL_BANDWIDTH_SDS = 0.5  # Trial: close to Silverman's rule, which gives 0.5 for 43 nights.
KERNEL_DEGREES_OF_FREEDOM = 5  # Convention: Student's t with moderately heavy tails. `steps._student` depends on it.
KERNEL_PEAK = 0.38  # Derived: the density of that distribution at zero.
DENSITY_PRIOR_NIGHTS = 5  # Trial: the weight of a plain bell beside the series' own residuals.
SPIKE_DENSITY = 0.01  # Trial: the weight of the tail that makes no single night impossible.

# Drift (drift.py).

DRIFT_SPANS = (12, 36)  # Trial: in nights.
DRIFT_STANDARD_ERRORS = 5.5  # Trial: many, because neighbouring nights are not independent.
DRIFT_SCREEN_DIVISOR = 1.5  # Trial: for speed, the robust test runs only where the mean reaches threshold / this.
DRIFT_MAJORITY = 0.7  # Trial: the share of nights that must have moved at least half way.

# A loss in a series' first nights (early.py).

EARLY_NIGHTS = 12  # Trial: the most nights before such a loss. After that many, the level is slow to walk.
EARLY_SCREEN_ERRORS = 2  # Trial: in standard errors; below SUSPECT_SDS, which a plausible loss must reach.

# Which change stands, and the level (changes.py, levels.py).

SETTLING_NIGHTS = 24  # Trial: a level is estimated from this many of its first nights, and then held.
SETTLED_AGE = SETTLING_NIGHTS + PROOF_NIGHTS  # Derived: the newest nights stay out of that estimate.
UNDONE_SDS = 3.5  # Trial: how clear one night must be to undo a loss.
ONSET_VOTE_RANGE = (-0.5, 1)  # Trial: in units of the change. Clipping keeps a spike from moving the onset.
WANDER_CLIP_SDS = 3  # Convention.
LASTING_MACHINE_SHARE = 1 / 2  # Trial: this share of the machine's effect raises the threshold for a lasting change,
MOST_LASTING_MACHINE_SDS = 3  # Trial: by at most this much.
AGREEING_SHARE = 0.75  # Trial: earlier nights size a sudden change only if they show this share of it.
RECOVERY_SDS = 3  # Convention: a series that comes back to within this of its reference has recovered.
