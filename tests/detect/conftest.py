"""A night as the pipeline runs it: measure, measure the suspects again, judge."""

from dataclasses import fields

import numpy as np
import pytest

from pipeline.detect import CONFIRM_LAUNCHES, Evidence, SeriesState, judge, summarize


class Nights:
    """Step times of some cases, with `spread` between launches and `shared` between nights."""

    def __init__(self, cases=1, spread=0.005, shared=0.003, seed=0):
        self.memory, self.spread, self.shared = SeriesState.blank(cases), spread, shared
        self.random = np.random.default_rng(seed)
        self.reruns = 0

    def measure(self, values, launches, **more):
        noise = self.random.normal(0, self.spread, (len(self.memory), launches))
        value, spread = np.transpose([summarize(row) for row in (np.exp(noise).T * values).T.tolist()])
        return Evidence(value, False, 0.02, spread=spread, launches=launches, **more)

    def run(self, value, rerun=None, **more):
        night = np.exp(self.random.normal(0, self.shared))
        evidence = self.measure(night * np.asarray(value), 3, **more)
        if (suspect := judge(self.memory, evidence)[0].suspect).any():
            self.reruns += suspect.sum()
            again = night * np.asarray(value if rerun is None else rerun)
            second = self.measure(again, CONFIRM_LAUNCHES, is_rerun=True, first_value=evidence.value, **more)
            for field in fields(Evidence):
                getattr(evidence, field.name)[suspect] = getattr(second, field.name)[suspect]
        judgement, self.memory = judge(self.memory, evidence)
        assert np.array_equal(judgement.statistic > judgement.limit, judgement.suspect | judgement.regressed)
        return judgement

    def events(self, values, **more):
        """The (night, event) pairs of the first case."""
        judgements = [self.run(value, **more) for value in values]
        names = ("opened", "worsened", "recovered", "improved")
        return [(night, name) for night, one in enumerate(judgements) for name in names if getattr(one, name)[0]]


@pytest.fixture
def nights():
    return Nights
