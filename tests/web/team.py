"""The store that the pages are tested on: the demo's months, and for the last nights 500 cases."""

from pipeline import demo
from pipeline.demo import story
from pipeline.demo.story import Change, DemoCase

CASES = 500
SLOWED = 60  # more than a served page shows, so its order decides which are seen
WORST = f"sweep[n={SLOWED - 1:03}]"  # of them the last by name


def _sweep(number):
    changes = [Change(story.LAST_NIGHT, 1.3 * 1.02**number)] if number < SLOWED else []
    return DemoCase(f"sweep[n={number:03}]", "sweeps", [], 0.1, changes=changes, first_night=story.LAST_NIGHT - 1)


def fill():
    demo.fill([*story.CASES, *map(_sweep, range(CASES - len(story.CASES)))])
