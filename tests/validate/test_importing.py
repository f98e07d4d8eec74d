"""Great Expectations is imported early and in part, and can still do all that it could."""

import subprocess
import sys

SCRIPT = """
import gc, sys
from pipeline import background
from pipeline.stages import validation

validation.prepare()
background.wait()
assert {"great_expectations", "altair", "scipy.stats"} & sys.modules.keys() == {"great_expectations"}
assert gc.isenabled()

from great_expectations.expectations.core import expect_column_kl_divergence_to_be_less_than as divergence
assert divergence.stats.entropy([1, 1], base=2) == 1
assert divergence.alt.Chart is sys.modules["altair"].Chart
"""


def test_what_is_left_out_of_the_import_comes_when_an_expectation_uses_it():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
