"""From results to a case's verdict, and from verdicts to incidents.

gating         takes results and points through Great Expectations
admitting      which results stand for a night, and which series they go on in

standing       how a night moves a case's baseline, and what is known against it
continuity     whether its numbers go on from the earlier ones
review         what those two find
succession     which case a new one took the place of
baselines      keeps the standings, and tells a night's jobs what they are held to

judging        feeds stored points to the standings and to the history detector
paired_points  lays the standings' findings beside the detector's
deciding       the verdict itself, as pure functions
verdicts       stores those, and sums up a run

lifecycle      opens, grows and ends incidents
causes         which regressions share one
releasing      when one lets go of a series
announcing     who hears of that, and in how many messages
notices        a slow host, and what keeps growing
sentences      what people are told
variants       the life of a tuning's winner
"""
