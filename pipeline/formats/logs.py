"""What the readers of training and benchmark logs share."""

import math
import re
import statistics

WARM_UP_SHARE = 0.1

_ARGUMENT = re.compile(r"""(\w+)=('[^']*'|"[^"]*"|\[[^\]]*\]|\{[^}]*\}|[^,()]*)""")


def typical(steps: list[float]) -> float:
    """Sum up a run's steps as their median after the warm-up. A run that ended broken counts as broken."""
    if not 0 < steps[-1] < math.inf:
        return steps[-1]
    warm_up = math.ceil(len(steps) * WARM_UP_SHARE) if len(steps) > 1 else 0
    return statistics.median(step for step in steps[warm_up:] if not math.isnan(step))


def namespace_arguments(text: str) -> dict[str, str]:
    """Read the arguments of a script that printed its `argparse.Namespace(...)`. Those that are None are left out."""
    arguments = _ARGUMENT.findall(text.partition("Namespace(")[2])
    return {name: value.strip("'\"") for name, value in arguments if value != "None"}
