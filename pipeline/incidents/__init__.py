"""From results to a case's verdict, and from verdicts to incidents.

gating      takes results and points through Great Expectations
judging     feeds stored points to the detector
deciding    the verdict itself, as pure functions
verdicts    stores those, and sums up a run
lifecycle   opens, grows and ends incidents
sentences   what people are told
variants    the life of a tuning's winner
"""
