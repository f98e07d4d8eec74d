"""What the readers of training and benchmark logs share."""

import math
import re
import statistics

from pipeline.formats.model import Hints

WARM_UP_SHARE = 0.1

_ARGUMENT = re.compile(r"""(\w+)=('[^']*'|"[^"]*"|\[[^\]]*\]|\{[^}]*\}|[^,()]*)""")


def readings(steps: list[float], hints: Hints) -> list[float]:
    """Give what a run's steps after the warm-up stand for. A run that ended broken counts as broken.

    In a history that is their median. A command gets them all, since a median cannot show that some steps stalled.
    """
    if not 0 < steps[-1] < math.inf:
        return [steps[-1]]
    warm_up = math.ceil(len(steps) * WARM_UP_SHARE) if len(steps) > 1 else 0
    if hints.one_case:
        return [step for step in steps[warm_up:] if 0 < step < math.inf]
    return [statistics.median(step for step in steps[warm_up:] if not math.isnan(step))]


def namespace_arguments(text: str) -> dict[str, str]:
    """Read the arguments of a script that printed its `argparse.Namespace(...)`. Those that are None are left out."""
    arguments = _ARGUMENT.findall(text.partition("Namespace(")[2])
    return {name: value.strip("'\"") for name, value in arguments if value != "None"}
