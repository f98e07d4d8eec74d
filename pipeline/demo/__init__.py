"""Made-up months for `nightbench demo`. Only the results are made up: the gate, verdicts and incidents are real.

story       what happens, and on which night
measuring   the results that follow from it
follow_ups  the causes and the tuning
filling     takes those through the store, night after night
"""

from pipeline.demo.filling import fill

__all__ = ["fill"]
