"""The Reproduce command. It names commits and stored results, and no file of the machine that measured.

It is run from the root of the repository, or from the suite's folder where there is none.
"""

import shlex
from pathlib import PurePosixPath

from pipeline.explain.effects import SPEED
from pipeline.results import LOCAL, Result, Software
from pipeline.suite import Case

STORED = "result:"  # with an id after it, it names a result in the store
_USUAL_SUITE = "nightbench.toml"


def measure_again(case: Case, software: Software) -> str:
    return _command(case, software, "measure", "--out=reproduced", f"--case={case.name}")


def compare_revisions(case: Case, software: Software, good: str, bad: str) -> str:
    return _command(case, software, "compare", "-a", f"revision={good}", "-b", f"revision={bad}", "--", case.name)


def bisect_results(case: Case, good: Result, bad: Result, metric: str) -> str:
    """A command that restores the software of two stored results, and searches between them."""
    return bisect(case, bad.software, STORED + good.id, STORED + bad.id, metric)


def bisect(case: Case, software: Software, good: str, bad: str, metric: str) -> str:
    options = [] if metric in SPEED else [f"--metric={metric}"]
    return _command(case, software, "bisect", *options, "--", case.name, good, bad)


def _command(case: Case, software: Software, verb: str, *words: str) -> str:
    options = []
    if case.suite:
        suite = PurePosixPath(software.files.suite_folder if software.files else ".", case.suite.name)
        if str(suite) != _USUAL_SUITE:
            options.append(f"--suite={suite}")
    if case.executor.name != LOCAL:
        options.append(f"--executor={case.executor.name}")
    needs_separator = case.name.startswith("-")
    return shlex.join(["nightbench", verb, *options, *(word for word in words if word != "--" or needs_separator)])
