"""The priors and thresholds of the tuner's model and search.

Unless a comment gives another origin, a value was chosen by replaying tunings with `benchmarks/tuning.py` on an
exhaustive grid of 160 BERT-base settings from an H200, and on made-up grids. Run that benchmark after changing one.
The symbols are those of the equations in `gaussian_process.py` and `search.py`.
"""

from typing import NamedTuple


class Prior(NamedTuple):
    """What is assumed of one quantity before any trial."""

    effect: float  # the typical size of one knob's effect
    noise: float  # the typical standard deviation of one observation
    level: float | None = None  # m: where the quantity lies, give or take 1; by default at its first observation


# The four quantities. Times and sizes are modelled as logarithms, so 0.2 is about 20%.

TIME_PRIOR = Prior(effect=0.2, noise=0.025)
MEMORY_PRIOR = Prior(effect=0.2, noise=0.02)
SETUP_PRIOR = Prior(effect=0.15, noise=0.15)
FAULT_PRIOR = Prior(effect=0.3, noise=0.15, level=-0.5)  # It leans towards settings that work.
FAILS, WORKS = 1, -1  # the two values that the fault model observes

# The covariance function.

COUPLING = 0.6  # the median of c: the variance of two knobs' interaction, over the product of their own variances
SLOPE = 2.25  # the variance of an ordered knob's slope, over that of any other knob's effect
BEND = 0.2  # the median of b: the variance of an ordered knob's bend, over that of its slope
INVERSE_LENGTH_SCALE = 1.7  # about sqrt(3), which is a Matern 3/2 kernel with a length scale of half the knob's range
DRIFT = 0.06  # the median of d: how far a knob's effect has moved since an earlier tuning
DRIFT_LOG_SPREAD = 1.2  # so wide that a few knobs move ten times as far, as one that has regressed does
NOISE_LOG_SPREAD = 0.6
JITTER = 1e-10  # Numerical: this share is added to the diagonal, so that a wild particle's matrix can be factored.

# Sequential Monte Carlo. More of any of these is more exact, and costs CPU time while the GPU is held.

PARTICLES = 32
GIBBS_SWEEPS = 12
MOVES_PER_OBSERVATION = 3
MOST_NEW_OBSERVATIONS = 8  # that one fit makes moves for
MOVED_SHARE = 0.3  # of a particle's coordinates, in one proposal
LARGEST_ANGLE = 1.5  # radians. Near a right angle, a coordinate is drawn afresh.
MOST_SETTINGS_FITTED = 100  # of earlier tunings, and of today's, each. Fitting takes cubic time.

# What a trial should cost, and whether it is worth trying.

EXPECTED_STEPS = 3
COMPILE_SECONDS = 45  # on top of a plain start-up: a first guess, which the trials then correct
CACHED_COMPILE_SECONDS = 8
SETUP_RANGE_WORTH_A_MODEL = 2  # Start-ups within this factor of each other are just averaged.
SHORTEST_SECONDS = 1e-3  # Numerical: it keeps logarithms and quotients of costs finite.
HOPELESS_CHANCE = 0.1  # A setting that is less likely than this to work is not tried,
FAULTS_BEFORE_GIVING_UP = 3  # once today's trials have failed this often.

# The search.

MIN_GAIN = 0.03  # A smaller gain is not searched for. The benchmark counts a setting within 3% as the best.
PATIENCE = 20  # trials in a row with no gain
LEAST_HOPE = 0.01  # Below this chance of a gain, summed over all settings,
PATIENCE_WITHOUT_HOPE = 0.25  # this share of the patience is enough.
LEAST_CHANCE = 1e-12  # Numerical: a setting that cannot gain still ranks above one that cannot work.
TIE_BREAK = 1.001  # Scores are multiplied by a random factor up to this, so ties owe nothing to the order of knobs.
COST_OVERRUN = 4  # A trial beside others may spend this many times its expected cost, or else an equal share.
PRECOMPILE_SHARE = 0.75  # of the GPU time left
CANDIDATES = 600  # how many settings are scored at a time. A larger space is sampled.
FAR_CANDIDATES = CANDIDATES // 4  # These are drawn from anywhere, and the rest from near the best so far,
KNOBS_CHANGED = (1, 5)  # with a mean number of knobs redrawn that lies in this range.

# When one trial has shown enough.

WARM_UP_DIVISOR = 4  # The first quarter of a trial's steps is warm-up.
STEPS_FOR_A_MEAN = 20  # With fewer, a stall cannot be told from chance, and the median is used.
LOSING_MARGIN = 1.1  # A loser's fastest step is slower than the leader's typical one by at least this factor.
STILL_WARMING = 0.7  # A step below this share of the fastest one so far shows that the warm-up is not over.
NEGLIGIBLE_SHARE = 0.02  # Steps that take less than this share of the start-up are not worth saving.
LONGEST_STARTUP = 4.0  # seconds. A longer start-up buys no more steps than this one does.
LEAST_MEASURED_SHARE = 0.25  # of the start-up
TARGET_ERROR = 0.01  # the relative standard error at which a speed is known
STEPS_IF_NOISY = 5

# The forecast.

FOLDS = 5  # the usual number for cross-validation, and so the fewest timed settings that it predicts from
CLIMBS = 8  # rounds of looking near the best predictions so far, in a space too large to list
LIKELY_TO_WORK = 0.5
Z_95 = 1.96  # the normal quantile of a two-sided 95% interval
