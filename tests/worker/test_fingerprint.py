import math

import numpy as np
import pytest

from pipeline.results import same_outputs
from pipeline.worker.clock import scale_to_wall
from pipeline.worker.fingerprint import fingerprint


def test_nested_outputs_are_flattened():
    assert fingerprint({"loss": np.float32(2), "ids": [(1, 2), np.arange(2)], "other": object()}) == [2, 1, 2, 0, 1]
    assert fingerprint(None) == []
    assert fingerprint("one text") != fingerprint("another")


@pytest.mark.parametrize("kind", [np.array, list])
def test_a_large_output_is_summarised_without_losing_a_nan_a_sign_or_the_order(kind):
    values = [math.sin(n) + n / 5000 for n in range(10_000)]
    plain = fingerprint(kind(values))
    assert len(plain) < 70
    assert not same_outputs(plain, fingerprint(kind(values[::-1])), 1e-2)
    assert not same_outputs(plain, fingerprint(kind([-value for value in values])), 1e-2)
    values[4321] = math.nan
    assert not all(map(math.isfinite, fingerprint(kind(values))))


def test_samples_sum_to_the_wall_time():
    assert scale_to_wall([1, 2], 3.03) == pytest.approx([1.01, 2.02])
    assert scale_to_wall([0.001, 0.003], 10) == [5, 5]
